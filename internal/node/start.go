package node

import (
	"maps"
	"slices"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/inbox"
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
}

// NewLoader begins a start.
func NewLoader(config Config, now proto.Now) *Loader {
	n := &Node{
		config: config, now: now, replicas: map[string]*fold.State{},
		mesh: catchup.New(config.Config, now), table: claims.NewTable(config.Name),
		inbox: inbox.NewInbox(config.Name), outbox: inbox.NewOutbox(config.Name),
		queue:    queue{bids: map[*claims.Claim]*bid{}, parked: map[*claims.Claim][]*bid{}},
		contests: map[*claims.Claim]*contest{}, couriers: map[string]*courier{},
		trouble: trouble{newer: map[string]bool{}, replicas: map[string]error{}},
	}
	n.mesh.Contradicts, n.mesh.Roster().HasLeases, n.mesh.Roster().Owed = n.revives, n.hasLeases, n.owed
	return &Loader{node: n, replicas: map[string]*loading{}}
}

// AddOwn takes an entry of the own journal. If it was written in another mesh or
// under another identity, its state is carried into a new epoch.
func (l *Loader) AddOwn(e *proto.Sealed) {
	n := l.node
	l.own.add(e)
	n.noteFormat(n.config.Name, e)
	for _, event := range e.Events {
		n.own.sinceCheckpoint.add(event)
	}
	if n.writes(e) {
		n.mesh.Remember(e)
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

// Start returns the node. Its first step stores what the start has to say:
// that it happened, which leases ran out meanwhile, and who no longer waits.
// Links should come up once that store is reported.
func (l *Loader) Start(now proto.Now, recovery Recovery) *Node {
	n := l.node
	n.now = now
	n.mesh.Advance(now)
	n.mesh.Woke()
	n.mesh.SetPaused(n.config.Paused)

	continues := l.startOwn()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(l.replicas)), func(name string) bool {
		return l.replicas[name].builder.State() == nil
	})
	for _, name := range names {
		n.mesh.RestoreReplica(l.replicas[name].last, l.replicas[name].builder.State().Header())
	}
	if recovery.Roster != nil {
		n.mesh.RestoreRoster(recovery.Roster)
	}
	if n.config.Inviter != "" {
		n.mesh.Expect(n.config.Inviter)
	}
	for _, name := range names {
		n.own.observe(l.replicas[name].builder.State().Header().Stamp)
	}
	if n.entrance.neverLinked = n.config.Unjoined; !n.mesh.Alone() {
		n.entrance.linkBy = now.Mono + proto.CatchUpTimeout
	}
	n.announce()
	if recovery.Rewind {
		n.rewind(recovery.Epoch)
	} else if !continues {
		n.beginEpoch(recovery.Epoch, false)
	}
	n.expire()
	for _, c := range n.ownClaims() {
		if !c.Held() {
			n.end(c, proto.ReasonWithdrawn, nil)
		}
	}
	n.syncMessages(n.config.Name, fold.NewState())
	n.applyForgetting(n.own.stored)
	for _, name := range names {
		n.replaceReplica(name, l.replicas[name].builder.State())
		n.noteDeparture(name)
	}
	n.housekeep()
	return n
}

// startOwn reports whether the own journal can go on in its epoch.
func (l *Loader) startOwn() bool {
	n, w := l.node, &l.node.own
	state, last := l.own.builder.State(), l.own.last
	continues := state != nil && n.writes(last)
	if state == nil {
		state = fold.NewState()
	} else {
		w.head, w.base = last.Mark(), last.Base
	}
	w.stored, w.queued = state, state.Clone()
	w.observe(state.Header().Stamp)
	resumed := n.now
	if last := state.Header().At; resumed.Wall < last {
		// The clock was set back, so it cannot say how long the stop lasted. The
		// leases lose as much as it may be wrong by.
		resumed.Wall = last.Add(proto.MaxClockSkew)
	}
	n.table.RestoreOwn(state, resumed)
	for message := range state.Messages() {
		n.outbox.Add(message)
		n.outbox.Stored(message, true)
	}
	if continues {
		n.mesh.RestoreOwn(state.Header())
	}
	return continues
}
