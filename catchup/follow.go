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

// offer records how far the peer on l can serve m's journal.
func (t *Tracker) offer(l *link, m *Member, p *proto.Position) {
	if p.Bare {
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
func (t *Tracker) ahead(m *Member) (links []*link) {
	for _, l := range t.links {
		if m.lacks(l.has[m.name]) {
			links = append(links, l)
		}
	}
	return links
}

// chooseSources gives each journal its one source, so that an entry crosses into this
// runtime about once whatever the topology, and retires the members that need
// no further attention.
func (t *Tracker) chooseSources() {
	t.chooseAt = t.now.Mono + proto.BeatInterval
	t.active = slices.DeleteFunc(t.active, func(m *Member) bool {
		t.chooseSource(m)
		return !m.r.Matters() && m.intake.source == nil && !m.intake.busy() && len(m.held) == 0
	})
	t.peers.Tidy()
	t.evictDeparted()
}

func (t *Tracker) chooseSource(m *Member) {
	in, ahead, nearest := &m.intake, t.ahead(m), t.route(m)
	if len(ahead) == 0 {
		// Nobody has more, so the next entry comes soonest along the route.
		in.stallAt, in.stalls = 0, 0
		if m.r.Departure != nil && !m.r.Heard() {
			nearest = nil
		}
		if in.source != nearest {
			t.follow(m, nearest)
		}
		return
	}
	// A copy of a directory may keep its neighbour sending an epoch that is superseded.
	newest := slices.MaxFunc(ahead, func(a, b *link) int { return cmp.Compare(a.has[m.name].Epoch, b.has[m.name].Epoch) })
	switch {
	case in.source == nil && slices.Contains(ahead, nearest):
		t.follow(m, nearest)
	case in.source == nil || newest.has[m.name].Epoch > max(in.source.has[m.name].Epoch, in.tip.Epoch):
		t.follow(m, newest)
	case t.stalled(in) && !in.full():
		t.askNext(m, ahead[(slices.Index(ahead, in.source)+1)%len(ahead)])
	}
	if in.stallAt == 0 || t.stalled(in) {
		in.stallAt = t.now.Mono + in.stallPause()
	}
	t.chooseAt = min(t.chooseAt, in.stallAt+in.source.patience)
}

func (in *intake) stallPause() time.Duration { return stallAfter << max(0, in.stalls-1) }

func (t *Tracker) stalled(in *intake) bool {
	return in.stallAt != 0 && t.now.Mono >= in.stallAt+in.source.patience
}

// askNext turns from a source that has stalled to the next, which may be the same.
func (t *Tracker) askNext(m *Member, next *link) {
	in := &m.intake
	again := next == in.source
	if again && !next.paced && (in.stalls == 0 || next.heardAt < in.stallAt-in.stallPause()) {
		// Such a source sends a run whole, with its beats behind it, and would send it
		// once more. The run is lost only if something else arrives after the first stall.
		in.stalls = max(in.stalls, 1)
		return
	}
	in.stalls = min(in.stalls+1, maxStalls)
	t.follow(m, next)
	next.outbox.Follows[len(next.outbox.Follows)-1].Again = again
}

// follow asks the peer on l, or nobody, for what comes after all that we have.
func (t *Tracker) follow(m *Member, l *link) {
	in := &m.intake
	if old := in.source; old != nil && old != l {
		old.outbox.Follows = append(old.outbox.Follows, &proto.Follow{Runtime: m.name, Stop: true})
	}
	if in.source != l {
		in.partial = nil
	}
	in.source, in.askAgain, in.stallAt = l, false, 0
	if l != nil {
		in.askedAt = t.now.Mono
		l.outbox.Follows = append(l.outbox.Follows, &proto.Follow{Runtime: m.name, After: in.tip, Paced: true})
	}
}
