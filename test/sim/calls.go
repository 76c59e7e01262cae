package sim

import (
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// call is a client's request.
type call struct {
	id   node.RequestID
	body proto.Request
	// then takes the reply. The simulator's own reads have none.
	then func(node.Reply)

	// takenAt is when the core took it, and view what the core showed just before.
	takenAt time.Duration
	view    *proto.StateReply
}

func (c *call) request() node.Request { return node.Request{ID: c.id, Body: c.body} }

// ttl returns the ttl that was asked for, or the least that it can have been.
func (c *call) ttl() time.Duration {
	var ttl *proto.Duration
	switch req := c.body.(type) {
	case *proto.ClaimRequest:
		ttl = req.TTL
	case *proto.RenewRequest:
		ttl = req.TTL
	}
	if ttl == nil {
		return proto.MinTTL
	}
	return time.Duration(*ttl)
}

func (w *world) newCall(p *process, body proto.Request, then func(node.Reply)) *call {
	w.lastRequest++
	c := &call{id: w.lastRequest, body: body, then: then}
	p.calls[c.id] = c
	return c
}

// ask makes a request of a running process.
func (w *world) ask(p *process, body proto.Request, then func(node.Reply)) {
	c := w.newCall(p, body, then)
	w.noteRequest(p.host, c)
	if ack, ok := body.(*proto.AckRequest); ok {
		for _, id := range ack.IDs {
			w.ledger.received[id] = true
		}
	}
	w.give(p, c.request())
}

func (w *world) answer(p *process, reply node.Reply) {
	c := p.calls[reply.ID]
	if c == nil || (reply.Body == nil) == (reply.Err == nil) {
		w.fail(oneReply, "%s gives request %d the reply %+v", p.label, reply.ID, reply)
	}
	delete(p.calls, reply.ID)
	if c.then != nil {
		w.noteReply(p.host, c, reply)
	}
	w.checkReply(p, c, reply)
	if c.then != nil {
		c.then(reply)
	}
}

func (w *world) checkReply(p *process, c *call, reply node.Reply) {
	switch body := reply.Body.(type) {
	case nil:
		w.countRefusal(reply.Err)
		for _, shown := range reply.Err.Conflicts {
			if shown.Runtime != p.name && w.ledger.leases[claimKey{shown.Runtime, shown.ID}] == nil {
				w.fail(storedFirst, "%s refuses a claim because of %s", p.label, shown.ID)
			}
		}
	case *proto.ClaimReply:
		w.checkClaimReply(p, c, body)
		w.checkSlot(p, c, body)
	case *proto.SendReply:
		w.checkSendReply(p, c, body)
	case *proto.StateReply:
		w.checkView(p, body)
	case *proto.GetReply:
		w.checkShown(p, &body.Claim)
	case *proto.CheckReply:
		for i := range body.Conflicts {
			w.checkShown(p, &body.Conflicts[i])
		}
	case *proto.MessagesReply:
		if req, ok := c.body.(*proto.PendingRequest); ok {
			w.checkPending(p, req.Session, body)
		}
	}
}
