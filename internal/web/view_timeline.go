package web

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	shownLanes = 20
	// shownInLane bounds the spans, and the refusals, of one lane.
	shownInLane    = 40
	shownContended = 10
	shownEvents    = 60
	defaultRange   = time.Hour
)

// timelineView is what happened within a range of time that ends now.
type timelineView struct {
	Lanes     some[*lane]  `json:"lanes"`
	Contended []contention `json:"contended,omitempty"`
	// Events are the latest, the newest first.
	Events some[*event] `json:"events"`

	// From is set if the range begins before the first event that was read.
	From    time.Time          `json:"from,omitzero"`
	Gaps    []proto.Incomplete `json:"gaps,omitempty"`
	Loading bool               `json:"loading,omitempty"`
	Problem string             `json:"problem,omitempty"`
}

// lane is the story of one session, or of one path.
type lane struct {
	Name     string       `json:"name"`
	Spans    some[*span]  `json:"spans"`
	Refusals some[*event] `json:"refusals"`
	// Offline is when the runtimes of its claims were out of reach.
	Offline []stretch `json:"offline,omitempty"`

	runtimes map[string]bool
	// troubles counts its waits and refusals, and last is its latest start or refusal.
	troubles int
	last     time.Time
}

// contention is how much was asked of a path in vain.
type contention struct {
	Path     string `json:"path"`
	Refusals int    `json:"refusals"`
	Waits    int    `json:"waits"`
	// Waited adds up the waits that have ended, in seconds, and Waiting counts the others.
	Waited  float64 `json:"waited"`
	Waiting int     `json:"waiting"`
}

// timelineView reads "q", "range", and "by", which is "path" or "session".
func (s *snapshot) timelineView(query url.Values, now time.Time) *timelineView {
	h, f, length := s.history, filterOf(query), defaultRange
	if d, err := proto.ParseDuration(query.Get("range")); err == nil && d > 0 {
		length = time.Duration(d)
	}
	from := now.Add(-length)
	view := &timelineView{Loading: h.loading, Problem: h.problem}
	if h.from.After(from) {
		view.From = h.from
	}
	for _, g := range h.gaps {
		if g.Before.IsZero() || g.Before.After(from) {
			view.Gaps = append(view.Gaps, g)
		}
	}

	offline := s.offline()
	spans := s.spans(offline)
	var refusals []*event
	for _, e := range slices.Backward(h.events) {
		if e.At.Before(from) || !e.matches(f) {
			continue
		}
		if e.Kind == proto.ClaimRefused {
			refusals = append(refusals, e)
		}
		// A claim that is granted at once needs one line, not two.
		if sp := spans[claimKey{e.Runtime, e.Claim}]; e.Kind != proto.ClaimAcquired || sp != nil && sp.Waited {
			view.Events.add(e, shownEvents)
		}
	}
	shown := slices.DeleteFunc(slices.Collect(maps.Values(spans)), func(sp *span) bool {
		return !sp.Ended.IsZero() && sp.Ended.Before(from) || len(f) > 0 && !f.matches(append([]string{sp.Owner, sp.Note}, sp.Paths.Items...)...)
	})
	slices.SortFunc(shown, func(a, b *span) int { return cmp.Or(b.Began.Compare(a.Began), cmp.Compare(a.ID, b.ID)) })

	view.Lanes, view.Contended = lanes(shown, refusals, query.Get("by") == "path"), contended(shown, refusals)
	for _, l := range view.Lanes.Items {
		for _, runtime := range slices.Sorted(maps.Keys(l.runtimes)) {
			for _, st := range offline[runtime] {
				if len(l.Offline) < shownInLane && (st.To.IsZero() || st.To.After(from)) {
					l.Offline = append(l.Offline, st)
				}
			}
		}
	}
	return view
}

func (e *event) owner() string { return proto.Address{Runtime: e.Runtime, Session: e.Session}.String() }

func (e *event) matches(f filter) bool {
	return len(f) == 0 || f.matches(slices.Concat([]string{e.owner(), e.Note, e.To, e.Peer}, e.Paths, e.InTheWay)...)
}

// lanes deals out spans and refusals, each the newest first. If there are too many lanes,
// it keeps those with the most waits and refusals, and then the latest.
func lanes(spans []*span, refusals []*event, byPath bool) some[*lane] {
	byName := map[string]*lane{}
	each := func(owner string, paths []string, at time.Time, add func(*lane)) {
		if !byPath {
			paths = []string{owner}
		}
		for _, name := range paths {
			if byName[name] == nil {
				byName[name] = &lane{Name: name, runtimes: map[string]bool{}}
			}
			l := byName[name]
			if add(l); at.After(l.last) {
				l.last = at
			}
		}
	}
	for _, sp := range spans {
		each(sp.Owner, sp.Paths.Items, sp.Began, func(l *lane) {
			l.Spans.add(sp, shownInLane)
			if l.runtimes[sp.runtime] = true; sp.Waited {
				l.troubles++
			}
		})
	}
	for _, e := range refusals {
		each(e.owner(), e.Paths, e.At, func(l *lane) {
			l.Refusals.add(e, shownInLane)
			l.troubles++
		})
	}
	kept := someOf(slices.SortedFunc(maps.Values(byName), func(a, b *lane) int {
		return cmp.Or(cmp.Compare(b.troubles, a.troubles), b.last.Compare(a.last), cmp.Compare(a.Name, b.Name))
	}), shownLanes)
	slices.SortFunc(kept.Items, func(a, b *lane) int { return cmp.Compare(a.Name, b.Name) })
	return kept
}

func contended(spans []*span, refusals []*event) []contention {
	byPath := map[string]contention{}
	for _, sp := range spans {
		if !sp.Waited {
			continue
		}
		for _, path := range sp.Paths.Items {
			c := byPath[path]
			if c.Path, c.Waits = path, c.Waits+1; sp.waitEnded().IsZero() {
				c.Waiting++
			} else {
				c.Waited += sp.waitEnded().Sub(sp.Began).Seconds()
			}
			byPath[path] = c
		}
	}
	for _, e := range refusals {
		for _, path := range e.Paths {
			c := byPath[path]
			c.Path, c.Refusals = path, c.Refusals+max(e.Count, 1)
			byPath[path] = c
		}
	}
	most, _ := firstOf(slices.SortedFunc(maps.Values(byPath), func(a, b contention) int {
		return cmp.Or(cmp.Compare(b.Refusals+b.Waits, a.Refusals+a.Waits), cmp.Compare(b.Waited, a.Waited), cmp.Compare(a.Path, b.Path))
	}), shownContended)
	return most
}
