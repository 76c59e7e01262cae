package node

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

const (
	// entryWeight closes an entry. One more event of the greatest weight still fits.
	entryWeight = proto.MaxEntryBytes / 2
	partWeight  = 128 << 10

	// stampCeiling is as far as a clock or a peer can push our stamps, in the
	// year 2112. Beyond it they only count, so none is ever too large to read.
	stampCeiling proto.Stamp = 1 << 52

	// While a round waits for a member that lacks this many entries, events
	// gather into one entry, for at most paceFor. Otherwise followers would
	// spend their time syncing a long queue of tiny entries.
	// With manyRounds open there is enough to gather while it lacks just one.
	paceEntries = 2
	manyRounds  = 4
	paceFor     = 50 * time.Millisecond
	// lingerFor is how long after a write a waiter's events may wait for another.
	lingerFor = 5 * time.Millisecond
)

// writer is the own journal: the events on their way into it, and its state
// with and without them.
type writer struct {
	// queued is the state that decisions see, and stored the one that readers do.
	queued, stored *fold.State
	// stamp is the highest that was issued or folded.
	stamp proto.Stamp
	queue []fold.Change
	// barriers wait for events to be stored, in order of stamp.
	barriers []barrier

	// head and base are those of the last stored entry.
	head proto.Mark
	base uint64
	// flight is the store under way. After a failure it is repeated byte for
	// byte, so one sequence never holds two entries, whatever the disk kept.
	flight  *flight
	failure error
	wroteAt time.Duration

	checkpoint      *fold.Checkpoint
	wrotePart       bool
	sinceCheckpoint history
	// peakWeight is the most that the state has weighed since the last checkpoint began.
	peakWeight int

	// nextEpoch is set from when a new epoch is decided until it is stored, and
	// began is the last epoch that this process began.
	nextEpoch *epochChange
	began     uint64
	// rewinds counts those that a copy of our journal has forced.
	rewinds int
}

type flight struct {
	store   Store
	changes []fold.Change
	issued  bool
	retryAt time.Duration
}

type barrier struct {
	stamp proto.Stamp
	then  func(*proto.Error)
}

// history measures some events.
type history struct{ events, weight int }

func (h *history) add(e *proto.Event) { h.events, h.weight = h.events+1, h.weight+e.Weight() }

func (w *writer) observe(stamp proto.Stamp) { w.stamp = max(w.stamp, stamp) }

func (w *writer) lastQueued() proto.Stamp { return w.queued.Header().Stamp }
func (w *writer) lastStored() proto.Stamp { return w.stored.Header().Stamp }

// emit stamps an event and queues it. Decisions see it at once. It returns the
// claim that the event changed, if any.
func (n *Node) emit(e *proto.Event) *claims.Claim {
	w := &n.own
	w.stamp = max(w.lastQueued()+1, min(max(w.stamp+1, proto.Stamp(max(0, n.now.Wall))), stampCeiling))
	e.Stamp, e.At = w.stamp, n.now.Wall
	change := w.queued.Apply(e)
	w.queue = append(w.queue, change)
	switch {
	case change.Claim != nil:
		return n.table.Queued(change, n.now)
	case change.Message != nil && e.Kind == proto.MessageSent:
		n.outbox.Add(change.Message)
	case change.Message != nil:
		n.outbox.Remove(change.Message)
	}
	return nil
}

// newID returns an id for the next event. It comes from the key and the time,
// so a restored backup does not give out the ids that it has forgotten.
func (n *Node) newID(prefix string, bytes int) string {
	key := n.config.Signer.Key()
	seed := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key[:], uint64(n.own.stamp)), uint64(n.now.Wall))
	for sum := sha256.Sum256(seed); ; sum = sha256.Sum256(sum[:]) {
		id := prefix + hex.EncodeToString(sum[:bytes])
		if n.own.queued.Claim(id) == nil && n.table.Get(n.config.Name, id) == nil && n.own.queued.Message(id) == nil {
			return id
		}
	}
}

// whenStored calls then once every event queued so far is stored, or with an
// error as soon as the disk fails.
func (n *Node) whenStored(then func(*proto.Error)) {
	switch w := &n.own; {
	case w.lastStored() == w.lastQueued():
		then(nil)
	case w.failure != nil:
		then(errUnstored(w.failure))
	default:
		w.barriers = append(w.barriers, barrier{w.lastQueued(), then})
	}
}

// write returns the store to begin now, if any, and when to ask again.
func (n *Node) write() (stores []Store, next time.Duration) {
	w := &n.own
	if w.flight == nil {
		if until := w.wroteAt + paceFor; n.now.Mono < until && n.paced() {
			return nil, until
		}
		if until := w.wroteAt + lingerFor; n.now.Mono < until && n.unhurried() {
			return nil, until
		}
		if w.flight = n.nextFlight(); w.flight == nil {
			return nil, never
		}
	}
	switch f := w.flight; {
	case f.issued:
		return nil, never
	case n.now.Mono < f.retryAt:
		return nil, f.retryAt
	}
	w.flight.issued, w.wroteAt = true, n.now.Mono
	return []Store{w.flight.store}, never
}

// paced reports whether to let followers catch up first. An ack that is owed is
// never held back, or two busy writers would wait for each other.
func (n *Node) paced() bool {
	lacking := uint64(paceEntries)
	if len(n.rounds) >= manyRounds {
		lacking = 1
	}
	return len(n.rounds) > 0 && n.mesh.Unacked() >= lacking && !n.mesh.OwesAck(n.own.lastStored())
}

