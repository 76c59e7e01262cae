package test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func confirmedByAll(req *proto.ClaimRequest) *proto.ClaimRequest {
	req.Require = proto.RequireAll
	return req
}

// runJob is the life of an ephemeral runtime, in this process: it joins, claims
// the path that every job wants, and stops without releasing it.
func runJob(t *testing.T, cfg sidecar.Config) {
	t.Helper()
	s, err := sidecar.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := errors.Join(s.Close(), os.RemoveAll(cfg.Data)); err != nil {
			t.Fatal(err)
		}
	}()
	endpoint, err := datadir.ReadEndpoint(cfg.Data)
	if err != nil {
		t.Fatal(err)
	}
	c, err := client.Connect(endpoint.URL, client.WithDialTimeout(harness.Patience))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := c.Claim(t.Context(), *exclusively("build", "dist")); err != nil {
		t.Fatalf("%s: %v", cfg.Name, err)
	}
}

func TestTwoHundredEphemeralRuntimesLeaveNothingToWaitFor(t *testing.T) {
	t.Parallel()
	const jobs = 200
	alpha, beta := harness.New(t, "alpha").WithoutRace(), harness.New(t, "beta").WithoutRace()
	harness.Connect(t, harness.Line, alpha, beta)
	var invites []*proto.Invite
	for _, member := range []*harness.Sidecar{alpha, beta} {
		invite, err := proto.ParseInvite(member.Invite())
		if err != nil {
			t.Fatal(err)
		}
		invites = append(invites, invite)
	}
	data := filepath.Join(t.TempDir(), "data")
	for i := range jobs {
		runJob(t, sidecar.Config{Data: data, Name: fmt.Sprint("job-", i), Listen: "127.0.0.1:0", Join: invites[i%2], NoDiscover: true, Ephemeral: true})
	}

	harness.WaitLevel(t, alpha, beta)
	for _, s := range []*harness.Sidecar{alpha, beta} {
		state := s.State()
		left := slices.DeleteFunc(state.Runtimes, func(r proto.Runtime) bool { return r.State != proto.StateLeft })
		if len(left) != jobs || len(state.Claims) > 0 {
			t.Fatalf("on %s %d runtimes have left, and the claims are %+v", s.Name, len(left), state.Claims)
		}
		reply := granted(s, confirmedByAll(exclusively("s1", "dist")))
		wantUnseenBy(t, reply)
		wantUnseenBy(t, s.Release(reply.Claim.ID))
		s.CLI("doctor").Want(t, 0)
	}
}

func TestAForgottenHolderCostsNoWaitingAndItsClaimsLapse(t *testing.T) {
	t.Parallel()
	mesh := harness.NewMesh(t, harness.Star, "alpha", "beta", "holder")
	alpha, beta, holder := mesh.Sidecars[0], mesh.Sidecars[1], mesh.Sidecars[2]
	long := holder.Claim("s1", "docs").Claim
	short := granted(holder, leased(exclusively("s1", "src"), 6*time.Second)).Claim
	beta.WaitClaim(short.ID, proto.Held)
	holder.Kill()
	beta.WaitRuntime("holder", proto.StateAway)
	beta.Refused(proto.NotActive, confirmedByAll(exclusively("s2", "lib")))

	alpha.CLI("forget", "holder").Want(t, 0)
	beta.WaitRuntime("holder", proto.StateForgotten)
	wantUnseenBy(t, granted(beta, confirmedByAll(exclusively("s2", "lib"))))
	wantBlockedBy(t, beta, exclusively("s2", "docs"), long.ID)
	heir := granted(beta, confirmedByAll(patiently(exclusively("s2", "src"))))
	if grantedAt := proto.Micros(heir.Claim.Fence).Time(); grantedAt.Before(short.ExpiresAt) {
		t.Fatalf("the path was granted at %v, within a lease that ran until %v", grantedAt, short.ExpiresAt)
	}
	wantUnseenBy(t, heir)
	wantReads(t, short.ID, proto.Lapsed, "", beta)

	beta.Restart()
	if row := beta.Runtime("holder"); row.State != proto.StateForgotten {
		t.Fatalf("after a restart the holder is %+v", row)
	}
	holder.Start()
	harness.WaitLevel(t, mesh.Sidecars...)
	wantReads(t, short.ID, proto.Released, proto.ReasonExpired, mesh.Sidecars...)
	wantReads(t, heir.Claim.ID, proto.Held, "", mesh.Sidecars...)
}

