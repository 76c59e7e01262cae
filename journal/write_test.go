package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the condition did not come to hold")
		}
	}
}

func TestAMessageIsAnEntryWithItsSummary(t *testing.T) {
	r := newRig(t, Strict).start()
	w := newWriter(other, epoch)
	w.events(40)
	must(t, r.Replace(t.Context(), other, w.checkpoint(2)))
	r.add(w.events(1))
	r.add(w.events(1100))

	handle, err := r.js.Stream(t.Context(), "MESH_beta")
	must(t, err)
	for _, seq := range []uint64{42, 44, 45, 1144} {
		msg, err := handle.GetMsg(t.Context(), seq)
		must(t, err)
		if wantRun(t, [][]byte{msg.Data}, w.entries[seq-1:seq]); msg.Subject != "journal.beta" || msg.Header.Get("Meshd-Summary") != w.at(seq).Summary() {
			t.Fatalf("sequence %d is on %s with %v", seq, msg.Subject, msg.Header)
		}
	}
	r = r.kill().start()
	r.wantReplay(other, w.entries[41:])
	wantRun(t, r.follow(other, proto.Mark{}), w.entries[41:])
}

func TestWritesThatDoNotFitAreRefused(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(self, epoch))
	half := &writer{mesh: mesh, runtime: self, epoch: epoch + 1}
	for name, err := range map[string]error{
		"a gap":                    r.Append(t.Context(), self, w.fork().events(2)[1:]),
		"another epoch":            r.Append(t.Context(), self, newWriter(self, epoch+1).events(1)),
		"no stream":                r.Append(t.Context(), other, newWriter(other, epoch).entries),
		"no checkpoint":            r.Replace(t.Context(), self, w.fork().events(1)),
		"half a checkpoint":        r.Replace(t.Context(), self, half.part(false)),
		"nothing":                  r.Replace(t.Context(), self, nil),
		"a lower epoch":            r.Replace(t.Context(), self, newWriter(self, epoch-1).entries),
		"another runtime's":        r.Replace(t.Context(), "../x", w.entries),
		"dropping the own journal": r.Drop(t.Context(), self),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	must(t, r.Close())
	wantErr(t, r.Append(t.Context(), self, w.fork().events(1)), errClosed)
	r.restart().wantReplay(self, w.entries)
}

func TestAnAppendIsRetriedAfterItWasStored(t *testing.T) {
	for _, tc := range []struct {
		name          string
		failed, retry int
		differs       bool
	}{
		{"the same", 3, 3, false}, {"longer", 3, 5, false}, {"shorter", 3, 1, false}, {"a batch", 30, 60, false}, {"other entries", 3, 3, true},
	} {
		for _, runtime := range []string{self, other} {
			t.Run(tc.name+"/"+runtime, func(t *testing.T) {
				r := newRig(t, Strict).start()
				w := r.begin(newWriter(runtime, epoch))
				ordinary(r, w)
				r.failAt("append.stored", 1)
				wantErr(t, r.Append(t.Context(), runtime, w.fork().events(tc.failed)), errInjected)
				wantRun(t, r.follow(runtime, last(w.entries).Mark()), nil)

				if tc.differs {
					w.stamp += 1000
				}
				r.add(w.events(tc.retry))
				r.add(w.events(1))
				if tc.retry >= tc.failed && !tc.differs {
					wantRun(t, r.follow(runtime, w.at(1).Mark()), w.entries[1:])
				}
				r.kill().start().wantReplay(runtime, w.entries[4:])
			})
		}
	}
}

func TestWritesResumeAfterADiskError(t *testing.T) {
	t.Parallel()
	r := newRig(t, Strict).start()
	w := r.beginSmall(newWriter(self, epoch))
	r.add(w.medium(8))
	// The server cannot create its next block, and from then on takes no write.
	obstacle := r.cfg.files(self).BlockPath(2)
	must(t, os.Mkdir(obstacle, 0o700))
	next := w.medium(1)
	failing := func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, r.Append(ctx, self, next), context.DeadlineExceeded)
	}
	failing()
	wantRun(t, r.follow(self, w.at(8).Mark()), w.entries[8:9])
	st, err := r.stream(self)
	must(t, err)
	eventually(t, func() bool { failing(); return st.condition() == mustRebuild })

	must(t, datadir.IgnoreMissing(os.Remove(obstacle)))
	r.add(next)
	r.add(w.events(1))
	r.kill().start().wantReplay(self, w.entries)
}

