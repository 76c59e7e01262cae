package catchup

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// Every runtime hears every other's beats. So that it hears no more of them in a large mesh than
// in one of 64, each skips some seconds there. It says how many, and is given as much more time.

// skips returns how many seconds to skip after our next beat to everyone.
func (t *Tracker) skips() (skips int) {
	if t.hearsFirstRelease() {
		return 0
	}
	heard := 0
	for _, m := range t.active {
		if m.r.Heard() {
			heard++
		}
	}
	return min(heard/cmp.Or(t.BeatRate, proto.DefaultBeatRate), proto.MaxSkips)
}

// hearsFirstRelease reports whether a member needs each beat whole, and on every second.
func (t *Tracker) hearsFirstRelease() bool {
	return slices.ContainsFunc(t.active, func(m *Member) bool { return m.r.Heard() && m.r.Lacks(proto.FeatureShortBeats) })
}

// interval returns the pause after our last beat to everyone.
func (b *beats) interval() time.Duration { return time.Duration(1+b.skips) * proto.BeatInterval }

// reviewPace notes the slowest beats that are heard, and stops skipping for a member that cannot wait.
func (t *Tracker) reviewPace() {
	q := &t.beats
	t.peers.Skips = q.skips
	for _, m := range t.active {
		if m.r.Heard() {
			t.peers.Skips = max(t.peers.Skips, m.r.Skips)
		}
	}
	if q.skips > 0 && t.hearsFirstRelease() {
		q.due = t.now.Mono
	}
}
