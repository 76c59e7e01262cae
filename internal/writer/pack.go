package writer

import (
	"slices"
	"time"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/proto"
)

const (
	// entryWeight closes an entry. One more event of the greatest weight still fits.
	entryWeight = proto.MaxEntryBytes / 2

	// While a round waits for a member that lacks paceEntries, events gather into one
	// entry, for at most paceFor. Otherwise followers would spend their time syncing a
	// long queue of tiny entries. With manyRounds open, lacking one entry is enough.
	paceEntries = 2
	manyRounds  = 4
	paceFor     = 50 * time.Millisecond
	// gatherFor takes the place of paceFor if the entries are only on their way to a
	// far member. Waiting for its ack would add a round trip to every claim.
	gatherFor = time.Millisecond
	// lingerFor is how long after a write a waiter's events may wait for another.
	lingerFor = 5 * time.Millisecond
)

// Pressure holds the reasons for writing at once, or for gathering more events first.
type Pressure struct {
	// Rounds counts the open rounds, and Unacked the entries that their slowest member lacks.
	// Late leaves out those that have not had the time to cross and be acked.
	Rounds        int
	Unacked, Late uint64
	// RoundWaits and AckWaits say that a round, or an ack of ours, waits for queued events.
	RoundWaits, AckWaits bool
	// Passing says that the entries pass a claim down a queue here, and so are not pushed one by one.
	Passing bool
}

// Next returns the batch to store now, if any, and when to ask again.
func (w *Writer) Next(p Pressure) (*Batch, time.Duration) {
	now := w.clock.Mono
	if w.batch == nil {
		if until := w.wroteAt + p.pause(); now < until {
			return nil, until
		}
		if until := w.wroteAt + lingerFor; now < until && !p.AckWaits && !p.RoundWaits && w.onlyWaiters() {
			return nil, until
		}
		w.batch = w.pack()
	}
	switch b := w.batch; {
	case b == nil || b.issued:
		return nil, clock.Never
	case now < b.retryAt:
		return nil, b.retryAt
	}
	w.batch.issued, w.wroteAt = true, now
	return w.batch, clock.Never
}

// pause returns how long after a write to let followers catch up. An ack is never held
// back for that, or two busy writers would wait for each other.
func (p Pressure) pause() time.Duration {
	switch {
	case p.AckWaits, p.Passing:
		return 0
	case p.tooMany(p.Late):
		return paceFor
	case p.tooMany(p.Unacked):
		return gatherFor
	}
	return 0
}

func (p Pressure) tooMany(entries uint64) bool {
	return p.Rounds > 0 && entries >= paceEntries || p.Rounds >= manyRounds && entries > 0
}

// onlyWaiters reports whether all that is queued only takes or keeps places in a
// queue, and no answer waits for it. It can then share the next release's sync.
func (w *Writer) onlyWaiters() bool {
	urgent := func(c fold.Change) bool { return c.Claim == nil || c.Claim.Fence != 0 || c.Claim.End != nil }
	return len(w.queue) > 0 && len(w.barriers) == 0 && w.checkpoint == nil && !slices.ContainsFunc(w.queue, urgent)
}

// pack makes the next entry, if there is anything to write. While a checkpoint is
// being written, its parts take turns with events.
func (w *Writer) pack() *Batch {
	if w.nextEpoch != nil {
		return w.packEpoch()
	}
	w.beginCheckpointIfDue()
	entry, b := w.entryAfter(w.Head, w.base), new(Batch)
	switch {
	case w.checkpoint != nil && (len(w.queue) == 0 || !w.wrotePart):
		if w.addPart(&entry, w.checkpoint) {
			w.checkpoint = nil
		}
	case len(w.queue) > 0:
		n := 0
		for weight := 0; n < len(w.queue) && weight < entryWeight; n++ {
			event := w.queue[n].Event
			entry.Events, weight = append(entry.Events, event), weight+event.Weight()
			w.Count(event)
		}
		b.Changes, w.queue = w.queue[:n:n], w.queue[n:]
	default:
		return nil
	}
	w.wrotePart, b.Entries = entry.Part != nil, []*proto.Sealed{proto.Seal(entry, w.config.Signer)}
	return b
}

func (w *Writer) entryAfter(head proto.Mark, base uint64) proto.Entry {
	return proto.Entry{Mesh: w.config.Mesh, Runtime: w.config.Name, Epoch: head.Epoch, Seq: head.Seq + 1, Prev: head.Hash, Base: base}
}
