package node

import (
	"cmp"
	"slices"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// ownStored shows readers and peers what was stored, and lets its answers go. After a
// failure the events stay queued and may yet be stored, so claims among them are withdrawn.
func (n *Node) ownStored(err error) {
	if err != nil {
		n.journal.Failed(err, catchup.RetryStoreAfter)
		n.rounds.FailUnstored()
		n.grants.RefuseWaiters(n.journal.Unstored())
		n.pools.Dismiss("", n.journal.Unstored())
		return
	}
	recovered := n.journal.Failure != nil
	n.journal.Done(func(b *writer.Batch) {
		n.grants.Turns.Stored(b)
		n.tracker.Gather(n.grants.Turns.Passing())
		n.tracker.Committed(b.Entries, n.journal.Stored.Header(), n.spent(n.config.Name))
		n.voters.Folded(n.config.Name, n.journal.Stored.Header())
		n.out.Folded = append(n.out.Folded, b.Entries...)
		for _, change := range b.Changes {
			if change.Claim != nil {
				n.grants.Table.Stored(change.Claim)
			}
			n.react(n.config.Name, change)
		}
	})
	if recovered {
		n.post.SweepAll()
	}
}

// replicaStored folds entries of another journal, now that they are stored.
func (n *Node) replicaStored(runtime string, err error) {
	if err != nil {
		n.trouble.replicas[runtime] = err
		n.tracker.StoreFailed(runtime)
		return
	}
	delete(n.trouble.replicas, runtime)
	store := n.tracker.Stored(runtime)
	// Our ack of these entries waits until the events that we decided without them are
	// stored. It need not wait for the events that folding them causes.
	decided := n.journal.LastQueued()
	folded := store.Entries[store.Covered:]
	switch {
	case store.Op == catchup.Drop:
		return
	case store.Op == catchup.Replace || store.Covered > 0:
		var builder fold.Builder
		for _, e := range folded {
			builder.Add(&e.Entry)
		}
		state := builder.State()
		if state == nil {
			// Its writer signed a checkpoint whose parts do not add up.
			state, n.trouble.newer[runtime] = fold.NewState(), true
		}
		n.replaceReplica(runtime, state)
	default:
		n.extendReplica(runtime, folded)
	}
	for _, e := range store.Entries {
		n.noteFormat(runtime, e)
	}
	n.tracker.Folded(store.Entries, n.replicas[runtime].Header(), max(decided, n.grants.Early.Reconsider()))
	n.out.Folded = append(n.out.Folded, folded...)
	n.applyLeaving(runtime)
}

// extendReplica folds all the entries before acting on any, so that a claim that
// came and went within them disturbs nobody.
func (n *Node) extendReplica(runtime string, entries []*proto.Sealed) {
	state := n.replicas[runtime]
	events := 0
	for _, e := range entries {
		events += len(e.Events)
	}
	changes := make([]fold.Change, 0, events)
	for _, e := range entries {
		for _, event := range e.Events {
			changes = append(changes, state.Apply(event))
		}
	}
	n.journal.Observe(state.Header().Stamp)
	n.voters.Folded(runtime, state.Header())
	for _, change := range changes {
		if change.Claim != nil {
			n.grants.ForeignChanged(n.grants.Table.Folded(runtime, change.Claim.ID, state, change.Event.TTL > 0, n.clock.Now))
			n.grants.Acceptances.Released(change.Claim)
		}
		if change.Event.Reason == proto.ReasonHandedOver {
			n.grants.Acceptances.ForgetRounds()
		}
		n.react(runtime, change)
	}
}

// replaceReplica puts a state in the place of all that a runtime contributed.
func (n *Node) replaceReplica(runtime string, state *fold.State) {
	old := cmp.Or(n.replicas[runtime], fold.NewState())
	n.replicas[runtime] = state
	n.journal.Observe(state.Header().Stamp)
	n.voters.Folded(runtime, state.Header())
	n.grants.Acceptances.ForgetRounds()
	for _, from := range []*fold.State{old, state} {
		for record := range from.Claims("") {
			before, after := old.Claim(record.ID), state.Claim(record.ID)
			renewed := before == nil || after == nil || before.At != after.At || before.TTL != after.TTL
			n.grants.ForeignChanged(n.grants.Table.Folded(runtime, record.ID, state, renewed, n.clock.Now))
		}
	}
	n.post.Replaced(runtime, old)
	n.applyForgetting(runtime, state)
}

// revives reports whether a checkpoint holds a claim whose release is folded
// here, as one does that grew from a restored backup.
func (n *Node) revives(checkpoint []*proto.Sealed) bool {
	state := n.replicas[checkpoint[0].Runtime]
	released := func(c *proto.ClaimRecord) bool {
		known := state.Claim(c.ID)
		return known != nil && known.End != nil
	}
	return slices.ContainsFunc(checkpoint, func(e *proto.Sealed) bool { return e.Part != nil && slices.ContainsFunc(e.Part.Claims, released) })
}

// react does what a stored event of any journal asks for, claims aside.
func (n *Node) react(runtime string, change fold.Change) {
	n.post.Folded(runtime, change)
	if e := change.Event; e.Kind == proto.ClaimVoided && e.Void != nil {
		n.takeVoid(runtime, e.Void)
	}
	if change.Event.Kind == proto.RuntimeAdmitted {
		n.access.Logged(change.Event)
	}
	if e := change.Event; e.Kind == proto.RuntimeForgotten && proto.ValidRuntime(e.Runtime) {
		n.tracker.Depart(e.Runtime, proto.Departure{Mark: *cmp.Or(e.Mark, &proto.Mark{}), Forgotten: true})
	}
}
