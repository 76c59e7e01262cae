//go:build unix

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// elect makes some sidecars the voters, once the first has heard that they are eligible.
func elect(t *testing.T, protect []string, voters ...*harness.Sidecar) {
	t.Helper()
	req := proto.VotersSetRequest{Protect: protect}
	for _, voter := range voters {
		req.Voters = append(req.Voters, voter.Name)
	}
	harness.Eventually(t, "the voters are eligible", func() error {
		view, err := voters[0].Client().Voters(t.Context())
		if err == nil && len(view.Eligible) < len(voters) {
			err = fmt.Errorf("only %v are", view.Eligible)
		}
		return err
	})
	if set, err := voters[0].Client().VotersSet(t.Context(), req); err != nil || !set.Reachable {
		t.Fatalf("the voters are %+v: %v", set, err)
	}
}

func TestARunOutlastsLeasesAndOneVoterButNotTheMajority(t *testing.T) {
	t.Parallel()
	u, v, w := harness.New(t, "u", "--voter"), harness.New(t, "v", "--voter"), harness.New(t, "w", "--voter")
	laptop := harness.New(t, "laptop")
	mesh := harness.Connect(t, harness.Full, u, v, w, laptop)
	elect(t, []string{"deploy"}, u, v, w)

	home := t.TempDir()
	alive := filepath.Join(home, "alive")
	script := `trap 'rm "$0"; exit' TERM; touch "$0"; echo "deploying with $MESHD_FENCE."; sleep 120 & wait`
	run := harness.Spawn(t, laptop.Command("run", "--ttl", "3s", "deploy/web", "--", "sh", "-c", script, alive))
	run.WaitOutput("deploying")
	held := laptop.State().Claims[0]
	if !held.Lock || !strings.Contains(run.Stdout(), fmt.Sprint(held.Fence, ".")) {
		t.Fatalf("the run has %+v, and says %s", held, run.Stdout())
	}

	w.Kill()
	killed := time.Now()
	harness.Eventually(t, "the lock is renewed past its lease without w", func() error {
		for _, e := range u.Events("laptop") {
			if e.LockedUntil.After(killed.Add(2 * time.Duration(held.TTL))) {
				return nil
			}
		}
		return fmt.Errorf("the run says %s", run.Stderr())
	})
	u.WaitFinding(proto.FindingMajorityAtRisk, "u")

	mesh.Isolate(laptop)
	next := harness.Ask[*proto.ClaimReply](v, &proto.ClaimRequest{Session: "next", Paths: []string{"deploy"}, Wait: proto.Duration(time.Minute)})
	if _, err := os.Stat(alive); err == nil {
		t.Errorf("the command still runs while %+v is granted", next)
	}
	if next.LockedUntil.IsZero() || next.Claim.Fence <= held.Fence || len(next.ExposedTo) > 0 {
		t.Errorf("after fence %d, the next is answered %+v", held.Fence, next)
	}
	run.Wait().Want(t, 10, "stopped the command", "was not renewed")
}

func TestTheCIRecipeTakesALockInAProtectedScope(t *testing.T) {
	t.Parallel()
	voter, laptop := harness.New(t, "voter", "--voter"), harness.New(t, "laptop")
	harness.Connect(t, harness.Line, voter, laptop)
	// The invite is older than the protection, and the laptop sleeps.
	invite := voter.Invite()
	elect(t, []string{"deploy"}, voter)
	laptop.Stop()
	job, _ := ciJob{shell: "sh", invite: invite, deploy: `meshd get "$MESHD_CLAIM"`}.start(t)
	if result := job.Wait().Want(t, 0, "granted by most voters"); strings.Contains(result.Stderr, "not yet seen") {
		t.Fatal(result)
	}
	wantReleasedThenLeft(t, voter)
}

func TestTheReleasedBinaryWorksAmongVoters(t *testing.T) {
	t.Parallel()
	flags := []string{"--checkpoint-events", "2"}
	voter, laptop := harness.New(t, "voter", append(flags, "--voter")...), harness.New(t, "laptop", flags...)
	old := harness.New(t, "old", flags...).Use(harness.ReleasedBinary(t))
	// Every vote passes through the released binary.
	mesh := harness.Connect(t, harness.Line, voter, old, laptop)
	if refusal := voter.Refused(proto.UpgradeNeeded, &proto.VotersSetRequest{Voters: []string{"voter", "old"}}); !strings.Contains(refusal.Message, "upgrade meshd on old") {
		t.Fatal(refusal.Message)
	}
	elect(t, []string{"deploy"}, voter)
	if !slices.ContainsFunc(voter.Doctor().Findings, func(f proto.Finding) bool {
		return f.Code == proto.FindingOlderRelease && f.Runtime == "old" && strings.Contains(f.Message, "grants protected paths without the voters")
	}) {
		t.Errorf("doctor says %+v", voter.Doctor())
	}

	lock := laptop.Claim("s", "deploy/web")
	if lock.LockedUntil.IsZero() {
		t.Fatalf("the answer is %+v", lock)
	}
	laptop.Do(&proto.RenewRequest{Claim: lock.Claim.ID})
	old.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: []string{"deploy"}})
	harness.WaitLevel(t, voter, old, laptop)

	// Cut off, it knows no better. It is first, and still yields.
	mesh.Isolate(old)
	careless := harness.Ask[*proto.ClaimReply](old, &proto.ClaimRequest{Session: "s", Paths: []string{"deploy/db"}, Require: proto.RequireLocal})
	second := voter.Claim("s", "deploy/db")
	mesh.Heal()
	if lost := old.WaitClaim(careless.Claim.ID, proto.Released); lost.Rival != second.Claim.ID {
		t.Errorf("its claim ended as %+v", lost)
	}
	harness.WaitLevel(t, voter, old, laptop)
}
