package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestANewcomerHonoursAForgottenHolderWithALongJournal(t *testing.T) {
	t.Parallel()
	alpha, holder, _ := harness.Pair(t)
	for range 6 << 20 / proto.MaxBodyBytes {
		holder.Do(&proto.SendRequest{Session: "s", To: "nobody", Body: strings.Repeat("x", proto.MaxBodyBytes), Require: proto.RequireLocal})
	}
	held := holder.Claim("deploy", "deploy/staging").Claim
	harness.WaitLevel(t, alpha, holder)
	holder.Kill()
	alpha.WaitFinding(proto.FindingNoLink, "alpha")
	if shown := alpha.CLI("doctor").Want(t, 10, "no_link", "require all", "claims_not_replicating").Stdout; strings.Contains(shown, "member_away") {
		t.Errorf("doctor shows a symptom beside its cause:\n%s", shown)
	}
	alpha.Do(&proto.ForgetRequest{Runtime: holder.Name})

	newcomer, proxy := harness.New(t, "gamma"), harness.NewProxy(t, alpha.PeerAddress)
	proxy.Limit(48_000_000)
	newcomer.Start("--join", alpha.InviteVia(proxy.Address()))
	refusal := newcomer.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: held.Paths, Require: proto.RequireAll})
	if refusal.Conflicts[0].ID != held.ID || strings.Contains(refusal.Message, "send") {
		t.Errorf("the refusal is %+v; want it to name %s, and not to advise writing to a forgotten runtime", refusal, held.ID)
	}
}

func TestAnEphemeralSidecarLetsARunEndBeforeItLeaves(t *testing.T) {
	t.Parallel()
	alpha, job := harness.Start(t, "alpha"), harness.New(t, "job", "--ephemeral")
	job.Join(alpha)
	done := filepath.Join(job.Home, "done")
	run := harness.Spawn(t, job.Command("run", "deploy", "--", "sh", "-c", `echo started; until [ -e "$0" ]; do sleep 0.05; done`, done))
	run.WaitOutput("started")
	stop := harness.Spawn(t, job.Command("stop"))
	job.Process().WaitOutput("for `meshd run` to end")
	alpha.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: []string{"deploy"}})
	if err := os.WriteFile(done, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	run.Wait().Want(t, 0)
	stop.Wait().Want(t, 0)
	job.WaitExit()
	alpha.WaitRuntime("job", proto.StateLeft)
}

func TestAJobFetchesTheStateAndItsLogSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	alpha, job := harness.Start(t, "alpha"), harness.New(t, "job", "--ephemeral")
	held := alpha.Claim("s", "deploy").Claim
	for range 400 {
		alpha.Do(&proto.RenewRequest{Claim: held.ID})
	}
	job.Join(alpha)
	job.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: held.Paths})
	if here, there := len(job.Events("alpha")), len(alpha.Events("alpha")); here > 10 || there < 400 {
		t.Errorf("the job has %d of alpha's %d events", here, there)
	}
	job.CLI("log").Want(t, 0, "events of alpha", "never fetched")
}

func TestDoctorNamesAnUnreachableHubAndForgetClearsTheAway(t *testing.T) {
	t.Parallel()
	mesh := harness.NewMesh(t, harness.Star, "alpha", "beta", "gamma")
	alpha, hub := mesh.Sidecars[0], harness.NewProxy(t, func() string { return "" })
	mesh.Sidecars[1].Kill()
	mesh.Sidecars[2].Kill()
	alpha.WaitFinding(proto.FindingNoLink, "alpha")
	alpha.CLI("doctor").Want(t, 0, "meshd forget", "--away")
	alpha.CLI("forget", "--away").Want(t, 0, "Forgot beta", "Forgot gamma")
	alpha.CLI("doctor").Want(t, 0, "Nothing is wrong")

	harness.Start(t, "lone", "--hub", "nats://"+hub.Address()).WaitFinding(proto.FindingLinkFailing, "lone")
}
