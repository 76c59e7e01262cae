package catchup

import (
	"time"

	"github.com/meshd/meshd/proto"
)

// A follower stores every entry, but need not decode or fold those that a checkpoint covers. Its
// source names the last checkpoint in each run. Entries before it arrive skimmed, and wait in the
// queue for it. They are then stored together, so a replica still ends with its last folded entry.

const (
	// holdFor and maxHeldBytes bound that wait. Beyond either, the entries are folded after
	// all, so that a slow link shows progress and a broken one loses nothing.
	holdFor      = 200 * time.Millisecond
	maxHeldBytes = 16 << 20
)

// base returns where the last whole checkpoint of a journal begins.
func (t *Tracker) base(runtime string) uint64 {
	if m := t.members[runtime]; m != nil {
		return m.base
	}
	return t.own.base
}

// lacksCheckpoint reports whether the queue ends before the checkpoint that its source has named is whole.
func (in *intake) lacksCheckpoint() bool {
	return len(in.queue) > 0 && in.queue[len(in.queue)-1].Base < in.sourceBase
}

// holds reports whether the queue still waits for that checkpoint.
func (in *intake) holds(now time.Duration) bool {
	return in.lacksCheckpoint() && in.source != nil && !in.rebase && now < in.queuedAt+holdFor && in.bytes < maxHeldBytes
}

// covered returns how many of the queue's entries are not worth folding, because a whole
// checkpoint follows them that is smaller than they are.
func (in *intake) covered() int {
	first, base := in.queue[0].Seq, in.queue[len(in.queue)-1].Base
	if in.rebase || base <= first {
		return 0
	}
	n, saved := int(base-first), 0
	for i, e := range in.queue {
		if i < n {
			saved += len(e.Raw)
		} else if e.Part != nil {
			saved -= len(e.Raw)
		}
	}
	if saved <= 0 {
		return 0
	}
	return n
}

// readInFull decodes the skimmed entries that have to be folded.
func readInFull(entries []*proto.Sealed) (err error) {
	for i, e := range entries {
		if e.Skimmed() && err == nil {
			entries[i], err = proto.Open(e.Raw)
		}
	}
	return err
}
