package journal

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

const (
	self  = "alpha"
	other = "beta"
	epoch = 100
)

var (
	mesh        = proto.MeshID{1}
	policies    = []Policy{Strict, Buffered, Fast}
	errInjected = errors.New("injected")
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writer seals the entries of one epoch.
type writer struct {
	mesh    proto.MeshID
	runtime string
	epoch   uint64
	entries []*proto.Sealed
	stamp   proto.Stamp
	// stride is the distance between stamps.
	stride      proto.Stamp
	base, first uint64
	parts       int
}

func signerOf(runtime string) proto.Signer { return proto.NewSigner(sha256.Sum256([]byte(runtime))) }

// newWriter returns a writer that has sealed its first checkpoint.
func newWriter(runtime string, epoch uint64) *writer {
	w := &writer{mesh: mesh, runtime: runtime, epoch: epoch, stride: 1}
	w.checkpoint(1)
	return w
}

func (w *writer) seal(e proto.Entry) {
	e.Mesh, e.Runtime, e.Epoch, e.Seq, e.Base = w.mesh, w.runtime, w.epoch, uint64(len(w.entries)+1), w.base
	if len(w.entries) > 0 {
		e.Prev = last(w.entries).Hash
	}
	w.entries = append(w.entries, proto.Seal(e, signerOf(w.runtime)))
}

func (w *writer) tail(n int) []*proto.Sealed { return slices.Clone(w.entries[len(w.entries)-n:]) }

func (w *writer) at(seq uint64) *proto.Sealed { return w.entries[seq-1] }

func (w *writer) fork() *writer {
	fork := *w
	fork.entries = slices.Clone(w.entries)
	return &fork
}

// write seals n entries, each with some events that carry note.
func (w *writer) write(n, events int, note string) []*proto.Sealed {
	for range n {
		var e proto.Entry
		for range events {
			w.stamp += w.stride
			e.Events = append(e.Events, &proto.Event{Kind: proto.ClaimRenewed, Stamp: w.stamp, ID: fmt.Sprint("c", w.stamp), Note: note})
		}
		w.seal(e)
	}
	return w.tail(n)
}

func (w *writer) events(n int) []*proto.Sealed { return w.write(n, 1, "") }

// large seals entries of which eight fill a block.
func (w *writer) large(n int) []*proto.Sealed { return w.write(n, 1, strings.Repeat("x", 1_000_000)) }

// medium seals entries of which eight fill a small block.
func (w *writer) medium(n int) []*proto.Sealed { return w.write(n, 1, strings.Repeat("x", 3300)) }

func (w *writer) part(isLast bool) []*proto.Sealed { return w.partWith(isLast, nil) }

func (w *writer) partWith(isLast bool, claims []*proto.ClaimRecord) []*proto.Sealed {
	part := &proto.Part{Index: w.parts, Last: isLast, Claims: claims}
	if w.parts == 0 {
		w.first, part.Header = uint64(len(w.entries)+1), &proto.Header{Stamp: w.stamp}
	}
	part.First = w.first
	if w.parts++; isLast {
		w.base, w.parts = w.first, 0
	}
	w.seal(proto.Entry{Part: part})
	return w.tail(1)
}

func (w *writer) checkpoint(parts int) []*proto.Sealed {
	w.parts = 0
	for i := range parts {
		w.part(i == parts-1)
	}
	return w.tail(parts)
}

// rig is a data directory, and the server and store that may be running on it.
type rig struct {
	t      testing.TB
	root   string
	cfg    Config
	server *broker.Broker
	*Store
	found Recovery
}

func newRig(t testing.TB, policy Policy) *rig {
	r := &rig{t: t, root: t.TempDir()}
	r.cfg = Config{
		StoreDir: filepath.Join(r.root, "store"), Dir: filepath.Join(r.root, "journal"),
		Self: self, Mesh: mesh, Signer: signerOf(self), Policy: policy, Log: zerolog.Nop(),
		Retention: Retention{Age: DefaultRetainAge, Bytes: DefaultRetainBytes},
	}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) tryStart() error {
	checked, err := Check(r.cfg)
	if err != nil {
		return err
	}
	r.server, err = broker.Start(broker.Config{
		StoreDir: r.cfg.StoreDir, Name: r.cfg.Self, NoPorts: true, Log: zerolog.Nop(),
		SyncAlways: r.cfg.Policy.SyncAlways(), SyncInterval: r.cfg.Policy.SyncInterval(),
	})
	must(r.t, err)
	conn, err := r.server.Connect(broker.Core)
	must(r.t, err)
	if r.Store, r.found, err = Open(r.t.Context(), conn, checked); err != nil {
		r.stop()
	}
	return err
}

func (r *rig) start() *rig {
	r.t.Helper()
	must(r.t, r.tryStart())
	return r
}

func (r *rig) stop() {
	if r.Store != nil {
		must(r.t, r.Close())
	}
	if r.server != nil {
		r.server.Close()
	}
	r.Store, r.server = nil, nil
}

func (r *rig) restart() *rig {
	r.t.Helper()
	r.stop()
	return r.start()
}

// copyFor returns a rig on a copy of the files as they are now.
func (r *rig) copyFor(t testing.TB) *rig {
	t.Helper()
	c := newRig(t, r.cfg.Policy)
	c.cfg.Self, c.cfg.Signer = r.cfg.Self, r.cfg.Signer
	for path, data := range r.contents() {
		path = filepath.Join(c.root, path)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(data), 0o600))
	}
	return c
}