func TestANewcomerCannotTakeAPathHeldBeyondItsInviter(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	held := alpha.Claim("s1", "src/api")
	wantUnseenBy(t, held)
	for i := range 5 {
		newcomer := harness.New(t, fmt.Sprint("newcomer-", i), "--ephemeral")
		newcomer.Join(beta)
		// It asks at once, perhaps before it has heard of alpha. Only a start too
		// slow to link within a round may grant the path, and must then say so.
		reply, err := newcomer.Client().Claim(t.Context(), *exclusively("s2", "src"))
		if !errors.Is(err, proto.ClaimConflict) && (err != nil || len(reply.UnseenBy) == 0) {
			t.Fatalf("the newcomer was answered %+v and error %v, want claim_conflict", reply, err)
		}
		harness.WaitLevel(t, alpha, beta, newcomer)
		wantBlockedBy(t, newcomer, exclusively("s3", "src/api/user.go"), held.Claim.ID)
		newcomer.Stop()
	}
	wantReads(t, held.Claim.ID, proto.Held, "", alpha, beta)
}

func TestARuntimeThatLeftIsNoMemberUntilItWritesAgain(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	id := beta.Claim("s1", "src").Claim.ID
	beta.CLI("leave").Want(t, 0)
	alpha.WaitRuntime("beta", proto.StateLeft)
	wantReads(t, id, proto.Released, proto.ReasonSessionClosed, alpha)
	beta.Stop()
	alpha.Restart()
	wantUnseenBy(t, granted(alpha, confirmedByAll(exclusively("s2", "src"))))

	beta.Start()
	harness.WaitLevel(t, alpha, beta)
	beta.Kill()
	wantUnseenBy(t, alpha.Claim("s2", "docs"), "beta")
}

func TestANameIsTakenUntilItsOwnerDeparts(t *testing.T) {
	t.Parallel()
	for name, depart := range map[string]func(alpha, owner *harness.Sidecar){
		"left":      func(_, owner *harness.Sidecar) { owner.Do(&proto.LeaveRequest{}); owner.Stop() },
		"forgotten": func(alpha, owner *harness.Sidecar) { owner.Kill(); alpha.Do(&proto.ForgetRequest{Runtime: "ci"}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mesh := harness.NewMesh(t, harness.Star, "alpha", "beta", "ci")
			alpha, beta, owner := mesh.Sidecars[0], mesh.Sidecars[1], mesh.Sidecars[2]
			namesake := harness.New(t, "ci")
			namesake.Join(beta)
			namesake.WaitLink("a rejected link", func(l proto.Link) bool { return l.State == proto.LinkRejected && l.Code == proto.NameTaken })
			namesake.CLI("doctor").Want(t, 10, "link_rejected", "name_taken", "meshd forget")
			namesake.CLI("status").Want(t, 0, "name_taken")
			beta.CLI("status").Want(t, 0, "name_taken")
			local := exclusively("s1", "src")
			local.Require = proto.RequireLocal
			id := granted(namesake, local).Claim.ID
			harness.WaitLevel(t, alpha, beta, owner)
			beta.Refused(proto.NotFound, &proto.GetRequest{Claim: id})

			depart(alpha, owner)
			beta.WaitRuntime("ci", proto.RuntimeState(name))
			namesake.Restart() // A rejected link is otherwise tried again within half a minute.
			harness.WaitLevel(t, alpha, beta, namesake)
			wantReads(t, id, proto.Held, "", alpha, beta)
			wantUnseenBy(t, granted(alpha, confirmedByAll(exclusively("s2", "docs"))))
		})
	}
}

func dropped(s *harness.Sidecar, runtime string) error {
	if _, err := os.Stat(s.StreamDir(runtime)); !errors.Is(err, fs.ErrNotExist) {
		return errors.New("its stream is there")
	}
	return nil
}

func TestADepartedRuntimesReplicaGoesAfterTheRetention(t *testing.T) {
	t.Parallel()
	alpha, stale, job := harness.New(t, "alpha", "--retain-age", "1h"), harness.New(t, "stale"), harness.New(t, "job", "--ephemeral")
	harness.Connect(t, harness.Star, alpha, stale, job)
	id := job.Claim("s1", "src").Claim.ID
	stale.WaitClaim(id, proto.Held)
	stale.Stop()
	job.Stop()
	alpha.WaitRuntime("job", proto.StateLeft)
	mark := alpha.Runtime("job")
	if dropped(alpha, "job") == nil {
		t.Fatal("the replica went within the retention")
	}

	alpha.ShiftClock(2 * time.Hour)
	alpha.Restart()
	harness.Eventually(t, "the replica is dropped", func() error { return dropped(alpha, "job") })
	alpha.Restart()

	// This one still has the claim as held, and nobody has the release to give it.
	stale.Start()
	harness.Eventually(t, "the stale replica is dropped", func() error { return dropped(stale, "job") })
	harness.WaitLevel(t, alpha, stale)
	for _, s := range []*harness.Sidecar{alpha, stale} {
		if row := s.Runtime("job"); row.State != proto.StateLeft || row.Seq != mark.Seq || len(s.State().Claims) > 0 {
			t.Fatalf("on %s the job is %+v, want only its last mark of %+v", s.Name, row, mark)
		}
	}
	if err := dropped(alpha, "job"); err != nil {
		t.Fatalf("a stale peer brought the journal back: %v", err)
	}
	wantUnseenBy(t, granted(stale, confirmedByAll(exclusively("s2", "src"))))
}

