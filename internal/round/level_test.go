package round

import (
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

func TestWhomEachLevelWaitsForAndNeeds(t *testing.T) {
	const event proto.Stamp = 10
	peers := roster.New("self", proto.Key{1}, proto.Now{Wall: 1})
	peers.Linked, peers.Now.Mono = true, time.Minute
	peers.Add("away")
	for name, acks := range map[string]roster.Acks{"confirmed": {Confirmed: event}, "healthy": {Confirmed: 9}, "late": {Confirmed: 8, Missed: 9}, "left": {}} {
		r := peers.Add(name)
		r.Hear(1, proto.Mark{})
		r.Acks = acks
	}
	peers.Get("left").Depart(proto.Departure{})
	outcome := Tally(peers, event)

	for require, want := range map[proto.Require]struct{ waits, needsBefore, needsAfter []string }{
		proto.RequireLocal:  {},
		proto.RequireLinked: {waits: []string{"healthy"}},
		proto.RequireAll:    {[]string{"healthy", "late"}, []string{"away"}, []string{"away", "healthy", "late"}},
	} {
		level := LevelOf(require)
		var waits []string
		for _, r := range peers.All() {
			if level.WaitsFor(r, event) {
				waits = append(waits, r.Name)
			}
		}
		before, after := level.Missing(peers, nil), level.Missing(peers, &outcome)
		if !slices.Equal(waits, want.waits) || !slices.Equal(before, want.needsBefore) || !slices.Equal(after, want.needsAfter) {
			t.Errorf("%s waits for %v, and misses %v before a round and %v after; want %+v", require, waits, before, after, want)
		}
		if met := level.Confirmed(peers) >= event; met != (len(want.waits) == 0) {
			t.Errorf("%s takes the event for confirmed: %t", require, met)
		}
	}
}
