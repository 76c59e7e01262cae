package journal

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

// outcome is what a start makes of a journal.
type outcome struct {
	// refusedAt is the sequence that a refusal names.
	refusedAt uint64
	// base and head bound what is replayed. A replica without them is dropped.
	base, head uint64
}

func (r *rig) wantRefusal(seq uint64) {
	r.t.Helper()
	before := r.contents()
	for range 2 {
		err := r.tryStart()
		damage, ok := errors.AsType[*DamageError](err)
		if !ok || damage.Stream != "MESH_"+r.cfg.Self || damage.Seq != seq || !strings.Contains(err.Error(), "meshd repair") {
			r.t.Fatalf("got %v, want a refusal at sequence %d", err, seq)
		}
	}
	if !maps.Equal(before, r.contents()) {
		r.t.Fatal("a refusal changed the files")
	}
}

func (r *rig) wantNewEpoch(want bool) {
	r.t.Helper()
	if r.found.Fresh || r.found.NewEpoch != want || r.found.Epoch != epoch {
		r.t.Fatalf("got %+v, want epoch %d and NewEpoch %v", r.found, epoch, want)
	}
}

// wantOutcome starts on the damaged files of w's journal, and checks that it
// recovers or refuses for good.
func (r *rig) wantOutcome(w *writer, want outcome, newEpoch bool) {
	r.t.Helper()
	if want.refusedAt != 0 {
		r.wantRefusal(want.refusedAt)
		return
	}
	r.start()
	r.wantNewEpoch(newEpoch)
	if want.head == 0 {
		if len(r.found.Replicas) != 0 || r.cfg.files(w.runtime).Exists() {
			r.t.Fatalf("the replica was not dropped: %+v", r.found)
		}
		r.begin(w)
		return
	}
	r.wantReplay(w.runtime, w.entries[want.base-1:want.head])

	r = r.kill()
	found, err := r.cfg.scan(w.runtime, func(*proto.Sealed) bool { return true })
	must(r.t, err)
	if done, err := found.mend(); err != nil || done != (mending{}) || found.head().Seq != want.head {
		r.t.Fatalf("a second start mends %+v (%v) and ends at %d", done, err, found.head().Seq)
	}
	r.start()
	r.wantNewEpoch(newEpoch)
	if w.runtime == self && newEpoch {
		return
	}
	// What was cut is stored again under its own sequence.
	rest := w.fork()
	rest.events(1)
	r.add(rest.entries[want.head:])
	wantRun(r.t, r.follow(w.runtime, w.at(want.head).Mark()), rest.entries[want.head:])
}

// ordinary has checkpoints at 1 and at 5-7, with an entry among the latter's parts, and ends at 10.
func ordinary(r *rig, w *writer) {
	r.add(slices.Concat(w.events(3), w.part(false), w.events(1), w.part(true), w.events(3)))
}

func halfCheckpoint(r *rig, w *writer) {
	ordinary(r, w)
	r.add(slices.Concat(w.part(false), w.part(false)))
}

// completedBy leaves a half checkpoint at 11-12, and at 13 the last part as a stranger seals it.
func completedBy(change func(*writer)) func(*rig, *writer) {
	return func(r *rig, w *writer) {
		halfCheckpoint(r, w)
		stranger := w.fork()
		change(stranger)
		st, err := r.stream(w.runtime)
		must(r.t, err)
		must(r.t, r.publish(r.t.Context(), st, stranger.part(true), false))
	}
}

