package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// layout starts the runtimes of a mesh, all of which reach each other in one way.
type layout struct {
	t *testing.T
	// hub is set on a hub. Otherwise newcomers dial door.
	hub  string
	door *harness.Sidecar
}

// eachLayout runs a test with an admin and a member that are linked directly, by that member as
// the relay for all others, and on a hub. The mesh is not yet restricted.
func eachLayout(t *testing.T, test func(t *testing.T, l *layout, admin, member *harness.Sidecar)) {
	t.Parallel()
	for _, name := range []string{"direct", "relay", "hub"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := &layout{t: t}
			var admin, member *harness.Sidecar
			switch name {
			case "direct":
				admin = harness.Start(t, "admin")
				l.door = admin
				member = l.join("member", admin.Invite())
			case "relay":
				member = harness.Start(t, "member")
				l.door = member
				admin = l.join("admin", member.Invite())
			case "hub":
				l.hub = harness.StartHub(t, 1, "")[0].URL
				admin = startOnHub(t, "admin", "--hub", l.hub)
				member = l.join("member", admin.Invite())
			}
			harness.WaitLevel(t, admin, member)
			test(t, l, admin, member)
		})
	}
}

// join starts a runtime without a peer port. It does not wait for a link.
func (l *layout) join(name, token string, flags ...string) *harness.Sidecar {
	l.t.Helper()
	return startOnHub(l.t, name, append(flags, "--join", l.lead(token))...)
}

// lead returns an invite that leads to the hub or the door.
func (l *layout) lead(token string) string {
	if l.hub != "" {
		return token
	}
	return leadTo(l.t, token, l.door)
}

// leadTo returns an invite that leads to a sidecar, also after that one restarts.
func leadTo(t *testing.T, token string, door *harness.Sidecar) string {
	t.Helper()
	invite, err := proto.ParseInvite(token)
	if err != nil {
		t.Fatal(err)
	}
	invite.Addresses = []string{harness.NewProxy(t, door.PeerAddress).Address()}
	return invite.Token()
}

func issue(admin *harness.Sidecar, req proto.InviteRequest) *proto.InviteReply {
	return harness.Ask[*proto.InviteReply](admin, &req)
}

// wantShutOut waits until a sidecar knows why it is out, and checks that nothing runs there.
func wantShutOut(t *testing.T, s *harness.Sidecar, code proto.Code) {
	t.Helper()
	if finding := s.WaitFinding(proto.FindingShutOut, s.Name); !strings.Contains(finding.Message, string(code)) {
		t.Fatalf("%s says %q, want %s", s.Name, finding.Message, code)
	}
	ran := filepath.Join(s.Home, "ran")
	s.CLI("run", "--session", "job", "deploy", "--", harness.Binary(t), "serve", "--detach", "--data", ran, "--listen", "bad").Want(t, 10, string(code))
	if _, err := os.Stat(ran); err == nil {
		t.Fatalf("a command ran on %s", s.Name)
	}
}

func wantRole(t *testing.T, on *harness.Sidecar, name string, role proto.Role, by string) {
	t.Helper()
	if row := on.Runtime(name); row.Role != role || row.AdmittedBy != by {
		t.Fatalf("%s has %+v, want %s admitted by %q", on.Name, row, role, by)
	}
}

