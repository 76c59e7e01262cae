package node

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// overdueRetry is the pause between the rounds of a waiter whose blocker is
// overdue while its owner answers.
const overdueRetry = 500 * time.Millisecond

// unknownRetry is how often a claim that waits for a member or for entries looks again.
const unknownRetry = 100 * time.Millisecond

// queue holds our claims that are not yet granted. Their order is not here but
// in their stamps, where every runtime sees the same one.
type queue struct {
	bids map[*claims.Claim]*bid
	// parked holds the bids that sleep until a claim changes.
	parked map[*claims.Claim][]*bid
	woken  []*bid
	// patient counts the askers that are willing to wait.
	patient int
}

// bid is one such claim. It is in a round, parked behind a blocker, or woken.
type bid struct {
	claim   *claims.Claim
	require proto.Require
	// ttl is the lease that was asked for. While parked, the claim has a shorter one.
	ttl    time.Duration
	askers []asker

	inRound    bool
	lateRounds int
	blocker    *claims.Claim
	timer      *timer
}

// asker is a request that is answered when a bid is decided.
type asker struct {
	id RequestID
	// since is when it was made, and deadline is zero for a request without wait.
	since, deadline time.Duration
}

func (b *bid) waitingTTL() time.Duration { return min(b.ttl, proto.WaitingTTL) }

func (b *bid) lastDeadline() (last time.Duration) {
	for _, a := range b.askers {
		last = max(last, a.deadline)
	}
	return last
}

func (n *Node) newAsker(id RequestID, req *proto.ClaimRequest, deadline time.Duration) asker {
	if req.Wait > 0 {
		deadline = n.now.Mono + time.Duration(req.Wait)
	}
	return asker{id, n.now.Mono, deadline}
}

func (n *Node) addAsker(b *bid, a asker) {
	if a.deadline != 0 {
		n.queue.patient++
	}
	b.askers = append(b.askers, a)
}

// join adds a request for a claim that already waits. The strictest request
// decides what the claim requires.
func (n *Node) join(b *bid, id RequestID, req *proto.ClaimRequest, deadline time.Duration) {
	if req.Require == proto.RequireAll || b.require == proto.RequireLocal {
		b.require = req.Require
	}
	if n.queue.patient >= proto.MaxWaiters {
		deadline = 0
	}
	n.addAsker(b, n.newAsker(id, req, deadline))
	n.wake(b)
}

// park lets a bid sleep until its obstacle may have gone, its own lease needs
// renewing, or an asker has waited long enough. Without askers it is withdrawn.
func (n *Node) park(b *bid, in *obstacle, ignored func(*claims.Claim) bool) {
	if !n.dismissImpatient(b, in, ignored) {
		return
	}
	c := b.claim
	if n.now.Mono >= c.Leased()+c.TTL/2 || c.Expired(n.now) || c.TTL > b.waitingTTL() {
		n.emitFor(c, &proto.Event{Kind: proto.ClaimRenewed, TTL: b.waitingTTL()})
	}
	at := n.now.Mono + unknownRetry
	if in.blocker != nil {
		if at = n.table.OverdueAt(in.blocker, n.now); at <= n.now.Mono {
			at = n.now.Mono + overdueRetry
		}
	}
	at = min(at, c.Leased()+c.TTL/2)
	for _, a := range b.askers {
		at = min(at, n.patience(a, in))
	}
	b.blocker, b.lateRounds, b.timer = in.blocker, 0, n.timers.at(at, func() { n.wake(b) })
	n.queue.parked[in.blocker] = append(n.queue.parked[in.blocker], b)
}

// unpark reports whether b was parked.
func (n *Node) unpark(b *bid) bool {
	if b.timer == nil {
		return false
	}
	parked := n.queue.parked
	if parked[b.blocker] = slices.DeleteFunc(parked[b.blocker], func(other *bid) bool { return other == b }); len(parked[b.blocker]) == 0 {
		delete(parked, b.blocker)
	}
	n.timers.stop(b.timer)
	b.blocker, b.timer = nil, nil
	return true
}

