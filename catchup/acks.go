package catchup

import (
	"slices"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// maxPendingAcks bounds the acks that wait, in either direction, for each
// member. Beyond it the newest replaces the one before, which only delays.
const maxPendingAcks = 64

// pendingAck is a member's ack of our event at stamp, sent when its journal was at head.
type pendingAck struct {
	stamp proto.Stamp
	head  proto.Mark
}

// heldAck is a position that our beats may carry once our events up to stamp are
// stored. Those events were decided without the entries up to that position, so
// their writer has to learn of the events no later than of the ack.
type heldAck struct {
	position proto.Position
	stamp    proto.Stamp
}

func (t *Tracker) takeAck(m *Member, marks roster.Marks) {
	ours, theirs := marks.Of(t.Name), marks.Of(m.name)
	if ours == nil || ours.Key != t.own.position.Key {
		m.r.Acks.Mark = proto.Mark{}
		return
	}
	a := &m.r.Acks
	if a.Mark != ours.Mark {
		a.Mark, a.MovedAt = ours.Mark, t.now.Mono
	}
	entry, ok := t.own.entry(ours.Mark)
	if !ok || entry.hash != ours.Mark.Hash || entry.stamp <= a.Confirmed {
		return
	}
	if n := len(m.pending); n == 0 || m.pending[n-1].stamp < entry.stamp {
		m.pending = append(m.pending[:min(n, maxPendingAcks-1)], pendingAck{entry.stamp, theirs.Mark})
	}
	m.confirm()
}

// confirm counts the acks whose heads are folded.
func (m *Member) confirm() {
	a, folded := &m.r.Acks, m.r.Folded.Mark
	m.pending = slices.DeleteFunc(m.pending, func(p pendingAck) bool {
		done := p.head == folded || folded.After(p.head)
		if done {
			a.Confirmed = max(a.Confirmed, p.stamp)
		}
		return done
	})
}

func (t *Tracker) releaseAcks(m *Member) {
	free := 0
	for ; free < len(m.held) && m.held[free].stamp <= t.own.stamp; free++ {
		m.acked, m.ackDue = m.held[free].position, true
		t.departed.stale = t.departed.stale || m.r.Departure != nil
	}
	m.held = slices.Delete(m.held, 0, free)
}

// OwesAck reports whether an ack waits for our events above stamp to be stored.
func (t *Tracker) OwesAck(stamp proto.Stamp) bool {
	return slices.ContainsFunc(t.active, func(m *Member) bool {
		return len(m.held) > 0 && m.held[len(m.held)-1].stamp > stamp
	})
}
