package catchup

import (
	"iter"

	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// These methods are released, and pass their questions on to the packages that own
// the rules. meshd itself asks those packages.

// Key returns the key that has the name, which is zero until one is seen.
func (m *Member) Key() proto.Key { return m.r.Key }

// Mark returns how far its journal is stored and folded here.
func (m *Member) Mark() proto.Mark { return m.r.Folded.Mark }

// Known returns the furthest mark of its journal that anyone has named.
func (m *Member) Known() proto.Mark { return m.r.Known }

// Departure says how it departed, or is nil.
func (m *Member) Departure() *proto.Departure { return m.r.Departure }

// Level reports whether all of its journal that anyone has named is folded here.
func (m *Member) Level() bool { return m.r.Level() }

// Outlived reports whether another runtime has deleted m's journal at a mark beyond our replica.
func (m *Member) Outlived() bool { return m.r.Outlived() }

// KnowsHeirOf reports whether m's marks give other's name to a later runtime.
func (m *Member) KnowsHeirOf(other *Member) bool { return m.r.KnowsHeirOf(other.r) }

// Members yields the runtimes that rounds have to reckon with, in order of name.
func (t *Tracker) Members() iter.Seq[*Member] {
	return func(yield func(*Member) bool) {
		for r := range t.peers.Members() {
			if !yield(t.members[r.Name]) {
				return
			}
		}
	}
}

// IsMember reports whether m has not departed, or was forgotten and has been heard since.
func (t *Tracker) IsMember(m *Member) bool { return m.r.IsMember() }

// Alone reports whether there is no other member.
func (t *Tracker) Alone() bool { return t.peers.Alone() }

// Heard reports whether m's beats arrive.
func (t *Tracker) Heard(m *Member) bool { return m.r.Heard() }

// Away reports whether m has been silent for long enough to go on without it.
func (t *Tracker) Away(m *Member) bool { return m.r.Away() }

// Woke says that the process has not been running, so that the silence of others means nothing yet.
func (t *Tracker) Woke() { t.peers.Woke() }

// SetPaused records whether links are paused.
func (t *Tracker) SetPaused(paused bool) { t.peers.Paused = paused }

// Active reports whether a link is ready, and if not, why.
func (t *Tracker) Active() (bool, proto.Inactivity) { return t.peers.Active() }

// Admit says why a link with the greeting's runtime must be refused, if it must.
func (t *Tracker) Admit(g *proto.Greeting) *proto.Error { return t.peers.Admit(g) }

// LevelWith reports whether all that the named members' marks name is folded here.
func (t *Tracker) LevelWith(names []string) bool { return t.peers.LevelWith(names) }

// Unacked returns how many of our entries the slowest awaited member lacks.
func (t *Tracker) Unacked() (entries uint64) {
	return round.Linked.Unacked(t.peers, t.own.position.Mark)
}

// GiveUp records that a round for our event at stamp has waited in vain.
func (t *Tracker) GiveUp(stamp proto.Stamp) { round.GiveUp(t.peers, stamp) }

// Tally divides the members by whether they have confirmed our event at stamp.
func (t *Tracker) Tally(stamp proto.Stamp) (seen, unseen []string) {
	o := round.Tally(t.peers, stamp)
	return o.Seen, o.Unseen
}

var levels = map[bool]round.Level{false: round.Linked, true: round.All}

// Confirmed returns the last of our events that every awaited member has confirmed.
//
// Deprecated: a bool cannot name every level of `require`.
func (t *Tracker) Confirmed(all bool) proto.Stamp { return levels[all].Confirmed(t.peers) }

// Awaits reports whether a round for our event at stamp is waiting for m.
//
// Deprecated: a bool cannot name every level of `require`.
func (t *Tracker) Awaits(m *Member, stamp proto.Stamp, all bool) bool {
	return levels[all].WaitsFor(m.r, stamp)
}
