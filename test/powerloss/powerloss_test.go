//go:build linux

// Package powerloss tests that a sidecar loses nothing that it answered when the power fails.
//
// A real sidecar runs under strace. Its calls are replayed on a model of a disk, which
// knows what was synced, and real sidecars are started on what that disk could hold.
package powerloss

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/meshd/meshd/test/harness"
)

var (
	everyCut = flag.Bool("power.all", false, "restart from every cut point, in each of the ways that unsynced changes can be lost")
	seed     = flag.Uint64("power.seed", 1, "the seed of the cut points, and of what survives them")
)

func TestMain(m *testing.M) { harness.Main(m) }

var straceWorks = sync.OnceValue(func() error {
	if out, err := exec.Command("strace", "-D", "-f", "--seccomp-bpf", "-o", os.DevNull, "true").CombinedOutput(); err != nil { //nolint:noctx // it ends at once
		return fmt.Errorf("these tests need strace 5.3 or later, and the right to trace a child: %w %s", err, out)
	}
	return nil
})

// needStrace skips the test without strace, or fails it if MESHD_TEST_REQUIRE_STRACE is 1.
func needStrace(t *testing.T) {
	t.Helper()
	err := straceWorks()
	if err != nil && os.Getenv("MESHD_TEST_REQUIRE_STRACE") != "1" {
		t.Skip(err)
	}
	must(t, err)
}

func TestAppendsAndTrimming(t *testing.T) {
	t.Parallel()
	r := record(t, appendAndTrim, "--checkpoint-events", "12", "--retain-age", "0")
	r.losesNothing(18)
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	// A voter that finds a replica damaged gives up its claims, so it has more to lose.
	for _, flag := range []string{"--voter=false", "--voter=true"} {
		t.Run(flag[2:], func(t *testing.T) {
			t.Parallel()
			r := record(t, replicate, flag)
			r.mustHave("a batch", "mkdirat", "MESH_beta/batches")
			r.mustHave("a replacement", "renameat", "staged/MESH_beta")
			r.losesNothing(9)
		})
	}
}

func TestANewBlockFile(t *testing.T) {
	t.Parallel()
	r := record(t, changeBlocks)
	r.mustHave("a new block", "pwrite64", "MESH_alpha/msgs/2.blk")
	r.losesNothing(6)
}

// losesNothing restarts from so many cut points, spread over the trace, or from all.
func (r *recording) losesNothing(sample int) {
	random, points := rand.New(rand.NewPCG(*seed, 0)), r.countCutPoints()
	stride := max(1, points/sample)
	chosen, seen, restarts := random.IntN(stride), 0, 0
	for p := range r.cutPoints {
		type way struct {
			name     string
			survives fate
		}
		ways := []way{
			{"none kept", keepNone},
			{"some kept", keepSome(random)},
			{"kept in order", keepUntil(p.since + random.IntN(p.line-p.since+1))},
		}
		switch seen++; {
		case *everyCut:
		case seen%stride == chosen:
			ways = ways[restarts%len(ways):][:1]
		default:
			ways = nil
		}
		// Few syncs cover several entries, and a sample would miss them.
		if strings.HasSuffix(p.syncing, ".blk") && len(p.pending) > 1 {
			ways = append(ways, way{"a hole", keepAllBut(p.pending[0].line)})
		}
		for _, w := range ways {
			restarts++
			r.t.Run(fmt.Sprintf("line %d, %s", p.line, w.name), func(t *testing.T) {
				for _, promise := range r.restart(t, p, w.survives) {
					t.Error(promise)
				}
			})
		}
	}
	r.t.Logf("%d answers, %d cut points, %d restarts", len(r.answers), points, restarts)
}

// Under buffered an answer does not wait for its sync, and the disk must show that.
// The sidecar still starts, as it does only if it knows that the machine restarted.
func TestAMissingSyncIsNoticed(t *testing.T) {
	t.Parallel()
	r := record(t, func(r *recording) {
		for range 10 {
			r.send("alpha", "hello")
			r.uncut = 1
		}
	}, "--write-policy", "buffered")
	for p := range r.cutPoints {
		// The high-water mark survives, and the entries that it names do not.
		onlyTheMark := func(c change) []change {
			if strings.Contains(c.data, "journal.alpha") {
				return nil
			}
			return keepAll(c)
		}
		if slices.ContainsFunc(r.restart(t, p, onlyTheMark), func(broken string) bool { return strings.HasSuffix(broken, `reads as ""`) }) {
			return
		}
	}
	t.Fatal("no answered message was lost")
}
