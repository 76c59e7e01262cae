package node

import (
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// request hands a request to its operation. An operation either returns a
// refusal, having written nothing, or sees to the reply itself.
func (n *Node) request(call *answer.Call, body proto.Request) {
	err := body.Clean()
	if err == nil {
		err = n.dispatch(call, body)
	}
	if err != nil {
		call.Refuse(err)
	}
}

func (n *Node) dispatch(call *answer.Call, body proto.Request) *proto.Error {
	if reply, err := n.read(body); reply != nil || err != nil {
		if err == nil {
			call.Reply(reply)
		}
		return err
	}
	switch {
	case n.stopping:
		return proto.Stopping()
	case n.journal.Failure != nil:
		return proto.Errorf(proto.StorageFailed, "nothing was written, because the journal cannot be stored: %v; "+
			"see `meshd doctor`, then ask again", n.journal.Failure)
	case n.calls.Open > inFlightLimit(body):
		return proto.Errorf(proto.Overloaded, "%d requests are under way; nothing was written, so ask again shortly", n.calls.Open-1)
	}
	if done, err := n.dispatchAccess(call, body); done {
		return err
	}
	switch req := body.(type) {
	case *proto.ClaimRequest:
		if req.Slots > 0 {
			return n.pools.Claim(call, req)
		}
		return n.grants.Claim(call, req)
	case *proto.RenewRequest:
		return n.grants.Renew(call, req)
	case *proto.ReleaseRequest:
		return n.grants.Release(call, n.pools.Cancel(req))
	case *proto.BreakRequest:
		return n.breakClaim(call, req)
	case *proto.HandoverRequest:
		return n.grants.Offers.Offer(call, req)
	case *proto.AcceptRequest:
		return n.grants.Acceptances.Accept(call, req)
	case *proto.SessionOpenRequest:
		return n.post.OpenSession(call, req)
	case *proto.TouchRequest:
		return n.post.Touch(call, req, n.grants.RenewSession)
	case *proto.SessionCloseRequest:
		released := n.grants.EndSession(req.Session)
		n.pools.Dismiss(req.Session, proto.Errorf(proto.NotHeld, "the session was closed while it asked for a slot; ask again"))
		n.post.CloseSession(req.Session)
		n.replyWritten(call, released)
	case *proto.SendRequest:
		return n.post.Send(call, req)
	case *proto.FlushRequest:
		n.post.Flush(call, req)
	case *proto.AckRequest:
		n.post.Acknowledge(call, req)
	case *proto.ForgetRequest:
		return n.forget(call, req)
	case *proto.VotersSetRequest:
		return n.setVoters(call, req)
	case *proto.VotersForceRequest:
		return n.voters.Force(call, req)
	case *proto.LeaveRequest:
		n.leave(call)
	case *Record:
		n.record(call, req)
	case *Report:
		n.report(call, req)
	default:
		return proto.Errorf(proto.InvalidRequest, "%s is not answered by the core", body.Subject())
	}
	return nil
}

// inFlightLimit leaves room for what frees paths, however many ask for them.
func inFlightLimit(body proto.Request) int {
	if proto.IsUpkeep(body) {
		return 2 * proto.MaxInFlight
	}
	return proto.MaxInFlight
}

// read answers a request that writes nothing. It returns neither reply nor
// error for any other.
func (n *Node) read(body proto.Request) (proto.Reply, *proto.Error) {
	switch req := body.(type) {
	case *proto.GetRequest:
		return n.get(req)
	case *proto.CheckRequest:
		return n.check(req)
	case *proto.StateRequest:
		return n.meshState(req)
	case *proto.SessionsRequest:
		return n.sessions(req)
	case *proto.DoctorRequest:
		return n.doctor(), nil
	case *proto.VotersRequest:
		return n.voters.Show(), nil
	case *proto.InvitesRequest:
		return n.access.Invites(), nil
	case *proto.PendingRequest:
		return n.post.Pending(req)
	case *proto.SentRequest:
		return n.post.Sent(req)
	}
	return nil, nil
}

// replyWritten answers a write that has no other result.
func (n *Node) replyWritten(call *answer.Call, released int) {
	stamp := n.journal.LastQueued()
	n.rounds.ReplyAfter(call, stamp, round.Linked, func(round.Outcome) proto.Reply {
		// The write itself may have changed who is a member.
		o := round.Tally(n.peers, stamp)
		return &proto.WriteReply{Released: released, SeenBy: o.Seen, UnseenBy: o.Unseen}
	})
}
