package node

import (
	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/proto"
)

// leave releases every claim and says that nobody should wait for this runtime.
func (n *Node) leave(id RequestID) {
	own := n.ownClaims()
	for _, c := range own {
		n.end(c, proto.ReasonSessionClosed, nil)
	}
	if !n.own.queued.Header().Left {
		n.emit(&proto.Event{Kind: proto.RuntimeLeft})
	}
	n.replyWritten(id, len(own))
}

func (n *Node) forget(id RequestID, req *proto.ForgetRequest) *proto.Error {
	m := n.mesh.Member(req.Runtime)
	switch {
	case req.Runtime == n.config.Name:
		return proto.FieldErrorf(proto.InvalidRequest, "runtime", "%s is this runtime; use `meshd leave`", req.Runtime)
	case m == nil:
		return errNoRuntime(req.Runtime)
	case m.Departure() == nil:
		if err := n.requireLeasesKept(m); err != nil {
			return err
		}
		mark := m.Known()
		n.emit(&proto.Event{Kind: proto.RuntimeForgotten, Runtime: req.Runtime, Mark: &mark})
	}
	n.whenStored(func(err *proto.Error) {
		// The operator has said that there is nobody left to confirm a return.
		if err == nil && n.own.queued.Header().Returning && n.mesh.Alone() {
			n.enter()
		}
	})
	n.replyWritten(id, 0)
	return nil
}

// requireLeasesKept refuses to forget a holder while a member would then grant its
// paths: one of the first release, which has yet to fetch the holder's journal.
func (n *Node) requireLeasesKept(holder *catchup.Member) *proto.Error {
	var older []string
	for m := range n.mesh.Members() {
		if m != holder && n.mesh.Heard(m) && m.Lacks(proto.FeatureForgottenLeases) && !m.Has(holder) {
			older = append(older, m.Name())
		}
	}
	if len(older) == 0 || !n.hasLeases(holder.Name()) {
		return nil
	}
	return proto.Errorf(proto.UpgradeNeeded, "%s holds claims that %s would overlook once it is forgotten; nothing was written; "+
		"upgrade meshd on %[2]s, or ask again when `meshd status` there shows all of its journal", holder.Name(), prose.Names(older))
}

// hasLeases reports whether a replica has a claim that is not overdue.
func (n *Node) hasLeases(runtime string) bool {
	if state := n.replicas[runtime]; state != nil {
		for record := range state.Claims("") {
			if !n.overdue(n.table.Get(runtime, record.ID)) {
				return true
			}
		}
	}
	return false
}

func (n *Node) replyWritten(id RequestID, released int) {
	stamp := n.own.lastQueued()
	n.replyAfterRound(id, stamp, proto.RequireLinked, func(outcome) proto.Reply {
		// The write itself may have changed who is a member.
		o := n.tally(stamp)
		return &proto.WriteReply{Released: released, SeenBy: o.seen, UnseenBy: o.unseen}
	})
}

func errNoRuntime(name string) *proto.Error {
	return proto.Errorf(proto.NotFound, "no runtime %s is known here; `meshd status` lists them", name)
}

func (n *Node) applyForgetting(state *fold.State) {
	for record := range state.Forgotten() {
		n.mesh.Depart(record.Runtime, proto.Departure{Mark: record.Mark, Forgotten: true})
	}
}

func (n *Node) noteDeparture(runtime string) {
	if n.replicas[runtime].Header().Left {
		n.mesh.Depart(runtime, proto.Departure{Mark: n.mesh.Member(runtime).Mark(), Spent: n.spent(runtime)})
	}
}

// spent reports whether a runtime has left with no message on its way, so that
// a newcomer can do without its journal.
func (n *Node) spent(runtime string) bool {
	state := n.state(runtime)
	if !state.Header().Left {
		return false
	}
	for message := range state.Messages() {
		if message.Letter.To.Runtime != runtime {
			return false
		}
	}
	return true
}

// housekeep does, once a beat, what follows from departures.
func (n *Node) housekeep() {
	n.timers.at(n.now.Mono+proto.BeatInterval, n.housekeep)
	n.returnMessages()
	for _, m := range n.mesh.Leaseholders() {
		if !n.hasLeases(m.Name()) {
			m.LeasesOver()
		}
	}
	for _, m := range n.mesh.Retired(n.config.Retention) {
		if n.dispensable(m) {
			n.replaceReplica(m.Name(), fold.NewState())
			delete(n.replicas, m.Name())
			delete(n.trouble.newer, m.Name())
			n.mesh.Drop(m)
		}
	}
}

// dispensable reports whether deleting a retired replica loses no lease that
// still runs and no message that can still be delivered.
func (n *Node) dispensable(m *catchup.Member) bool {
	if d := m.Departure(); d != nil && d.Spent && !d.Forgotten && !m.Level() {
		// It went on to release its claims and settle its messages.
		return true
	}
	if m.Outlived() {
		// Whoever deleted its journal waited for its leases, but not for us if
		// we were forgotten too.
		return !n.owesFrom(m.Name())
	}
	return !n.hasLeases(m.Name()) && n.stillOwed(m) == nil
}

// stillOwed returns a message in a departed runtime's replica that can still be
// delivered, or nil.
func (n *Node) stillOwed(m *catchup.Member) *proto.MessageRecord {
	for message := range n.replicas[m.Name()].Messages() {
		to := message.Letter.To.Runtime
		// Whoever first dropped the journal saw the other recipients' acks,
		// which they have been free to drop since.
		other := n.mesh.Member(to)
		owed := to == n.config.Name || m.Departure() != nil && !m.Departure().Spent && other != nil && other.Departure() == nil && !other.KnowsHeirOf(m)
		if recipient := n.state(to); owed && (recipient == nil || !recipient.Acked(message.ID)) {
			return message
		}
	}
	return nil
}

// owesFrom reports whether a session here is owed a message in a runtime's replica.
func (n *Node) owesFrom(runtime string) bool {
	if state := n.replicas[runtime]; state != nil {
		for message := range state.Messages() {
			if message.Letter.To.Runtime == n.config.Name && !n.own.stored.Acked(message.ID) {
				return true
			}
		}
	}
	return false
}

// admitHeir keeps a departed runtime's name taken while its journal holds the
// only copy of a message: a newcomer's journal would replace it.
func (n *Node) admitHeir(peer *proto.Greeting) *proto.Error {
	m := n.mesh.Member(peer.Runtime)
	if m == nil || m.Key() == peer.Key || n.replicas[peer.Runtime] == nil {
		return nil
	}
	if message := n.stillOwed(m); message != nil {
		return proto.Errorf(proto.NameTaken, "the runtime that was called %s left a message for %s that is still owed; "+
			"the name is free once that is acknowledged, so wait, or start with another --name in a new data directory",
			peer.Runtime, message.Letter.To)
	}
	return nil
}
