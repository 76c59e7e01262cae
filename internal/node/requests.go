package node

import (
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/proto"
)

// request hands a request to its operation. An operation either returns a
// refusal, having written nothing, or sees to the reply itself.
func (n *Node) request(id RequestID, body proto.Request) {
	n.inFlight++
	err := body.Clean()
	if err == nil {
		err = n.dispatch(id, body)
	}
	if err != nil {
		n.refuse(id, err)
	}
}

func (n *Node) dispatch(id RequestID, body proto.Request) *proto.Error {
	if reply, err := n.read(body); reply != nil || err != nil {
		if err == nil {
			n.reply(id, reply)
		}
		return err
	}
	switch {
	case n.stopping:
		return proto.Stopping()
	case n.own.failure != nil:
		return proto.Errorf(proto.StorageFailed, "nothing was written, because the journal cannot be stored: %v; "+
			"see `meshd doctor`, then ask again", n.own.failure)
	case n.inFlight > inFlightLimit(body):
		return proto.Errorf(proto.Overloaded, "%d requests are under way; nothing was written, so ask again shortly", n.inFlight-1)
	}
	switch req := body.(type) {
	case *proto.ClaimRequest:
		return n.claim(id, req)
	case *proto.RenewRequest:
		return n.renewByID(id, req)
	case *proto.ReleaseRequest:
		return n.release(id, req)
	case *proto.SessionOpenRequest:
		return n.openSession(id, req)
	case *proto.SessionCloseRequest:
		n.closeSession(id, req)
	case *proto.SendRequest:
		return n.send(id, req)
	case *proto.FlushRequest:
		n.flush(id, req)
	case *proto.AckRequest:
		n.ack(id, req)
	case *proto.ForgetRequest:
		return n.forget(id, req)
	case *proto.LeaveRequest:
		n.leave(id)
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
	case *proto.DoctorRequest:
		return n.doctor(), nil
	case *proto.PendingRequest:
		return n.pending(req)
	case *proto.SentRequest:
		return n.sent(req)
	}
	return nil, nil
}

func (n *Node) reply(id RequestID, body proto.Reply) {
	n.inFlight--
	n.out.Replies = append(n.out.Replies, Reply{ID: id, Body: body})
}

func (n *Node) refuse(id RequestID, err *proto.Error) {
	n.inFlight--
	n.out.Replies = append(n.out.Replies, Reply{ID: id, Err: err})
}

// refuseWhenStored holds back a refusal that rests on queued events.
func (n *Node) refuseWhenStored(id RequestID, refusal *proto.Error) {
	n.whenStored(func(err *proto.Error) {
		if err == nil {
			err = refusal
		}
		n.refuse(id, err)
	})
}

// replyWhenStored answers with what body returns once all that is queued is stored.
func (n *Node) replyWhenStored(id RequestID, body func() proto.Reply) {
	n.whenStored(func(err *proto.Error) {
		if err != nil {
			n.refuse(id, err)
			return
		}
		n.reply(id, body())
	})
}

// replyAfterRound answers a write that stands whoever confirms it, once our
// events up to stamp are stored and their round has ended.
func (n *Node) replyAfterRound(id RequestID, stamp proto.Stamp, require proto.Require, body func(outcome) proto.Reply) {
	n.roundFor(stamp, require, func(o outcome) {
		switch {
		case o.err != nil:
			n.refuseWhenStored(id, o.err)
		case stamp <= n.own.lastStored():
			n.reply(id, body(o))
		default:
			n.replyWhenStored(id, func() proto.Reply { return body(o) })
		}
	})
}

// requireActive refuses a write that requires all members while one is away.
func (n *Node) requireActive(require proto.Require) *proto.Error {
	if require != proto.RequireAll {
		return nil
	}
	if away := n.away(); len(away) > 0 {
		return n.errNotActive(away, "nothing was written")
	}
	return nil
}

func (n *Node) away() (names []string) {
	for m := range n.mesh.Members() {
		if n.mesh.Away(m) {
			names = append(names, m.Name())
		}
	}
	return names
}

func (n *Node) errNotActive(missing []string, consequence string) *proto.Error {
	names := prose.Names(missing)
	cause, remedy := names+" did not answer", "queue with wait, or `meshd forget` a runtime that is gone for good"
	active, reason := n.mesh.Active()
	switch {
	case active:
		reason = proto.MemberAway
		if len(n.away()) == 0 {
			cause, remedy = names+" did not confirm in time", "queue with wait, see `meshd doctor` there"
		}
	case reason == proto.Paused:
		cause, remedy = "links are paused, so "+names+" cannot confirm", "run `meshd link resume`"
	default:
		cause, remedy = "no link is ready, so "+names+" cannot confirm", "see `meshd status` for the links"
	}
	err := proto.Errorf(proto.NotActive, "require is all, but %s; %s; %s, or ask again with require linked", cause, consequence, remedy)
	err.Reason = reason
	return err
}

func errUnstored(cause error) *proto.Error {
	return proto.Errorf(proto.StorageFailed, "the write could not be stored: %v; a new claim is withdrawn, and any other "+
		"write may yet take effect; see `meshd doctor`, then ask again", cause)
}
