package catchup

import (
	"cmp"
	"hash/fnv"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// departedResend is how often a list is repeated to a neighbour that it does
// not change.
const departedResend = 5 * time.Second

// departedDigest is a hash of the list of the departed. Beats carry the hash,
// because the list grows with every CI job.
type departedDigest struct {
	sum   uint64
	stale bool
}

type departedSent struct {
	ours, theirs uint64
	at           time.Duration
}

// Depart records that a runtime left or was forgotten, unless its journal is
// known to go further.
func (t *Tracker) Depart(name string, d proto.Departure) {
	if name == t.Name {
		t.own.compare(&proto.Position{Runtime: name, Key: t.own.position.Key, Departure: &d})
		return
	}
	t.Expect(name)
	t.depart(t.members[name], d)
}

func (t *Tracker) depart(m *Member, d proto.Departure) {
	if t.learn(m, d.Mark); !m.r.Depart(d) {
		return
	}
	if m.r.Departure.Spent && m.r.Folded.Bare && !m.intake.busy() {
		m.keepMarkOnly(m.r.Departure.Mark)
	}
	t.departuresChanged()
}

// takeDeparted takes a neighbour's list of the departed.
func (t *Tracker) takeDeparted(from *link, list []*proto.Position) {
	for _, p := range list {
		t.takePosition(from, p)
	}
	if r := t.peers.Get(from.peer); r != nil && !r.Features.Has(proto.FeatureForgottenLeases) {
		// Its beats do not say which of the forgotten still hold leases, so any may.
		r.Acks.Forgotten = slices.DeleteFunc(slices.Clone(list), func(p *proto.Position) bool {
			return p.Departure == nil || !p.Departure.Forgotten || p.Departure.Spent
		})
	}
}

// survives reports whether anything of m's journal beyond mark can still be had.
// Suppose that we heard of a later entry, and its writer died before anyone stored
// it. That must not keep m a member here when it has departed for everyone else.
// A member that has the entry counts only while it is heard, when others hear the same.
func (t *Tracker) survives(m *Member, mark proto.Mark) bool {
	if m.r.Heard() || m.r.Folded.Mark.After(mark) || m.intake.tip.After(mark) || m.r.Departure != nil {
		return true
	}
	for _, other := range t.active {
		if p := other.r.Acks.Marks.Of(m.name); other != m && other.r.IsMember() && other.r.Heard() && p != nil && p.Mark.After(mark) {
			return true
		}
	}
	return false
}

// keepMarkOnly keeps nothing of m's journal but its last mark.
func (m *Member) keepMarkOnly(last proto.Mark) {
	m.r.KeepMarkOnly(last)
	m.acked, m.held = m.r.Folded, nil
	m.intake = intake{source: m.intake.source}
	m.ackDue = true
}

func (t *Tracker) departuresChanged() {
	t.departed.stale, t.rosterDirty, t.chooseAt = true, true, t.now.Mono
}

// Exhausted reports whether m has departed, and all of its journal that can be
// had is folded. Its last entries may have gone down with it.
func (t *Tracker) Exhausted(m *Member) bool { return m.r.Exhausted(m.fetching(t.links)) }

func (m *Member) fetching(ls links) bool { return m.intake.busy() || len(ls.ahead(m)) > 0 }

// Retired returns the runtimes whose replicas have been kept for long enough.
func (t *Tracker) Retired(retention time.Duration) (retired []*Member) {
	for _, m := range t.members {
		if m.r.Status() != roster.Member && !m.r.Folded.Bare && !m.intake.busy() && m.r.Retired(retention, m.fetching(t.links)) {
			retired = append(retired, m)
		}
	}
	slices.SortFunc(retired, func(a, b *Member) int { return cmp.Compare(a.name, b.name) })
	return retired
}

// Drop deletes a retired runtime's replica. Its last mark stays, so that a stale
// peer cannot bring the journal back.
func (t *Tracker) Drop(m *Member) {
	m.keepMarkOnly(m.r.Retire())
	t.deleteStream(m)
}

func (t *Tracker) deleteStream(m *Member) {
	m.intake.store = &Store{Runtime: m.name, Op: Drop}
	t.activate(m)
	t.departuresChanged()
}

// evictDeparted keeps the last marks within their bound. Every runtime evicts
// the same ones: those of the oldest epochs.
func (t *Tracker) evictDeparted() {
	if len(t.members)-len(t.active) <= proto.MaxDeparted {
		return
	}
	marks := slices.DeleteFunc(t.Runtimes(), func(m *Member) bool { return !m.r.Folded.Bare || slices.Contains(t.active, m) })
	slices.SortStableFunc(marks, func(a, b *Member) int { return cmp.Compare(a.r.Known.Epoch, b.r.Known.Epoch) })
	for _, m := range marks[:max(0, len(marks)-proto.MaxDeparted)] {
		delete(t.members, m.name)
		t.peers.Remove(m.r)
		for _, l := range t.links {
			delete(l.has, m.name)
		}
		t.departed.stale, t.rosterDirty = true, true
	}
}

func (t *Tracker) departedPositions() (positions proto.List[proto.Position]) {
	if own := t.own.position; own.Departure != nil {
		positions = append(positions, &own)
	}
	for _, m := range t.Runtimes() {
		if m.r.Departure != nil {
			positions = append(positions, new(m.position()))
		}
	}
	return positions
}

func (t *Tracker) departedSum() uint64 {
	if t.departed.stale {
		t.departed = departedDigest{}
		for _, p := range t.departedPositions() {
			hash := fnv.New64a()
			hash.Write(proto.Marshal(&proto.Position{Runtime: p.Runtime, Mark: p.Mark, Departure: p.Departure}))
			t.departed.sum += hash.Sum64()
		}
	}
	return t.departed.sum
}

// compareDeparted sends a neighbour our list if its own differs.
func (t *Tracker) compareDeparted(l *link, theirs uint64) {
	ours, last := t.departedSum(), l.departedSent
	if ours == theirs || last.ours == ours && last.theirs == theirs && t.now.Mono-last.at < departedResend {
		return
	}
	l.outbox.Departed, l.outbox.Stamp = t.departedPositions(), t.departureStamp()
	l.departedSent = departedSent{ours, theirs, t.now.Mono}
}
