package grant

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

const (
	// A parked bid looks again after overdueRetry if its blocker is overdue while that
	// one's owner answers, and after gapRetry if it waits for a member or for entries.
	overdueRetry = 500 * time.Millisecond
	gapRetry     = 100 * time.Millisecond
	// maxLateRounds is how many rounds in a row may outlast a claim's own ttl.
	maxLateRounds = 3
)

// state says what a bid is waiting for.
type state int

const (
	// woken is to be reviewed in this step. Every bid begins so, unless it begins as accepting.
	woken state = iota
	// inRound has its full lease written, and waits for the members to confirm that.
	inRound
	// parked has a short lease, and sleeps until its obstacle may have gone.
	parked
	// accepting takes over another claim, and waits for its holder to let go.
	accepting
	// closed is granted, withdrawn or released.
	closed
)

// moves lists the states that may follow each.
var moves = [...][]state{
	woken:     {inRound, parked, closed},
	inRound:   {inRound, parked, closed},
	parked:    {woken, closed},
	accepting: {woken, closed},
	closed:    {},
}

// bid is one of our claims that is not yet granted.
type bid struct {
	state state
	claim *claims.Claim
	// ttl is the lease that was asked for.
	ttl        time.Duration
	askers     []asker
	lateRounds int
	// lock says that most voters must confirm it.
	lock bool
	// leased is the event of its latest lease, and tried that of its last round.
	leased, tried proto.Stamp
	// fullUntil is until when it may wait with its full lease.
	fullUntil time.Duration
	// acceptance is set if it takes over another session's claim.
	acceptance *acceptance
	// A parked bid has a timer, and a blocker unless it waits for a gap. An accepting one has a timer after its round.
	blocker *claims.Claim
	timer   *clock.Timer
}

// asker is a request that is answered when a bid is decided.
type asker struct {
	call  *answer.Call
	level round.Level
	// since is when it was made, and deadline is zero for a request without wait.
	since, deadline time.Duration
}

// queue holds the bids. Their order is not here but in their stamps, where every
// runtime sees the same one.
type queue struct {
	bids map[*claims.Claim]*bid
	// parked has the parked bids by blocker, and woken those to review.
	parked map[*claims.Claim][]*bid
	woken  []*bid
	// waiting counts the askers with a deadline.
	waiting int
	// inRound counts the bids in that state.
	inRound int
}

func (b *bid) waitingTTL() time.Duration { return min(b.ttl, proto.WaitingTTL) }

// level returns what the strictest asker requires.
func (b *bid) level() (level round.Level) {
	for _, a := range b.askers {
		level = max(level, a.level)
	}
	if b.lock {
		return max(level, round.Majority)
	}
	return level
}

func (b *bid) lastDeadline() (last time.Duration) {
	for _, a := range b.askers {
		last = max(last, a.deadline)
	}
	return last
}

// count adds some askers to those that wait, or with a sign of -1 takes them off.
func (q *queue) count(sign int, askers ...asker) {
	for _, a := range askers {
		if a.deadline != 0 {
			q.waiting += sign
		}
	}
}

// move is the one place where a bid's state changes.
func (g *Grants) move(b *bid, to state) {
	assert.That(slices.Contains(moves[b.state], to), "a bid makes only the moves in its table")
	q := &g.queue
	if b.state == parked {
		if q.parked[b.blocker] = slices.DeleteFunc(q.parked[b.blocker], func(other *bid) bool { return other == b }); len(q.parked[b.blocker]) == 0 {
			delete(q.parked, b.blocker)
		}
		b.blocker = nil
	}
	if b.state == inRound {
		q.inRound--
	}
	g.clock.Stop(b.timer)
	b.timer = nil
	switch b.state = to; to {
	case woken:
		q.woken = append(q.woken, b)
	case parked:
		q.parked[b.blocker] = append(q.parked[b.blocker], b)
	case closed:
		delete(q.bids, b.claim)
		q.count(-1, b.askers...)
	case inRound:
		q.inRound++
	case accepting:
	}
}