func TestEachPolicyMeetsEachDamage(t *testing.T) {
	whole, untilHalf, withHalf := outcome{base: 5, head: 10}, outcome{base: 5, head: 10}, outcome{base: 5, head: 12}
	refused := func(seq uint64) outcome { return outcome{refusedAt: seq} }
	for _, tc := range []struct {
		name   string
		write  func(*rig, *writer)
		damage func(*rig, *writer)
		// own and replica are the outcomes under strict and buffered.
		own, ownFast, replica, replicaFast outcome
	}{
		{"none", ordinary, nil, whole, whole, whole, whole},
		{
			"tail cut mid-record", ordinary, func(r *rig, w *writer) { r.cut(w.at(10)) },
			refused(10), outcome{base: 5, head: 9}, outcome{base: 5, head: 9}, outcome{base: 5, head: 9},
		},
		{
			"unanswered tail cut mid-record",
			func(r *rig, w *writer) {
				ordinary(r, w)
				r.failAt("append.stored", 1)
				wantErr(r.t, r.Append(r.t.Context(), w.runtime, w.events(1)), errInjected)
			},
			func(r *rig, w *writer) { r.cut(w.at(11)) },
			whole, whole, whole, whole,
		},
		{"byte flipped before the checkpoint", ordinary, func(r *rig, w *writer) { r.flip(w.at(3)) }, whole, whole, whole, whole},
		{
			"byte flipped in the checkpoint", ordinary, func(r *rig, w *writer) { r.flip(w.at(7)) },
			refused(7), refused(7), outcome{base: 1, head: 6}, outcome{base: 1, head: 6},
		},
		{
			"byte flipped after the checkpoint", ordinary, func(r *rig, w *writer) { r.flip(w.at(9)) },
			refused(9), refused(9), outcome{base: 5, head: 8}, outcome{base: 5, head: 8},
		},
		{
			"only block deleted", ordinary, func(r *rig, w *writer) { r.deleteBlock(w.at(1)) },
			refused(1), refused(1), outcome{}, outcome{},
		},
		{
			"stream deleted", ordinary, func(r *rig, w *writer) { must(r.t, os.RemoveAll(r.cfg.files(w.runtime).Dir)) },
			refused(1), refused(1), outcome{}, outcome{},
		},
		{
			"empty meta file", ordinary,
			func(r *rig, w *writer) {
				must(r.t, os.Truncate(filepath.Join(r.cfg.files(w.runtime).Dir, "meta.inf"), 0))
			},
			refused(1), refused(1), whole, whole,
		},
		{"half a checkpoint", halfCheckpoint, nil, withHalf, untilHalf, withHalf, untilHalf},
		{"half that another mesh would complete", completedBy(func(w *writer) { w.mesh = proto.MeshID{2} }), nil, withHalf, untilHalf, withHalf, untilHalf},
		{"half that another epoch would complete", completedBy(func(w *writer) { w.epoch++ }), nil, withHalf, untilHalf, withHalf, untilHalf},
	} {
		for _, policy := range policies {
			for _, runtime := range []string{self, other} {
				t.Run(fmt.Sprintf("%s/%s/%s", tc.name, policy, runtime), func(t *testing.T) {
					t.Parallel()
					r := newRig(t, policy).start()
					w := r.begin(newWriter(self, epoch))
					want, wantFast := tc.own, tc.ownFast
					if runtime == other {
						w, want, wantFast = r.begin(newWriter(other, epoch)), tc.replica, tc.replicaFast
					}
					if policy == Fast {
						want = wantFast
					}
					tc.write(r, w)
					must(t, r.syncOwn())
					r = r.kill()
					if tc.damage != nil {
						tc.damage(r, w)
					}
					r.wantOutcome(w, want, policy == Fast || policy == Buffered && !sameBoot())
				})
			}
		}
	}
}

func TestABlockIsDeleted(t *testing.T) {
	// Each journal has three blocks, which end at 9, 17 and 19.
	for _, runtime := range []string{self, other} {
		source := newRig(t, Buffered).start()
		w := source.beginSmall(newWriter(self, epoch))
		if runtime == other {
			w = source.beginSmall(newWriter(other, epoch))
		}
		for range 18 {
			source.add(w.medium(1))
		}
		source.stop()
		for _, tc := range []struct {
			holding               uint64
			own, ownFast, replica outcome
		}{
			{1, outcome{refusedAt: 1}, outcome{refusedAt: 1}, outcome{}},
			{10, outcome{refusedAt: 10}, outcome{refusedAt: 10}, outcome{base: 1, head: 9}},
			{19, outcome{refusedAt: 18}, outcome{base: 1, head: 17}, outcome{base: 1, head: 17}},
		} {
			for _, policy := range policies {
				t.Run(fmt.Sprintf("%s/%s/%d", runtime, policy, tc.holding), func(t *testing.T) {
					r := source.copyFor(t)
					r.cfg.Policy = Strict
					r.editState(func(s *state) { s.setPolicy(policy) })
					r.deleteBlock(w.at(tc.holding))
					switch {
					case runtime == other:
						r.wantOutcome(w, tc.replica, false)
					case policy == Fast:
						r.wantOutcome(w, tc.ownFast, true)
					default:
						r.wantOutcome(w, tc.own, false)
					}
				})
			}
		}
	}
}

