package test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// noHistory makes a sidecar write checkpoints early, and keep nothing before the last.
var noHistory = []string{"--checkpoint-events", "10", "--retain-bytes", "0"}

func epochOf(s *harness.Sidecar) uint64 { return s.Runtime(s.Name).Epoch }

func wantEpoch(t *testing.T, s *harness.Sidecar, want uint64) {
	t.Helper()
	if got := epochOf(s); got != want {
		t.Fatalf("%s went from epoch %d to %d", s.Name, want, got)
	}
}

func wantEpochAbove(t *testing.T, s *harness.Sidecar, old uint64) {
	t.Helper()
	if got := epochOf(s); got <= old {
		t.Fatalf("%s is in epoch %d, want one above %d", s.Name, got, old)
	}
}

func finds(s *harness.Sidecar, code proto.FindingCode) bool {
	return slices.ContainsFunc(s.Doctor().Findings, func(f proto.Finding) bool { return f.Code == code })
}

// trimAway writes until all that the sidecar had written is trimmed from its
// journal and from the given replicas.
func trimAway(t *testing.T, s *harness.Sidecar, replicas ...*harness.Sidecar) {
	t.Helper()
	head := s.Head()
	harness.Eventually(t, "the history of "+s.Name+" is trimmed", func() error {
		for _, holder := range append(replicas, s) {
			if events := holder.Events(s.Name); len(events) > 0 && events[0].Seq <= head {
				s.Do(&proto.SessionOpenRequest{Session: "filler"})
				s.Do(&proto.SessionCloseRequest{Session: "filler"})
				return fmt.Errorf("%s still has entry %d", holder.Name, events[0].Seq)
			}
		}
		return nil
	})
}

func TestNothingAnsweredIsLostToFiftyKills(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"strict", "buffered"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			flags := []string{"--write-policy", policy, "--checkpoint-events", "20"}
			peer, victim := harness.New(t, "peer", flags...), harness.New(t, "victim", flags...).WithoutRace()
			harness.Connect(t, harness.Line, peer, victim)
			epoch, random := epochOf(victim), rand.New(rand.NewPCG(1, 2))
			var load workload
			for range 50 {
				load.run(victim)
				load.waitFor(t, 1+random.IntN(20))
				victim.Kill()
				load.stop(t)
				victim.Start()
			}
			harness.WaitLevel(t, peer, victim)
			wantEpoch(t, victim, epoch)
			load.wantStored(t, victim, peer)
			t.Logf("%d writes were answered, in %d entries", load.count(), victim.Head())
		})
	}
}

func TestAReplicaCatchesUpAfterKillsUnderLoad(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	var load workload
	for range 5 {
		beta.WaitLinkReady("alpha")
		load.run(alpha)
		load.waitFor(t, 20)
		beta.Kill()
		load.stop(t)
		beta.Start()
	}
	harness.WaitLevel(t, alpha, beta)
	load.wantStored(t, alpha, beta)
}

func TestAMemberFarBehindStoresTheHistoryThatItDoesNotFold(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.New(t, "alpha", "--checkpoint-events", "20"), harness.New(t, "beta")
	harness.Connect(t, harness.Line, alpha, beta)
	ended := alpha.Claim("s", "ended").Claim.ID
	beta.Stop()
	alpha.Release(ended)
	for range 100 {
		alpha.Do(&proto.ClaimRequest{Session: "s", Paths: []string{"held"}, Require: proto.RequireLocal})
	}
	beta.Start()
	harness.WaitLevel(t, alpha, beta)
	beta.Claim("s", "ended")
	beta.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: []string{"held"}})
	if ours, theirs := alpha.Events("alpha"), beta.Events("alpha"); len(ours) < 100 || !reflect.DeepEqual(ours, theirs) {
		t.Errorf("alpha has %d events, and beta %d or other ones", len(ours), len(theirs))
	}
}

func TestRecoveryFollowsThePolicyThatWroteTheData(t *testing.T) {
	t.Parallel()
	peer, alpha := harness.New(t, "peer"), harness.New(t, "alpha")
	harness.Connect(t, harness.Line, peer, alpha)
	owed, policy := mail(alpha, "peer/reader", "through every epoch"), "strict"
	for i, run := range []struct {
		killed  bool
		next    string
		rewinds bool
	}{
		{killed: true, next: "fast"},
		{next: "fast"},
		{killed: true, next: "fast", rewinds: true},
		{killed: true, next: "strict", rewinds: true},
		{next: "buffered"},
		// Without a boot id, a kill cannot be told from a restart of the machine.
		{killed: true, next: "fast", rewinds: runtime.GOOS == "windows"},
		{next: "strict"},
	} {
		t.Logf("under %s: %+v", policy, run)
		session, epoch := fmt.Sprint("s", i), epochOf(alpha)
		id := alpha.Claim(session, session).Claim.ID
		if run.killed {
			alpha.Kill()
		} else {
			alpha.Stop()
		}
		policy = run.next
		alpha.Start("--write-policy", policy)
		harness.WaitLevel(t, alpha, peer)
		if run.rewinds {
			wantEpochAbove(t, alpha, epoch)
			wantReads(t, id, proto.Released, proto.ReasonRewound, alpha, peer)
			waitNotice(t, alpha, session, claimEnded(id, proto.ReasonRewound))
		} else {
			wantEpoch(t, alpha, epoch)
			wantReads(t, id, proto.Held, "", alpha, peer)
		}
		wantOwed(t, peer, "reader", owed...)
		if warned := finds(alpha, proto.FindingWeakWritePolicy); warned != (policy != "strict") {
			t.Fatalf("under %s doctor finds %+v", policy, alpha.Doctor().Findings)
		}
	}
}

