package sim

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

var sessions = []string{"s1", "s2"}

// long is a ttl or a wait that outlasts any run.
const long = time.Hour

func ignore(node.Reply) {}

func (t *trial) chooseRequests() {
	claims := []func(*trial, *process){(*trial).claim, (*trial).claim, (*trial).claim, (*trial).claim, (*trial).renew, (*trial).release, (*trial).read}
	messages := []func(*trial, *process){(*trial).post, (*trial).post, (*trial).post, (*trial).openSession, (*trial).openSession, (*trial).collect}
	t.requests = pick(t.world, claims, append(claims, (*trial).report), slices.Concat(claims, messages), append(messages, (*trial).claim))
	if t.chance(0.15) {
		t.requests = append(t.requests, slices.Repeat([]func(*trial, *process){(*trial).claimSlot}, len(t.requests))...)
	}
	if t.chance(0.3) || t.voting && t.chance(0.4) {
		t.requests = append(t.requests, slices.Repeat([]func(*trial, *process){(*trial).relay}, 5)...)
	}
}

func (t *trial) request() {
	if p := pick(t.world, t.hosts...).process; p != nil {
		pick(t.world, t.requests...)(t, p)
		t.later(0, 2*time.Second, func() { t.soon(p.host, t.void) })
	}
}

func (t *trial) session() string        { return pick(t.world, sessions...) }
func (t *trial) require() proto.Require { return pick(t.world, t.requires...) }

func (t *trial) ttl() *proto.Duration {
	return new(proto.Duration(pick(t.world, time.Second, time.Second, 2*time.Second, t.longTTL(), t.longTTL())))
}

// longTTL is mostly one that a lock may have, if the trial has voters.
func (t *trial) longTTL() time.Duration {
	if t.voting && t.chance(0.9) {
		return longestLock
	}
	return long
}

// requestID returns none, or one of a few, so that some requests are repeats.
func (t *trial) requestID(kind string) string {
	return when(t.chance(0.3), kind+strconv.Itoa(t.rand.IntN(2)))
}

// swell adds some seconds of a thin wire's time to p's journal, in entries that
// leave no large state behind.
func (t *trial) swell(p *process) {
	for i := range 4 + t.rand.IntN(12) {
		t.ask(p, &proto.ClaimRequest{
			Session: "bulk", Paths: []string{"bulk"}, Mode: proto.Advisory, Require: proto.RequireLocal,
			TTL: new(proto.Duration(proto.MinTTL)), Note: strings.Repeat(strconv.Itoa(i%10), proto.MaxNoteBytes),
		}, ignore)
	}
}

func (t *trial) claim(p *process) {
	req := &proto.ClaimRequest{
		Session: t.session(), Paths: []string{pick(t.world, t.paths...)}, TTL: t.ttl(), Require: t.require(),
		Mode: pick(t.world, proto.Exclusive, proto.Exclusive, proto.Exclusive, proto.Exclusive, proto.Shared, proto.Shared, proto.Advisory),
		Wait: proto.Duration(pick(t.world, 0, 0, 0, time.Second, long, long)),
	}
	if t.chance(0.1) {
		req.Paths = append(req.Paths, pick(t.world, t.paths...))
	}
	t.claimAs(p, req)
}

// claimAs makes a claim, and goes on as a worker might once it is granted.
func (t *trial) claimAs(p *process, req *proto.ClaimRequest) {
	// Requests for slots do not join each other, so only those that require the same share an id.
	req.RequestID = t.requestID("claim" + when(req.Slots > 0, string(req.Require)))
	t.ask(p, req, func(reply node.Reply) {
		granted, ok := reply.Body.(*proto.ClaimReply)
		if !ok {
			return
		}
		t.later(0, 1500*time.Millisecond, func() {
			switch again := p.process; {
			case again == nil:
			case t.chance(0.3):
				t.ask(again, &proto.ReleaseRequest{Claim: granted.Claim.ID, Require: t.require()}, ignore)
			case t.chance(0.4):
				t.ask(again, &proto.RenewRequest{Claim: granted.Claim.ID, TTL: t.ttl(), Require: t.require()}, ignore)
			case t.chance(0.2):
				part := *req
				part.Paths, part.Slots = []string{req.Paths[0] + "/x"}, 0
				t.claimAs(again, &part)
			case t.chance(0.25):
				t.offer(again, granted.Claim.ID)
			}
		})
	})
}

// someClaim returns the id of a live claim in a journal that p has, or none.
func (t *trial) someClaim(p *process, runtime string) string {
	ids := slices.Sorted(maps.Keys(p.heads[runtime].state().claims))
	if len(ids) == 0 {
		return "c-none"
	}
	return pick(t.world, ids...)
}

func (t *trial) renew(p *process) {
	t.ask(p, &proto.RenewRequest{Claim: t.someClaim(p, p.name), TTL: t.ttl(), Require: t.require()}, ignore)
}

func (t *trial) release(p *process) {
	if t.chance(0.15) {
		t.breakClaim(p)
		return
	}
	if t.chance(0.2) {
		t.ask(p, &proto.SessionCloseRequest{Session: t.session()}, ignore)
		return
	}
	t.ask(p, &proto.ReleaseRequest{Claim: t.someClaim(p, p.name), Require: t.require()}, ignore)
}

// breakClaim spares the sessions that read no messages, since a break is one.
func (t *trial) breakClaim(p *process) {
	runtime := pick(t.world, t.hosts...).name
	id := t.someClaim(p, runtime)
	if c, live := p.heads[runtime].state().claims[id]; !live || slices.Contains(sessions, c.terms.Session) {
		t.ask(p, &proto.BreakRequest{Claim: id, Session: t.session(), Reason: "why", Now: t.chance(0.3)}, ignore)
	}
}

func (t *trial) read(p *process) {
	t.ask(p, pick[proto.Request](t.world,
		&proto.GetRequest{Claim: t.someClaim(p, pick(t.world, t.hosts...).name)},
		&proto.CheckRequest{Session: t.session(), Paths: []string{pick(t.world, t.paths...)}},
		&proto.StateRequest{}, &proto.DoctorRequest{}), ignore)
}

func (t *trial) post(p *process) {
	req := &proto.SendRequest{
		Session: t.session(), To: pick(t.world, t.hosts...).name + "/" + t.session(),
		Body: "text " + strconv.Itoa(int(t.lastRequest)), Require: t.require(),
	}
	req.RequestID = t.requestID("send")
	t.ask(p, req, ignore)
}

func (t *trial) openSession(p *process) {
	t.ask(p, &proto.SessionOpenRequest{Session: t.session(), Delivery: pick(t.world, proto.AutoInject, proto.AutoInject, proto.ManualFlush)}, ignore)
}

// collect flushes a session, or reads what it is owed and acknowledges one.
func (t *trial) collect(p *process) {
	session := t.session()
	if t.chance(0.5) {
		t.ask(p, &proto.FlushRequest{Session: session}, ignore)
		return
	}
	t.ask(p, &proto.PendingRequest{Session: session}, func(reply node.Reply) {
		if page, ok := reply.Body.(*proto.MessagesReply); ok && len(page.Messages) > 0 {
			t.ask(p, &proto.AckRequest{Session: session, IDs: []string{pick(t.world, page.Messages...).ID}}, ignore)
		}
	})
}
