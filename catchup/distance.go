package catchup

import (
	"cmp"
	"sort"
	"time"

	"github.com/meshd/meshd/internal/round"
)

// nearTrip is the longest round trip at which a member is near. Up to there, waiting
// for an ack costs a claim about as much as the syncs that it saves.
const nearTrip = 15 * time.Millisecond

// Late returns how many of our entries the slowest awaited member should have acked
// by now. A near member should have acked all. A far one is given two round trips.
func (t *Tracker) Late() (entries uint64) {
	for _, m := range t.active {
		if m.r.Behind(t.own.position.Mark) > entries && m.r.IsMember() && round.Linked.Awaits(m.r) {
			entries = max(entries, t.LateAt(m.name))
		}
	}
	return entries
}

// LateAt is [Tracker.Late] for one runtime that is known.
func (t *Tracker) LateAt(runtime string) uint64 {
	m := t.members[runtime]
	behind := m.r.Behind(t.own.position.Mark)
	if trip := m.trip(); trip > nearTrip {
		behind -= min(behind, t.own.storedAfter(t.now.Mono-2*trip))
	}
	return behind
}

// trip estimates the round trip to m, or is zero. It comes from pings, which touch no
// disk: the time that acks take would make a slow disk look far. A hop that no relay
// has measured is taken to be as long as the first.
func (m *Member) trip() time.Duration {
	l := m.intake.source
	if l == nil {
		return 0
	}
	for _, r := range m.routes {
		if r.link == l {
			return l.window.baseTrip + cmp.Or(r.beyond, l.window.baseTrip*time.Duration(min(r.hops, maxHops)))
		}
	}
	return l.window.baseTrip
}

// storedAfter counts our entries that were stored after a time.
func (o *own) storedAfter(at time.Duration) uint64 {
	return uint64(len(o.recent) - sort.Search(len(o.recent), func(i int) bool { return o.recent[i].storedAt > at }))
}
