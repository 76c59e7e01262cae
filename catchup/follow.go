package catchup

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// stallAfter is how long a source may bring nothing, while some neighbour
	// has more, before the next is asked. Each further try doubles it, up to
	// maxStalls times. The patience that the source has asked for comes on top.
	stallAfter = 500 * time.Millisecond
	maxStalls  = 4
)

// offer records how far the peer on l can serve m's journal, if that is further than we have it.
func (t *Tracker) offer(l *link, m *Member, p *proto.Position) {
	if p.Bare || !p.Mark.After(m.r.Folded.Mark) {
		delete(l.has, m.name)
		return
	}
	l.has[m.name] = p.Mark
	if m.intake.source == nil && m.lacks(p.Mark) {
		t.activate(m)
		t.chooseAt = t.now.Mono
	}
}

// lacks reports whether a journal that reaches mark has entries to fetch.
func (m *Member) lacks(mark proto.Mark) bool {
	return mark.After(m.intake.tip) && mark.After(m.r.Folded.Mark)
}

// ahead returns the links whose peers have more of m's journal.
func (ls links) ahead(m *Member) (ahead links) {
	for _, l := range ls {
		if m.lacks(l.has[m.name]) {
			ahead = append(ahead, l)
		}
	}
	return ahead
}

// chooseSources gives each journal its one source, so that an entry crosses into this
// runtime about once whatever the topology, and retires the members that need
// no further attention.
func (t *Tracker) chooseSources() {
	t.chooseAt = t.now.Mono + proto.BeatInterval
	offering := slices.DeleteFunc(slices.Clone(t.links), func(l *link) bool { return len(l.has) == 0 })
	t.active = slices.DeleteFunc(t.active, func(m *Member) bool {
		m.chooseSource(offering.ahead(m), t.route(m), t.now.Mono)
		if m.intake.stallAt != 0 {
			t.chooseAt = min(t.chooseAt, m.intake.stallAt+m.intake.source.patience)
		}
		return !m.r.Matters() && m.intake.source == nil && !m.intake.busy() && len(m.held) == 0
	})
	t.peers.Tidy()
	t.evictDeparted()
}

// chooseSource leaves stallAt set if some neighbour has more of m's journal.
func (m *Member) chooseSource(ahead links, nearest *link, now time.Duration) {
	in := &m.intake
	if len(ahead) == 0 {
		// Nobody has more, so the next entry comes soonest along the route.
		in.stallAt, in.stalls = 0, 0
		if m.r.Departure != nil && !m.r.Heard() {
			nearest = nil
		}
		if in.source != nearest {
			m.follow(nearest, now)
		}
		return
	}
	// With a copied data directory, the source may go on sending an epoch that is superseded.
	newest := slices.MaxFunc(ahead, func(a, b *link) int { return cmp.Compare(a.has[m.name].Epoch, b.has[m.name].Epoch) })
	switch {
	case in.source == nil && slices.Contains(ahead, nearest):
		m.follow(nearest, now)
	case in.source == nil || newest.has[m.name].Epoch > max(in.source.has[m.name].Epoch, in.tip.Epoch):
		m.follow(newest, now)
	case in.stalled(now) && !in.full():
		m.askNext(ahead[(slices.Index(ahead, in.source)+1)%len(ahead)], now)
	}
	if in.stallAt == 0 || in.stalled(now) {
		in.stallAt = now + in.stallPause()
	}
}

func (in *intake) stallPause() time.Duration { return stallAfter << max(0, in.stalls-1) }

func (in *intake) stalled(now time.Duration) bool {
	return in.stallAt != 0 && now >= in.stallAt+in.source.patience
}

// askNext turns from a source that has stalled to the next, which may be the same.
func (m *Member) askNext(next *link, now time.Duration) {
	in := &m.intake
	again := next == in.source
	if again && !next.paced && (in.stalls == 0 || next.heardAt < in.stallAt-in.stallPause()) {
		// A source that is not paced sends a run whole, so it is silent while the run
		// crosses, and asking again would have it send the run twice. The run is taken
		// for lost only if something else has arrived since the first stall.
		in.stalls = max(in.stalls, 1)
		return
	}
	in.stalls = min(in.stalls+1, maxStalls)
	m.follow(next, now)
	next.outbox.Follows[len(next.outbox.Follows)-1].Again = again
}

// follow asks the peer on l, or nobody, for what comes after all that we have.
func (m *Member) follow(l *link, now time.Duration) {
	in := &m.intake
	if old := in.source; old != nil && old != l {
		old.outbox.Follows = append(old.outbox.Follows, &proto.Follow{Runtime: m.name, Stop: true})
	}
	if in.source != l {
		in.partial = nil
	}
	in.source, in.askAgain, in.stallAt = l, false, 0
	if l != nil {
		in.askedAt = now
		l.outbox.Follows = append(l.outbox.Follows, &proto.Follow{Runtime: m.name, After: in.tip, Paced: true, StateOnly: m.skipsHistory})
	}
}
