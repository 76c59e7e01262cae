package grant

import (
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// A waiter needs no fresh round when its turn comes, if its full lease is written and young.
// Whoever confirmed that lease queues behind it, and all that they did earlier is folded.
// A claim that takes another over goes ahead of it only once the waiter's runtime has confirmed that.

// fullLeaseFor is how long a waiter behind a claim of this runtime may keep a long lease.
const fullLeaseFor = time.Second

// waitsWithFullLease reports whether a blocked request may write its whole ttl at once. That is
// so if the death of this runtime would block its paths for about as long anyway: only our own
// claims are in its way, none much shorter, and one of them is held or being granted, and covers it.
func (g *Grants) waitsWithFullLease(b *bid, want claims.Want) (covered bool) {
	if b.lock || b.ttl <= proto.WaitingTTL {
		return false
	}
	verdict := g.Table.Bounded(g.clock.Now, func() {
		for c := range g.Table.Blockers(want, claims.EndOfQueue, func(*claims.Claim) bool { return false }) {
			if c.Runtime != g.peers.Self || c.Held() && !g.outlasts(c, b) || !c.Held() && g.queue.bids[c].ttl+proto.WaitingTTL < b.ttl {
				covered = false
				return
			}
			covered = covered || (c.Held() || g.queue.bids[c].state == inRound) && g.outlasts(c, b) && g.Table.Covers(c, want)
		}
	})
	return covered && verdict == claims.Done
}

// outlasts reports whether a full lease that a bid wrote now would end within a waiter's lease of c's.
func (g *Grants) outlasts(c *claims.Claim, b *bid) bool {
	return c.Leased()+c.TTL+proto.WaitingTTL >= g.clock.Mono+b.ttl
}

// ForgetRounds makes every waiter take a fresh round. It is for when another runtime may have handed
// a claim over: the recipient goes ahead even of waiters that it has confirmed, and its entries may not be here yet.
func (as *Acceptances) ForgetRounds() {
	for _, b := range as.grants.queue.bids {
		b.leased = min(b.leased, b.tried)
	}
}

// keepsRound reports whether the round of a bid's latest lease can decide it.
func (g *Grants) keepsRound(b *bid) bool {
	c := b.claim
	// A client counts its lease from when it asked, and an overdue claim is passed only by a round that asks its owner.
	askedLater := slices.ContainsFunc(b.askers, func(a asker) bool { return a.since > c.Leased() })
	if b.lock || b.acceptance != nil || b.leased <= b.tried || c.TTL != b.ttl || g.clock.Mono-c.Leased() >= c.TTL/10 || g.clock.Wall.Sub(c.At).Abs() >= c.TTL/10 || askedLater {
		return false
	}
	var blocker *claims.Claim
	verdict := g.Table.Bounded(g.clock.Now, func() { blocker = first(g.Table.BlockersOf(c, func(*claims.Claim) bool { return false })) })
	return blocker == nil && verdict == claims.Done
}

// longQueue is how many waiters make it worth pushing their turns to the members together.
const longQueue = 8

// Turns tells when a claim is passing down a long queue within this runtime.
type Turns struct {
	grants *Grants
	// passed is set while entries, since one that did, do nothing but pass claims on and join the queue.
	passed bool
}

// Stored takes an entry of ours.
func (t *Turns) Stored(batch *writer.Batch) {
	g, changes, released, held := t.grants, batch.Changes, 0, 0
	for _, change := range changes {
		switch kind := change.Event.Kind; {
		case kind == proto.ClaimReleased:
			released++
		case kind == proto.ClaimHeld:
			held++
		case change.Claim == nil || g.queue.bids[g.Table.Get(g.peers.Self, change.Claim.ID)] == nil:
			t.passed = false
			return
		}
	}
	t.passed = released == held && len(changes) > 0 && (t.passed || held > 0)
}

// Passing reports whether that is so, and no grant here waits for the members. The next
// holder is one of ours, so none elsewhere waits for the releases either.
func (t *Turns) Passing() bool {
	q := &t.grants.queue
	return t.passed && len(q.bids) >= longQueue && q.inRound == 0
}
