package node

import (
	"cmp"

	"github.com/meshd/meshd/fold"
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
		if err := n.mesh.Roster().Get(req.Runtime).MayForget(); err != nil {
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
	n.mesh.Roster().ExpireLeases()
	for _, m := range n.mesh.Retired(n.config.Retention) {
		if n.mesh.Roster().Get(m.Name()).Dispensable() {
			n.replaceReplica(m.Name(), fold.NewState())
			delete(n.replicas, m.Name())
			delete(n.trouble.newer, m.Name())
			n.mesh.Drop(m)
		}
	}
}

// owed returns the recipient of an unacknowledged message in a runtime's replica, or
// nil. It looks only at messages to the runtimes that count.
func (n *Node) owed(runtime string, counts func(to string) bool) *proto.Address {
	for message := range cmp.Or(n.replicas[runtime], fold.NewState()).Messages() {
		to := &message.Letter.To
		if recipient := n.state(to.Runtime); counts(to.Runtime) && (recipient == nil || !recipient.Acked(message.ID)) {
			return to
		}
	}
	return nil
}