func TestATrimmedReleaseStillFreesThePathsOnThePeer(t *testing.T) {
	t.Parallel()
	peer, holder := harness.New(t, "peer"), harness.New(t, "holder", noHistory...)
	harness.Connect(t, harness.Line, peer, holder)
	released, kept := holder.Claim("s1", "src/api").Claim.ID, holder.Claim("s1", "docs").Claim.ID
	harness.WaitLevel(t, peer, holder)
	holder.Pause()
	holder.Release(released)
	trimAway(t, holder)
	holder.Restart()
	wantBlockedBy(t, peer, exclusively("s2", "src/api"), released)

	holder.Resume()
	harness.WaitLevel(t, peer, holder)
	if slices.ContainsFunc(peer.Events("holder"), func(e proto.LogEvent) bool { return e.Kind == proto.ClaimReleased }) {
		t.Fatal("the release crossed as an event, so the checkpoint was not put to the test")
	}
	wantReads(t, released, proto.Released, proto.ReasonReleased, peer)
	peer.Claim("s2", "src/api")
	peer.Restart()
	wantReads(t, released, proto.Released, proto.ReasonReleased, peer)
	wantBlockedBy(t, peer, exclusively("s2", "docs"), kept)
}

func TestALateJoinerStartsFromACheckpoint(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"by size": noHistory,
		"by age":  {"--checkpoint-events", "10", "--retain-age", "1ms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alpha := harness.Start(t, "alpha", flags...)
			early := harness.Ask[*proto.EventsReply](alpha, &proto.EventsRequest{})
			id, head := alpha.Claim("s1", "src/api").Claim.ID, alpha.Head()
			trimmedAfter := func(cursor string) []string {
				return harness.Ask[*proto.EventsReply](alpha, &proto.EventsRequest{Cursor: cursor}).Trimmed
			}
			if trimmed := trimmedAfter(early.Cursor); len(trimmed) > 0 {
				t.Fatalf("trimmed is %v before any checkpoint", trimmed)
			}
			trimAway(t, alpha)
			if trimmed := trimmedAfter(early.Cursor); !slices.Equal(trimmed, []string{"alpha"}) {
				t.Fatalf("trimmed is %v, want alpha", trimmed)
			}

			late := harness.New(t, "late")
			harness.Connect(t, harness.Line, alpha, late)
			wantBlockedBy(t, late, exclusively("s2", "src"), id)
			alpha.Release(id)
			late.WaitClaim(id, proto.Released)
			if first := late.Events("alpha")[0]; first.Seq <= head {
				t.Fatalf("the joiner has %+v, which was trimmed", first)
			}
		})
	}
}

func TestAFailingDiskAcknowledgesNothingAndKeepsReadsWorking(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"mended", "killed"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			alpha, beta, _ := harness.Pair(t)
			held := alpha.Claim("s1", "docs").Claim.ID
			harness.WaitLevel(t, alpha, beta)
			head, epoch, digest := alpha.Head(), epochOf(alpha), alpha.State().Digest

			mend := alpha.FailWrites("alpha")
			alpha.Refused(proto.StorageFailed, exclusively("s1", "src"))
			alpha.Refused(proto.StorageFailed, letter("beta/reader", "hello"))
			alpha.Refused(proto.StorageFailed, &proto.RenewRequest{Claim: held})
			alpha.CLI("claim", "lib").Want(t, 1, "no space left")
			alpha.CLI("doctor").Want(t, 10, "storage_failed", "no space left")
			waitHeardAgain(t, beta, "alpha")
			for _, s := range []*harness.Sidecar{alpha, beta} {
				events, state := s.Events("alpha"), s.State()
				if last := events[len(events)-1]; last.Seq != head || state.Digest != digest || len(state.Claims) != 1 {
					t.Fatalf("%s shows what is not stored: %+v, %+v", s.Name, last, state)
				}
			}

			if ending == "killed" {
				alpha.Kill()
				mend()
				alpha.Start()
			} else {
				mend()
			}
			harness.Eventually(t, "the disk is seen to work", func() error {
				if finds(alpha, proto.FindingStorageFailed) {
					return fmt.Errorf("doctor finds %+v", alpha.Doctor().Findings)
				}
				return nil
			})
			alpha.Claim("s1", "lib")
			harness.WaitLevel(t, alpha, beta)
			wantEpoch(t, alpha, epoch)
			wantReads(t, held, proto.Held, "", alpha, beta)
			beta.Claim("s2", "src") // The refused claim holds nothing.
		})
	}
}
