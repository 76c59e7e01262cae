// Package node is the core of a sidecar: one runtime's whole protocol, as a
// state machine. [Node.Step] takes the time and what has happened, and returns
// what to store, send and answer.
//
// It is pure and deterministic. It has no clock, goroutine, disk, network or
// randomness, so the simulator runs exactly the code that a sidecar does.
package node

import (
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/inbox"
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
}

// Node is one runtime. It is not safe for concurrent use.
type Node struct {
	config Config
	now    proto.Now
	out    Effects
	timers timers

	own writer
	// replicas holds the state of each other journal that is stored here.
	replicas map[string]*fold.State
	mesh     *catchup.Tracker
	table    *claims.Table
	inbox    *inbox.Inbox
	outbox   *inbox.Outbox

	rounds   []*round
	queue    queue
	contests map[*claims.Claim]*contest
	couriers map[string]*courier
	trouble  trouble
	entrance entrance

	// inFlight counts the requests that have yet to be answered.
	inFlight int
	stopping bool
}

// Step advances the time, takes some inputs in order, and returns their effects.
// The events of all the inputs share an entry, and so a sync.
func (n *Node) Step(now proto.Now, inputs ...Input) Effects {
	n.advance(now)
	for _, input := range inputs {
		n.take(input)
	}
	n.own.observe(n.mesh.Observe(n.own.stamp))
	n.heed(n.mesh.Hearsay())
	if n.joining() && n.introduced() {
		n.enter()
	}
	n.settle()
	if n.out.Halt != nil {
		return Effects{Halt: n.out.Halt}
	}
	store, writeAt := n.write()

	out := n.out
	n.out = Effects{}
	out.Output, out.Wake = n.mesh.Flush()
	out.Stores = append(store, out.Stores...)
	_, expiry := n.table.NextExpiry(now)
	out.Wake = min(out.Wake, writeAt, expiry, n.timers.next(), n.nextRoundCheck())
	return out
}

// advance ends the leases that are over before anything else happens, so that
// no request, ack or entry is ever handled as if they still ran.
func (n *Node) advance(now proto.Now) {
	slept := max(now.Mono-n.now.Mono, now.Wall.Sub(n.now.Wall)) >= sleepGap
	n.now = now
	n.mesh.Advance(now)
	n.expire()
	if slept {
		n.mesh.Woke()
		n.wakeAll()
	}
	n.timers.fire(now.Mono)
}

// settle ends the rounds and reviews the waiters that this step has moved.
// Either can move the other.
func (n *Node) settle() {
	for n.endRounds(); n.reviewWoken(); {
		n.endRounds()
	}
}

func (n *Node) take(input Input) {
	switch in := input.(type) {
	case Request:
		n.request(in.ID, in.Body)
	case Stored:
		if in.Runtime == n.config.Name {
			n.ownStored(in.Err)
		} else {
			n.replicaStored(in.Runtime, in.Err)
		}
	case Loaded:
		n.mesh.Loaded(in.Load, in.Entries)
	case LinkUp:
		n.entrance.neverLinked = false
		n.mesh.LinkUp(in.Link, in.Kind, in.Peer)
	case LinkDown:
		n.linkDown(in)
	case Received:
		n.mesh.Receive(in.Link, in.Frame)
	case Paused:
		n.mesh.SetPaused(bool(in))
	case Delivered:
		n.delivered(in.Session, in.Err)
	case Stopping:
		n.stopping = true
		n.refuseWaiters(proto.Stopping())
	}
}

// Greeting returns what this runtime says of itself at the gate, as of the last step.
func (n *Node) Greeting() proto.Greeting { return n.mesh.Greeting() }

// Admit says why a link with the greeting's runtime must be refused, if it must.
func (n *Node) Admit(peer *proto.Greeting) *proto.Error {
	return n.mesh.Admit(peer)
}

// Idle reports whether every request is answered, and every event is stored or
// has met a failing disk.
func (n *Node) Idle() bool {
	return n.inFlight == 0 && (n.own.failure != nil || n.own.flight == nil && len(n.own.queue) == 0)
}

// state returns what readers see of a runtime's journal, or nil.
func (n *Node) state(runtime string) *fold.State {
	if runtime == n.config.Name {
		return n.own.stored
	}
	return n.replicas[runtime]
}

// reader shows claims as they stand now.
func (n *Node) reader() claims.Reader {
	return claims.Reader{Table: n.table, Now: n.now, Absent: n.absent}
}

func (n *Node) absent(runtime string) bool {
	m := n.mesh.Member(runtime)
	return m == nil || !n.mesh.IsMember(m) || n.mesh.Away(m)
}
