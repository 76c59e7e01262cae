package round

import (
	"math"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Level is what a request's `require` means. A higher one is stricter.
type Level int

// The levels.
const (
	Local Level = iota
	// Brief is [Linked], except that it ends soon after most voters have confirmed. It is
	// for the end of a lock, which needs nobody, so that a dead member delays no next one.
	Brief
	Linked
	// Majority waits for no member as such. Package voters polls for it.
	Majority
	All
	levels
)

// LevelOf returns the level of a clean request. Only a lock is raised to [Majority].
func LevelOf(require proto.Require) Level {
	switch require {
	case proto.RequireLocal:
		return Local
	case proto.RequireAll:
		return All
	default:
		return Linked
	}
}

// Asks reports whether the level involves other runtimes at all.
func (l Level) Asks() bool { return l != Local }

// Awaits reports whether a round waits for a member. One that let the last round
// time out delays no further linked round until it has confirmed that one.
func (l Level) Awaits(m *roster.Runtime) bool {
	return l.Asks() && l != Majority && !m.Away() && (l == All || m.Acks.Confirmed >= m.Acks.Missed)
}

// Missing returns the members that keep the level from being met. After a round they are
// those who did not confirm it; before one, when o is nil, those who are away.
func (l Level) Missing(peers *roster.Roster, o *Outcome) []string {
	switch {
	case l != All:
		return nil
	case o != nil:
		return o.Unseen
	}
	return peers.Names((*roster.Runtime).Away)
}

// WaitsFor reports whether a round for our event at stamp is still waiting for r.
func (l Level) WaitsFor(r *roster.Runtime, stamp proto.Stamp) bool {
	return r.IsMember() && l.Awaits(r) && r.Acks.Confirmed < stamp
}

// Confirmed returns the last of our events that every awaited member has confirmed.
func (l Level) Confirmed(peers *roster.Roster) proto.Stamp {
	confirmed := proto.Stamp(math.MaxUint64)
	for m := range peers.Members() {
		if l.Awaits(m) {
			confirmed = min(confirmed, m.Acks.Confirmed)
		}
	}
	return confirmed
}

// Unacked returns how many of our entries up to head the slowest awaited member lacks.
func (l Level) Unacked(peers *roster.Roster, head proto.Mark) (entries uint64) {
	for m := range peers.Members() {
		if l.Awaits(m) {
			entries = max(entries, m.Behind(head))
		}
	}
	return entries
}

// GiveUp records that a round for our event at stamp has waited in vain.
func GiveUp(peers *roster.Roster, stamp proto.Stamp) {
	for m := range peers.Members() {
		if Linked.WaitsFor(m, stamp) {
			m.Acks.Missed = stamp
		}
	}
}

// Outcome is how a round ended: who confirmed its event and who did not, or why it failed.
type Outcome struct {
	Seen, Unseen []string
	Err          *proto.Error
}

// Tally divides the members by whether they have confirmed our event at stamp.
func Tally(peers *roster.Roster, stamp proto.Stamp) Outcome {
	return Outcome{
		Seen:   peers.Names(func(m *roster.Runtime) bool { return m.Acks.Confirmed >= stamp }),
		Unseen: peers.Names(func(m *roster.Runtime) bool { return m.Acks.Confirmed < stamp }),
	}
}
