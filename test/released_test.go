package test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestTheReleasedBinarySharesAMeshWithThisOne(t *testing.T) {
	t.Parallel()
	for _, inviter := range []string{"old", "new"} {
		t.Run("invited by "+inviter, func(t *testing.T) {
			t.Parallel()
			// Each side also gets to fold the other's checkpoints.
			flags := []string{"--checkpoint-events", "2"}
			old, current := harness.New(t, "old", flags...).Use(harness.ReleasedBinary(t)), harness.New(t, "new", flags...)
			pair := []*harness.Sidecar{old, current}
			if inviter == "new" {
				pair = []*harness.Sidecar{current, old}
			}
			harness.Connect(t, harness.Line, pair...)

			for i, here := range pair {
				there := pair[1-i]
				all := func(path string) *proto.ClaimRequest {
					return &proto.ClaimRequest{Session: "s", Paths: []string{path}, Require: proto.RequireAll}
				}
				held := harness.Ask[*proto.ClaimReply](here, all(here.Name+"/**/*.go"))
				if held.ExclusiveUntil.IsZero() {
					t.Fatalf("%s did not confirm %+v", there.Name, held)
				}
				if refusal := there.Refused(proto.ClaimConflict, all(here.Name+"/a/b.go")); refusal.Conflicts[0].ID != held.Claim.ID {
					t.Fatalf("%s is refused for %+v, want %s", there.Name, refusal.Conflicts, held.Claim.ID)
				}
				here.Release(held.Claim.ID)
				if next := harness.Ask[*proto.ClaimReply](there, all(here.Name+"/a/b.go")); next.Claim.Fence <= held.Claim.Fence {
					t.Fatalf("the fence went from %d to %d", held.Claim.Fence, next.Claim.Fence)
				}

				openAs(there, "reader", proto.ManualFlush)
				ids := mail(here, there.Name+"/reader", "hello from "+here.Name)
				waitOwed(t, there, "reader", ids...)
				if got := owedTo(there, "reader")[0].Body; got != "hello from "+here.Name {
					t.Fatalf("%s was sent %q", there.Name, got)
				}
				there.Do(&proto.AckRequest{Session: "reader", IDs: ids})
				waitUnacknowledged(t, here)
			}
			harness.WaitLevel(t, pair...)
			if own, theirs := current.Runtime("new").Version, current.Runtime("old").Version; own == "" || theirs != "" {
				t.Errorf("the new runtime has version %q and the released one %q; want only the first to have one", own, theirs)
			}
		})
	}
}

// Beats are short after a few seconds. Ours must reach the released binary whole, also
// by a relay, and it must pass short acks on.
func TestTheReleasedBinaryRelaysAndIsRelayedTo(t *testing.T) {
	t.Parallel()
	line := []*harness.Sidecar{harness.New(t, "a"), harness.New(t, "b"), harness.New(t, "old").Use(harness.ReleasedBinary(t)), harness.New(t, "c")}
	harness.Connect(t, harness.Line, line...)
	quiet := time.Now().Add(proto.AwayAfter + 2*proto.BeatInterval)
	for _, here := range line {
		harness.Eventually(t, here.Name+" hears everyone's later beats", func() error {
			for _, there := range line {
				if row := here.Runtime(there.Name); there != here && row.LastHeard.Before(quiet) {
					return fmt.Errorf("it has %+v", row)
				}
			}
			return nil
		})
	}
	for _, here := range line {
		harness.Ask[*proto.ClaimReply](here, &proto.ClaimRequest{Session: "s", Paths: []string{here.Name}, Require: proto.RequireAll})
	}
	harness.WaitLevel(t, line...)
}

func TestTheReleasedBinaryCommandsThisSidecar(t *testing.T) {
	t.Parallel()
	released := harness.ReleasedBinary(t)
	s := harness.Start(t, "new")
	s.Use(released)

	s.CLI("claim", "--session", "first", "src/api").Want(t, 0, "src/api")
	id := s.State().Claims[0].ID
	if refused := s.CLI("claim", "--session", "second", "src"); refused.Status == 0 {
		t.Fatalf("a conflicting claim was granted:\n%s", refused)
	} else {
		refused.Want(t, refused.Status, "new/first")
	}
	s.CLI("ls").Want(t, 0, id, "src/api")
	s.CLI("get", id).Want(t, 0, "held")
	s.CLI("renew", "--session", "first", id).Want(t, 0)
	s.CLI("send", "--session", "second", "new/first", "may I have it?").Want(t, 0)
	s.CLI("inbox", "--session", "first").Want(t, 0, "may I have it?")
	s.CLI("release", "--session", "first", id).Want(t, 0)
	s.CLI("check", "--session", "second", "src").Want(t, 0)
	s.CLI("run", "--session", "second", "src", "--", released, "ls").Want(t, 0, "new/second")
	s.CLI("log").Want(t, 0, id)
	s.CLI("status").Want(t, 0, "new")
	s.CLI("doctor").Want(t, 0)
	if _, err := proto.ParseInvite(s.Invite()); err != nil {
		t.Fatal(err)
	}
	s.CLI("stop").Want(t, 0)
	s.WaitExit().Want(t, 0)
}

func TestTheReleasedBinaryLeavesADirectoryThatOpensWhole(t *testing.T) {
	t.Parallel()
	released, flags := harness.ReleasedBinary(t), []string{"--checkpoint-events", "20"}
	peer, victim := harness.New(t, "peer", flags...).Use(released), harness.New(t, "victim", flags...).Use(released)
	harness.Connect(t, harness.Line, peer, victim)
	own, foreign := victim.Claim("keeper", "docs").Claim, peer.Claim("keeper", "build").Claim
	victim.WaitClaim(foreign.ID, proto.Held)
	epoch := epochOf(victim)

	var load workload
	load.run(victim)
	load.waitFor(t, 150)
	victim.Kill()
	load.stop(t)

	// With its peer down, all that the directory shows is what it kept.
	peer.Kill()
	victim.Use(harness.Binary(t)).Start()
	wantEpoch(t, victim, epoch)
	load.wantStored(t, victim)
	for _, want := range []proto.Claim{own, foreign} {
		if got := victim.Get(want.ID); !reflect.DeepEqual(got, want) {
			t.Errorf("the claim reads %+v, want %+v", got, want)
		}
	}
	peer.Start()
	harness.WaitLevel(t, peer, victim)
	load.wantStored(t, victim, peer)
}