func TestTheMachineRestarts(t *testing.T) {
	cut := func(seq uint64) func(*rig, *writer) { return func(r *rig, w *writer) { r.cut(w.at(seq)) } }
	flip := func(seq uint64) func(*rig, *writer) { return func(r *rig, w *writer) { r.flip(w.at(seq)) } }
	// The last sync covered entry 8.
	for _, tc := range []struct {
		name   string
		policy Policy
		damage func(*rig, *writer)
		want   outcome
	}{
		{"nothing lost", Strict, nil, outcome{base: 5, head: 10}},
		{"tail lost", Strict, cut(10), outcome{refusedAt: 10}},
		{"nothing lost", Buffered, nil, outcome{base: 5, head: 10}},
		{"unsynced tail lost", Buffered, cut(9), outcome{base: 5, head: 8}},
		{"unsynced pages written out of order", Buffered, flip(9), outcome{base: 5, head: 8}},
		{"synced entry lost", Buffered, cut(8), outcome{refusedAt: 8}},
		{"unsynced pages written out of order", Fast, flip(9), outcome{base: 5, head: 8}},
		{"hole among synced entries", Fast, flip(8), outcome{refusedAt: 8}},
	} {
		t.Run(fmt.Sprintf("%s/%s", tc.policy, tc.name), func(t *testing.T) {
			r := newRig(t, tc.policy).start()
			w := r.begin(newWriter(self, epoch))
			ordinary(r, w)
			r = r.kill().reboot(8)
			if tc.damage != nil {
				tc.damage(r, w)
			}
			r.wantOutcome(w, tc.want, tc.policy != Strict)
		})
	}
}

func TestACleanStopKeepsTheEpoch(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, policy).start()
		if !r.found.Fresh || (r.finding(proto.FindingWeakWritePolicy) == nil) != (policy == Strict) {
			t.Fatalf("%s: a first start found %+v and %+v", policy, r.found, r.Findings())
		}
		if r = r.kill().start(); !r.found.Fresh {
			t.Fatalf("%s: a directory without a journal is no longer fresh", policy)
		}
		w := r.begin(newWriter(self, epoch))
		halfCheckpoint(r, w)
		r.stop()
		r.reboot(12).start().wantNewEpoch(false)
		r.wantReplay(self, w.entries[4:])
	}
}

func TestAStartThatEndsBeforeTheServerRunsIsNoUncleanStop(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, policy).start()
		r.begin(newWriter(self, epoch))
		r.stop()
		_, err := Check(r.cfg)
		must(t, err)
		r.reboot(1).start().wantNewEpoch(false)
	}
}

func TestRecoveryFollowsThePolicyOfTheLastRun(t *testing.T) {
	for _, before := range policies {
		for _, after := range policies {
			t.Run(fmt.Sprintf("%s then %s", before, after), func(t *testing.T) {
				r := newRig(t, before).start()
				w := r.begin(newWriter(self, epoch))
				ordinary(r, w)
				r = r.kill().reboot(8)
				r.cut(w.at(10))
				r.cfg.Policy = after
				if before == Strict {
					r.wantRefusal(10)
					return
				}
				r.start().wantNewEpoch(true)
				w = r.begin(newWriter(self, epoch+1))
				r.add(w.events(1))
				// From here on the new policy rules.
				if r = r.kill().reboot(1).start(); r.found.NewEpoch != (after != Strict) {
					t.Fatalf("the next crash found %+v", r.found)
				}
			})
		}
	}
}

func TestANewEpochStaysDemandedUntilItBegins(t *testing.T) {
	r := newRig(t, Fast).start()
	w := r.begin(newWriter(self, epoch))
	r = r.kill()
	r.cfg.Policy = Strict
	r.start().wantNewEpoch(true)
	r.restart().wantNewEpoch(true)
	if r.Append(t.Context(), self, w.events(1)) == nil || r.Replace(t.Context(), self, w.entries) == nil {
		t.Fatal("a spent epoch was continued")
	}
	r.begin(newWriter(self, epoch+1))
	if r = r.kill().start(); r.found.NewEpoch || r.found.Epoch != epoch+1 {
		t.Fatalf("after the new epoch began, a start found %+v", r.found)
	}
}

func TestTheBackgroundSyncRecordsHowFarItCame(t *testing.T) {
	t.Parallel()
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	if got := r.state.get().Synced; got != 1 {
		t.Fatalf("synced up to %d before any append", got)
	}
	r.add(w.events(3))
	eventually(t, func() bool {
		stored, _, err := readState(r.cfg.statePath())
		return err == nil && stored.Synced == 4
	})
}

func TestTheHighWaterMarkSurvivesATornWrite(t *testing.T) {
	source := newRig(t, Strict).start()
	w := source.begin(newWriter(self, epoch))
	ordinary(source, w)
	source.stop()
	for slot := range slotCount {
		r := source.copyFor(t)
		flipByte(t, r.cfg.statePath(), slot*slotBytes+20)
		r.copyFor(t).start().wantReplay(self, w.entries[4:])
		r.cut(w.at(10))
		r.wantRefusal(10)
	}
	must(t, os.Truncate(source.cfg.statePath(), 10))
	source.wantRefusal(11)
	must(t, os.Remove(source.cfg.statePath()))
	source.wantRefusal(11)
}

