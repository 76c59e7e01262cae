package node

import (
	"cmp"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/proto"
)

// leave releases every claim and says that nobody should wait for this runtime.
func (n *Node) leave(call *answer.Call) {
	released := n.grants.EndAll(proto.ReasonSessionClosed, false)
	n.pools.Dismiss("", proto.Errorf(proto.NotHeld, "this runtime left the mesh while a slot was asked for; ask again to come back"))
	n.voters.Withdraw(proto.Errorf(proto.Reconfiguring, "this runtime has left the mesh, so the voters are as before; ask another"))
	if !n.journal.Queued.Header().Left {
		n.journal.Emit(&proto.Event{Kind: proto.RuntimeLeft})
	}
	n.replyWritten(call, released)
}

func (n *Node) enter() {
	n.rounds.Enter()
	n.grants.WakeAll()
}

func (n *Node) forget(call *answer.Call, req *proto.ForgetRequest) *proto.Error {
	if req.Runtime == n.config.Name {
		return proto.FieldErrorf(proto.InvalidRequest, "runtime", "%s is this runtime; use `meshd leave`", req.Runtime)
	}
	r, err := n.peers.Find(req.Runtime)
	if err != nil {
		return err
	}
	if r.Departure == nil {
		if err := r.MayForget(); err != nil {
			return err
		}
		n.journal.Emit(&proto.Event{Kind: proto.RuntimeForgotten, Runtime: r.Name, Mark: new(r.Known)})
	}
	n.journal.WhenStored(func(err *proto.Error) {
		// The operator has said that there is nobody left to confirm this runtime.
		if err == nil && n.peers.Alone() && n.presence.MayEnter() && (n.journal.Queued.Header().Returning || n.peers.Joining && !n.rounds.NeverLinked) {
			n.enter()
		}
	})
	n.replyWritten(call, 0)
	return nil
}

// applyForgetting tells the roster of the runtimes that a state lists as forgotten, and
// the grants of their claims that it lists as void.
func (n *Node) applyForgetting(runtime string, state *fold.State) {
	for record := range state.Forgotten() {
		n.tracker.Depart(record.Runtime, proto.Departure{Mark: record.Mark, Forgotten: true})
	}
	for v := range state.Voids() {
		n.takeVoid(runtime, v)
	}
}

// applyLeaving passes on to the roster that a replica ends with its runtime leaving.
func (n *Node) applyLeaving(runtime string) {
	if n.replicas[runtime].Header().Left {
		n.tracker.Depart(runtime, proto.Departure{Mark: n.peers.Get(runtime).Folded.Mark, Spent: n.spent(runtime)})
	}
}

// spent reports whether a runtime has left with no message on its way, so that
// a newcomer can do without its journal. One that settled the voters, withdrew a proposal
// or voided a claim may be the only one to know that it did.
func (n *Node) spent(runtime string) bool {
	state := n.state(runtime)
	if !state.Header().Left || state.Header().Voters.ID().By == runtime || state.Header().Withdrawn.After(state.Header().Voters.ID()) {
		return false
	}
	for v := range state.Voids() {
		if v.By.Runtime == runtime && !v.Spent(state.Header().At) {
			return false
		}
	}
	for message := range state.Messages() {
		if message.Letter.To.Runtime != runtime {
			return false
		}
	}
	return true
}

// hasLeases reports whether a replica has a claim that is not overdue.
func (n *Node) hasLeases(runtime string) bool {
	for record := range cmp.Or(n.replicas[runtime], fold.NewState()).Claims("") {
		if !n.grants.Overdue(n.grants.Table.Get(runtime, record.ID)) {
			return true
		}
	}
	return false
}

// housekeep does, once a beat, what follows from departures.
func (n *Node) housekeep() {
	n.clock.At(n.clock.Mono+proto.BeatInterval, n.housekeep)
	n.post.Return(func(runtime string) bool {
		m := n.tracker.Member(runtime)
		return m != nil && n.tracker.Exhausted(m)
	})
	n.peers.ExpireLeases()
	if !n.stopping {
		n.presence.Beat()
	}
	for _, m := range n.tracker.Retired(n.config.Retention) {
		if name := m.Name(); n.peers.Get(name).Dispensable() {
			n.replaceReplica(name, fold.NewState())
			delete(n.replicas, name)
			delete(n.trouble.newer, name)
			n.tracker.Drop(m)
		}
	}
}