// open writes a new claim. One that is known to be blocked is parked without a round.
func (g *Grants) open(b *bid, terms *proto.Terms, blocked bool) {
	e := &proto.Event{TTL: b.ttl, Terms: terms, Attempt: b.lock && !blocked, Early: !blocked && g.Early.mayMark(b)}
	if e.Early {
		g.Early.marked = b
	}
	if blocked && b.fullUntil == 0 {
		e.TTL = b.waitingTTL()
	}
	if g.enter(b, e); blocked {
		g.review(b)
	} else {
		g.attempt(b)
	}
}

// enter writes the acquisition of a bid's claim.
func (g *Grants) enter(b *bid, e *proto.Event) {
	e.Kind, e.ID = proto.ClaimAcquired, g.journal.NewID("c-", 6)
	b.claim = g.Table.Queued(g.journal.Emit(e), g.clock.Now)
	g.queue.bids[b.claim], b.leased = b, e.Stamp
	g.queue.count(1, b.askers...)
}

// join adds a request for a claim that already waits.
func (g *Grants) join(b *bid, a asker) {
	b.askers = append(b.askers, a)
	g.queue.count(1, a)
	g.wake(b)
}

// review starts a round for a woken bid that only overdue claims block, or parks it.
func (g *Grants) review(b *bid) {
	if err := cmp.Or(g.Acceptances.lost(b), g.locks.raise(b)); err != nil {
		g.withdraw(b, err)
		return
	}
	// A member that it needs and that has yet to confirm its last round would let the next
	// time out too. The bid would then keep its full lease for as long as it waits.
	var last *round.Outcome
	if missing := b.level().Missing(g.peers, new(round.Tally(g.peers, b.tried))); len(missing) > 0 {
		last = &round.Outcome{Unseen: missing}
	}
	ignored := g.Overdue
	if b.lock {
		ignored = g.locks.abandoned
	}
	switch in := g.obstacle(b, ignored, last); {
	case in != nil:
		g.park(b, in, ignored)
	case g.keepsRound(b):
		g.attempt(b)
	default:
		g.retry(b)
	}
}

// retry writes a bid's full lease and runs a fresh round: what an earlier one showed
// of the other runtimes may no longer be true.
func (g *Grants) retry(b *bid) {
	g.emit(b.claim, &proto.Event{Kind: proto.ClaimRenewed, TTL: b.ttl, Attempt: b.lock})
	b.leased = g.journal.LastQueued()
	g.attempt(b)
}

// attempt runs the round of a bid's full lease.
func (g *Grants) attempt(b *bid) {
	g.move(b, inRound)
	level := b.level()
	b.tried, b.fullUntil = b.leased, 0
	if !b.lock {
		g.rounds.BeginAt(b.tried, level, func(o round.Outcome) { g.conclude(b, level, o, g.clock.Now) })
		return
	}
	// Votes say nothing of renewals that came after them, so leases are judged as of now.
	written := g.clock.Now
	g.locks.poll(level, func() {}, func(o round.Outcome, short *voters.Shortfall) {
		if short != nil && b.state != closed && g.Acceptances.lost(b) == nil {
			g.park(b, &obstacle{short: short}, g.Overdue)
		} else {
			g.conclude(b, level, o, written)
		}
	})
}

