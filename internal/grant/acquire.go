package grant

import (
	"cmp"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Claim answers a repeat, renews what the session has, refuses, or acquires.
func (g *Grants) Claim(call *answer.Call, req *proto.ClaimRequest) *proto.Error {
	want, err := claims.NewWant(proto.Address{Runtime: g.peers.Self, Session: req.Session}, req.Paths, req.Mode)
	if err != nil {
		return proto.FieldErrorf(proto.InvalidRequest, "paths", "%v", err)
	}
	if req.Wait > 0 && g.queue.waiting >= proto.MaxWaiters {
		return proto.Errorf(proto.Overloaded, "%d requests are waiting for claims; nothing was written, so ask again shortly, or without wait", proto.MaxWaiters)
	}
	a := asker{call: call, level: round.LevelOf(req.Require), since: g.clock.Mono}
	if req.Wait > 0 {
		a.deadline = a.since + time.Duration(req.Wait)
		// If a release has just come, the next waiter takes its turn first, so that this one queues behind a holder.
		g.ReviewWoken()
	}
	if g.repeat(a, req) {
		return nil
	}
	lock, refusal := g.locks.wanted(want, req.Require)
	if refusal != nil {
		return refusal
	}
	c := g.Table.Same(want)
	if lock && c != nil && c.Held() && !c.Lock() {
		// A lock needs a fence of its own, so it is a new claim beside that one.
		c = nil
	}
	if req.Wait == 0 || c != nil && c.Held() {
		if err := g.rounds.Admit(a.level); err != nil {
			return err
		}
	}
	switch {
	case c == nil:
		return g.acquire(&bid{ttl: ttlOr(req.TTL, proto.DefaultTTL), lock: lock, askers: []asker{a}}, req, want)
	case c.Held():
		return g.renew(call, c, &proto.Event{TTL: ttlOr(req.TTL, c.TTL), Note: req.Note, RequestID: req.RequestID}, req.Require)
	}
	b := g.queue.bids[c]
	if lock {
		if err := g.locks.checkTTL(b.ttl); err != nil {
			return err
		}
		b.lock = true
	}
	if req.RequestID != "" {
		g.emit(c, &proto.Event{Kind: proto.ClaimRenewed, RequestID: req.RequestID})
	}
	g.join(b, a)
	return nil
}

func ttlOr(ttl *proto.Duration, otherwise time.Duration) time.Duration {
	if ttl == nil {
		return otherwise
	}
	return time.Duration(*ttl)
}

// repeat answers a request that was made before, and reports whether it was. One that
// was refused or withdrawn does not count.
func (g *Grants) repeat(a asker, req *proto.ClaimRequest) bool {
	id, found := g.Table.Requested(req.Session, req.RequestID)
	if !found {
		return false
	}
	switch record := g.journal.Queued.Claim(id); {
	case record.End != nil && (record.Fence == 0 || record.End.Reason == proto.ReasonWithdrawn):
		return false
	case record.Fence == 0:
		b := g.queue.bids[g.Table.Get(g.peers.Self, id)]
		b.lock = b.lock || req.Require == proto.RequireMajority && b.claim.Want().Excludes()
		if a.deadline == 0 && g.queue.waiting < proto.MaxWaiters {
			a.deadline = b.lastDeadline()
		}
		g.join(b, a)
	default:
		g.replyAsItStands(a.call, record, a.level)
	}
	return true
}

// acquire writes the claim of a new bid, unless it is sure to be refused.
func (g *Grants) acquire(b *bid, req *proto.ClaimRequest, want claims.Want) *proto.Error {
	if err := g.locks.checkTTL(b.ttl); err != nil && b.lock {
		return err
	}
	if err := g.roomForClaim(); err != nil {
		return err
	}
	var place proto.Stamp
	var blocker *claims.Claim
	if err := g.Search("paths", len(req.Paths), func() {
		// A holder blocks at any place in the queue, so finding one spares the second search.
		blocker = first(g.Table.Blockers(want, claims.EndOfQueue, g.Overdue))
		if (req.Wait > 0 || blocker == nil || !blocker.Held()) && g.Table.HoldsWhole(want) {
			place = claims.PlaceOfPart
			if blocker != nil {
				blocker = first(g.Table.Blockers(want, place, g.Overdue))
			}
		}
	}); err != nil {
		return err
	}
	a, in := b.askers[0], g.weigh(b, blocker, req.Mode, nil)
	if in != nil && in.blocker != nil && req.Wait == 0 {
		a.call.RefuseWhenStored(g.errConflict(g.Table.Blockers(want, cmp.Or(place, claims.EndOfQueue), g.Overdue), false))
		return nil
	}
	if g.rounds.Rejoin() {
		in = g.weigh(b, blocker, req.Mode, nil)
	}
	if in != nil && in.blocker == nil && g.patience(a, in) <= g.clock.Mono {
		a.call.RefuseWhenStored(g.errInactive(in, "no claim was written"))
		return nil
	}
	terms := &proto.Terms{Session: req.Session, Paths: want.Paths(), Mode: req.Mode, Note: req.Note, RequestID: req.RequestID, Place: place}
	if in != nil && in.blocker != nil && place == 0 && g.waitsWithFullLease(b, want) {
		b.fullUntil = g.clock.Mono + fullLeaseFor
	}
	g.open(b, terms, in != nil)
	return nil
}

func (g *Grants) roomForClaim() *proto.Error {
	if g.journal.Queued.CountClaims() >= proto.MaxLiveClaims {
		return proto.Errorf(proto.Overloaded, "this runtime has %d live claims, the most it may have; release some, or claim directories", proto.MaxLiveClaims)
	}
	if g.journal.Queued.WeighClaims() >= proto.MaxLiveClaimBytes {
		return proto.Errorf(proto.Overloaded, "this runtime's live claims hold %d MiB of paths and notes, the most they may; release some, or claim directories", proto.MaxLiveClaimBytes>>20)
	}
	return nil
}