func TestAnExpelledMemberIsOutEverywhereAndSaysSo(t *testing.T) {
	eachLayout(t, func(t *testing.T, l *layout, admin, member *harness.Sidecar) {
		old := admin.Invite()
		leaver, sleeper := l.join("leaver", old), l.join("sleeper", old)
		harness.WaitLevel(t, admin, member, leaver, sleeper)
		kept := member.Claim("s", "kept").Claim
		member.CLI("expel", "leaver").Want(t, 10, "meshd restrict")

		// One member sleeps through both the restriction and the expulsion.
		sleeper.Stop()
		admin.CLI("restrict").Want(t, 0, "Admins: admin")
		harness.WaitLevel(t, admin, member, leaver)
		wantRole(t, leaver, "member", proto.RoleMember, "admin")
		wantBlockedBy(t, leaver, exclusively("s", "kept"), kept.ID)
		member.CLI("expel", "leaver").Want(t, 10, "not_permitted", "ask on admin")
		stranger := l.join("stranger", old)
		wantShutOut(t, stranger, proto.InviteRevoked)

		held := leaver.Claim("s", "held").Claim
		brief := granted(leaver, leased(exclusively("s", "brief"), 2*time.Second)).Claim
		admin.WaitClaim(brief.ID, proto.Held)
		admin.CLI("expel", "leaver").Want(t, 0, "Expelled leaver", "Not yet seen by sleeper")
		secret := admin.Claim("s", "after").Claim
		wantShutOut(t, leaver, proto.Expelled)
		leaver.Refused(proto.Expelled, &proto.RenewRequest{Claim: held.ID})
		leaver.Restart()
		leaver.Refused(proto.Expelled, exclusively("s", "other"))
		leaver.CLI("status").Want(t, 0, "leaver was expelled by admin")
		leaver.CLI("release", "--session", "s", "held").Want(t, 0, "shut out", "until the lease ends")
		if report := leaver.CLI("doctor").Stdout; strings.Contains(report, "cannot be reached") {
			t.Errorf("doctor blames the network:\n%s", report)
		}

		sleeper.Start()
		harness.WaitLevel(t, admin, member, sleeper)
		wantRole(t, sleeper, "leaver", proto.RoleExpelled, "")
		sleeper.WaitClaim(secret.ID, proto.Held)
		for _, out := range []*harness.Sidecar{leaver, stranger} {
			out.Refused(proto.NotFound, &proto.GetRequest{Claim: secret.ID})
		}
		// Its claims last their ttl, and nobody waits for it.
		wantBlockedBy(t, sleeper, exclusively("s", "held"), held.ID)
		sleeper.WaitClaim(brief.ID, proto.Lapsed)
		wantUnseenBy(t, granted(sleeper, &proto.ClaimRequest{Session: "s", Paths: []string{"brief"}, Require: proto.RequireAll}))
		sleeper.CLI("log", "--all").Want(t, 0, "mesh_restricted", "runtime_admitted   leaver by admin", "runtime_expelled   leaver")
		sleeper.CLI("status").Want(t, 0, "(restricted)", "ADMITTED BY", "1 expelled")
	})
}