// conclude decides a bid at the end of a round that ran at some level. It passes over
// the claims that were overdue at a time.
func (g *Grants) conclude(b *bid, level round.Level, o round.Outcome, at proto.Now) {
	if b.state == closed {
		return
	}
	switch err := cmp.Or(o.Err, g.Acceptances.lost(b), g.locks.raise(b)); {
	case err != nil:
		g.withdraw(b, err)
		return
	case level != b.level() || b.lock != b.claim.Lock():
		// A stricter request has joined meanwhile, or the paths have become protected.
		g.retry(b)
		return
	}
	ignored := g.ignoring(o, at)
	switch in := g.obstacle(b, ignored, &o); {
	case in != nil:
		g.park(b, in, ignored)
	case !b.claim.Expired(g.clock.Now) && (!b.lock || g.locks.fence(b)):
		g.grant(b, o)
	case b.lateRounds < maxLateRounds-1:
		// The round outlasted the lease, so others may already take the claim for overdue,
		// or it outlasted the stamps that a lock had reserved.
		b.lateRounds++
		g.retry(b)
	default:
		g.withdraw(b, proto.Errorf(proto.Overloaded, "the members take longer to answer than the ttl of %v; "+
			"the claim is withdrawn, so ask again with a longer one", b.ttl))
	}
}

func (g *Grants) grant(b *bid, o round.Outcome) {
	c := b.claim
	assert.That(b.state == inRound && c.TTL == b.ttl, "a claim is granted by a round for its full lease")
	if c.Terms.Mode != proto.Advisory {
		o.Unseen = g.rounds.Unconfirmed(o)
	}
	if g.Early.allows(b, o) {
		g.Early.grant(b, o)
		return
	}
	g.move(b, closed)
	held := &proto.Event{Kind: proto.ClaimHeld, Seen: len(o.Seen) + 1, UnseenBy: o.Unseen}
	if b.lock {
		held.Seen, held.Locked = proto.SeenByMajority, c.Expires()
		c.Confirm(c.Leased() + c.TTL)
	}
	g.emit(c, held)
	if first(g.Table.Rivals(c)) != nil {
		g.watchContest(c)
	}
	granted := promise{stamp: g.journal.LastQueued(), until: c.Expires(), unseen: o.Unseen}
	g.journal.WhenStored(func(err *proto.Error) {
		if err != nil && c.End == nil {
			g.end(c, ending{reason: proto.ReasonWithdrawn})
		}
		for _, a := range b.askers {
			g.replyHeld(a.call, c, granted, err)
		}
	})
}

// park lets a bid sleep until its obstacle may have gone, its own lease needs renewing,
// or an asker has waited long enough. If no asker will wait, it is withdrawn instead.
func (g *Grants) park(b *bid, in *obstacle, ignored func(*claims.Claim) bool) {
	if refusal := g.dismissImpatient(b, in, ignored); refusal != nil {
		g.withdraw(b, refusal)
		return
	}
	c, now := b.claim, g.clock.Now
	// One that takes over a lock stays an attempt, or the votes would no longer name it.
	yields := c.Lock() && b.acceptance == nil
	if yields {
		// The renewal below ends its attempt, which earlier claims may be waiting for.
		g.wakeBehind(c)
	}
	staysFull := now.Mono < b.fullUntil && in.blocker != nil && in.blocker.Runtime == g.peers.Self
	if now.Mono >= c.Leased()+c.TTL/2 || c.Expired(now) || c.TTL > b.waitingTTL() && !staysFull || yields {
		g.emit(c, &proto.Event{Kind: proto.ClaimRenewed, TTL: b.waitingTTL(), Attempt: c.Lock() && !yields})
		b.leased = g.journal.LastQueued()
	}
	at := now.Mono + gapRetry
	if in.blocker != nil {
		if at = g.Table.OverdueAt(in.blocker, now); at <= now.Mono {
			at = now.Mono + overdueRetry
		}
	}
	if at = min(at, c.Leased()+c.TTL/2); staysFull {
		at = min(at, b.fullUntil)
	}
	for _, a := range b.askers {
		at = min(at, g.patience(a, in))
	}
	b.blocker, b.lateRounds = in.blocker, 0
	g.move(b, parked)
	b.timer = g.clock.At(at, func() { g.wake(b) })
}

