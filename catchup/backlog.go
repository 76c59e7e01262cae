package catchup

import (
	"slices"

	"github.com/meshd/meshd/proto"
)

// announced is how far a member has said that its own journal goes.
type announced struct {
	// latest is the head in its last beat to everyone. Those entries may still be
	// on their way on the best of links, so only due, the head before, counts as late.
	// When the member is first heard, both are its head.
	latest, due proto.Mark
}

// misses reports whether p names entries that are not folded here and can be fetched.
func (t *Tracker) misses(p *proto.Position) bool {
	m := t.members[p.Runtime]
	return m != nil && !p.Bare && p.Key == m.key && p.Mark.After(m.folded.Mark) && !m.intake.forked
}

// takeDeparted takes a neighbour's list of the departed.
func (t *Tracker) takeDeparted(from *link, list []*proto.Position) {
	for _, p := range list {
		t.takePosition(from, p)
	}
	if m := t.members[from.peer]; m != nil && !m.features.Has(proto.FeatureForgottenLeases) {
		// Its beats do not say which of the forgotten still hold leases, so any may.
		m.acks.forgotten = slices.DeleteFunc(slices.Clone(list), func(p *proto.Position) bool {
			return p.Departure == nil || !p.Departure.Forgotten || p.Departure.Spent
		})
	}
}

// Backlog returns the runtimes whose claims may be in entries that are on their
// way here, in order of name. Those in confirmed have just confirmed a round,
// which shows all that they did before it.
//
// A member that is heard speaks for its own journal. For one that is away or
// forgotten, the others do.
func (t *Tracker) Backlog(confirmed []string) (runtimes []string) {
	for m := range t.Members() {
		heard, sure := t.Heard(m), slices.Contains(confirmed, m.name)
		if heard && !sure && m.announced.due.After(m.folded.Mark) && !m.intake.forked {
			runtimes = append(runtimes, m.name)
		}
		if !heard && !sure {
			continue
		}
		for _, p := range slices.Concat(m.acks.ahead, m.acks.forgotten) {
			if other := t.members[p.Runtime]; t.misses(p) && !(t.IsMember(other) && t.Heard(other)) && !slices.Contains(confirmed, p.Runtime) {
				runtimes = append(runtimes, p.Runtime)
			}
		}
	}
	slices.Sort(runtimes)
	return slices.Compact(runtimes)
}

// Introduced reports whether a member has confirmed our event at stamp, and all
// that it has of other journals is folded here. We then know of every claim that
// was granted without us, and whoever asks that member learns of us. If all
// others have departed, any of them will do.
func (t *Tracker) Introduced(stamp proto.Stamp) bool {
	alone := t.Alone()
	return slices.ContainsFunc(t.active, func(m *Member) bool {
		return (alone || t.IsMember(m)) && m.acks.confirmed >= stamp && !slices.ContainsFunc(slices.Concat(m.acks.ahead, m.acks.forgotten), t.misses)
	})
}

// Fetching reports whether m has acked more of our journal within a round's time.
func (t *Tracker) Fetching(m *Member) bool {
	return t.Heard(m) && t.now.Mono-m.acks.movedAt < proto.RoundTimeout
}

// HasConfirmed reports whether m has confirmed our event at stamp.
func (m *Member) HasConfirmed(stamp proto.Stamp) bool { return m.acks.confirmed >= stamp }

// Has reports whether m's marks name all that is folded here of other's journal.
func (m *Member) Has(other *Member) bool {
	p := find(m.acks.marks, other.name)
	return p != nil && !other.folded.Mark.After(p.Mark)
}

// Lacks reports whether m is known to run a release without some features.
func (m *Member) Lacks(features proto.Features) bool {
	return m.heardWall != 0 && !m.features.Has(features)
}

// MayHoldLeases reports whether m is forgotten, and a lease in its replica may still run.
func (m *Member) MayHoldLeases() bool {
	return m.departure != nil && m.departure.Forgotten && !m.folded.Bare && !m.leasesOver
}

// Leaseholders returns the runtimes for which [Member.MayHoldLeases] is true.
func (t *Tracker) Leaseholders() (holders []*Member) {
	for _, m := range t.active {
		if m.MayHoldLeases() {
			holders = append(holders, m)
		}
	}
	return holders
}

// LeasesOver records that every lease in m's replica is overdue.
func (m *Member) LeasesOver() { m.leasesOver = true }

// Full reports whether the mesh has as many members as it may.
func (t *Tracker) Full() bool {
	members := 0
	for range t.Members() {
		members++
	}
	return members >= proto.MaxMembers
}
