package writer

import (
	"cmp"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

// partWeight is a size of part that delays a claim by about one sync.
const partWeight = 128 << 10

// Checkpoints says when and how checkpoints are written.
type Checkpoints struct {
	// Events is the number of events that calls for one. Weight, if set, is the weight
	// of events that does so however few they are.
	Events, Weight int
	// PartWeight, if set, is the weight at which a part is full.
	PartWeight int
	// Begun, if set, is called when one begins. It may emit events.
	Begun func()
}

type checkpoints struct {
	// checkpoint is the one being written, and wrotePart says that the last entry was of it.
	checkpoint *fold.Checkpoint
	wrotePart  bool
	// wanted says that a follower waits for the next.
	wanted bool
	// Since the last one began, so many events of so much weight were written, and the
	// state has weighed at most peakWeight.
	events, weight, peakWeight int
}

// Count notes an event that follows the last checkpoint.
func (c *checkpoints) Count(e *proto.Event) { c.events, c.weight = c.events+1, c.weight+e.Weight() }

// WantCheckpoint has a checkpoint begin early, for a follower that needs only the state, and
// reports whether one is coming. That is worth it once the events since the last
// outweigh both the state and one part.
func (w *Writer) WantCheckpoint() bool {
	if w.checkpoint == nil && w.weight >= max(w.Stored.Weight(), cmp.Or(w.config.PartWeight, partWeight)) {
		w.wanted = true
	}
	return w.Failure == nil && (w.wanted || w.checkpoint != nil)
}

// beginCheckpointIfDue begins a checkpoint once that lets enough be trimmed: many events,
// heavy ones, or state that has been deleted. What is trimmed must also outweigh the
// checkpoint, so that writing checkpoints never becomes most of the work.
func (w *Writer) beginCheckpointIfDue() {
	state, heavy := w.Stored.Weight(), w.config.Weight
	w.peakWeight = max(w.peakWeight, state)
	due := w.events >= max(1, w.config.Events) && w.weight >= state || heavy > 0 && max(w.weight, w.peakWeight-state) >= max(heavy, state)
	if w.checkpoint != nil || !due && !w.wanted {
		return
	}
	w.checkpoints = checkpoints{checkpoint: w.Stored.Checkpoint(w.Head.Seq + 1), peakWeight: state}
	if w.config.Begun != nil {
		w.config.Begun()
	}
}

// addPart puts a checkpoint's next part into an entry, and reports whether it was the last.
func (w *Writer) addPart(entry *proto.Entry, checkpoint *fold.Checkpoint) bool {
	entry.Part = checkpoint.Next(cmp.Or(w.config.PartWeight, partWeight))
	if entry.Part.Last {
		entry.Base = entry.Part.First
	}
	return entry.Part.Last
}