// dismissImpatient refuses the askers of a blocked bid that will wait no longer. If
// that is all of them, it leaves them to the caller and returns their refusal.
func (g *Grants) dismissImpatient(b *bid, in *obstacle, ignored func(*claims.Claim) bool) *proto.Error {
	if g.stopping {
		return proto.Stopping()
	}
	impatient := func(a asker) bool { return g.patience(a, in) <= g.clock.Mono }
	if !slices.ContainsFunc(b.askers, impatient) {
		return nil
	}
	refusal := g.refusal(b, in, ignored)
	if !slices.ContainsFunc(b.askers, func(a asker) bool { return !impatient(a) }) {
		return refusal
	}
	b.askers = slices.DeleteFunc(b.askers, func(a asker) bool {
		if impatient(a) {
			g.queue.count(-1, a)
			a.call.RefuseWhenStored(refusal)
		}
		return impatient(a)
	})
	return nil
}

// withdraw ends a claim that will not be granted, and refuses its askers.
func (g *Grants) withdraw(b *bid, refusal *proto.Error) {
	g.move(b, closed)
	g.end(b.claim, ending{reason: proto.ReasonWithdrawn})
	// A loser is answered once the others know that it has withdrawn. Its caller may go
	// on to ask another runtime, which would otherwise refuse because of this claim.
	level := round.Local
	if refusal.Code == proto.ClaimConflict {
		if level = min(b.level(), round.Linked); b.lock {
			level = round.Brief
		}
	}
	g.rounds.Begin(level, func(round.Outcome) {
		for _, a := range b.askers {
			a.call.RefuseWhenStored(refusal)
		}
	})
}

// wake has a parked bid reviewed at the end of the step, when all that arrived
// together has been folded.
func (g *Grants) wake(b *bid) {
	if b.state == parked {
		g.move(b, woken)
	}
}

func (g *Grants) wakeBehind(blocker *claims.Claim) {
	bids := g.queue.parked[blocker]
	delete(g.queue.parked, blocker)
	for _, b := range bids {
		g.wake(b)
	}
}

func (q *queue) inOrder() []*bid {
	return slices.SortedFunc(maps.Values(q.bids), func(a, b *bid) int { return cmp.Compare(a.claim.Stamp, b.claim.Stamp) })
}

// WakeAll has every parked bid reviewed.
func (g *Grants) WakeAll() {
	for _, b := range g.queue.inOrder() {
		g.wake(b)
	}
}

// reviewRest bounds the searching in one review of bids, as [claims.Table.Rest] measures it.
const reviewRest = 50 * time.Millisecond

// ReviewWoken reviews the bids that were woken, and reports whether there were any.
func (g *Grants) ReviewWoken() bool {
	bids, before := g.queue.woken, g.Table.Rest(g.clock.Now)
	g.queue.woken = nil
	for i, b := range bids {
		// After costly searches the others wait their turn, so that no step is long.
		if rest := g.Table.Rest(g.clock.Now) - before; rest > reviewRest {
			g.clock.At(g.clock.Mono+rest, func() { g.queue.woken = append(g.queue.woken, bids[i:]...) })
			break
		}
		if b.state == woken {
			g.review(b)
		}
	}
	return len(bids) > 0
}

// RefuseWaiters withdraws every bid that is not in a round.
func (g *Grants) RefuseWaiters(refusal *proto.Error) {
	for _, b := range g.queue.inOrder() {
		if b.state != inRound {
			g.withdraw(b, refusal)
		}
	}
}

// RefuseAll withdraws every bid.
func (g *Grants) RefuseAll(refusal *proto.Error) {
	for _, b := range g.queue.inOrder() {
		g.withdraw(b, refusal)
	}
}

// AwaitMembers reports whether a bid is parked for want of a member, and not behind a claim.
func (g *Grants) AwaitMembers() bool { return len(g.queue.parked[nil]) > 0 }

// Stop withdraws the bids that wait, now and from now on.
func (g *Grants) Stop() {
	g.stopping = true
	g.RefuseWaiters(proto.Stopping())
}
