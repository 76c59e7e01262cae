//go:build unix

package test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gofrs/flock"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// killDetached ends, with the test, the sidecar that s then has in the background.
func killDetached(t *testing.T, s *harness.Sidecar) {
	t.Cleanup(func() {
		if endpoint, err := datadir.ReadEndpoint(s.Dir); err == nil {
			_ = syscall.Kill(endpoint.PID, syscall.SIGKILL)
		}
	})
}

func TestASidecarThatLosesItsDirectoryTouchesNothingMore(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"deleted", "moved", "replaced"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			alpha := harness.Start(t, "alpha", "--ephemeral")
			local := exclusively("s1", "src")
			local.Require = "local"
			granted(alpha, local)
			// The sidecar is frozen meanwhile, so that the write meets the change before a timer does.
			alpha.Freeze()
			root := t.TempDir()
			watched := filepath.Join(root, "moved")
			succeeds(t, os.Rename(alpha.Dir, watched))
			switch how {
			case "deleted":
				succeeds(t, os.RemoveAll(watched))
				watched = alpha.Home
			case "replaced":
				succeeds(t, os.CopyFS(alpha.Dir, os.DirFS(watched)))
				watched = alpha.Dir
			}
			before := harness.Files(t, watched)
			alpha.Thaw()

			local.Paths = []string{"docs"}
			if reply, err := alpha.Client().Claim(t.Context(), *local); err == nil {
				t.Fatalf("it granted %+v", reply)
			}
			alpha.WaitExit().Want(t, 1, alpha.Dir, "no longer the one that this sidecar locked", "meshd forget alpha")
			if after := harness.Files(t, watched); !maps.Equal(after, before) {
				t.Fatalf("%s had %d files, and has changed to %d", watched, len(before), len(after))
			}
		})
	}
}

func TestADetachedSidecarDoesNotKeepItsCallersLock(t *testing.T) {
	t.Parallel()
	alpha := harness.New(t, "alpha")
	killDetached(t, alpha)
	lock, err := os.Create(filepath.Join(alpha.Home, "job.lock"))
	succeeds(t, err)
	succeeds(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	serve := alpha.Command("serve", "--detach", "--listen", "127.0.0.1:0")
	serve.ExtraFiles = []*os.File{lock}
	harness.Run(t, serve).Want(t, 0)
	succeeds(t, lock.Close())
	next := flock.New(lock.Name())
	harness.Eventually(t, "the caller's lock is free", func() error {
		if won, err := next.TryLock(); !won {
			return fmt.Errorf("it is held (%w)", cmp.Or(err, error(syscall.EWOULDBLOCK)))
		}
		return next.Close()
	})
}

func TestStopSaysWhenNoPeerHasTheLastEntries(t *testing.T) {
	t.Parallel()
	alpha, job := harness.New(t, "alpha"), harness.New(t, "job", "--ephemeral")
	link := harness.Connect(t, harness.Line, alpha, job).Link(alpha, job)
	if stopped := job.CLI("stop").Want(t, 0); strings.Contains(stopped.Stderr, "no peer") {
		t.Fatalf("with a peer at hand:\n%s", stopped)
	}
	job.WaitExit()

	job.Start()
	harness.WaitLevel(t, alpha, job)
	job.Claim("s1", "src")
	link.Cut()
	job.CLI("stop").Want(t, 0, "no peer has this runtime's last entries", "meshd forget job")
	job.WaitExit()
}

func TestRestartUpgradesAReleasedSidecarInPlace(t *testing.T) {
	t.Parallel()
	released := harness.ReleasedBinary(t)
	alpha, job := harness.New(t, "alpha", "--token", "s3cret").Use(released), harness.New(t, "job", "--http=127.0.0.1:0").Use(released)
	job.Env, job.PeerListen = []string{"MESHD_EPHEMERAL=true"}, ""
	harness.Connect(t, harness.Line, alpha, job)
	id := job.Claim("s1", "src").Claim.ID
	for _, s := range []*harness.Sidecar{alpha, job} {
		before := s.Endpoint()
		killDetached(t, s)
		restart := s.Use(harness.Binary(t)).CLI("restart")
		if runtime.GOOS != "linux" {
			restart.Want(t, 1, "with all its flags")
			return
		}
		restart.Want(t, 0, "using the stored")
		s.WaitExit()
		after, err := datadir.ReadEndpoint(s.Dir)
		if err != nil || after.Token != before.Token || !slices.Equal(after.Advertise, before.Advertise) ||
			(after.HTTP == "") != (before.HTTP == "") || after.Ephemeral != (s == job) {
			t.Fatalf("%+v became %+v (%v)", before, after, err)
		}
	}
	job.CLI("get", id).Want(t, 0, "held")
	alpha.CLI("check", "src").Want(t, 10, id)
}

func TestAStartSaysWhenItsInviteIsTurnedAway(t *testing.T) {
	t.Parallel()
	admin, late := harness.Start(t, "admin"), harness.New(t, "late")
	killDetached(t, late)
	old := admin.Invite()
	admin.Do(&proto.RestrictRequest{})
	late.CLI("serve", "--detach", "--name", "late", "--listen", "127.0.0.1:0", "--join", old).Want(t, 0, "not let in", string(proto.InviteRevoked))
	if again := late.CLI("restart", "--join", admin.Invite()).Want(t, 0); strings.Contains(again.Stderr, "not let in") {
		t.Errorf("with a good invite:\n%s", again)
	}
	admin.WaitRuntime("late", proto.StateLinked)

	// The way back is the one that the refusal names.
	admin.Do(&proto.ExpelRequest{Runtime: "late"})
	late.CLI("restart", "--join", admin.Invite()).Want(t, 0, "not let in", "`meshd stop`, `meshd repair --new-identity`, and `meshd restart --join`")
	late.CLI("stop").Want(t, 0)
	late.CLI("repair", "--new-identity", "--name", "anew").Want(t, 0)
	late.CLI("restart", "--join", admin.Invite()).Want(t, 0)
	admin.WaitRuntime("anew", proto.StateLinked)
}