func TestAnInviteAdmitsOnlyAsItSays(t *testing.T) {
	eachLayout(t, func(t *testing.T, l *layout, admin, member *harness.Sidecar) {
		admin.Do(&proto.RestrictRequest{})
		harness.WaitLevel(t, admin, member)
		brief, once := issue(admin, proto.InviteRequest{Expires: new(proto.Duration(time.Second))}), issue(admin, proto.InviteRequest{Uses: 1})
		plain, ci := issue(admin, proto.InviteRequest{}), issue(admin, proto.InviteRequest{CI: true})
		if life := time.Until(plain.Invite.Expires); life > 24*time.Hour || life < 23*time.Hour {
			t.Fatalf("an invite lasts %v, want a day", life)
		}

		first := l.join("first", once.Token)
		wantUnseenBy(t, first.Claim("s", "first"))
		wantShutOut(t, l.join("second", once.Token), proto.InviteUsedUp)
		time.Sleep(time.Until(brief.Invite.Expires))
		wantShutOut(t, l.join("late", brief.Token), proto.InviteExpired)

		// These two need no admin, if there is another door.
		if l.door != admin {
			admin.Stop()
		}
		harness.New(t, "stays").FailToStart("--join", ci.Token).Want(t, 10, "--ephemeral")
		job, third := l.join("job", ci.Token, "--ephemeral"), l.join("third", plain.Token)
		claim := job.Claim("s", "deploy").Claim
		third.WaitClaim(claim.ID, proto.Held)
		if admin.Process() == nil {
			admin.Start()
		}
		harness.WaitLevel(t, admin, member, first, job, third)
		wantRole(t, member, "third", proto.RoleMember, "admin")
		wantRole(t, first, "job", proto.RoleCI, "admin")
		for _, req := range []proto.Request{
			&proto.InviteRequest{}, &proto.ForgetRequest{Runtime: "first"}, &proto.ExpelRequest{Runtime: "first"}, &proto.AdminRecoverRequest{},
			&proto.BreakRequest{Claim: claim.ID, Session: "s", Reason: "mine"}, &proto.VotersSetRequest{Voters: []string{"member"}},
		} {
			job.Refused(proto.NotPermitted, req)
		}
		admin.Refused(proto.NotPermitted, &proto.VotersSetRequest{Voters: []string{"job"}})
		admin.Refused(proto.NotPermitted, &proto.AdminAddRequest{Runtime: "job"})
		member.CLI("log", "--all").Want(t, 0, "job by admin (invite "+ci.Invite.ID, "third by admin (invite "+plain.Invite.ID)
		member.CLI("invite", "ls", "--all").Want(t, 0, "used_up", "expired", ci.Invite.ID, "third")

		admin.CLI("invite", "revoke", ci.Invite.ID).Want(t, 0, "Revoked")
		admin.CLI("invite", "revoke", plain.Invite.ID).Want(t, 0)
		wantShutOut(t, job, proto.InviteRevoked)
		wantShutOut(t, l.join("fourth", plain.Token), proto.InviteRevoked)
		harness.WaitLevel(t, admin, member, first, third)
		first.WaitRuntime("job", proto.StateForgotten)
	})
}

func TestAJobJoinsWhileItsInviterIsStopped(t *testing.T) {
	t.Parallel()
	m := harness.NewMesh(t, harness.Line, "admin", "member")
	admin, member := m.Sidecars[0], m.Sidecars[1]
	admin.Do(&proto.RestrictRequest{})
	harness.WaitLevel(t, admin, member)
	token := issue(admin, proto.InviteRequest{CI: true}).Token
	admin.Stop()

	job := startOnHub(t, "job", "--ephemeral", "--join", token)
	member.WaitClaim(job.Claim("s", "deploy").Claim.ID, proto.Held)
}

func TestAMemberThatWasOfflineHearsOfAnExpulsionBeforeAnyEntry(t *testing.T) {
	t.Parallel()
	m := harness.NewMesh(t, harness.Line, "admin", "relay", "leaver")
	admin, relay, leaver := m.Sidecars[0], m.Sidecars[1], m.Sidecars[2]
	admin.Do(&proto.RestrictRequest{})
	harness.WaitLevel(t, m.Sidecars...)

	m.Isolate(admin)
	if reply := harness.Ask[*proto.AccessReply](admin, &proto.ExpelRequest{Runtime: "leaver"}); !slices.Equal(reply.UnseenBy, []string{"relay"}) {
		t.Fatalf("the expulsion is unseen by %v, want relay", reply.UnseenBy)
	}
	secret, meanwhile := admin.Claim("s", "secret").Claim, leaver.Claim("s", "meanwhile").Claim
	relay.WaitClaim(meanwhile.ID, proto.Held)
	m.Heal()
	relay.WaitClaim(secret.ID, proto.Held)
	wantShutOut(t, leaver, proto.Expelled)
	leaver.Refused(proto.NotFound, &proto.GetRequest{Claim: secret.ID})
	admin.WaitClaim(meanwhile.ID, proto.Held) // Its worker was promised that.
	harness.WaitLevel(t, admin, relay)
}

