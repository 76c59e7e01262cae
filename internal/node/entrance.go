package node

import (
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// entrance is the way into the mesh of a runtime that nobody waits for: one that
// left, or an ephemeral one that has never linked. Others grant without asking it,
// so it grants nothing until a member has confirmed that it is there.
type entrance struct {
	// stamp is that of the event to be confirmed. It is zero once that is done.
	stamp       proto.Stamp
	neverLinked bool
	// linkBy is how long after a start a claim waits for the first link.
	linkBy time.Duration
}

func (n *Node) joining() bool { return n.entrance.stamp != 0 }

func (n *Node) introduced() bool {
	peers := n.mesh.Roster()
	return slices.ContainsFunc(peers.Present(), func(r *roster.Runtime) bool {
		return (r.IsMember() || peers.Alone()) && r.Acks.Confirmed >= n.entrance.stamp && !slices.ContainsFunc(slices.Concat(r.Acks.Ahead, r.Acks.Forgotten), peers.Misses)
	})
}

// announce writes that this runtime runs, and is a member.
func (n *Node) announce() {
	e, header := &proto.Event{Kind: proto.RuntimeStarted}, n.own.queued.Header()
	unforgotten := func(m *catchup.Member) bool { return m.Departure() == nil || !m.Departure().Forgotten }
	if header.Returning || header.Left && slices.ContainsFunc(n.mesh.Runtimes(), unforgotten) {
		e.Reason = proto.ReasonReturning
	}
	if n.emit(e); e.Reason != "" || n.entrance.neverLinked {
		n.entrance.stamp = e.Stamp
	}
}

// rejoin comes before a write that others have to wait for.
func (n *Node) rejoin() {
	if n.own.queued.Header().Left {
		n.announce()
	}
}

// enter ends the wait for a confirmation.
func (n *Node) enter() {
	n.entrance = entrance{}
	if header := n.own.queued.Header(); header.Returning && !header.Left {
		n.emit(&proto.Event{Kind: proto.RuntimeStarted})
	}
	n.wakeAll()
}

// joinFinding says why a runtime without a link has not joined.
func (n *Node) joinFinding() proto.Finding {
	self := n.config.Name
	switch alone := n.mesh.Alone(); {
	case n.entrance.neverLinked && alone:
		return doctor.NotInvited.On(self, "this runtime is ephemeral, was given no invite, and has never linked")
	case n.entrance.neverLinked:
		return doctor.NotJoined.On(self, "this runtime is ephemeral and has never linked with its mesh")
	case alone:
		return doctor.AllLeft.On(self, "this runtime left the mesh, as did all others, and none has confirmed its return")
	}
	return doctor.NotJoined.On(self, "no member has confirmed that this runtime is in the mesh")
}
