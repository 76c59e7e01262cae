//go:build unix

package test

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

const (
	quickDeploy = "echo deployed\n"
	// slowDeploy is a shell that SIGTERM ends at once. Its tool cleans up until the
	// file "finish" exists, and last of all looks at its claim.
	slowDeploy = `sh -c '
	trap "cancelled=1" TERM
	echo deploying
	until [ "$cancelled" ] || [ ! -e deploy.sh ]; do sleep 0.05; done
	until [ -e finish ] || [ ! -e deploy.sh ]; do sleep 0.05; done
	echo "the tool ends with its claim" $(meshd get "$MESHD_CLAIM" | grep ^state)
'
echo deployed
`
)

// ciJob runs the recipe of docs/AGENTS.md as the runtime "job".
type ciJob struct {
	shell, invite, deploy string
	// flags are added to the recipe's `meshd run`.
	flags string
}

// start returns the job's shell, which leads a process group, and its directory.
func (j ciJob) start(t *testing.T) (shell *harness.Process, home string) {
	t.Helper()
	if _, err := exec.LookPath(j.shell); err != nil {
		t.Skip(err)
	}
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "AGENTS.md"))
	block := regexp.MustCompile("(?s)\n## CI\n\n```sh\n(.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatalf("docs/AGENTS.md has no recipe under its heading CI (%v)", err)
	}
	home = t.TempDir()
	recipe := strings.Replace(string(block[1]), "\nmeshd run ", "\nmeshd run "+j.flags+" ", 1)
	for name, script := range map[string]string{"job.sh": recipe, "deploy.sh": "#!/bin/sh\n" + j.deploy} {
		// Another test's fork may inherit a file that we write, and make it too busy to run.
		write := harness.Command(home, "sh", "-c", `printf %s "$2" >"$1" && chmod +x "$1"`, "sh", name, script)
		harness.Run(t, write).Want(t, 0)
	}
	data := filepath.Join(home, "data")
	cmd := harness.Command(home, j.shell, "job.sh")
	cmd.Env = append(cmd.Env, harness.PathWith(t, harness.Binary(t)),
		"MESHD_JOIN="+j.invite, "MESHD_NAME=job", "MESHD_DATA="+data, "MESHD_LISTEN=127.0.0.1:0", "MESHD_NO_DISCOVER=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell = harness.Spawn(t, cmd)
	t.Cleanup(func() {
		if !shell.Exited() {
			_ = syscall.Kill(-shell.PID(), syscall.SIGKILL)
		}
		if endpoint, err := datadir.ReadEndpoint(data); err == nil {
			_ = syscall.Kill(endpoint.PID, syscall.SIGKILL)
			t.Errorf("the job left its sidecar running:\n%s%s", shell.Stdout(), shell.Stderr())
		}
	})
	return shell, home
}

// wantReleasedThenLeft fails unless the run released its own claim, and the job's
// sidecar left afterwards.
func wantReleasedThenLeft(t *testing.T, member *harness.Sidecar) {
	t.Helper()
	member.WaitRuntime("job", proto.StateLeft)
	events := member.Events("job")
	released := slices.IndexFunc(events, func(e proto.LogEvent) bool { return e.Kind == proto.ClaimReleased && e.Reason == proto.ReasonReleased })
	if left := slices.IndexFunc(events, func(e proto.LogEvent) bool { return e.Kind == proto.RuntimeLeft }); released < 0 || left < released {
		t.Fatalf("the job's events are %+v", events)
	}
}

func wantNotDeployed(t *testing.T, job *harness.Process) {
	t.Helper()
	if strings.Contains(job.Stdout(), "deployed") {
		t.Fatalf("the job deployed:\n%s%s", job.Stdout(), job.Stderr())
	}
}

func TestTheCIRecipeDeploysAndGivesTheCommandsStatus(t *testing.T) {
	t.Parallel()
	for shell, status := range map[string]int{"dash": 0, "bash": 7} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			alpha, deploy := harness.Start(t, "alpha"), quickDeploy
			if status != 0 {
				deploy += "exit 7\n"
			}
			job, _ := ciJob{shell: shell, invite: alpha.Invite(), deploy: deploy}.start(t)
			job.Wait().Want(t, status, "deployed")
			wantReleasedThenLeft(t, alpha)
		})
	}
}

