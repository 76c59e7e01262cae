package sim

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// relay claims paths, has others queue for them, and passes the claim on.
func (t *trial) relay(p *process) {
	req := proto.ClaimRequest{Session: t.session(), Paths: t.paths[:1], TTL: new(proto.Duration(t.longTTL())), Require: t.require(), Wait: proto.Duration(long)}
	t.ask(p, new(req), func(reply node.Reply) {
		granted, ok := reply.Body.(*proto.ClaimReply)
		if !ok {
			return
		}
		for range t.rand.IntN(3) {
			t.soon(pick(t.world, t.hosts...), func(waiter *process) {
				waiting := req
				waiting.Session, waiting.Require = t.session(), t.require()
				t.claimAs(waiter, &waiting)
			})
		}
		t.soon(p.host, func(giver *process) { t.offer(giver, granted.Claim.ID) })
	})
	// Whoever holds the paths may pass them on, or the claim above would wait out the run.
	for _, h := range t.hosts {
		t.soon(h, func(holder *process) {
			if id := t.someClaim(holder, h.name); holder.heads[h.name].state().claims[id].fence != 0 {
				t.offer(holder, id)
			}
		})
	}
}

// soon has a host do something shortly, if it then runs.
func (t *trial) soon(h *host, do func(*process)) {
	t.later(0, pick(t.world, 20*time.Millisecond, 400*time.Millisecond), func() {
		if h.process != nil {
			do(h.process)
		}
	})
}

// offer offers a claim, which is mostly accepted and may be passed on again. The giver may
// change its mind, and a fault may fall between any two steps.
func (t *trial) offer(p *process, id string) {
	if c, live := p.heads[p.name].state().claims[id]; live && !slices.Contains(sessions, c.terms.Session) {
		return // That session would not read the message if it came back.
	}
	to, session := pick(t.world, t.hosts...), t.session()
	req := &proto.HandoverRequest{Claim: id, To: to.name + "/" + session, Require: t.require(), For: new(proto.Duration(pick(t.world, time.Second, long)))}
	t.ask(p, req, func(reply node.Reply) {
		if reply.Err != nil {
			return
		}
		for range pick(t.world, 0, 1, 1, 1, 1, 2) {
			t.soon(to, func(recipient *process) { t.accept(recipient, session, id) })
		}
		if t.chance(0.2) {
			t.soon(p.host, func(giver *process) {
				t.ask(giver, pick[proto.Request](t.world, &proto.HandoverRequest{Claim: id, Cancel: true}, &proto.ReleaseRequest{Claim: id},
					&proto.HandoverRequest{Claim: id, To: t.session()}, &proto.BreakRequest{Claim: id, Session: session, Reason: "why"}), ignore)
			})
		}
	})
}

func (t *trial) accept(p *process, session, id string) {
	t.ask(p, &proto.AcceptRequest{Claim: id, Session: session, TTL: pick(t.world, nil, t.ttl()), Require: t.require()}, func(reply node.Reply) {
		if granted, ok := reply.Body.(*proto.ClaimReply); ok && t.chance(0.6) {
			t.soon(p.host, func(giver *process) { t.offer(giver, granted.Claim.ID) })
		}
	})
	if t.chance(0.25) {
		t.later(0, 80*time.Millisecond, t.fault)
	}
	if t.chance(0.3) {
		t.soon(pick(t.world, t.hosts...), t.claim)
	}
}

// void now and then breaks a claim of a forgotten runtime, and has its paths claimed.
func (t *trial) void(p *process) {
	for _, h := range t.hosts {
		id := t.someClaim(p, h.name)
		if c, live := p.heads[h.name].state().claims[id]; live && t.ledger.forgotten[h.name] && slices.Contains(sessions, c.terms.Session) && t.chance(0.6) {
			t.ask(p, &proto.BreakRequest{Claim: id, Session: t.session(), Reason: "gone", Now: true}, ignore)
			t.soon(pick(t.world, t.hosts...), func(next *process) {
				t.claimAs(next, &proto.ClaimRequest{Session: t.session(), Paths: c.terms.Paths, TTL: t.ttl(), Require: t.require()})
			})
		}
	}
}
