package test

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestServeNeedsNoFlags(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	meshd := func(args ...string) harness.Result {
		return harness.Run(t, harness.Command(home, harness.Binary(t), args...))
	}
	meshd("status").Want(t, 1, "meshd serve")

	serve := harness.Command(home, harness.Binary(t), "serve")
	serve.Env = append(serve.Env, "MESHD_LISTEN=127.0.0.1:0") // The default port may be someone's real sidecar.
	sidecar := harness.Spawn(t, serve)
	harness.Eventually(t, "the sidecar answers", func() error {
		if status := meshd("status"); status.Status != 0 {
			return errors.New(status.String() + "\n" + sidecar.Stderr())
		}
		return nil
	})
	meshd("claim", "src/api", "--session", "s1").Want(t, 0, "src/api")
	meshd("claim", "src", "--session", "s2").Want(t, 10, "s1")
	meshd("ls").Want(t, 0, "src/api", "held")
	meshd("claim").Want(t, 2)
	meshd("stop").Want(t, 0)
	sidecar.Wait().Want(t, 0)
}

func TestSIGTERMStopsASidecarCleanly(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, "alpha")
	held := alpha.Claim("s1", "src").Claim
	waiter := beginClaim(t, alpha, patiently(exclusively("s2", "src")))
	epoch := alpha.Runtime("alpha").Epoch

	stopped := alpha.Stop()
	waiter.wantRefusal(t, proto.ShuttingDown)
	if _, err := datadir.ReadEndpoint(alpha.Dir); !errors.Is(err, datadir.ErrNotRunning) {
		t.Fatalf("the directory still names a sidecar: %v", err)
	}
	if stopped.Stdout != "" || stopped.Stderr == "" {
		t.Fatalf("want a log on standard error alone:\n%s", stopped)
	}
	for line := range strings.Lines(stopped.Stderr) {
		var record struct{ Level, Time, Message string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Level == "" || record.Level == "error" || record.Time == "" || record.Message == "" {
			t.Fatalf("want a JSON record that is no error, got %s (%v)", line, err)
		}
	}

	alpha.Start()
	wantReads(t, held.ID, proto.Held, "", alpha)
	wantReads(t, waiter.id, proto.Released, proto.ReasonWithdrawn, alpha)
	if now := alpha.Runtime("alpha").Epoch; now != epoch {
		t.Fatalf("a clean stop moved the epoch from %d to %d", epoch, now)
	}
}

func TestASecondSidecarOnOneDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, "alpha")
	id := alpha.Claim("s1", "src").Claim.ID
	wantNothingWritten(t, alpha, func() { alpha.FailToStart().Want(t, 1, alpha.Dir) })
	alpha.CLI("get", id).Want(t, 0, "held")
}

func TestALocalPortBeyondLoopbackNeedsAToken(t *testing.T) {
	t.Parallel()
	// Every port that the sidecar is given is taken, so that an attempt to bind
	// one would be the error instead.
	taken := harness.NewProxy(t, func() string { return "" }).Address()
	_, port, err := net.SplitHostPort(taken)
	if err != nil {
		t.Fatal(err)
	}
	alpha := harness.New(t, "alpha")
	alpha.FailToStart("--listen", taken).Want(t, 1, "in use")
	for _, flags := range [][]string{
		{"--listen", "0.0.0.0:" + port, "--peer-listen", taken, "--http", taken},
		{"--listen", ":" + port, "--peer-listen", taken, "--http", taken},
	} {
		if refused := alpha.FailToStart(flags...); refused.Status == 0 || !strings.Contains(refused.Stderr, "--token") || strings.Contains(refused.Stderr, "in use") {
			t.Fatalf("want a refusal that names --token:\n%s", refused)
		}
	}

	const token = "open-sesame"
	alpha.Start("--token", token)
	for _, wrong := range []string{"", "guess"} {
		if _, err := client.Connect(alpha.Endpoint().URL, client.WithToken(wrong), client.WithDialTimeout(harness.Patience)); !errors.Is(err, proto.Unauthorized) {
			t.Fatalf("connecting with the token %q: %v, want unauthorized", wrong, err)
		}
	}
	alpha.CLI("claim", "src").Want(t, 0)
	if strings.Contains(alpha.Log(), token) {
		t.Fatal("the token is in the log")
	}
}

