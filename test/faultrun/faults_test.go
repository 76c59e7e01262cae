//go:build unix

package faultrun

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// fault harms the victims, or their links with the others, and returns how to
// undo that.
type fault struct {
	name string
	harm func(r *run, victims []*harness.Sidecar) (mend func())
}

var faults = []fault{
	{"SIGKILL", (*run).crash},
	{"SIGSTOP", ofProcesses((*harness.Sidecar).Freeze, (*harness.Sidecar).Thaw)},
	{"cut", ofLinks((*harness.Proxy).Cut, (*harness.Proxy).Heal, 0)},
	{"cut, but for one link", ofLinks((*harness.Proxy).Cut, (*harness.Proxy).Heal, 1)},
	{"black hole", ofLinks((*harness.Proxy).BlackHole, (*harness.Proxy).Heal, 0)},
	{"black hole that loses what it held", ofLinks((*harness.Proxy).BlackHole, func(p *harness.Proxy) { p.Cut(); p.Heal() }, 0)},
	{"slow and thin links", ofLinks(func(p *harness.Proxy) { p.Limit(thinRate); p.Delay(slowDelay) }, func(p *harness.Proxy) { p.Limit(0); p.Delay(0) }, 0)},
	{"newcomers", (*run).invite},
}

const (
	// thinRate is in bits a second, and slowDelay half of a round trip.
	thinRate  = 256_000
	slowDelay = 150 * time.Millisecond
)

func (r *run) crash(victims []*harness.Sidecar) (mend func()) {
	return each(victims, (*harness.Sidecar).Kill, func(s *harness.Sidecar) {
		s.Start()
		r.restarts[s] = append(r.restarts[s], time.Now())
	})
}

func ofProcesses(harm, mend func(*harness.Sidecar)) func(*run, []*harness.Sidecar) func() {
	return func(_ *run, victims []*harness.Sidecar) func() { return each(victims, harm, mend) }
}

func ofLinks(harm, mend func(*harness.Proxy), spared int) func(*run, []*harness.Sidecar) func() {
	return func(r *run, victims []*harness.Sidecar) func() {
		var links []*harness.Proxy
		for _, victim := range victims {
			for _, other := range r.mesh.Sidecars {
				if !slices.Contains(victims, other) {
					links = append(links, r.mesh.Link(victim, other))
				}
			}
		}
		return each(links[spared:], harm, mend)
	}
}

func each[T any](victims []T, harm, mend func(T)) func() {
	for _, victim := range victims {
		harm(victim)
	}
	return func() {
		for _, victim := range victims {
			mend(victim)
		}
	}
}

// blow is one fault with its victims.
type blow struct {
	fault
	victims []*harness.Sidecar
}

// episode is some blows that overlap in time, and how long each lasts before the next.
type episode struct {
	blows []blow
	step  time.Duration
}

// schedule deals faults from a shuffled deck, so that a short run meets them all.
type schedule struct {
	random   *rand.Rand
	sidecars []*harness.Sidecar
	faults   []fault
	deck     []int
	episodes int
}

func (s *schedule) next() episode {
	var e episode
	spare := slices.Clone(s.sidecars)
	s.random.Shuffle(len(spare), func(i, j int) { spare[i], spare[j] = spare[j], spare[i] })
	for range 1 + s.random.IntN(2) {
		if len(s.deck) == 0 {
			s.deck = s.random.Perm(len(s.faults))
		}
		n := 1 + s.random.IntN(2)
		e.blows = append(e.blows, blow{s.faults[s.deck[0]], spare[:n]})
		s.deck, spare = s.deck[1:], spare[n:]
	}
	// Every other episode lasts long enough for members to be away and leases to lapse.
	length := 100*time.Millisecond + time.Duration(s.random.Int64N(int64(time.Second)))
	if s.episodes++; s.episodes%2 == 1 {
		length += proto.AwayAfter + proto.BeatInterval/2
	}
	e.step = length / time.Duration(len(e.blows))
	return e
}
