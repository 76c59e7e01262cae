package journal

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/meshd/meshd/proto"
)

func damagedRig(t *testing.T, damage func(*rig, *writer)) (*rig, *writer) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(self, epoch))
	ordinary(r, w)
	r.begin(newWriter(other, epoch))
	r.stop()
	damage(r, w)
	return r, w
}

func flipNinth(r *rig, w *writer) { r.flip(w.at(9)) }

func (r *rig) plan(want []*proto.Sealed) *Repair {
	r.t.Helper()
	before := r.contents()
	plan, err := PlanRepair(r.cfg)
	must(r.t, err)
	if !maps.Equal(before, r.contents()) {
		r.t.Fatal("planning changed the files")
	}
	var raws [][]byte
	for _, e := range plan.Entries {
		raws = append(raws, e.Raw)
	}
	wantRun(r.t, raws, want)
	return plan
}

func TestRepairSavesWhatVerifies(t *testing.T) {
	for _, tc := range []struct {
		name     string
		damage   func(*rig, *writer)
		from, to int
		lost     uint64
	}{
		{"after the checkpoint", flipNinth, 4, 8, 2},
		{"in the checkpoint", func(r *rig, w *writer) { r.flip(w.at(5)) }, 0, 4, 6},
		{"in every checkpoint", func(r *rig, w *writer) { r.flip(w.at(5)); r.flip(w.at(1)) }, 0, 0, 10},
		{"no meta file", func(r *rig, _ *writer) { must(t, os.Remove(filepath.Join(r.cfg.files(self).Dir, "meta.inf"))) }, 4, 10, 0},
		{"no stream", func(r *rig, _ *writer) { must(t, os.RemoveAll(r.cfg.files(self).Dir)) }, 0, 0, 10},
		{"no high-water mark", func(r *rig, _ *writer) { must(t, os.RemoveAll(r.cfg.Dir)) }, 4, 10, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, w := damagedRig(t, tc.damage)
			old, oldErr := os.ReadFile(r.cfg.files(self).BlockPath(1))
			plan := r.plan(w.entries[tc.from:tc.to])
			if plan.Damage == nil || plan.Epoch != epoch || plan.Lost != tc.lost {
				t.Fatalf("got damage %v, epoch %d and %d lost", plan.Damage, plan.Epoch, plan.Lost)
			}
			if plan.Apply(newWriter(self, epoch).entries) == nil {
				t.Fatal("a repair kept the epoch")
			}
			next := newWriter(self, epoch+1)
			must(t, plan.Apply(next.entries))
			r.start().wantReplay(self, next.entries)
			if r.found.Fresh || r.found.NewEpoch || len(r.found.Replicas) != 1 {
				t.Fatalf("found %+v", r.found)
			}
			if kept, err := os.ReadFile(filepath.Join(plan.Aside, "msgs", "1.blk")); oldErr == nil && string(kept) != string(old) {
				t.Fatalf("the damaged block was not kept aside: %v", err)
			}
		})
	}
}

func TestRepairIsInterrupted(t *testing.T) {
	r, w := damagedRig(t, flipNinth)
	next := newWriter(self, epoch+1)
	for _, step := range []string{"repair", "repair.rename", "repair.stage"} {
		r.cfg.Fault = func(op, _ string) error {
			if op == step {
				return errInjected
			}
			return nil
		}
		wantErr(t, r.plan(w.entries[4:8]).Apply(next.entries), errInjected)
		r.wantRefusal(9)
	}
	r.cfg.Fault = nil
	must(t, r.plan(w.entries[4:8]).Apply(next.entries))
	// A repair that is run once more goes on from the first one's result.
	again := newWriter(self, epoch+2)
	must(t, r.plan(next.entries).Apply(again.entries))
	r.start().wantReplay(self, again.entries)
}

func TestRepairUnderANewIdentity(t *testing.T) {
	r, w := damagedRig(t, func(*rig, *writer) {})
	plan := r.plan(w.entries[4:])
	if plan.Damage != nil || plan.Apply(newWriter(other, epoch+1).entries) == nil {
		t.Fatalf("a whole journal has damage %v, or took a member's name", plan.Damage)
	}
	next := newWriter("gamma", epoch+1)
	must(t, plan.Apply(next.entries))

	unchanged := r.copyFor(t).start()
	if unchanged.wantReplay(self, w.entries[4:]); len(unchanged.found.Replicas) != 1 {
		t.Fatalf("without the new identity a start found %+v", unchanged.found)
	}

	r.cfg.Self, r.cfg.Signer = "gamma", signerOf("gamma")
	again := newWriter("gamma", epoch+2)
	must(t, r.plan(next.entries).Apply(again.entries))
	if r.start().wantReplay("gamma", again.entries); len(r.found.Replicas) != 1 || r.cfg.files(self).Exists() {
		t.Fatalf("the old stream is still there: %+v", r.found)
	}
	// The old name is now another runtime's.
	r.begin(w)
	r.restart().wantReplay(self, w.entries[4:])
}

func TestADamagedStageIsRefusedAndRepaired(t *testing.T) {
	r, w := damagedRig(t, flipNinth)
	next := newWriter(self, epoch+1)
	must(t, r.plan(w.entries[4:8]).Apply(next.entries))
	flipByte(t, r.cfg.stagePath(self), 100)
	r.wantRefusal(1)
	must(t, r.plan(w.entries[4:8]).Apply(next.entries))
	r.start().wantReplay(self, next.entries)
}
