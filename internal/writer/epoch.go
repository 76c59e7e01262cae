package writer

import "github.com/meshd/meshd/proto"

type nextEpoch struct {
	above uint64
	heir  bool
}

// BeginEpoch makes the next store a new journal that holds the queued state. Its epoch
// is above the given one and ours. Heir says that it takes a departed runtime's name.
func (w *Writer) BeginEpoch(above uint64, heir bool) { w.nextEpoch = &nextEpoch{above, heir} }

// ChangingEpoch reports whether a new epoch is decided and not yet stored.
func (w *Writer) ChangingEpoch() bool { return w.nextEpoch != nil }

func (w *Writer) packEpoch() *Batch {
	superseded := max(w.nextEpoch.above, w.Head.Epoch)
	w.Queued.Supersede(superseded, w.nextEpoch.heir)
	b := &Batch{NewEpoch: true, Changes: w.queue}
	w.queue, w.checkpoints = nil, checkpoints{}

	head := proto.Mark{Epoch: epochAbove(superseded, w.clock.Wall)}
	for checkpoint, whole := w.Queued.Checkpoint(1), false; !whole; {
		entry := w.entryAfter(head, 0)
		whole = w.addPart(&entry, checkpoint)
		sealed := proto.Seal(entry, w.config.Signer)
		b.Entries, head = append(b.Entries, sealed), sealed.Mark()
	}
	return b
}

// epochAbove numbers a new epoch by the wall clock. If the clock is behind, its low
// digits are added to the old number: two copies of a directory that both just added
// one would pick the same epoch again and again.
func epochAbove(superseded uint64, wall proto.Micros) uint64 {
	const spread = 1_000_000
	now := uint64(max(0, wall))
	if now > superseded {
		return now
	}
	return superseded + 1 + now%spread
}
