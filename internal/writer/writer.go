// Package writer owns a runtime's own journal. It stamps events, packs them into
// entries, writes checkpoints, begins epochs, and says when an event is stored.
//
// It does not know what events mean or who reads them. It is pure: [Writer.Next]
// hands out what to store, and the caller reports how that went.
package writer

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/proto"
)

// stampCeiling is as far as a clock or a peer can push our stamps, in the year 2112.
// Beyond it they rise by one for each event, so none is ever too large to read.
const stampCeiling proto.Stamp = 1 << 52

// Config says whose journal it is, and when to write checkpoints.
type Config struct {
	Mesh   proto.MeshID
	Name   string
	Signer proto.Signer
	Checkpoints
}

// Writer is the own journal, and the events on their way into it.
type Writer struct {
	config Config
	clock  *clock.Clock
	// Queued is the state that decisions see, and Stored the one that readers do.
	Queued, Stored *fold.State
	// Head is the mark of the last stored entry.
	Head proto.Mark
	// Began is the last epoch that this process began, or zero.
	Began uint64
	// Failure is set from when a store fails until one succeeds.
	Failure error

	// stamp is the highest that was issued or seen.
	stamp proto.Stamp
	queue []fold.Change
	// barriers wait for events to be stored, in order of stamp.
	barriers []barrier
	// base is where the last whole checkpoint begins.
	base uint64
	// batch is the store under way. After a failure it is repeated byte for byte, so
	// one sequence never holds two entries, whatever the disk kept.
	batch   *Batch
	wroteAt time.Duration

	// nextEpoch is set from when a new epoch is decided until it is stored.
	nextEpoch *nextEpoch

	checkpoints
}

// Batch is entries to store. With NewEpoch they replace the journal.
type Batch struct {
	Entries  []*proto.Sealed
	NewEpoch bool
	// Changes are those that its events make.
	Changes []fold.Change

	issued  bool
	retryAt time.Duration
}

type barrier struct {
	stamp proto.Stamp
	then  func(*proto.Error)
}

// New returns the writer of an empty journal.
func New(config Config, clock *clock.Clock) *Writer {
	return &Writer{config: config, clock: clock, Queued: fold.NewState(), Stored: fold.NewState()}
}

// Restore takes the state that was found at a start, and the last entry.
func (w *Writer) Restore(state *fold.State, last *proto.Sealed) {
	w.Stored, w.Queued, w.Head, w.base = state, state.Clone(), last.Mark(), last.Base
	w.Observe(state.Header().Stamp)
}

// Observe makes later stamps higher than stamp, and returns the highest so far.
func (w *Writer) Observe(stamp proto.Stamp) proto.Stamp {
	w.stamp = max(w.stamp, stamp)
	return w.stamp
}

// LastQueued returns the stamp of the last event.
func (w *Writer) LastQueued() proto.Stamp { return w.Queued.Header().Stamp }

// LastStored returns the stamp of the last event that is stored.
func (w *Writer) LastStored() proto.Stamp { return w.Stored.Header().Stamp }

// Idle reports whether every event is stored, or has met a failing disk.
func (w *Writer) Idle() bool { return w.Failure != nil || w.batch == nil && len(w.queue) == 0 }

// NextStamp returns the stamp that an event would get now.
func (w *Writer) NextStamp() proto.Stamp {
	return max(w.LastQueued()+1, min(max(w.stamp+1, proto.Stamp(max(0, w.clock.Wall))), stampCeiling))
}

// Emit stamps an event and queues it. Decisions see it at once.
func (w *Writer) Emit(e *proto.Event) fold.Change {
	return w.emit(e, w.NextStamp(), w.clock.Wall)
}

// EmitNext is [Writer.Emit] with the stamp that follows the last event's, whatever was seen since.
func (w *Writer) EmitNext(e *proto.Event, at proto.Micros) fold.Change {
	return w.emit(e, w.LastQueued()+1, at)
}

func (w *Writer) emit(e *proto.Event, stamp proto.Stamp, at proto.Micros) fold.Change {
	e.Stamp, e.At = stamp, at
	w.Observe(stamp)
	change := w.Queued.Apply(e)
	w.queue = append(w.queue, change)
	return change
}

// NewID returns an id for the next event. It comes from the key and the time, so a
// restored backup does not give out again the ids that it has lost.
func (w *Writer) NewID(prefix string, bytes int) string {
	key := w.config.Signer.Key()
	seed := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key[:], uint64(w.stamp)), uint64(w.clock.Wall))
	for sum := sha256.Sum256(seed); ; sum = sha256.Sum256(sum[:]) {
		id := prefix + hex.EncodeToString(sum[:bytes])
		if w.Queued.Claim(id) == nil && w.Stored.Claim(id) == nil && w.Queued.Message(id) == nil {
			return id
		}
	}
}

// WhenStored calls then once every event queued so far is stored, or with an error
// as soon as the disk fails.
func (w *Writer) WhenStored(then func(*proto.Error)) {
	switch {
	case w.LastStored() == w.LastQueued():
		then(nil)
	case w.Failure != nil:
		then(w.Unstored())
	default:
		w.barriers = append(w.barriers, barrier{w.LastQueued(), then})
	}
}

// Unstored returns the answer to a write that has met the failing disk.
func (w *Writer) Unstored() *proto.Error {
	return proto.Errorf(proto.StorageFailed, "the write could not be stored: %v; a new claim is withdrawn, and any other "+
		"write may yet take effect; see `meshd doctor`, then ask again", w.Failure)
}

// Done takes the success of the store under way. It calls show, so that readers see
// the batch, and then those who waited for it.
func (w *Writer) Done(show func(*Batch)) {
	b := w.underWay()
	w.batch, w.Failure = nil, nil
	for _, change := range b.Changes {
		w.Stored.Repeat(change)
	}
	assert.That(w.LastStored() <= w.LastQueued(), "what is stored was queued")
	last := b.Entries[len(b.Entries)-1]
	assert.That(b.NewEpoch || b.Entries[0].Follows(w.Head), "the own journal has no gap")
	w.Head, w.base = last.Mark(), last.Base
	if b.NewEpoch {
		header := b.Entries[0].Part.Header
		w.Stored.Supersede(header.Supersedes, header.Heir)
		w.nextEpoch, w.Began = nil, w.Head.Epoch
	}
	show(b)
	passed, _ := slices.BinarySearchFunc(w.barriers, w.LastStored()+1, func(b barrier, stamp proto.Stamp) int { return cmp.Compare(b.stamp, stamp) })
	due := w.barriers[:passed]
	w.barriers = w.barriers[passed:]
	for _, b := range due {
		b.then(nil)
	}
	clear(due)
}

// Failed takes the failure of the store under way, which is repeated after a pause,
// and answers everyone who waits for the disk. Their events stay queued.
func (w *Writer) Failed(err error, pause time.Duration) {
	b, barriers := w.underWay(), w.barriers
	w.Failure, w.barriers, b.issued, b.retryAt = err, nil, false, w.clock.Mono+pause
	for _, b := range barriers {
		b.then(w.Unstored())
	}
}

func (w *Writer) underWay() *Batch {
	assert.That(w.batch != nil && w.batch.issued, "a result is that of a store under way")
	return w.batch
}