func TestAMeshOutlivesItsOnlyAdmin(t *testing.T) {
	eachLayout(t, func(t *testing.T, l *layout, heir, other *harness.Sidecar) {
		if other == l.door {
			heir, other = other, heir
		}
		lost := l.join("lost", heir.Invite())
		harness.WaitLevel(t, lost, heir, other)
		lost.Do(&proto.RestrictRequest{})
		harness.WaitLevel(t, lost, heir, other)
		lost.CLI("admin", "remove", "lost").Want(t, 10, "the only admin")
		lost.CLI("admin", "add", heir.Name).Want(t, 0, heir.Name+" is an admin")
		earlier := heir.Invite()
		lost.CLI("admin", "remove", heir.Name).Want(t, 0, "no longer an admin", "stays open")
		heir.CLI("invite").Want(t, 10, "ask on lost")
		heir.CLI("admin", "recover").Want(t, 10, "lost answers")
		held := other.Claim("s", "src").Claim

		lost.Kill()
		heir.WaitRuntime("lost", proto.StateAway)
		heir.CLI("admin", "recover").Want(t, 0, "new charter")
		heir.CLI("expel", "lost").Want(t, 0)
		other.WaitLink("a link that is refused for its charter", func(l proto.Link) bool { return l.Code == proto.NotAdmitted })
		other.Restart("--join", l.lead(heir.Invite()))
		harness.WaitLevel(t, heir, other)
		wantRole(t, other, heir.Name, proto.RoleAdmin, heir.Name)
		wantBlockedBy(t, heir, exclusively("s", "src"), held.ID)

		// An invite that was left in its settings does not take it back.
		other.Restart("--join", l.lead(earlier))
		harness.WaitLevel(t, heir, other)

		// Without its certificates it would let anyone in.
		other.Stop()
		if err := os.Remove(filepath.Join(other.Dir, "access")); err != nil {
			t.Fatal(err)
		}
		other.FailToStart().Want(t, 1, "--join", "meshd admin recover")
		other.Start("--join", l.lead(heir.Invite()))
		harness.WaitLevel(t, heir, other)
	})
}

func TestAReleasedMeshIsUpgradedAndRestrictedWithAllThatItHolds(t *testing.T) {
	t.Parallel()
	released := harness.ReleasedBinary(t)
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		a, b := harness.New(t, "a").Use(released), harness.New(t, "b").Use(released)
		harness.Connect(t, harness.Line, a, b)
		upgradeAndRestrict(t, &layout{t: t, door: a}, a, b)
	})
	t.Run("hub", func(t *testing.T) {
		t.Parallel()
		l := &layout{t: t, hub: harness.StartHub(t, 1, "")[0].URL}
		a, b := harness.New(t, "a", "--hub", l.hub).Use(released), harness.New(t, "b").Use(released)
		a.PeerListen, b.PeerListen = "", ""
		a.Start()
		b.Start("--join", a.Invite())
		harness.WaitLevel(t, a, b)
		upgradeAndRestrict(t, l, a, b)
	})
}

func upgradeAndRestrict(t *testing.T, l *layout, a, b *harness.Sidecar) {
	released := harness.ReleasedBinary(t)
	old, held := a.Invite(), b.Claim("s", "src").Claim
	openAs(a, "reader", proto.ManualFlush)
	ids := mail(b, "a/reader", "from before")
	waitOwed(t, a, "reader", ids...)

	a.Use(harness.Binary(t)).Restart()
	harness.WaitLevel(t, a, b)
	a.CLI("restrict").Want(t, 1, "upgrade_needed", "on b ")
	b.Use(harness.Binary(t)).Restart()
	harness.WaitLevel(t, a, b)
	a.CLI("restrict").Want(t, 0)
	harness.WaitLevel(t, a, b)
	wantRole(t, b, "b", proto.RoleMember, "a")
	wantBlockedBy(t, a, exclusively("s", "src"), held.ID)
	wantOwed(t, a, "reader", ids...)

	late := harness.New(t, "late").Use(released)
	late.Start("--join", l.lead(old))
	late.WaitLink("a refused link", func(l proto.Link) bool { return l.Code == proto.UpgradeNeeded })
	late.Refused(proto.NotFound, &proto.GetRequest{Claim: held.ID})
	// The released binary would ignore the certificates, and let in whoever has the secret.
	b.Stop()
	b.Use(released).FailToStart().Want(t, 1, "upgrade")
}
