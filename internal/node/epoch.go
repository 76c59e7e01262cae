package node

import (
	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/proto"
)

// epochChange is a new epoch that has been decided.
type epochChange struct {
	// above is the highest epoch seen of a journal with our name.
	above uint64
	heir  bool
}

// heed acts on what others say of this runtime. While an epoch is on its way
// they are talking about the old one, and will say it again if it still holds.
func (n *Node) heed(h catchup.Hearsay) {
	w := &n.own
	if h.Namesake != nil {
		n.trouble.namesakeUntil = n.now.Mono + proto.AwayAfter
	}
	switch {
	case w.nextEpoch != nil:
	case h.Namesake != nil && h.Namesake.Heir && h.Namesake.Mark.Epoch > w.head.Epoch:
		n.out.Halt = proto.Errorf(proto.IdentityConflict, "another runtime has taken over the name %s; "+
			"give this one a new name and key with `meshd repair --new-identity`", n.config.Name)
	case h.Diverged != nil && w.hasTwin(h.Diverged):
		n.out.Halt = proto.Errorf(proto.IdentityConflict, "a copy of this data directory is running as %s too; "+
			"give one of the two a new name and key with `meshd repair --new-identity`", n.config.Name)
	case h.Diverged != nil:
		w.rewinds++
		n.rewind(h.Diverged.Mark.Epoch)
	case h.Predecessor != nil:
		n.beginEpoch(h.Predecessor.Mark.Epoch, true)
	case h.Forgotten && w.lastQueued() == w.lastStored() && !w.queued.Header().Left:
		n.announce()
	}
}

// hasTwin reports whether a copy of our journal shows another process writing it.
// Only one that runs now can have superseded an epoch that we began. Three or more
// may each supersede the next one's in a circle, which no backup explains for long.
func (w *writer) hasTwin(copied *proto.Position) bool {
	const explicableRewinds = 3
	return w.began != 0 && copied.Mark.Epoch > w.head.Epoch && (copied.Supersedes == w.began || w.rewinds >= explicableRewinds)
}

// rewind begins an epoch after entries were lost. Any claim may have been
// released in them and granted to another since, so none is kept.
func (n *Node) rewind(above uint64) {
	n.beginEpoch(above, false)
	for _, c := range n.ownClaims() {
		n.end(c, proto.ReasonRewound, nil)
	}
}

// beginEpoch makes the next store a new journal that holds the queued state.
func (n *Node) beginEpoch(above uint64, heir bool) {
	n.own.nextEpoch = &epochChange{above: above, heir: heir}
	// An event holds back the acks and answers that follow until then.
	if n.own.queued.Header().Left {
		n.emit(&proto.Event{Kind: proto.RuntimeLeft})
	} else {
		n.announce()
	}
}

func (n *Node) epochFlight() *flight {
	w := &n.own
	superseded := max(w.nextEpoch.above, w.head.Epoch)
	w.queued.Supersede(superseded, w.nextEpoch.heir)
	f := &flight{changes: w.queue, store: Store{Runtime: n.config.Name, Op: catchup.Replace}}
	w.queue, w.checkpoint, w.sinceCheckpoint = nil, nil, history{}

	head := proto.Mark{Epoch: epochAbove(superseded, n.now.Wall)}
	for checkpoint, whole := w.queued.Checkpoint(1), false; !whole; {
		entry := n.entryAfter(head, 0)
		whole = n.addPart(&entry, checkpoint)
		sealed := proto.Seal(entry, n.config.Signer)
		f.store.Entries, head = append(f.store.Entries, sealed), sealed.Mark()
	}
	return f
}

// epochAbove numbers a new epoch by the wall clock. If that is behind, it still
// chooses the number: twins that both took the next one would tie for ever.
func epochAbove(superseded uint64, wall proto.Micros) uint64 {
	const spread = 1_000_000
	now := uint64(max(0, wall))
	if now > superseded {
		return now
	}
	return superseded + 1 + now%spread
}

func (n *Node) epochStored(header *proto.Header) {
	w := &n.own
	w.stored.Supersede(header.Supersedes, header.Heir)
	w.nextEpoch, w.began = nil, w.head.Epoch
}
