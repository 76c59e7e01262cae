package node

import (
	"cmp"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// maxLateRounds is how many rounds in a row may outlast a claim's own ttl.
const maxLateRounds = 3

// claim answers a repeat, renews what the session has, refuses, or acquires.
func (n *Node) claim(id RequestID, req *proto.ClaimRequest) *proto.Error {
	want, err := claims.NewWant(proto.Address{Runtime: n.config.Name, Session: req.Session}, req.Paths, req.Mode)
	if err != nil {
		return proto.FieldErrorf(proto.InvalidRequest, "paths", "%v", err)
	}
	if req.Wait > 0 && n.queue.patient >= proto.MaxWaiters {
		return proto.Errorf(proto.Overloaded, "%d requests are waiting for claims; nothing was written, so ask again shortly, or without wait", proto.MaxWaiters)
	}
	if n.repeatClaim(id, req) {
		return nil
	}
	c := n.table.Same(want)
	if req.Wait == 0 || c != nil && c.Held() {
		if err := n.requireActive(req.Require); err != nil {
			return err
		}
	}
	switch {
	case c == nil:
		return n.acquire(id, req, want)
	case c.Held():
		n.renew(id, c, &proto.Event{TTL: ttlOr(req.TTL, c.TTL), Note: req.Note, RequestID: req.RequestID}, req.Require)
	default:
		if req.RequestID != "" {
			n.emitFor(c, &proto.Event{Kind: proto.ClaimRenewed, RequestID: req.RequestID})
		}
		n.join(n.queue.bids[c], id, req, 0)
	}
	return nil
}

func ttlOr(ttl *proto.Duration, otherwise time.Duration) time.Duration {
	if ttl == nil {
		return otherwise
	}
	return time.Duration(*ttl)
}

// repeatClaim answers a request that was made before, and reports whether it was.
// One that was refused or withdrawn does not count.
func (n *Node) repeatClaim(id RequestID, req *proto.ClaimRequest) bool {
	claimID, found := n.table.Requested(req.Session, req.RequestID)
	if !found {
		return false
	}
	record := n.own.queued.Claim(claimID)
	switch {
	case record.End != nil && (record.Fence == 0 || record.End.Reason == proto.ReasonWithdrawn):
		return false
	case record.Fence == 0:
		b := n.queue.bids[n.table.Get(n.config.Name, claimID)]
		n.join(b, id, req, b.lastDeadline())
	default:
		n.replyAsItStands(id, record, req.Require)
	}
	return true
}

// replyAsItStands answers with one of our claims, and writes nothing.
func (n *Node) replyAsItStands(id RequestID, record *proto.ClaimRecord, require proto.Require) {
	reply := func(unseen []string) proto.Reply {
		return n.claimReply(cmp.Or(n.own.stored.Claim(record.ID), record), unseen, record.Until)
	}
	if record.Fence == 0 || record.Until == record.Expires() && len(record.Renewals) == 0 {
		n.replyWhenStored(id, func() proto.Reply { return reply(record.UnseenBy) })
		return
	}
	// It was renewed, and the journal says only who saw the grant.
	n.replyAfterRound(id, n.own.lastQueued(), require, func(o outcome) proto.Reply {
		if len(record.UnseenBy) > 0 {
			record = new(*record)
			record.Until = 0
		}
		return reply(n.unconfirmed(o))
	})
}

func (n *Node) acquire(id RequestID, req *proto.ClaimRequest, want claims.Want) *proto.Error {
	if n.own.queued.CountClaims() >= proto.MaxLiveClaims {
		return proto.Errorf(proto.Overloaded, "this runtime has %d live claims, the most it may have; release some, or claim directories", proto.MaxLiveClaims)
	}
	if n.own.queued.WeighClaims() >= proto.MaxLiveClaimBytes {
		return proto.Errorf(proto.Overloaded, "this runtime's live claims hold %d MiB of paths and notes, the most they may; release some, or claim directories", proto.MaxLiveClaimBytes>>20)
	}
	// A holder blocks whatever the place, and finding that out is the cheaper.
	var place proto.Stamp
	var blocker *claims.Claim
	if err := n.search("paths", len(req.Paths), func() {
		blocker = first(n.table.Blockers(want, claims.EndOfQueue, n.overdue))
		if (req.Wait > 0 || blocker == nil || !blocker.Held()) && n.table.HoldsWhole(want) {
			place = claims.HeadOfQueue
			if blocker != nil {
				blocker = first(n.table.Blockers(want, place, n.overdue))
			}
		}
	}); err != nil {
		return err
	}
	a, in := n.newAsker(id, req, 0), n.obstacle(blocker, req.Require, req.Mode, nil)
	if in != nil && in.blocker != nil && req.Wait == 0 {
		n.refuseWhenStored(id, n.errConflict(n.table.Blockers(want, cmp.Or(place, claims.EndOfQueue), n.overdue), false))
		return nil
	}
	if n.own.queued.Header().Left {
		n.announce()
		in = n.obstacle(blocker, req.Require, req.Mode, nil)
	}
	if in != nil && in.blocker == nil && n.patience(a, in) <= n.now.Mono {
		n.refuseWhenStored(id, n.errUnknown(in, "no claim was written"))
		return nil
	}
	b := &bid{require: req.Require, ttl: ttlOr(req.TTL, proto.DefaultTTL)}
	lease := b.ttl
	if in != nil {
		lease = b.waitingTTL()
	}
	b.claim = n.emit(&proto.Event{
		Kind: proto.ClaimAcquired, ID: n.newID("c-", 6), TTL: lease,
		Terms: &proto.Terms{Session: req.Session, Paths: want.Paths(), Mode: req.Mode, Note: req.Note, RequestID: req.RequestID, Place: place},
	})
	n.queue.bids[b.claim] = b
	n.addAsker(b, a)
	if in != nil {
		n.review(b)
	} else {
		n.attempt(b)
	}
	return nil
}

// attempt runs a round for a claim whose lease was just written.
func (n *Node) attempt(b *bid) {
	b.inRound = true
	require := b.require
	n.round(require, func(o outcome) {
		b.inRound = false
		switch c := b.claim; {
		case c.End != nil:
		case o.err != nil:
			n.withdraw(b, o.err)
		case require != b.require:
			// A request that asks for more has joined meanwhile.
			n.retry(b)
		default:
			n.conclude(b, o)
		}
	})
}

// retry renews a waiter and runs a fresh round: what an earlier one showed of
// the other runtimes may no longer be true.
func (n *Node) retry(b *bid) {
	n.emitFor(b.claim, &proto.Event{Kind: proto.ClaimRenewed, TTL: b.ttl})
	n.attempt(b)
}

// conclude grants a claim at the end of its round, unless something is in the way.
func (n *Node) conclude(b *bid, o outcome) {
	c, ignored := b.claim, n.ignoring(o)
	if in := n.obstacleOf(b, ignored, &o); in != nil {
		n.park(b, in, ignored)
		return
	}
	if c.Expired(n.now) {
		// Others may already take the claim for overdue.
		if b.lateRounds++; b.lateRounds < maxLateRounds {
			n.retry(b)
		} else {
			n.withdraw(b, proto.Errorf(proto.Overloaded, "the members take longer to answer than the ttl of %v; "+
				"the claim is withdrawn, so ask again with a longer one", c.TTL))
		}
		return
	}
	askers := n.closeBid(b)
	if c.Terms.Mode != proto.Advisory {
		o.unseen = n.unconfirmed(o)
	}
	n.emitFor(c, &proto.Event{Kind: proto.ClaimHeld, Seen: len(o.seen) + 1, UnseenBy: o.unseen})
	if first(n.table.Rivals(c)) != nil {
		n.watchContest(c)
	}
	granted := promise{stamp: n.own.lastQueued(), until: c.Expires(), unseen: o.unseen}
	n.whenStored(func(err *proto.Error) {
		if err != nil && c.End == nil {
			n.end(c, proto.ReasonWithdrawn, nil)
		}
		for _, a := range askers {
			n.replyHeld(a.id, c, granted, err)
		}
	})
}

// promise is what a round has shown of the lease that was written by stamp.
type promise struct {
	stamp  proto.Stamp
	until  proto.Micros
	unseen []string
}

// replyHeld answers a grant or a renewal that is stored, unless err says otherwise.
func (n *Node) replyHeld(id RequestID, c *claims.Claim, p promise, err *proto.Error) {
	switch {
	case err != nil:
		n.refuse(id, err)
	case c.End != nil:
		n.refuseWhenStored(id, errEnded(c.ClaimRecord))
	case c.ShortenedAfter(p.stamp):
		// Those who confirmed that lease may go by the shorter one, even if a
		// longer has been written since.
		n.reply(id, n.claimReply(c.Stored(), n.tally(n.own.lastStored()).unseen, 0))
	default:
		n.reply(id, n.claimReply(c.Stored(), p.unseen, p.until))
	}
}

// claimReply shows our claim, and promises it until the given time if everyone
// confirmed that lease and nobody contests it.
func (n *Node) claimReply(record *proto.ClaimRecord, unseen []string, until proto.Micros) *proto.ClaimReply {
	reply := &proto.ClaimReply{Claim: n.reader().Show(n.config.Name, record), UnseenBy: append([]string{}, unseen...)}
	if len(unseen) == 0 && reply.Claim.State == proto.Held && record.Terms.Mode != proto.Advisory && until > n.now.Wall && !n.joining() {
		reply.ExclusiveUntil = min(until, record.Expires()).Time()
	}
	return reply
}

// emitFor queues an event about one of our claims.
func (n *Node) emitFor(c *claims.Claim, e *proto.Event) {
	e.ID, e.Session = c.ID, c.Terms.Session
	n.emit(e)
}

// ownClaims returns our live claims, so that they can be changed in turn.
func (n *Node) ownClaims() (own []*claims.Claim) {
	for record := range n.own.queued.Claims("") {
		own = append(own, n.table.Get(n.config.Name, record.ID))
	}
	return own
}
