package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// excuse is a limit of [promise2] and [promise3] that docs/MESH.md states. Each
// takes out of the checks only the claims that it touches.
type excuse string

const (
	noExcuse excuse = ""
	// These three touch a runtime's claims until it has caught up with all that
	// was stored under its name.
	lostEntries excuse = "its runtime had lost entries"
	copied      excuse = "its runtime was copied"
	nameReused  excuse = "its runtime's name was reused"
	// wildClock lets a lease be taken for overdue while it runs. The checks that
	// need no clock are still made.
	wildClock excuse = "a clock was wrong by over 30 s"
	// strangers is said of the later of two grants, and spares only that pair.
	strangers excuse = "its round had no runtime in common with a rival's"
)

var excuses = []excuse{lostEntries, copied, nameReused, wildClock, strangers}

// spell is a time during which something is wrong with a host.
type spell struct {
	lasts bool
	// ended is when it was last over, and zero if it never began.
	ended time.Duration
}

// since reports whether the spell has lasted at any moment from a time on.
func (s spell) since(at time.Duration) bool { return s.lasts || s.ended != 0 && s.ended >= at }

func (s *spell) set(lasts bool, now time.Duration) {
	if s.lasts && !lasts {
		s.ended = now
	}
	s.lasts = lasts
}

// unsettle records that a host's disk lacks some of what was stored under its name.
// That touches the name's claims, but for those whose end the disk has.
func (w *world) unsettle(h *host, cause excuse) {
	h.lacking.set(true, w.now)
	h.cause = cause
	for _, l := range w.ledger.leases {
		if l.runtime == h.name && (l.end == nil || cause != nameReused && l.end.Mark().After(h.disk.streams[h.name].mark())) {
			l.excuse, l.lostState = cause, l.lostState || cause != nameReused
		}
	}
}

// settle ends a host's spell of lacking, if it is the only one with its name and
// has folded all that any disk of that name has held.
func (w *world) settle(p *process) {
	if p.lacking.lasts && !slices.ContainsFunc(w.hosts, func(h *host) bool { return h != p.host && h.name == p.name && !h.gone }) {
		p.lacking.set(slices.ContainsFunc(w.ledger.formerDisks[p.name], p.lacks), w.now)
	}
}

// lacks reports whether a former disk has entries that p has neither folded nor
// superseded by a higher epoch.
func (p *process) lacks(former *disk) bool {
	for runtime, s := range former.streams {
		head, had := p.heads[runtime], s.mark()
		if head == nil || had.After(head.Mark()) {
			return true
		}
		if runtime == p.name && head.Epoch == had.Epoch {
			for head != nil && head.Seq > had.Seq {
				head = head.before
			}
			if head == nil || head.Hash != had.Hash {
				return true
			}
		}
	}
	return false
}

// noteSkew records that a host's clock is right enough, or no longer is.
func (w *world) noteSkew(h *host) {
	if h.wild.set(h.skew.Abs() > proto.MaxClockSkew/2, w.now); h.wild.lasts {
		w.mistime(h.name)
	}
}

// mistime touches a runtime's live claims with a wild clock.
func (w *world) mistime(runtime string) {
	for _, l := range w.ledger.leases {
		l.mistimed = l.mistimed || l.runtime == runtime && l.end == nil
	}
}

// grantCounts says how many grants had each excuse, or none.
type grantCounts map[excuse]int

// countGrants leaves out advisory claims, which exclude nobody.
func (l *ledger) countGrants() grantCounts {
	counts := grantCounts{}
	for _, g := range l.granted {
		switch {
		case g.terms.Mode == proto.Advisory:
		case g.excuse != noExcuse:
			counts[g.excuse]++
		case g.mistimed:
			counts[wildClock]++
		case g.metStranger:
			counts[strangers]++
		default:
			counts[noExcuse]++
		}
	}
	return counts
}

func (c grantCounts) describe(what string, excuses []excuse) string {
	total, text := c[noExcuse], ""
	for _, e := range excuses {
		total += c[e]
		text += fmt.Sprintf("\n%8d  excused: %s", c[e], e)
	}
	return fmt.Sprintf("of %d %s, %.1f%% were checked in full:%s", total, what, 100*float64(c[noExcuse])/float64(max(1, total)), text)
}
