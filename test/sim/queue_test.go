package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// queueOn has so many clients of a host take turns at the path "p", for ever. It returns the count of their turns.
func (s *script) queueOn(h *host, clients int) (turns *int) {
	turns = new(int)
	var cycle func(session string)
	cycle = func(session string) {
		s.ask(h.process, &proto.ClaimRequest{Session: session, Paths: []string{"p"}, Wait: proto.Duration(time.Minute)}, func(reply node.Reply) {
			granted, ok := reply.Body.(*proto.ClaimReply)
			if !ok || len(granted.UnseenBy) > 0 {
				s.fail("the load", "a claim is answered %v", describeReply(reply))
			}
			*turns++
			s.ask(h.process, &proto.ReleaseRequest{Claim: granted.Claim.ID}, func(node.Reply) { cycle(session) })
		})
	}
	for i := range clients {
		cycle(fmt.Sprint("s", i))
	}
	return turns
}

func TestTheTurnsOfALongQueueArePushedTogether(t *testing.T) {
	steadily(t, func(s *script) {
		s.found([]string{"a", "b", "c"}, true)
		a, b, runs := s.hosts[0], s.hosts[1], 0
		s.meter = func(to *host, f *proto.Frame) {
			if to == b && f.Run != nil {
				runs++
			}
		}
		turns := s.queueOn(a, 64)
		if s.run(500 * time.Millisecond); *turns < 400 || runs > *turns/4 {
			t.Errorf("%d turns were pushed in %d runs", *turns, runs)
		}
	})
}

func TestNoOtherClaimWaitsForALongQueuesPush(t *testing.T) {
	steadily(t, func(s *script) {
		s.found([]string{"a", "b", "c"}, true)
		s.queueOn(s.hosts[0], 64)
		for i := range 20 {
			s.run(13 * time.Millisecond)
			h, granted := s.hosts[i%2], false
			s.ask(h.process, &proto.ClaimRequest{Session: "other", Paths: []string{fmt.Sprint("q", i)}, Require: proto.RequireAll}, func(reply node.Reply) {
				granted = reply.Err == nil
			})
			if s.run(12 * time.Millisecond); !granted {
				t.Errorf("claim %d, on %s, is not granted in time", i, h.name)
			}
		}
	})
}
