package sim

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const defaultSeeds = 500

var (
	firstSeed = flag.Uint64("first", 1, "the first seed to run")
	seedCount = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	tail      = flag.Int("tail", 40, "how many lines of a failed run's story to print")
	frames    = flag.Bool("frames", false, "tell of every frame in a failed run's story")
	voting    = flag.Bool("voting", false, "run only those of the seeds that have voters")
	jobs      = flag.Bool("jobs", false, "run only those of the seeds in which jobs drop out")
	failures  = flag.Int64("failures", 3, "stop after so many failed seeds")
	hash      = flag.Bool("hash", false, "print one hash over the seeds' stories, with frames, in place of their verdicts")
)

// report runs a failed seed again, this time with its story.
func report(t *testing.T, seed uint64, violation *failedCheck) {
	t.Helper()
	detail := tellSteps
	if *frames {
		detail = tellFrames
	}
	story := runSeed(seed, detail).Story
	t.Errorf("seed %d: %v\nreplay: go test ./test/sim -run TestSeeds$ -first %d -seeds 1 -tail 1000\n%s",
		seed, violation, seed, strings.Join(story[max(0, len(story)-*tail):], "\n"))
}

// eachSeed calls play, on every processor, for the seeds that the flags name,
// until it returns false.
func eachSeed(play func(seed uint64) bool) {
	// A run leaves nothing alive, so the default pace would collect all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var (
		next    atomic.Uint64
		stopped atomic.Bool
		workers sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1); n <= *seedCount && !stopped.Load(); n = next.Add(1) {
				if seed := *firstSeed + n - 1; (!*voting || hasVoters(seed)) && (!*jobs || hasJobs(seed)) && !play(seed) {
					stopped.Store(true)
				}
			}
		})
	}
	workers.Wait()
}

// hashStories returns a hash that a change of behaviour changes, and a mere
// rearrangement of the code does not.
func hashStories() [sha256.Size]byte {
	sums := make([][]byte, *seedCount)
	eachSeed(func(seed uint64) bool {
		sum := sha256.Sum256([]byte(strings.Join(runSeed(seed, tellFrames).Story, "\n")))
		sums[seed-*firstSeed] = sum[:]
		return true
	})
	return sha256.Sum256(slices.Concat(sums...))
}

func TestSeeds(t *testing.T) {
	if *hash {
		t.Skipf("the stories of %d seeds from %d hash to %x", *seedCount, *firstSeed, hashStories())
	}
	var (
		mu      sync.Mutex
		failed  int64
		reached = branchCounts{}
		grants  = grantCounts{}
		locks   = grantCounts{}
	)
	eachSeed(func(seed uint64) bool {
		result := runSeed(seed, tellNothing)
		mu.Lock()
		defer mu.Unlock()
		if result.Violation != nil {
			failed++
			report(t, seed, result.Violation)
		}
		for branch, count := range result.Reached {
			reached[branch] += count
		}
		for excuse, count := range result.Grants {
			grants[excuse] += count
		}
		for excuse, count := range result.Locks {
			locks[excuse] += count
		}
		return failed < *failures
	})
	t.Log(grants.describe("grants", excuses))
	t.Log(locks.describe("locks", lockExcuses))
	if t.Failed() {
		return
	}
	var table strings.Builder
	for _, branch := range rareBranches {
		fmt.Fprintf(&table, "\n%8d  %s", reached[branch], branch)
		if reached[branch] == 0 && *seedCount >= defaultSeeds && !*voting && !*jobs {
			t.Errorf("no seed reached %q", branch)
		}
	}
	t.Logf("of %d seeds from %d, so many reached each branch:%s", *seedCount, *firstSeed, &table)
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(25) {
		first, again := runSeed(seed, tellFrames), runSeed(seed, tellFrames)
		if len(first.Story) == 0 {
			t.Fatalf("seed %d tells nothing", seed)
		}
		if !slices.Equal(first.Story, again.Story) {
			t.Errorf("seed %d went two ways", seed)
		}
		if silent := runSeed(seed, tellNothing); fmt.Sprint(silent.Reached) != fmt.Sprint(first.Reached) {
			t.Errorf("seed %d goes another way when its story is told", seed)
		}
	}
}
