package node

import (
	"maps"
	"slices"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

// Loader folds what a runtime has stored, and then starts its [Node]. Each
// journal is given in order, from its last whole checkpoint, and verified.
type Loader struct {
	node     *Node
	own      loading
	replicas map[string]*loading
}

type loading struct {
	builder fold.Builder
	last    *proto.Sealed
}

func (l *loading) add(e *proto.Sealed) {
	l.builder.Add(&e.Entry)
	l.last = e
}

// Recovery is what start-up found besides entries.
type Recovery struct {
	Roster *proto.Roster
	// Rewind says that the own journal may have lost entries that others have,
	// so it must go on in a new epoch, above Epoch, with its claims ended.
	Rewind bool
	Epoch  uint64
	// LostReplica says that entries of another journal were lost in this epoch. A voter
	// then rewinds too, which voids its seat. Keeping its claims would be wrong if the
	// damage came with a restored or copied directory, which the new epoch then hides.
	LostReplica bool
}

// NewLoader begins a start.
func NewLoader(config Config, now proto.Now) *Loader {
	return &Loader{node: newNode(config, now), replicas: map[string]*loading{}}
}

// AddOwn takes an entry of the own journal. If it was written in another mesh or
// under another identity, its state is carried into a new epoch.
func (l *Loader) AddOwn(e *proto.Sealed) {
	n := l.node
	l.own.add(e)
	n.noteFormat(n.config.Name, e)
	for _, event := range e.Events {
		n.journal.Count(event)
	}
	if n.writes(e) {
		n.tracker.Remember(e)
	}
}

func (n *Node) writes(e *proto.Sealed) bool {
	return e.Mesh == n.config.Mesh && e.Runtime == n.config.Name && e.Key == n.config.Signer.Key()
}

// AddReplica takes an entry of another runtime's journal.
func (l *Loader) AddReplica(e *proto.Sealed) {
	if l.replicas[e.Runtime] == nil {
		l.replicas[e.Runtime] = new(loading)
	}
	l.replicas[e.Runtime].add(e)
	l.node.noteFormat(e.Runtime, e)
}

// Start returns the node. Its first step stores the start, the expiry of the leases
// that ran out meanwhile, and the withdrawal of the claims that were waiting.
// Links should come up once that store is reported.
func (l *Loader) Start(now proto.Now, recovery Recovery) *Node {
	n := l.node
	n.clock.Now = now
	n.tracker.Advance(now)
	n.peers.Woke()
	n.peers.Paused = n.config.Paused

	if state := l.own.builder.State(); state != nil && l.own.last.Mesh != n.config.Mesh && state.Header().Voters != nil {
		// The voters that it had on its own must not replace those of the mesh that it
		// joins, and those never granted its locks.
		state.DropVoters()
		recovery.Rewind = true
	}
	continues := l.startOwn()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(l.replicas)), func(name string) bool {
		return l.replicas[name].builder.State() == nil
	})
	for _, name := range names {
		n.tracker.RestoreReplica(l.replicas[name].last, l.replicas[name].builder.State().Header())
	}
	if recovery.Roster != nil {
		n.tracker.RestoreRoster(recovery.Roster)
		names = slices.DeleteFunc(names, func(name string) bool {
			dropped := n.peers.Get(name).Folded.Bare
			if dropped {
				delete(n.trouble.newer, name)
			}
			return dropped
		})
	}
	if n.config.Inviter != "" {
		n.tracker.Expect(n.config.Inviter)
	}
	for _, name := range names {
		n.journal.Observe(l.replicas[name].builder.State().Header().Stamp)
	}
	if n.rounds.NeverLinked = n.config.Unjoined; !n.peers.Alone() {
		n.rounds.LinkBy = now.Mono + proto.CatchUpTimeout
	}
	n.peers.Joining = n.config.Unjoined || n.config.Ephemeral && !n.peers.Alone()
	n.grants.Early.Restore()
	n.rounds.Announce()
	if recovery.Rewind || recovery.LostReplica && n.config.Voting.Eligible {
		n.rewind(recovery.Epoch)
	} else if !continues {
		n.beginEpoch(recovery.Epoch, false)
	}
	n.voters.Withdraw(proto.Stopping())
	n.voters.Folded(n.config.Name, n.journal.Stored.Header())
	n.voters.Invited(n.config.Inviter, n.config.Protect)
	n.grants.Expire()
	n.grants.EndAll(proto.ReasonWithdrawn, true)
	n.pools.Start()
	n.grants.Offers.Restore()
	n.post.Replaced(n.config.Name, fold.NewState())
	n.applyForgetting(n.config.Name, n.journal.Stored)
	for _, name := range names {
		n.replaceReplica(name, l.replicas[name].builder.State())
		n.applyLeaving(name)
	}
	n.presence.Start()
	n.housekeep()
	n.closeIdleSessions()
	return n
}

// startOwn reports whether the own journal can go on in its epoch.
func (l *Loader) startOwn() bool {
	n, state, last := l.node, l.own.builder.State(), l.own.last
	if state == nil {
		return false
	}
	n.journal.Restore(state, last)
	resumed := n.clock.Now
	if last := state.Header().At; resumed.Wall < last {
		// The clock was set back, so it cannot say how long the stop lasted. The
		// leases lose as much as it may be wrong by.
		resumed.Wall = last.Add(proto.MaxClockSkew)
	}
	n.grants.Table.RestoreOwn(state, resumed)
	n.post.Restore()
	continues := n.writes(last)
	if continues {
		n.tracker.RestoreOwn(state.Header())
	}
	return continues
}

func (n *Node) closeIdleSessions() {
	n.clock.At(n.clock.Mono+proto.IdleSessionAfter/100, n.closeIdleSessions)
	n.post.CloseIdle(func(session string) bool { return len(n.grants.OfSession(session)) > 0 })
}