func TestAnEphemeralRuntimeSaysWhetherAPeerHasItsLastEntries(t *testing.T) {
	t.Parallel()
	const unheard = "no peer has this runtime's last entries"
	alpha, job := harness.New(t, "alpha"), harness.New(t, "job", "--ephemeral")
	link := harness.Connect(t, harness.Line, alpha, job).Link(alpha, job)
	id := job.Claim("s1", "src").Claim.ID
	harness.WaitLevel(t, alpha, job)
	link.Cut()
	job.Stop().Want(t, 0, unheard, "meshd forget job")
	wantReads(t, id, proto.Held, "", alpha)

	link.Heal()
	job.Start()
	if stopped := job.Stop().Want(t, 0, "left the mesh"); strings.Contains(stopped.Stderr, unheard) {
		t.Fatalf("with a peer at hand:\n%s", stopped)
	}
	wantReads(t, id, proto.Released, proto.ReasonSessionClosed, alpha)
}

func wantStatusRow(t *testing.T, s *harness.Sidecar, row string) {
	t.Helper()
	if status := s.CLI("status", "--all").Want(t, 0); !regexp.MustCompile(`(?m)^` + row).MatchString(status.Stdout) {
		t.Fatalf("want a row like %q:\n%s", row, status)
	}
}

func TestStatusShowsHowEachMemberStands(t *testing.T) {
	t.Parallel()
	line := harness.NewMesh(t, harness.Line, "alpha", "beta", "gamma").Sidecars
	alpha, beta, gamma := line[0], line[1], line[2]
	wantStatusRow(t, alpha, `beta +linked +direct `)
	wantStatusRow(t, alpha, `gamma +linked +relay beta `)

	gamma.Stop()
	alpha.WaitRuntime("gamma", proto.StateAway)
	mail(alpha, "reader", "1", "2", "3")
	wantStatusRow(t, alpha, `gamma +away .* ago +3 `)
	alpha.WaitFinding(proto.FindingUnseenEntries, "gamma")
	harness.WaitLevel(t, alpha, beta)

	// A replica that cannot be written holds the catch-up still.
	mend := gamma.FailWrites("alpha")
	gamma.Start()
	gamma.WaitFinding(proto.FindingStorageFailed, "alpha")
	wantStatusRow(t, gamma, fmt.Sprintf(`alpha .* catching up: %d of %d `, alpha.Head()-3, alpha.Head()))
	mend()
	harness.WaitLevel(t, line...)
	wantStatusRow(t, gamma, fmt.Sprintf(`alpha .* %d entries`, alpha.Head()))
}

func TestDoctorNamesClockSkewAcrossARelay(t *testing.T) {
	t.Parallel()
	line := harness.NewMesh(t, harness.Line, "alpha", "beta", "gamma").Sidecars
	alpha, gamma := line[0], line[2]
	alpha.CLI("doctor").Want(t, 0)
	gamma.ShiftClock(10 * time.Minute)
	gamma.Restart()
	alpha.WaitFinding(proto.FindingClockSkew, "gamma")
	alpha.CLI("doctor").Want(t, 10, "clock_skew on gamma", "ahead of", "NTP")
	gamma.WaitFinding(proto.FindingClockSkew, "alpha")
	gamma.CLI("doctor").Want(t, 10, "clock_skew on alpha", "behind")

	gamma.ShiftClock(0)
	gamma.Restart()
	harness.WaitLevel(t, line...)
	alpha.CLI("doctor").Want(t, 0)
}

func TestDoctorNamesALinkIntoAnotherMesh(t *testing.T) {
	t.Parallel()
	alpha, stranger := harness.Start(t, "alpha"), harness.Start(t, "stranger")
	alpha.CLI("doctor").Want(t, 0)
	address := alpha.Dial(stranger).Address()
	alpha.WaitFinding(proto.FindingLinkRejected, "alpha")
	alpha.CLI("doctor").Want(t, 10, "link_rejected", "mesh_mismatch", address, "meshd link remove")
	alpha.CLI("link", "remove", address).Want(t, 0)
	alpha.CLI("doctor").Want(t, 0)
}
