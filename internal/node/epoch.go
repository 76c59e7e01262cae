package node

import (
	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/proto"
)

// applyPeerReports acts on what others say of this runtime, and returns why it must
// stop, if it must. While a new epoch is on its way they are talking about the old one,
// and will say it again if it still holds.
func (n *Node) applyPeerReports(h catchup.Hearsay) (halt *proto.Error) {
	w := n.journal
	if h.Namesake != nil {
		n.trouble.namesakeUntil = n.clock.Mono + n.peers.Stretch(proto.AwayAfter)
	}
	switch {
	case w.ChangingEpoch():
	case h.Namesake != nil && h.Namesake.Heir && h.Namesake.Mark.Epoch > w.Head.Epoch:
		return proto.Errorf(proto.IdentityConflict, "another runtime has taken over the name %s; "+
			"give this one a new name and key with `meshd repair --new-identity`", n.config.Name)
	case h.Diverged != nil && n.copyIsRunning(h.Diverged):
		return proto.Errorf(proto.IdentityConflict, "a copy of this data directory is running as %s too; "+
			"give one of the two a new name and key with `meshd repair --new-identity`", n.config.Name)
	case h.Diverged != nil:
		n.rewinds++
		n.rewind(h.Diverged.Mark.Epoch)
	case h.Predecessor != nil:
		n.beginEpoch(h.Predecessor.Mark.Epoch, true)
	case h.Forgotten && w.LastQueued() == w.LastStored() && !w.Queued.Header().Left:
		n.rounds.Announce()
	}
	return nil
}

// copyIsRunning reports whether another history of our journal shows a second process
// writing it. A backup cannot supersede an epoch that this process began, so whoever did
// that is running. Among three or more copies each may supersede a different one's epoch,
// so being superseded again and again counts too.
func (n *Node) copyIsRunning(other *proto.Position) bool {
	const rewindsThatBackupsExplain = 3
	w := n.journal
	return w.Began != 0 && other.Mark.Epoch > w.Head.Epoch && (other.Supersedes == w.Began || n.rewinds >= rewindsThatBackupsExplain)
}

// rewind begins an epoch after entries were lost. Any claim may have been
// released in them and granted to another since, so none is kept.
func (n *Node) rewind(above uint64) {
	n.beginEpoch(above, false)
	n.grants.EndAll(proto.ReasonRewound, false)
}

// beginEpoch also queues an event. Later acks and answers wait for it, and so for the
// new epoch to be stored.
func (n *Node) beginEpoch(above uint64, heir bool) {
	n.journal.BeginEpoch(above, heir)
	if n.journal.Queued.Header().Left {
		n.journal.Emit(&proto.Event{Kind: proto.RuntimeLeft})
	} else {
		n.rounds.Announce()
	}
}