func TestACancelledCIJobEndsItsToolThenItsClaimThenItsSidecar(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"dash", "bash"} {
		for target, sign := range map[string]int{"shell": 1, "group": -1} {
			t.Run(shell+"/"+target, func(t *testing.T) {
				t.Parallel()
				alpha := harness.Start(t, "alpha")
				job, home := ciJob{shell: shell, invite: alpha.Invite(), deploy: slowDeploy}.start(t)
				job.WaitOutput("deploying")
				if err := syscall.Kill(sign*job.PID(), syscall.SIGTERM); err != nil {
					t.Fatal(err)
				}
				job.WaitOutput("the claim is kept until they end")
				alpha.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "next", Paths: []string{"deploy/staging"}})
				job.Signal(syscall.SIGTERM) // CI systems ask more than once.
				if err := os.WriteFile(filepath.Join(home, "finish"), nil, 0o600); err != nil {
					t.Fatal(err)
				}
				job.Wait().Want(t, 143, "the tool ends with its claim state held")
				wantNotDeployed(t, job)
				wantReleasedThenLeft(t, alpha)
			})
		}
	}
}

func TestACIJobThatRequiresAllWaitsForAMemberThatIsAway(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	beta.Stop()
	job, home := ciJob{shell: "sh", invite: alpha.Invite(), deploy: quickDeploy, flags: "--require all"}.start(t)
	job.WaitOutput("waiting: --require all needs the members that are away: beta")
	// This takes longer than the round after which a claim without a wait is refused.
	harness.Run(t, harness.Command(home, harness.Binary(t), "run", "--data", "data", "--wait", "3s", "--require", "all", "other", "--", "true")).
		Want(t, 10, "not_active", "beta")
	wantNotDeployed(t, job)
	beta.Start()
	if result := job.Wait().Want(t, 0, "deployed"); strings.Contains(result.Stderr, "not yet seen") {
		t.Fatal(result)
	}
}

func TestACIJobThatNeverLinkedRunsOnlyWithRequireLocal(t *testing.T) {
	t.Parallel()
	both := func(t *testing.T, invite string) (refused *harness.Process) {
		t.Helper()
		refused, _ = ciJob{shell: "sh", invite: invite, deploy: quickDeploy}.start(t)
		local, _ := ciJob{shell: "sh", invite: invite, deploy: quickDeploy, flags: "--require local"}.start(t)
		local.Wait().Want(t, 0, "deployed")
		return refused
	}
	t.Run("inviter down", func(t *testing.T) {
		t.Parallel()
		alpha := harness.Start(t, "alpha")
		down := harness.NewProxy(t, alpha.PeerAddress)
		down.Cut()
		job := both(t, alpha.InviteVia(down.Address()))
		job.WaitOutput("not_active")
		down.Heal() // The sidecar stops sooner once a peer has its entries.
		job.Wait().Want(t, 10, "has never linked", "The link with "+down.Address()+" failed")
		wantNotDeployed(t, job)
	})
	t.Run("no invite", func(t *testing.T) {
		t.Parallel()
		job := both(t, "")
		job.Wait().Want(t, 10, "MESHD_JOIN is empty", "was given no invite")
		wantNotDeployed(t, job)
	})
}

func TestACIJobOnASlowLinkNeverDeploysOverAHolderWithALongHistory(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, "alpha")
	// About 600 kB that do not compress, and so 5 s on the link.
	for range 100 {
		paths := []string{"history"}
		for range 240 {
			paths = append(paths, rand.Text())
		}
		alpha.Release(alpha.Claim("earlier", paths...).Claim.ID)
	}
	held := alpha.Claim("holder", "deploy/staging").Claim
	slow := harness.NewProxy(t, alpha.PeerAddress)
	slow.Limit(1_000_000)
	slow.Delay(150 * time.Millisecond)

	job, _ := ciJob{shell: "sh", invite: alpha.InviteVia(slow.Address()), deploy: quickDeploy}.start(t)
	job.WaitOutput("waiting: catching up on alpha: ")
	job.WaitOutput("waiting: alpha/holder holds deploy/staging")
	wantNotDeployed(t, job)
	alpha.Release(held.ID)
	if result := job.Wait().Want(t, 0, "deployed"); strings.Count(result.Stderr, "\n") > 8 {
		t.Fatalf("too many lines for a log:\n%s", result)
	}
	wantReleasedThenLeft(t, alpha)
}
