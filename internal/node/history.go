package node

import (
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/proto"
)

// Record is a request that only the sidecar makes. It writes events that change no state, and are
// only there to be read. The reply is a [proto.WriteReply], which waits for no other runtime.
type Record struct{ Events []*proto.Event }

// Subject implements [proto.Request].
func (*Record) Subject() string { return "a record for the log" }

// Clean implements [proto.Request].
func (*Record) Clean() *proto.Error { return nil }

// record writes nothing for a runtime that has left, since any entry would make it a member again.
func (n *Node) record(call *answer.Call, req *Record) {
	if !n.journal.Queued.Header().Left {
		for _, e := range req.Events {
			n.journal.Emit(e)
		}
	}
	call.ReplyWhenStored(func() proto.Reply { return &proto.WriteReply{} })
}

// Terms returns those of a claim that is live or has lately ended, or nil.
func (n *Node) Terms(runtime, id string) *proto.Terms {
	if state := n.state(runtime); state != nil && state.Claim(id) != nil {
		return state.Claim(id).Terms
	}
	return nil
}

// Unkept returns the departed runtimes of whose journals nothing is here.
func (n *Node) Unkept() (lacks []proto.Incomplete) {
	for _, r := range n.peers.All() {
		if r.Departure != nil && r.Folded.Bare && !r.Known.IsZero() {
			lacks = append(lacks, proto.Incomplete{Runtime: r.Name, Before: r.DepartedSince.Time(), Cause: proto.LackDeparted})
		}
	}
	return lacks
}