func TestAJournalOfAnotherMeshOrKey(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(self, epoch))
	r.begin(newWriter(other, epoch))
	r.cfg.Mesh = proto.MeshID{2}
	if r.restart().wantReplay(self, w.entries); len(r.found.Replicas) != 0 {
		t.Fatalf("kept replicas of another mesh: %v", r.found.Replicas)
	}
	r.stop()
	r.cfg.Signer = signerOf("stranger")
	r.wantRefusal(1)
}

type badSigner struct{ proto.Signer }

func (badSigner) Sign([]byte) proto.Signature { return proto.Signature{} }

func TestAReplicaEndsAtItsLastGoodSignature(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(other, epoch))
	r.add(w.events(2))
	r.add([]*proto.Sealed{proto.Seal(w.fork().events(1)[0].Entry, badSigner{signerOf(other)})})
	r.restart().wantReplay(other, w.entries)
}

func TestAStartReadsNoHistory(t *testing.T) {
	r := newRig(t, Buffered).start()
	w := r.beginSmall(newWriter(self, epoch))
	r.add(slices.Concat(w.medium(9), w.checkpoint(1), w.events(2)))
	r.stop()
	own, err := diagnose(&r.cfg)
	must(t, err)
	opened := 0
	for _, m := range own.scan.messages {
		if m.opened {
			opened++
		}
	}
	if len(own.scan.unread) != 1 || opened != 3 {
		t.Fatalf("left %d blocks unread and decoded %d entries, want 1 and 3", len(own.scan.unread), opened)
	}
}

// The directory under testdata is never written again: every release must open it whole.
func TestTheFirstFormatStillOpens(t *testing.T) {
	r := newRig(t, Strict)
	must(t, os.CopyFS(r.root, os.DirFS(filepath.Join("testdata", "v1"))))
	r.start().wantNewEpoch(false)
	if !slices.Equal(r.found.Replicas, []string{other, "gamma"}) {
		t.Fatalf("found %+v", r.found)
	}
	// Gamma's replica is still staged.
	for runtime, want := range map[string]int{self: 6, other: 6, "gamma": 1} {
		if got := len(r.follow(runtime, proto.Mark{})); got != want {
			t.Errorf("%s has %d entries from its checkpoint on, want %d", runtime, got, want)
		}
	}
	if got := len(r.page(proto.EventsRequest{}).Events); got != 14 {
		t.Errorf("got %d events, want 14", got)
	}
}

func TestOnlyThreePoliciesAreKnown(t *testing.T) {
	for _, policy := range policies {
		if err := policy.check(); err != nil || policy.SyncAlways() != (policy == Strict) {
			t.Errorf("%s: SyncAlways is %v, and the error %v", policy, policy.SyncAlways(), err)
		}
	}
	if _, err := Check(newRig(t, "safe").cfg); err == nil || !strings.Contains(err.Error(), "strict, buffered or fast") {
		t.Errorf("got %v, want the choices", err)
	}
}

func TestAVoterKilledAsAReplicaBeginsHasLostNothing(t *testing.T) {
	for _, step := range replaceSteps {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, Strict)
			r.cfg.Voter = true
			r.start().begin(newWriter(self, epoch))
			r.failAt(step, 1)
			wantErr(t, r.Replace(t.Context(), other, newWriter(other, epoch).entries), errInjected)
			if r = r.kill().start(); r.found.LostReplica {
				t.Fatal("the kill counts as a loss")
			}
		})
	}
}

func TestALostReplicaIsReportedUntilANewEpochBegins(t *testing.T) {
	for name, damage := range map[string]func(*rig, *writer){
		"a hole":         func(r *rig, w *writer) { r.flip(w.at(9)) },
		"its only block": func(r *rig, w *writer) { r.deleteBlock(w.at(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, Strict).start()
			r.begin(newWriter(self, epoch))
			w := r.begin(newWriter(other, epoch))
			ordinary(r, w)
			if r = r.kill().start(); r.found.LostReplica {
				t.Fatal("a kill lost a replica")
			}
			r = r.kill()
			damage(r, w)
			// The first start mends the damage, so only its record can tell the second.
			if r = r.start().restart(); !r.found.LostReplica {
				t.Fatalf("after the damage, a start found %+v", r.found)
			}
			r.begin(newWriter(self, epoch+1))
			if r = r.restart(); r.found.LostReplica {
				t.Fatal("the new epoch has lost a replica")
			}
		})
	}
}