func TestAFullDiskRefusesWritesAndServesReads(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(self, epoch))
	setFree := func(free int64) {
		r.disk.measure, r.disk.measured = func() (int64, error) { return free, nil }, time.Time{}
	}
	if setFree(1 << 40); r.finding(proto.FindingDiskLow) != nil {
		t.Fatal("an empty disk is reported as low")
	}
	setFree(diskReserve - 1)
	next := w.fork().events(1)
	if r.Append(t.Context(), self, next) == nil || r.Replace(t.Context(), other, newWriter(other, epoch).entries) == nil {
		t.Fatal("wrote into the reserve")
	}
	if f := r.finding(proto.FindingDiskLow); f == nil || f.Severity != proto.SeverityError {
		t.Fatalf("got finding %+v", f)
	}
	wantRun(t, r.follow(self, proto.Mark{}), w.entries)

	setFree(2 * diskReserve)
	r.add(next)
	if f := r.finding(proto.FindingDiskLow); f == nil || f.Severity != proto.SeverityWarning {
		t.Fatalf("got finding %+v", f)
	}
}

func TestAFailedBackgroundSyncIsReportedUntilTheStreamIsWrittenAnew(t *testing.T) {
	t.Parallel()
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	// A block that leads to a directory cannot be opened for its sync.
	must(t, os.Symlink(r.root, r.cfg.files(self).BlockPath(9)))
	if f := r.finding(proto.FindingStorageFailed); f != nil {
		t.Fatalf("got %+v before any sync", f)
	}
	r.add(w.events(1))
	eventually(t, func() bool { return r.finding(proto.FindingStorageFailed) != nil })

	r.add(w.events(1))
	if f := r.finding(proto.FindingStorageFailed); f != nil {
		t.Fatalf("got %+v after the next write", f)
	}
	r.restart().wantReplay(self, w.entries)
}

func TestANewBlocksNameIsSynced(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.beginSmall(newWriter(self, epoch))
	st, err := r.stream(self)
	must(t, err)
	for _, n := range []int{8, 1} {
		r.add(w.medium(n))
		if blocks, err := st.files.Blocks(); err != nil || st.named != last(blocks) {
			t.Fatalf("names are synced up to block %d of %v (%v)", st.named, blocks, err)
		}
	}
	if st.named != 2 {
		t.Fatal("no second block was begun")
	}
}

var replaceSteps = []string{
	"replace", "replace.delete", "replace.create", "replace.publish", "replace.sync", "replace.record", "replace.unstage",
}

func TestReplaceIsInterrupted(t *testing.T) {
	for _, runtime := range []string{self, other} {
		for _, step := range replaceSteps {
			t.Run(runtime+"/"+step, func(t *testing.T) {
				r := newRig(t, Strict).start()
				old := r.begin(newWriter(runtime, epoch))
				ordinary(r, old)
				next := newWriter(runtime, epoch+1)
				next.events(3)
				r.failAt(step, 1)
				wantErr(t, r.Replace(t.Context(), runtime, next.entries), errInjected)

				killed, want := r.copyFor(t), old.entries[4:]
				if step != "replace" {
					want = next.entries
					// The start that finishes it is killed at the same step.
					killed.cfg.Fault = func(op, _ string) error {
						if op == step {
							return errInjected
						}
						return nil
					}
					wantErr(t, killed.tryStart(), errInjected)
					killed.cfg.Fault = nil
				}
				killed.start().wantReplay(runtime, want)

				r.begin(next)
				r.add(next.events(1))
				r.kill().start().wantReplay(runtime, next.entries)
			})
		}
	}
}