func TestAnInviteIsNeededOnceAndHarmlessToRepeat(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.Start(t, "alpha"), harness.New(t, "beta")
	beta.PeerListen = ""
	token, file := alpha.Invite(), filepath.Join(beta.Home, "invite.txt")
	if err := os.WriteFile(file, []byte("\ufeff"+token+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	beta.FailToStart("--join", token[:len(token)-5]).Want(t, 1, "meshd invite")

	beta.Start("--join", "@"+file)
	id, epoch := beta.Claim("s1", "src").Claim.ID, beta.Runtime("beta").Epoch
	for _, flags := range [][]string{{"--join", token}, nil} {
		beta.Restart(flags...)
		harness.WaitLevel(t, alpha, beta)
		wantReads(t, id, proto.Held, "", alpha, beta)
		if links, now := beta.State().Links, beta.Runtime("beta").Epoch; len(links) != 1 || now != epoch {
			t.Fatalf("with the flags %q beta has the links %+v in epoch %d, want one in %d", flags, links, now, epoch)
		}
	}
	if strings.Contains(alpha.Log()+beta.Log(), token) {
		t.Fatal("the invite is in a log")
	}
	if invite, err := proto.ParseInvite(beta.Invite()); err != nil || !slices.Contains(invite.Addresses, alpha.PeerAddress()) {
		t.Fatalf("a member without a port invites to %v, want its inviter's %s (%v)", invite.Addresses, alpha.PeerAddress(), err)
	}
}

func TestALinkedDirectoryRefusesAnotherMesh(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	id, other := beta.Claim("s1", "src").Claim.ID, harness.Start(t, "other").Invite()
	for _, s := range []*harness.Sidecar{alpha, beta} {
		s.Kill()
		s.FailToStart("--join", other).Want(t, 1, "mesh_mismatch")
		s.Start()
	}
	harness.WaitLevel(t, alpha, beta)
	wantReads(t, id, proto.Held, "", alpha, beta)
}

func TestADirectoryThatNeverLinkedJoinsWithItsClaims(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.Start(t, "alpha"), harness.Start(t, "beta")
	theirs, ours := alpha.Claim("s1", "src").Claim, beta.Claim("s2", "docs").Claim
	if alpha.State().Mesh == beta.State().Mesh {
		t.Fatal("two new directories are of one mesh")
	}

	beta.Stop()
	beta.Join(alpha)
	harness.WaitLevel(t, alpha, beta)
	wantBlockedBy(t, beta, exclusively("s3", "src"), theirs.ID)
	wantBlockedBy(t, alpha, exclusively("s3", "docs"), ours.ID)
	if now := alpha.Get(ours.ID); now.Fence != ours.Fence || !now.ExpiresAt.Equal(ours.ExpiresAt) {
		t.Fatalf("joining changed %+v to %+v", ours, now)
	}
}

func TestAPauseSurvivesARestart(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	alpha.CLI("link", "pause").Want(t, 0)
	alpha.Kill()
	alpha.Start()
	claim := alpha.Claim("s1", "src")
	wantUnseenBy(t, claim, "beta")
	beta.WaitRuntime("alpha", proto.StateAway)
	if state := alpha.State(); state.Active || state.Reason != proto.Paused {
		t.Fatalf("after a restart the state is %+v, want it paused", state)
	}
	beta.Refused(proto.NotFound, &proto.GetRequest{Claim: claim.Claim.ID})

	alpha.CLI("link", "resume").Want(t, 0)
	beta.WaitClaim(claim.Claim.ID, proto.Held)
	alpha.Restart()
	harness.WaitLevel(t, alpha, beta)
}

func TestAnOperatorMovesALinkToAnotherAddress(t *testing.T) {
	t.Parallel()
	alpha, beta, old := harness.Pair(t)
	beta.CLI("link", "ls").Want(t, 0, old.Address(), "ready")
	beta.CLI("link", "remove", old.Address()).Want(t, 0)
	beta.Refused(proto.NotFound, &proto.LinkRemoveRequest{Address: old.Address()})
	claim := alpha.Claim("s1", "src")
	wantUnseenBy(t, claim, "beta")

	moved := harness.NewProxy(t, alpha.PeerAddress)
	beta.CLI("link", "add", moved.Address()).Want(t, 0)
	beta.WaitClaim(claim.Claim.ID, proto.Held)

	beta.Restart()
	harness.WaitLevel(t, alpha, beta)
	if links := beta.State().Links; len(links) != 1 || links[0].Address != moved.Address() {
		t.Fatalf("after a restart the links are %+v, want only %s", links, moved.Address())
	}
}