// unhurried reports whether all that is queued only takes or keeps places in the
// queue, and nobody waits for it. It can then share the next release's sync.
func (n *Node) unhurried() bool {
	w := &n.own
	stored := w.lastStored()
	urgent := func(c fold.Change) bool { return c.Claim == nil || c.Claim.Fence != 0 || c.Claim.End != nil }
	return len(w.queue) > 0 && len(w.barriers) == 0 && w.checkpoint == nil && !n.mesh.OwesAck(stored) &&
		!slices.ContainsFunc(n.rounds, func(r *round) bool { return r.stamp > stored }) && !slices.ContainsFunc(w.queue, urgent)
}

// nextFlight makes the next entry. While a checkpoint is being written, its
// parts take turns with events.
func (n *Node) nextFlight() *flight {
	w := &n.own
	if w.nextEpoch != nil {
		return n.epochFlight()
	}
	w.peakWeight = max(w.peakWeight, w.stored.Weight())
	if w.checkpoint == nil && n.checkpointDue() {
		w.peakWeight = w.stored.Weight()
		w.checkpoint, w.wrotePart, w.sinceCheckpoint = w.stored.Checkpoint(w.head.Seq+1), false, history{}
		n.dropAcks()
	}
	entry := n.entryAfter(w.head, w.base)
	var changes []fold.Change
	switch {
	case w.checkpoint != nil && (len(w.queue) == 0 || !w.wrotePart):
		if n.addPart(&entry, w.checkpoint) {
			w.checkpoint = nil
		}
	case len(w.queue) > 0:
		var packed history
		for packed.events < len(w.queue) && packed.weight < entryWeight {
			event := w.queue[packed.events].Event
			entry.Events = append(entry.Events, event)
			packed.add(event)
			w.sinceCheckpoint.add(event)
		}
		changes, w.queue = w.queue[:packed.events:packed.events], w.queue[packed.events:]
	default:
		return nil
	}
	w.wrotePart = entry.Part != nil
	return &flight{changes: changes, store: Store{Runtime: n.config.Name, Entries: []*proto.Sealed{proto.Seal(entry, n.config.Signer)}}}
}

// checkpointDue reports whether a checkpoint would let enough go: many events,
// heavy ones, or state that is no longer needed. That must also outweigh the state,
// so that writing checkpoints never becomes most of the work.
func (n *Node) checkpointDue() bool {
	since, state, heavy := n.own.sinceCheckpoint, n.own.stored.Weight(), n.config.CheckpointWeight
	return since.events >= max(1, n.config.CheckpointEvents) && since.weight >= state ||
		heavy > 0 && max(since.weight, n.own.peakWeight-state) >= max(heavy, state)
}

func (n *Node) entryAfter(head proto.Mark, base uint64) proto.Entry {
	return proto.Entry{Mesh: n.config.Mesh, Runtime: n.config.Name, Epoch: head.Epoch, Seq: head.Seq + 1, Prev: head.Hash, Base: base}
}

// addPart puts a checkpoint's next part into an entry, and reports whether it
// was the last.
func (n *Node) addPart(entry *proto.Entry, checkpoint *fold.Checkpoint) bool {
	entry.Part = checkpoint.Next(cmp.Or(n.config.PartWeight, partWeight))
	if entry.Part.Last {
		entry.Base = entry.Part.First
	}
	return entry.Part.Last
}

// ownStored shows readers and peers what was stored, and lets its answers go.
func (n *Node) ownStored(err error) {
	w := &n.own
	if err != nil {
		n.ownStoreFailed(err)
		return
	}
	f, recovered := w.flight, w.failure != nil
	w.flight, w.failure = nil, nil
	for _, change := range f.changes {
		w.stored.Repeat(change)
	}
	entries := f.store.Entries
	last := entries[len(entries)-1]
	w.head, w.base = last.Mark(), last.Base
	if f.store.Op == catchup.Replace {
		n.epochStored(entries[0].Part.Header)
	}
	n.mesh.Committed(entries, w.stored.Header(), n.spent(n.config.Name))
	n.out.Folded = append(n.out.Folded, entries...)

	for _, change := range f.changes {
		if change.Claim != nil {
			n.table.Stored(change.Claim)
		}
		if change.Message != nil {
			n.outbox.Stored(change.Message, change.Event.Kind == proto.MessageSent)
		}
	}
	for _, change := range f.changes {
		n.react(n.config.Name, change)
	}
	passed, _ := slices.BinarySearchFunc(w.barriers, w.lastStored()+1, func(b barrier, stamp proto.Stamp) int { return cmp.Compare(b.stamp, stamp) })
	due := w.barriers[:passed]
	w.barriers = w.barriers[passed:]
	for _, b := range due {
		b.then(nil)
	}
	clear(due)
	if recovered {
		n.sweepAll()
	}
}

// ownStoreFailed answers everyone who waits for the disk. Their events stay
// queued and may yet be stored, so the claims among them are withdrawn.
func (n *Node) ownStoreFailed(err error) {
	w := &n.own
	w.failure, w.flight.issued, w.flight.retryAt = err, false, n.now.Mono+catchup.RetryStoreAfter
	barriers := w.barriers
	w.barriers = nil
	for _, b := range barriers {
		b.then(errUnstored(err))
	}
	n.failRounds(errUnstored(err), func(r *round) bool { return r.stamp > w.lastStored() })
	n.refuseWaiters(errUnstored(err))
}
