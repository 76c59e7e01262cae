// Package node is the core of a sidecar, as a state machine. [Node.Step] takes the
// time and what has happened, and returns what to store, send and answer.
//
// It hands each input to the package that owns its rule, folds the replicas, and
// answers reads. It is pure and deterministic: it has no clock, goroutine, disk,
// network or randomness, so the simulator runs exactly the code that a sidecar does.
package node

import (
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/grant"
	"github.com/meshd/meshd/internal/inbox"
	"github.com/meshd/meshd/internal/presence"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/slots"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// sleepGap is the pause between two steps, on either clock, that means that the
// process was not running. A running one steps at least once a beat.
const sleepGap = 2 * proto.BeatInterval

// Config is what a runtime is told at its start.
type Config struct {
	catchup.Config
	// Inviter, if set, is a member even before it is heard of.
	Inviter string
	Paused  bool
	// Unjoined says that the runtime exists only to work in a mesh, and has never
	// had a link. Until it has, it grants only what requires no other member.
	Unjoined bool
	// Ephemeral lets others forget it unasked. It then waits for a member after a restart
	// too, and grants nothing once it has been out of touch for as long as Presence says.
	Ephemeral bool
	Presence  presence.Terms
	// CheckpointEvents is the least number of events between two checkpoints.
	CheckpointEvents int
	// CheckpointWeight, if set, is the weight of events that calls for a
	// checkpoint however few they are.
	CheckpointWeight int
	// PartWeight is the weight at which a checkpoint's part is full. Zero means
	// a size that delays a claim by about one sync.
	PartWeight int
	// Retention is how long the replica of a departed runtime is kept.
	Retention time.Duration
	Voting    voters.Config
	// Protect holds the protected scopes that the invite names.
	Protect []string
	// Access is what it has stored of a restricted mesh.
	Access proto.Access
}

// Node is one runtime. It is not safe for concurrent use.
type Node struct {
	config Config
	clock  *clock.Clock
	out    Effects

	journal *writer.Writer
	// replicas holds the state of each other journal that is stored here.
	replicas map[string]*fold.State
	tracker  *catchup.Tracker
	peers    *roster.Roster
	rounds   *round.Rounds
	voters   *voters.Voters
	presence *presence.Presence
	grants   *grant.Grants
	pools    *slots.Pools
	post     *inbox.Post
	access   *access.Keeper
	calls    answer.Calls

	trouble trouble
	// rewinds counts the epochs begun because a peer held entries of ours that we lack.
	rewinds  int
	stopping bool
}

func newNode(config Config, now proto.Now) *Node {
	n := &Node{
		config: config, clock: clock.New(now), replicas: map[string]*fold.State{}, tracker: catchup.New(config.Config, now),
		trouble: trouble{newer: map[string]bool{}, replicas: map[string]error{}},
	}
	n.journal = writer.New(writer.Config{Mesh: config.Mesh, Name: config.Name, Signer: config.Signer, Checkpoints: writer.Checkpoints{
		Events: config.CheckpointEvents, Weight: config.CheckpointWeight, PartWeight: config.PartWeight, Begun: func() { n.post.DropAcknowledgements() },
	}}, n.clock)
	n.peers, n.calls.Journal = n.tracker.Roster(), n.journal
	n.rounds = &round.Rounds{Clock: n.clock, Journal: n.journal, Peers: n.peers, Ephemeral: config.Ephemeral}
	n.voters = voters.New(config.Voting, n.rounds)
	n.presence = presence.New(config.Presence, n.rounds, n.voters)
	n.grants, n.post = grant.New(n.rounds, n.voters), inbox.NewPost(n.rounds)
	n.pools = &slots.Pools{Grants: n.grants, Rounds: n.rounds, Calls: &n.calls}

	n.grants.Notify, n.grants.FindForeign, n.post.State = n.post.Notify, n.findForeign, n.state
	n.post.Break, n.grants.Offers.Mail = n.grants.Break, n.post
	n.tracker.Checkpoint = n.journal.WantCheckpoint
	n.presence.Ended = n.grants.EndUnconfirmed
	n.peers.HasLeases, n.peers.Owed, n.tracker.Contradicts = n.hasLeases, n.post.Owed, n.revives
	n.peers.HasLocks, n.peers.ChangesVoters, n.peers.Withdrew = n.hasLocks, n.voters.Needs, n.withdrew
	n.startAccess()
	return n
}

// Step advances the time, takes some inputs in order, and returns their effects.
// The events of all the inputs share an entry, and so a sync.
func (n *Node) Step(now proto.Now, inputs ...Input) Effects {
	n.advance(now)
	for _, input := range inputs {
		n.take(input)
		// A request that follows a beat is stamped above it.
		n.journal.Observe(n.tracker.Observe(0))
	}
	if shutOut := n.access.Advance(); shutOut != nil {
		n.grants.RefuseAll(shutOut)
		n.pools.Dismiss("", shutOut)
	}
	// The journal and the beats each learn the highest stamp that the other has seen.
	n.journal.Observe(n.tracker.Observe(n.journal.Observe(0)))
	if halt := n.applyPeerReports(n.tracker.Hearsay()); halt != nil {
		return Effects{Halt: halt}
	}
	if n.presence.Renew(); n.rounds.Introduced() && n.presence.MayEnter() {
		n.enter()
	}
	// A round that ends can wake a waiter, and a waiter can begin a round.
	for woken := true; woken; woken = n.grants.ReviewWoken() || n.pools.Advance() {
		n.voters.Advance()
		n.rounds.End()
	}
	n.presence.Note()
	n.tracker.SetVote(n.voters.Vote())
	n.tracker.AwaitAcks(n.grants.AwaitMembers() || n.presence.Awaits())
	return n.effects()
}

func (n *Node) effects() Effects {
	pressure := n.rounds.Pressure()
	if pressure.Unacked > 0 {
		pressure.Late = n.tracker.Late()
	}
	pressure.AckWaits = n.tracker.OwesAck(n.journal.LastStored())
	n.voters.Press(&pressure, n.tracker.LateAt)
	pressure.Passing = n.grants.Turns.Passing()
	n.tracker.Gather(pressure.Passing)
	batch, writeAt := n.journal.Next(pressure)

	out := n.out
	out.Replies, out.Deliveries, out.Rounds = n.calls.Replies, n.post.Deliveries, n.rounds.Waited
	n.out, n.calls.Replies, n.post.Deliveries, n.rounds.Waited = Effects{}, nil, nil, nil
	out.Output, out.Wake = n.tracker.Flush()
	out.Sends, out.Unlinks = n.access.Flush(out.Sends)
	out.Access = n.access.ToSave()
	if batch != nil {
		store := Store{Runtime: n.config.Name, Entries: batch.Entries}
		if batch.NewEpoch {
			store.Op = catchup.Replace
		}
		out.Stores = slices.Insert(out.Stores, 0, store)
	}
	_, expiry := n.grants.Table.NextExpiry(n.clock.Now)
	out.Wake = min(out.Wake, writeAt, expiry, n.clock.Next(), n.rounds.NextCheck(), n.voters.NextCheck())
	return out
}

// advance ends the leases that are over before anything else happens, so that
// no request, ack or entry is ever handled as if they still ran.
func (n *Node) advance(now proto.Now) {
	slept := max(now.Mono-n.clock.Mono, now.Wall.Sub(n.clock.Wall)) >= sleepGap
	n.clock.Now = now
	n.tracker.Advance(now)
	n.grants.Expire()
	n.presence.Expire()
	if slept {
		n.peers.Woke()
		n.grants.WakeAll()
	}
	n.clock.Fire()
}

func (n *Node) take(input Input) {
	switch in := input.(type) {
	case Request:
		n.request(n.calls.Begin(in.ID), in.Body)
	case Stored:
		if in.Runtime == n.config.Name {
			n.ownStored(in.Err)
		} else {
			n.replicaStored(in.Runtime, in.Err)
		}
	case Loaded:
		n.tracker.Loaded(in.Load, in.Entries)
	case LinkUp:
		if n.access.LinkUp(in.Link, in.Kind, in.Peer) {
			n.rounds.NeverLinked = false
			n.tracker.LinkUp(in.Link, in.Kind, in.Peer)
		}
	case LinkDown:
		n.access.LinkDown(in.Link)
		var cutOff []*roster.Runtime
		if in.Reconfigured {
			for _, m := range n.tracker.Reached(in.Link) {
				cutOff = append(cutOff, n.peers.Get(m.Name()))
			}
		}
		n.rounds.FailWaitingFor(cutOff, func() { n.tracker.LinkDown(in.Link) })
	case Received:
		if frame := n.access.Receive(in.Link, in.Frame); frame != nil {
			n.tracker.Receive(in.Link, frame)
		}
	case Paused:
		n.peers.Paused = bool(in)
	case Delivered:
		n.post.Delivered(in.Session, in.Err)
	case Stopping:
		n.stopping, n.post.Stopping = true, true
		n.grants.Stop()
		n.pools.Dismiss("", proto.Stopping())
		n.voters.Withdraw(proto.Stopping())
	}
}

// Greeting returns what this runtime says of itself at the gate, as of the last step.
func (n *Node) Greeting() proto.Greeting {
	g := n.tracker.Greeting()
	g.Access = n.access.Credentials(nil)
	return g
}

// Admit says why a link with the greeting's runtime must be refused, if it must.
func (n *Node) Admit(peer *proto.Greeting) *proto.Error { return n.peers.Admit(peer) }

// Idle reports whether every request is answered, and every event is stored or
// has met a failing disk.
func (n *Node) Idle() bool { return n.calls.Open == 0 && n.journal.Idle() }

// state returns what readers see of a runtime's journal, or nil.
func (n *Node) state(runtime string) *fold.State {
	if runtime == n.config.Name {
		return n.journal.Stored
	}
	return n.replicas[runtime]
}
