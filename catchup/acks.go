package catchup

import (
	"math"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// maxPendingAcks bounds the acks that wait, in either direction, for each
// member. Beyond it the newest replaces the one before, which only delays.
const maxPendingAcks = 64

// acks is what a member has acked of our journal.
type acks struct {
	// mark is how far it has our journal.
	mark proto.Mark
	// confirmed is the last of our events that it has acked in a beat whose own
	// head is folded here. Whatever it did before seeing that event is known.
	confirmed proto.Stamp
	// pending are the acks whose heads are not yet folded, oldest first.
	pending []pendingAck
	// missed is the event of the last round that ended without its ack.
	missed proto.Stamp
	// marks are those of its latest beat.
	marks []*proto.Position
	// ahead are those of marks that were beyond ours when they came. Forgotten
	// adds to them for a release whose beats leave out forgotten runtimes.
	ahead, forgotten []*proto.Position
	// movedAt is when mark last moved.
	movedAt time.Duration
}

type pendingAck struct {
	stamp proto.Stamp
	head  proto.Mark
}

// owedAck is a position that our beats may carry once our events up to stamp
// are stored. Those were decided without what it covers, and its writer has to
// learn of them no later than of the ack.
type owedAck struct {
	position proto.Position
	stamp    proto.Stamp
}

func (t *Tracker) takeAck(m *Member, marks []*proto.Position) {
	ours, theirs := find(marks, t.Name), find(marks, m.name)
	if ours == nil || ours.Key != t.own.position.Key {
		m.acks.mark = proto.Mark{}
		return
	}
	a := &m.acks
	if a.mark != ours.Mark {
		a.mark, a.movedAt = ours.Mark, t.now.Mono
	}
	entry, ok := t.own.entry(ours.Mark)
	if !ok || entry.hash != ours.Mark.Hash || entry.stamp <= a.confirmed {
		return
	}
	if n := len(a.pending); n == 0 || a.pending[n-1].stamp < entry.stamp {
		a.pending = append(a.pending[:min(n, maxPendingAcks-1)], pendingAck{entry.stamp, theirs.Mark})
	}
	m.confirm()
}

// confirm counts the acks whose heads are folded.
func (m *Member) confirm() {
	a, folded := &m.acks, m.folded.Mark
	a.pending = slices.DeleteFunc(a.pending, func(p pendingAck) bool {
		done := p.head == folded || folded.After(p.head)
		if done {
			a.confirmed = max(a.confirmed, p.stamp)
		}
		return done
	})
}

// oweAck notes that m's journal was folded further when our last event was stamp.
func (t *Tracker) oweAck(m *Member, stamp proto.Stamp) {
	m.owed = append(m.owed[:min(len(m.owed), maxPendingAcks-1)], owedAck{m.folded, stamp})
	t.payAcks(m)
}

func (t *Tracker) payAcks(m *Member) {
	paid := 0
	for ; paid < len(m.owed) && m.owed[paid].stamp <= t.own.stamp; paid++ {
		m.acked, m.ackDue = m.owed[paid].position, true
		t.departed.stale = t.departed.stale || m.departure != nil
	}
	m.owed = slices.Delete(m.owed, 0, paid)
}

// OwesAck reports whether an ack waits for our events above stamp to be stored.
func (t *Tracker) OwesAck(stamp proto.Stamp) bool {
	return slices.ContainsFunc(t.active, func(m *Member) bool {
		return len(m.owed) > 0 && m.owed[len(m.owed)-1].stamp > stamp
	})
}

// awaited reports whether a round waits for m. Only one that requires all
// waits for a member that has yet to make up for the last round it missed.
func (t *Tracker) awaited(m *Member, all bool) bool {
	return !t.Away(m) && (all || m.acks.confirmed >= m.acks.missed)
}

// Confirmed returns the last of our events that every awaited member has confirmed.
func (t *Tracker) Confirmed(all bool) proto.Stamp {
	confirmed := proto.Stamp(math.MaxUint64)
	for m := range t.Members() {
		if t.awaited(m, all) {
			confirmed = min(confirmed, m.acks.confirmed)
		}
	}
	return confirmed
}

// Awaits reports whether a round for our event at stamp is waiting for m.
func (t *Tracker) Awaits(m *Member, stamp proto.Stamp, all bool) bool {
	return t.IsMember(m) && t.awaited(m, all) && m.acks.confirmed < stamp
}

// Unacked returns how many of our entries the slowest awaited member lacks.
func (t *Tracker) Unacked() (entries uint64) {
	for m := range t.Members() {
		if t.awaited(m, false) {
			entries = max(entries, t.behind(m))
		}
	}
	return entries
}

func (t *Tracker) behind(m *Member) uint64 { return distance(m.acks.mark, t.own.position.Mark) }

// distance counts the entries after from, up to to.
func distance(from, to proto.Mark) uint64 {
	switch {
	case !to.After(from):
		return 0
	case from.Epoch != to.Epoch:
		return to.Seq
	}
	return to.Seq - from.Seq
}

// Tally divides the members by whether they have confirmed our event at stamp.
func (t *Tracker) Tally(stamp proto.Stamp) (seen, unseen []string) {
	seen, unseen = []string{}, []string{}
	for m := range t.Members() {
		if m.acks.confirmed >= stamp {
			seen = append(seen, m.name)
		} else {
			unseen = append(unseen, m.name)
		}
	}
	return seen, unseen
}

// GiveUp records that a round for our event at stamp has waited in vain.
func (t *Tracker) GiveUp(stamp proto.Stamp) {
	for m := range t.Members() {
		if t.Awaits(m, stamp, false) {
			m.acks.missed = stamp
		}
	}
}

// KnowsHeirOf reports whether m's marks give other's name to a later runtime.
func (m *Member) KnowsHeirOf(other *Member) bool {
	p := find(m.acks.marks, other.name)
	return p != nil && p.Key != other.key && p.Mark.Epoch > other.known.Epoch
}

// LevelWith reports whether all that the named members' marks name is folded here.
func (t *Tracker) LevelWith(names []string) bool {
	for _, name := range names {
		for _, p := range t.members[name].acks.marks {
			if m := t.members[p.Runtime]; m != nil && p.Key == m.key && p.Mark.After(m.folded.Mark) {
				return false
			}
		}
	}
	return true
}