// wake has a parked bid reviewed at the end of the step, when all that arrived
// together has been folded.
func (n *Node) wake(b *bid) {
	if n.unpark(b) {
		n.queue.woken = append(n.queue.woken, b)
	}
}

func (n *Node) wakeBehind(blocker *claims.Claim) {
	bids := n.queue.parked[blocker]
	delete(n.queue.parked, blocker)
	for _, b := range bids {
		n.wake(b)
	}
}

func (n *Node) wakeAll() {
	for _, b := range n.allBids() {
		n.wake(b)
	}
}

func (n *Node) allBids() []*bid {
	return slices.SortedFunc(maps.Values(n.queue.bids), func(a, b *bid) int { return cmp.Compare(a.claim.Stamp, b.claim.Stamp) })
}

// reviewWoken reviews the bids that were woken, and reports whether there were any.
func (n *Node) reviewWoken() bool {
	woken := n.queue.woken
	n.queue.woken = nil
	for _, b := range woken {
		if b.claim.End == nil {
			n.review(b)
		}
	}
	return len(woken) > 0
}

// review starts a round for a bid that only overdue claims block, or parks it.
func (n *Node) review(b *bid) {
	if in := n.obstacleOf(b, n.overdue, nil); in != nil {
		n.park(b, in, n.overdue)
	} else {
		n.retry(b)
	}
}

// dismissImpatient refuses the askers of a blocked bid that will wait no longer,
// and reports whether any is left. If none is, the claim is withdrawn.
func (n *Node) dismissImpatient(b *bid, in *obstacle, ignored func(*claims.Claim) bool) bool {
	impatient := func(a asker) bool { return n.patience(a, in) <= n.now.Mono }
	if n.stopping {
		n.withdraw(b, proto.Stopping())
		return false
	}
	if !slices.ContainsFunc(b.askers, impatient) {
		return true
	}
	var refusal *proto.Error
	switch {
	case in.blocker == nil:
		refusal = n.errUnknown(in, "the claim is not granted")
	case !in.blocker.Held() && claims.CompareQueue(in.blocker, b.claim) > 0:
		refusal = n.errConflict(n.perhapsGranted(b.claim, ignored), b.lastDeadline() != 0)
	default:
		refusal = n.errConflict(n.table.BlockersOf(b.claim, ignored), b.lastDeadline() != 0)
	}
	if !slices.ContainsFunc(b.askers, func(a asker) bool { return !impatient(a) }) {
		n.withdraw(b, refusal)
		return false
	}
	b.askers = slices.DeleteFunc(b.askers, func(a asker) bool {
		if impatient(a) {
			n.dropAsker(a)
			n.refuseWhenStored(a.id, refusal)
		}
		return impatient(a)
	})
	return true
}

func (n *Node) dropAsker(a asker) {
	if a.deadline != 0 {
		n.queue.patient--
	}
}

// closeBid takes a bid out of the queue, and returns who must be answered.
func (n *Node) closeBid(b *bid) []asker {
	n.unpark(b)
	delete(n.queue.bids, b.claim)
	for _, a := range b.askers {
		n.dropAsker(a)
	}
	return b.askers
}

// withdraw ends a claim that will not be granted, and refuses its askers.
func (n *Node) withdraw(b *bid, refusal *proto.Error) {
	askers := n.closeBid(b)
	n.end(b.claim, proto.ReasonWithdrawn, nil)
	// A loser is answered once the others know that it has withdrawn. Otherwise
	// its ghost could refuse the next request that its caller causes elsewhere.
	require := proto.RequireLocal
	if refusal.Code == proto.ClaimConflict && b.require != proto.RequireLocal {
		require = proto.RequireLinked
	}
	n.round(require, func(outcome) {
		for _, a := range askers {
			n.refuseWhenStored(a.id, refusal)
		}
	})
}

// refuseWaiters withdraws every claim that is not in a round.
func (n *Node) refuseWaiters(refusal *proto.Error) {
	for _, b := range n.allBids() {
		if !b.inRound {
			n.withdraw(b, refusal)
		}
	}
}
