package sim

import (
	"flag"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

var meshSize = flag.Int("size", 0, "report the traffic of a mesh of so many runtimes")

// traffic is the bytes of frames that the last runtime of a mesh receives in an idle
// second, and that all receive for one round of its own.
type traffic struct{ idle, round int }

func measureTraffic(t *testing.T, size int, onHub bool) (got traffic) {
	steadily(t, func(s *script) {
		s.crowd(size, onHub)
		// Runtimes beat on the second, so the time from 0.5 s to 0.8 s has no beat.
		s.run(500 * time.Millisecond)
		last := s.hosts[size-1]
		s.meter = func(to *host, f *proto.Frame) {
			if to == last {
				got.idle += len(f.Encode())
			}
		}
		s.run(s.beatInterval())
		got.idle /= int(s.beatInterval().Seconds())

		s.meter = func(_ *host, f *proto.Frame) { got.round += len(f.Encode()) }
		granted := false
		s.ask(last.process, &proto.ClaimRequest{Session: "s", Paths: []string{"src"}, Require: proto.RequireAll}, func(reply node.Reply) {
			s.meter, granted = nil, reply.Err == nil
		})
		s.run(300 * time.Millisecond)
		if what := s.disagreement(); !granted || what != "" || len(last.process.view.Runtimes) != size {
			s.fail("a large mesh", "the claim is granted: %t; %d runtimes are known; %s", granted, len(last.process.view.Runtimes), what)
		}
	})
	t.Logf("%d runtimes: an idle one receives %d bytes a second, and a round moves %d", size, got.idle, got.round)
	return got
}

func TestTraffic(t *testing.T) {
	for shape, onHub := range map[string]bool{"star": false, "hub": true} {
		t.Run(shape, func(t *testing.T) {
			if *meshSize > 0 {
				measureTraffic(t, *meshSize, onHub)
				return
			}
			small, large := measureTraffic(t, 16, onHub), measureTraffic(t, 64, onHub)
			if large.idle > 5*small.idle || large.round > 5*small.round {
				t.Errorf("traffic grows faster than the mesh: from %+v to %+v", small, large)
			}
		})
	}
}
