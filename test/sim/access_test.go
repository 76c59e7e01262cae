package sim

import (
	"flag"
	"strings"
	"sync"
	"testing"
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
