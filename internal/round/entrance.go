package round

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// entrance is the way into the mesh of a runtime that nobody waits for: one that
// left, or an ephemeral one that has just started or may be forgotten. Others grant without asking it,
// so it grants nothing until a member has confirmed that it is there.
type entrance struct {
	// announced is the event to be confirmed.
	announced proto.Stamp
	// NeverLinked is set for an ephemeral runtime, or one that has yet to be admitted, until its first link.
	NeverLinked bool
	// LinkBy is until when, after a start, a claim waits for the first link.
	LinkBy time.Duration
}

// Announce writes that this runtime runs, and is a member.
func (rs *Rounds) Announce() {
	met := func(r *roster.Runtime) bool { return r.IsMember() && r.Status() != roster.Expected }
	switch header := rs.Journal.Queued.Header(); {
	case header.Returning,
		header.Left && slices.ContainsFunc(rs.Peers.All(), func(r *roster.Runtime) bool { return !r.Forgotten() }),
		// Until others hear that it is no longer ephemeral, they may forget it.
		header.Ephemeral && !rs.Ephemeral && slices.ContainsFunc(rs.Peers.Present(), met):
		rs.Return()
	default:
		if stamp := rs.started(""); rs.Peers.Joining {
			rs.Await(stamp)
		}
	}
}

// Return writes that this runtime has to be confirmed before it grants again.
func (rs *Rounds) Return() {
	rs.Peers.Joining = true
	rs.Await(rs.started(proto.ReasonReturning))
}

// Await has a joining runtime wait until a member has confirmed its event at stamp.
func (rs *Rounds) Await(stamp proto.Stamp) { rs.announced = max(rs.announced, stamp) }

func (rs *Rounds) started(reason proto.Reason) proto.Stamp {
	return rs.Journal.Emit(&proto.Event{Kind: proto.RuntimeStarted, Reason: reason, Ephemeral: rs.Ephemeral}).Event.Stamp
}

// CutOff reports whether this runtime is ephemeral, and has yet to return after others may have forgotten it.
func (rs *Rounds) CutOff() bool { return rs.Ephemeral && rs.Journal.Queued.Header().Returning }

// Rejoin comes before a write that others have to wait for. It reports whether this
// runtime had left.
func (rs *Rounds) Rejoin() bool {
	left := rs.Journal.Queued.Header().Left
	if left {
		rs.Announce()
	}
	return left
}

// Introduced reports whether a member has confirmed a joining runtime, and all that it
// has of other journals is folded here. We then know of every claim that was granted
// without us, and whoever asks that member learns of us. If all others have departed,
// any of them will do. One that is itself joining knows no more than we do, and counts
// only if every member is.
func (rs *Rounds) Introduced() bool {
	settled := func(m *roster.Runtime) bool { return m.IsMember() && !m.Joining }
	return rs.Peers.Joining && slices.ContainsFunc(rs.Peers.Present(), func(r *roster.Runtime) bool {
		return (settled(r) || !slices.ContainsFunc(rs.Peers.Present(), settled)) && r.Acks.Confirmed >= rs.announced &&
			!slices.ContainsFunc(slices.Concat(r.Acks.Ahead, r.Acks.Forgotten), rs.Peers.Misses)
	})
}

// Enter ends the joining.
func (rs *Rounds) Enter() {
	rs.entrance, rs.Peers.Joining = entrance{}, false
	if header := rs.Journal.Queued.Header(); header.Returning && !header.Left {
		rs.started("")
	}
}

// WhyNotJoined explains a runtime that is joining.
func (rs *Rounds) WhyNotJoined() proto.Finding {
	self := rs.Peers.Self
	switch alone, cutOff := rs.Peers.Alone(), rs.WhyCutOff(); {
	case rs.NeverLinked && !rs.Ephemeral:
		return doctor.NotJoined.On(self, "no member has yet let this runtime into the mesh")
	case rs.NeverLinked && alone:
		return doctor.NotInvited.On(self, "this runtime is ephemeral, was given no invite, and has never linked")
	case rs.NeverLinked:
		return doctor.NotJoined.On(self, "this runtime is ephemeral and has never linked with its mesh")
	case cutOff != nil:
		return *cutOff
	case alone:
		return doctor.AllLeft.On(self, "this runtime left the mesh, as did all others, and none has confirmed its return")
	}
	return doctor.NotJoined.On(self, "no member has confirmed that this runtime is in the mesh")
}
