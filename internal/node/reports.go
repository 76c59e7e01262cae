package node

import (
	"slices"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/proto"
)

// Report is a request that only the sidecar makes. It replaces all of this runtime's
// reports of unlanded work, and writes only those that differ. The reply is a
// [proto.WriteReply], which waits for no other runtime.
type Report struct {
	Work []*proto.Work
	// Notices are stored after the reports that record them as told.
	Notices []proto.Letter
}

// Subject implements [proto.Request].
func (*Report) Subject() string { return "a report of work" }

// Clean implements [proto.Request].
func (r *Report) Clean() *proto.Error {
	if len(r.Work) > proto.MaxWork || slices.ContainsFunc(r.Work, func(w *proto.Work) bool { return !w.Fits() }) {
		return proto.Errorf(proto.TooLarge, "the reports of unlanded work are over their limits")
	}
	return nil
}

// report writes nothing for a runtime that has left: edits in its clone are no reason to rejoin.
func (n *Node) report(call *answer.Call, req *Report) {
	state := n.journal.Queued
	if state.Header().Left {
		req = &Report{}
	}
	for _, old := range slices.Collect(state.AllWork()) {
		if !slices.ContainsFunc(req.Work, func(w *proto.Work) bool { return w.ID == old.ID }) {
			n.journal.Emit(&proto.Event{Kind: proto.WorkEnded, Work: &proto.Work{ID: old.ID, Session: old.Session, Branch: old.Branch}})
		}
	}
	for _, w := range req.Work {
		if old := state.Work(w.ID); old == nil || !slices.Equal(proto.Marshal(old), proto.Marshal(w)) {
			n.journal.Emit(&proto.Event{Kind: proto.WorkReported, Work: w})
		}
	}
	for _, letter := range req.Notices {
		n.post.Notify(letter.To.Session, letter.Notice, letter.Body)
	}
	call.ReplyWhenStored(func() proto.Reply { return &proto.WriteReply{} })
}

// Reports calls visit for each stored report of this runtime and of the other members, in
// order of runtime and id. It returns whether this runtime knows of no other member, and whether it has left.
func (n *Node) Reports(visit func(runtime string, away bool, work *proto.Work)) (alone, left bool) {
	for _, runtime := range n.journals() {
		r := n.peers.Get(runtime)
		if runtime != n.config.Name && !r.IsMember() {
			continue
		}
		for work := range n.state(runtime).AllWork() {
			visit(runtime, runtime != n.config.Name && r.Away(), work)
		}
	}
	return n.peers.Alone(), n.journal.Stored.Header().Left
}
