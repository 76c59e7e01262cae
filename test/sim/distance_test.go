package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// cycles has 16 clients of the first host claim and release paths of their own, and
// returns the median time to claim once the links have been measured.
func (s *script) cycles() time.Duration {
	const warmUp, length = time.Second, 2 * time.Second
	p, began := s.hosts[0].process, s.now
	var took []time.Duration
	var cycle func(session string)
	cycle = func(session string) {
		asked := s.now
		s.ask(p, &proto.ClaimRequest{Session: session, Paths: []string{session}}, func(reply node.Reply) {
			granted, ok := reply.Body.(*proto.ClaimReply)
			if !ok || len(granted.UnseenBy) > 0 {
				s.fail("the load", "a claim is answered %v", describeReply(reply))
			}
			if asked > began+warmUp {
				took = append(took, s.now-asked)
			}
			s.ask(p, &proto.ReleaseRequest{Claim: granted.Claim.ID}, func(node.Reply) { cycle(session) })
		})
	}
	for i := range 16 {
		s.after(time.Duration(i)*5*time.Millisecond, func() { cycle(fmt.Sprint("s", i)) })
	}
	s.run(length)
	slices.Sort(took)
	return took[len(took)/2]
}

// steadily plays on a world without chance, and fails the test at a violation.
func steadily(t *testing.T, play func(*script)) {
	t.Helper()
	s := &script{world: newWorld(0)}
	s.steady, s.story = true, &story{}
	if violation := s.firstViolation(func() { play(s) }); violation != nil {
		t.Fatal(violation)
	}
}

func TestABusyRuntimeClaimsInOneRoundTrip(t *testing.T) {
	for name, c := range map[string]struct {
		linkedToAll bool
		trip        time.Duration
	}{
		"direct":     {true, 40 * time.Millisecond},
		"by a relay": {false, 80 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			steadily(t, func(s *script) {
				s.farLatency = 19 * time.Millisecond
				s.found([]string{"a", "b", "c"}, c.linkedToAll)
				// Each write takes a millisecond, and events gather for one more.
				if took := s.cycles(); took > c.trip+12*time.Millisecond {
					t.Errorf("a claim takes %v at a round trip of %v", took, c.trip)
				}
			})
		})
	}
}

func TestAMemberBehindANearRelayIsKnownToBeFar(t *testing.T) {
	steadily(t, func(s *script) {
		s.found([]string{"a", "b", "c"}, false)
		s.connect(s.hosts[1], s.hosts[2]).latency = 19 * time.Millisecond
		s.kill(s.hosts[2])
		s.start(s.hosts[2])
		s.run(proto.AwayAfter)
		if took := s.cycles(); took > 54*time.Millisecond {
			t.Errorf("a claim takes %v at a round trip of 42 ms", took)
		}
	})
}

func TestASlowDiskIsNotTakenForDistance(t *testing.T) {
	for _, latency := range []time.Duration{0, 19 * time.Millisecond} {
		steadily(t, func(s *script) {
			s.farLatency = latency
			s.found([]string{"a", "b"}, true)
			s.hosts[1].disk.delay = 200 * time.Millisecond
			s.cycles()
			// Clients that are answered together write together, so only a steady stream shows the pace.
			before := s.hosts[0].process.heads["a"].Seq
			for i := range 250 {
				s.ask(s.hosts[0].process, &proto.ClaimRequest{Session: "s", Paths: []string{fmt.Sprint("p", i)}}, func(node.Reply) {})
				s.run(4 * time.Millisecond)
			}
			if entries := s.hosts[0].process.heads["a"].Seq - before; entries > 50 {
				t.Errorf("%v away, a slow follower is sent %d entries in a second", latency, entries)
			}
		})
	}
}
