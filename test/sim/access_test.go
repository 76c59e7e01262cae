package sim

import (
	"flag"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

var restrictedSeeds = flag.Uint64("restricted", 300, "how many of the seeds to run in a restricted mesh")

func TestRestrictedSeeds(t *testing.T) {
	defer func(count uint64) { *seedCount = count }(*seedCount)
	*seedCount = *restrictedSeeds
	var (
		mu      sync.Mutex
		failed  int64
		reached = branchCounts{}
	)
	eachSeed(func(seed uint64) bool {
		result := runRestricted(seed, tellNothing)
		mu.Lock()
		defer mu.Unlock()
		if result.Violation != nil {
			failed++
			story := runRestricted(seed, map[bool]verbosity{false: tellSteps, true: tellFrames}[*frames]).Story
			t.Errorf("seed %d: %v\nreplay: go test ./test/sim -run TestRestrictedSeeds -first %[1]d -restricted 1 -tail 1000\n%[3]s",
				seed, result.Violation, strings.Join(story[max(0, len(story)-*tail):], "\n"))
		}
		for branch, count := range result.Reached {
			reached[branch] += count
		}
		return failed < *failures
	})
	for _, wanted := range []rareBranch{
		"a runtime is expelled", "two admins expel each other", "a member admits for another's invite", "a runtime is refused as expelled",
		"a runtime is refused as invite_expired", "a runtime is refused as invite_used_up", "a runtime is refused as invite_revoked",
	} {
		if t.Logf("%8d  %s", reached[wanted], wanted); reached[wanted] == 0 && *seedCount >= 300 && failed == 0 {
			t.Errorf("no seed reached %q", wanted)
		}
	}
}

func TestAClaimInItsRoundIsRefusedOnceTheExpulsionIsKnown(t *testing.T) {
	steadily(t, func(s *script) {
		s.found([]string{"admin", "leaver"}, true)
		admin, leaver := s.hosts[0], s.hosts[1]
		s.ask(admin.process, &proto.RestrictRequest{}, ignore)
		s.run(time.Second)
		s.kill(leaver)
		s.ask(admin.process, &proto.ExpelRequest{Runtime: leaver.name}, ignore)
		s.run(proto.AwayAfter)
		x := s.connect(admin, leaver)
		x.cut = [2]bool{true, true}
		s.start(leaver)
		var answer node.Reply
		s.ask(leaver.process, &proto.ClaimRequest{Session: "s", Paths: []string{"deploy"}}, func(reply node.Reply) { answer = reply })
		s.run(100 * time.Millisecond)
		x.cut = [2]bool{}
		if s.run(proto.AwayAfter); answer.Err == nil || answer.Err.Code != proto.Expelled {
			t.Errorf("the claim is answered %+v", answer)
		}
	})
}
