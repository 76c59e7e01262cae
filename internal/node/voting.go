package node

import (
	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

// setVoters cleans the scopes of a request, of which package voters knows nothing.
func (n *Node) setVoters(call *answer.Call, req *proto.VotersSetRequest) *proto.Error {
	clean := *req
	if len(req.Protect) > 0 {
		want, err := claims.NewWant(proto.Address{}, req.Protect, proto.Exclusive)
		if err != nil {
			return proto.FieldErrorf(proto.InvalidRequest, "protect", "%v", err)
		}
		clean.Protect = want.Paths()
	}
	return n.voters.Set(call, &clean)
}

// hasLocks reports whether a replica has a lock that a voter must still show.
func (n *Node) hasLocks(runtime string) bool {
	state := n.replicas[runtime]
	if state == nil || state.Header().Locks == 0 {
		return false
	}
	earlier := proto.Now{Wall: n.clock.Wall.Add(-voters.KeepOverdue), Mono: n.clock.Mono - voters.KeepOverdue}
	for record := range state.Claims("") {
		if record.Lock() && !n.grants.Table.Overdue(n.grants.Table.Get(runtime, record.ID), earlier) {
			return true
		}
	}
	return false
}

// withdrew reports whether a journal takes back a proposal that is later than the set in
// force. A runtime that has only the proposal needs that journal to be rid of it.
func (n *Node) withdrew(runtime string) bool {
	state := n.state(runtime)
	return state != nil && !n.voters.Superseded(state.Header().Withdrawn)
}