func TestTheFirstReplaceIsInterrupted(t *testing.T) {
	for _, step := range replaceSteps[1:] {
		r := newRig(t, Strict).start()
		own, replica := newWriter(self, epoch), newWriter(other, epoch)
		r.failAt(step, 2)
		wantErr(t, r.Replace(t.Context(), self, own.entries), errInjected)
		wantErr(t, r.Replace(t.Context(), other, replica.entries), errInjected)
		r = r.kill().start()
		r.wantNewEpoch(false)
		r.wantReplay(self, own.entries)
		if len(r.found.Replicas) > 0 {
			r.wantReplay(other, replica.entries)
		}
		r.begin(replica)
	}
}

func TestSupersededEpochsAreKeptAside(t *testing.T) {
	r := newRig(t, Strict).start()
	var writers []*writer
	for i := range uint64(keptEpochs + 3) {
		w := r.begin(newWriter(self, epoch+i))
		r.add(w.events(2))
		writers = append(writers, w)
	}
	paths, err := filepath.Glob(filepath.Join(r.cfg.Dir, "superseded", "*"))
	if err != nil || len(paths) != keptEpochs {
		t.Fatalf("kept %v (%v)", paths, err)
	}
	for i, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		var kept storedStage
		_, err = proto.Unmarshal(data, &kept)
		must(t, err)
		wantRun(t, kept.Entries, writers[i+2].entries)
	}
}

func TestADroppedReplicaStaysGone(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(other, epoch))
	if r.restart(); !slices.Equal(r.found.Replicas, []string{other}) {
		t.Fatalf("found %+v", r.found)
	}
	r.failAt("replace.create", 1)
	wantErr(t, r.Replace(t.Context(), other, w.entries), errInjected)
	must(t, errors.Join(r.Drop(t.Context(), other), r.Drop(t.Context(), other)))
	_, err := r.Read(t.Context(), other, proto.Mark{})
	wantErr(t, err, proto.NotFound)
	r.begin(w)
	must(t, r.Drop(t.Context(), other))
	if r = r.kill().start(); len(r.found.Replicas) != 0 {
		t.Fatalf("found %+v", r.found)
	}
}

func TestReadersSeeNoDamageWhileJournalsChange(t *testing.T) {
	r := newRig(t, Buffered)
	r.cfg.Retention = Retention{}
	r.start()
	var writers, readers sync.WaitGroup
	done := make(chan struct{})
	report := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	for _, runtime := range []string{self, other} {
		w := r.begin(newWriter(runtime, epoch))
		writers.Go(func() {
			for i := range 25 {
				report(r.Append(t.Context(), runtime, slices.Concat(w.events(3), w.checkpoint(2))))
				if i%10 == 0 {
					w = newWriter(runtime, w.epoch+1)
					report(r.Replace(t.Context(), runtime, w.entries))
				}
			}
		})
	}
	for _, read := range []func() error{
		func() error { return r.Trim(t.Context(), time.Now()) },
		func() error { _, err := r.Read(t.Context(), other, proto.Mark{}); return err },
		func() error { _, err := r.Events(t.Context(), &proto.EventsRequest{}); return err },
		func() error { _, err := r.Events(t.Context(), &proto.EventsRequest{Latest: true}); return err },
	} {
		readers.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					report(read())
				}
			}
		})
	}
	writers.Wait()
	close(done)
	readers.Wait()
	if f := r.finding(proto.FindingHistoryDamaged); f != nil {
		t.Fatalf("got %+v", f)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, policy := range policies {
		for _, run := range []int{1, 1000} {
			b.Run(fmt.Sprintf("%s/%d", policy, run), func(b *testing.B) {
				runtime := self
				if run > 1 {
					runtime = other
				}
				r := newRig(b, policy).start()
				entries := r.begin(newWriter(runtime, epoch)).events(b.N)
				b.ResetTimer()
				for chunk := range slices.Chunk(entries, run) {
					r.add(chunk)
				}
			})
		}
	}
}

func BenchmarkRead(b *testing.B) {
	r := newRig(b, Buffered).start()
	w := r.begin(newWriter(other, epoch))
	r.add(w.events(b.N))
	b.ResetTimer()
	for seq := uint64(1); seq <= uint64(b.N); {
		run, err := r.Read(b.Context(), other, w.at(seq).Mark())
		must(b, err)
		seq += uint64(len(run))
	}
}