// kill returns a rig on the files that a process killed now would leave.
func (r *rig) kill() *rig {
	r.t.Helper()
	c := r.copyFor(r.t)
	r.stop()
	return c
}

// contents returns every file by its relative path, but for those that a running
// server is removing.
func (r *rig) contents() map[string]string {
	files := map[string]string{}
	must(r.t, filepath.WalkDir(r.root, func(path string, item fs.DirEntry, err error) error {
		if err != nil || item.IsDir() {
			return datadir.IgnoreMissing(err)
		}
		data, err := os.ReadFile(path)
		if err == nil {
			files[strings.TrimPrefix(path, r.root)] = string(data)
		}
		return datadir.IgnoreMissing(err)
	}))
	return files
}

func (r *rig) editState(change func(*state)) {
	file, err := openState(r.cfg.statePath())
	must(r.t, err)
	must(r.t, errors.Join(file.commit(change), file.close()))
}

// reboot makes the files those of an earlier boot, whose last sync covered a sequence.
func (r *rig) reboot(synced uint64) *rig {
	r.editState(func(s *state) { s.Boot, s.Synced = boot{1}, synced })
	return r
}

// sameBoot is false where the OS does not name its boots.
func sameBoot() bool { return !currentBoot().restarted() }

// begin stores all that w has sealed as its journal.
func (r *rig) begin(w *writer) *writer {
	r.t.Helper()
	must(r.t, r.Replace(r.t.Context(), w.runtime, w.entries))
	return w
}

// beginSmall is begin with blocks of 32 kB, which the server gives to a stream with a low limit.
func (r *rig) beginSmall(w *writer) *writer {
	r.t.Helper()
	r.begin(w)
	handle, err := r.js.Stream(r.t.Context(), streamName(w.runtime))
	must(r.t, err)
	config := handle.CachedInfo().Config
	config.MaxBytes = 120_000
	_, err = r.js.UpdateStream(r.t.Context(), config)
	must(r.t, err)
	r.restart()
	return w
}

func (r *rig) add(entries []*proto.Sealed) {
	r.t.Helper()
	must(r.t, r.Append(r.t.Context(), entries[0].Runtime, entries))
}

// wantReplay checks that a journal replays as exactly these entries, byte for byte.
func (r *rig) wantReplay(runtime string, want []*proto.Sealed) {
	r.t.Helper()
	// The first replay after a start comes from the files, and the second from the server.
	for range 2 {
		var got [][]byte
		for e, err := range r.Replay(r.t.Context(), runtime) {
			must(r.t, err)
			got = append(got, e.Raw)
		}
		wantRun(r.t, got, want)
	}
}

func wantRun(t testing.TB, got [][]byte, want []*proto.Sealed) {
	t.Helper()
	if slices.EqualFunc(got, want, func(raw []byte, e *proto.Sealed) bool { return bytes.Equal(raw, e.Raw) }) {
		return
	}
	span := "nothing"
	if len(got) > 0 {
		first, err := proto.Open(got[0])
		must(t, err)
		span = fmt.Sprintf("%d entries from %s", len(got), first.Mark())
	}
	if len(want) == 0 {
		t.Fatalf("got %s, want nothing", span)
	}
	t.Fatalf("got %s, want %d from %s", span, len(want), want[0].Mark())
}

// follow reads as a follower at a mark does, until it is at the head.
func (r *rig) follow(runtime string, after proto.Mark) (all [][]byte) {
	r.t.Helper()
	for {
		run, err := r.Read(r.t.Context(), runtime, after)
		must(r.t, err)
		if len(run) == 0 {
			return all
		}
		if size := len(bytes.Join(run, nil)); len(run) > proto.MaxRunEntries || size > proto.MaxRunBytes {
			r.t.Fatalf("a run of %d entries and %d bytes is over the limits", len(run), size)
		}
		e, err := proto.Open(last(run))
		must(r.t, err)
		all, after = append(all, run...), e.Mark()
	}
}

func (r *rig) finding(code proto.FindingCode) *proto.Finding {
	for _, f := range r.Findings() {
		if f.Code == code {
			return &f
		}
	}
	return nil
}

// locate returns the block file that holds an entry, and the middle of the entry in it.
func (r *rig) locate(e *proto.Sealed) (path string, offset int) {
	r.t.Helper()
	paths, err := filepath.Glob(filepath.Join(r.cfg.files(e.Runtime).BlocksDir(), "*.blk"))
	must(r.t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(r.t, err)
		if at := bytes.Index(data, e.Raw); at >= 0 {
			return path, at + len(e.Raw)/2
		}
	}
	r.t.Fatalf("entry %s is in no block", e.Mark())
	return "", 0
}

func (r *rig) cut(e *proto.Sealed) {
	path, offset := r.locate(e)
	must(r.t, os.Truncate(path, int64(offset)))
}

func (r *rig) flip(e *proto.Sealed) {
	path, offset := r.locate(e)
	flipByte(r.t, path, offset)
}

func flipByte(t testing.TB, path string, offset int) {
	data, err := os.ReadFile(path)
	must(t, err)
	data[offset] ^= 0x40
	must(t, os.WriteFile(path, data, 0o600))
}

func (r *rig) deleteBlock(e *proto.Sealed) {
	path, _ := r.locate(e)
	must(r.t, os.Remove(path))
}

// failAt makes the next n steps of that name fail.
func (r *rig) failAt(op string, n int) {
	r.Store.cfg.Fault = func(at, _ string) error {
		if at != op || n == 0 {
			return nil
		}
		n--
		return errInjected
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
