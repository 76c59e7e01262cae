package grant

import (
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

// locks holds the rules that a claim follows if most voters must confirm it.
//
// A bid for a lock writes each lease that may be granted as an attempt. An attempt is in
// the way of every conflicting claim, wherever that is in the queue: it may be a grant
// whose claim_held is stored nowhere else.
type locks struct {
	grants *Grants
	voters *voters.Voters
	// renewals holds the renewals whose polls are open.
	renewals map[*claims.Claim][]*renewal
}

// renewal is when a renewed lease will end if it is confirmed, on both clocks.
type renewal struct{ until proto.Now }

// wanted reports whether a request is for a lock: it asks for one, or for protected paths.
func (l *locks) wanted(want claims.Want, require proto.Require) (lock bool, err *proto.Error) {
	if lock = require == proto.RequireMajority && want.Excludes(); !lock && l.voters.Exist() {
		err = l.grants.Search("paths", len(want.Paths()), func() { lock = l.grants.Table.Protected(want) })
	}
	return lock, err
}

// raise makes a bid one for a lock if its paths have become protected. A newcomer learns
// of the protection only while its first claim waits.
func (l *locks) raise(b *bid) *proto.Error {
	if b.lock = b.lock || l.grants.Table.Protected(b.claim.Want()); b.lock {
		return l.checkTTL(b.ttl)
	}
	return nil
}

func (l *locks) checkTTL(ttl time.Duration) *proto.Error {
	if ttl <= l.voters.MaxTTL {
		return nil
	}
	return proto.FieldErrorf(proto.InvalidRequest, "ttl", "%v is over the limit of %v for a claim that requires a majority or is in a protected scope; "+
		"ask for less and renew it, as `meshd run` does", ttl, l.voters.MaxTTL)
}

// abandoned reports whether a claim is worth an attempt to pass it. One that only the wall
// clocks make overdue is not while its owner answers: the attempts would fail, and each
// would be in that owner's way.
func (l *locks) abandoned(c *claims.Claim) bool {
	g := l.grants
	return g.Overdue(c) && (c.RanOut(g.clock.Now) || g.peers.Absent(c.Runtime))
}

// poll calls then once most voters have confirmed the lease that was just written and the
// round of a level is over, or with the shortfall. In between it calls confirmed.
func (l *locks) poll(level round.Level, confirmed func(), then func(round.Outcome, *voters.Shortfall)) {
	stamp := l.grants.journal.LastQueued()
	l.voters.Poll(func(result voters.Result) {
		switch {
		case result.Err != nil:
			then(round.Outcome{Err: result.Err}, nil)
		case !result.Confirmed:
			then(round.Outcome{}, l.voters.Unconfirmed())
		default:
			confirmed()
			l.grants.rounds.BeginAt(stamp, max(level, round.Majority), func(o round.Outcome) { then(o, nil) })
		}
	})
}

// fence raises our stamps above the fence of every lock that a bid passes over, and
// reports whether the next stamp can be the bid's own.
//
// A runtime may die with its fence stored nowhere else. So an attempt reserves the stamps
// up to its own plus its ttl, and its fence must be among them.
func (l *locks) fence(b *bid) bool {
	g := l.grants
	verdict := g.Table.Bounded(g.clock.Now, func() {
		for passed := range g.Table.Blockers(b.claim.Want(), claims.EndOfQueue, func(c *claims.Claim) bool { return c.Reserve == 0 }) {
			g.journal.Observe(passed.Reserve)
		}
	})
	return verdict == claims.Done && g.journal.NextStamp() <= b.claim.Reserve
}

// mayRenew refuses a renewal that could not keep the promise of a lock.
func (l *locks) mayRenew(c *claims.Claim, require proto.Require, ttl time.Duration) *proto.Error {
	switch {
	case c.Lock():
	case l.grants.Table.Protected(c.Want()):
		return proto.FieldErrorf(proto.InvalidRequest, "claim", "%s was granted before its paths were protected, so it is no lock and is not renewed; "+
			"claim the paths again, which takes a lock, and then release it", c.ID)
	case require == proto.RequireMajority && c.Want().Excludes():
		return proto.FieldErrorf(proto.InvalidRequest, "require", "claim %s was granted without a majority, and a renewal cannot make it a lock; "+
			"claim the paths again with require majority, and then release it", c.ID)
	default:
		return nil
	}
	if err := l.checkTTL(ttl); err != nil {
		return err
	}
	if short := l.voters.Shortfall(); short != nil {
		return short.Refusal(stillEnds(c))
	}
	return nil
}

func stillEnds(c *claims.Claim) string {
	return "the lock is not renewed, and ends at " + c.Locked.Time().Format(timeFormat)
}

// confirm polls for the renewal of a lock that was just written. The renewal counts only
// if it is confirmed while the lease before it runs: once that has ended, a rival may have
// been granted who never saw the renewal. By then the lock has expired here.
func (l *locks) confirm(c *claims.Claim, level round.Level, then func(round.Outcome)) {
	g, r := l.grants, &renewal{proto.Now{Wall: c.Expires(), Mono: c.Leased() + c.TTL}}
	for _, earlier := range l.renewals[c] {
		// Others go by the latest lease that they have, so a shorter one cuts these short too.
		earlier.until = proto.Now{Wall: min(earlier.until.Wall, r.until.Wall), Mono: min(earlier.until.Mono, r.until.Mono)}
	}
	l.renewals[c] = append(l.renewals[c], r)
	l.poll(level, func() {
		if c.End == nil {
			c.Confirm(r.until.Mono)
			g.emit(c, &proto.Event{Kind: proto.ClaimHeld, Seen: proto.SeenByMajority, Locked: r.until.Wall})
		}
	}, func(o round.Outcome, short *voters.Shortfall) {
		if l.renewals[c] = slices.DeleteFunc(l.renewals[c], func(other *renewal) bool { return other == r }); len(l.renewals[c]) == 0 {
			delete(l.renewals, c)
		}
		if short != nil && c.End == nil {
			o.Err = short.Refusal(stillEnds(c))
		}
		then(o)
	})
}

// touch renews a lock for a session that is at work, unless a renewal is under way.
func (l *locks) touch(c *claims.Claim) {
	if len(l.renewals[c]) == 0 {
		l.grants.emit(c, &proto.Event{Kind: proto.ClaimRenewed, TTL: c.TTL})
		l.confirm(c, round.Majority, func(round.Outcome) {})
	}
}

// exposedTo returns those of the members that have not seen a lock who may hold or grant its
// paths without the voters: they are away, or their journals have yet to arrive.
func (l *locks) exposedTo(c *claims.Claim, unseen []string) []string {
	protected, backlog := l.grants.Table.WhollyProtected(c), round.Backlog(l.grants.peers, nil)
	return slices.DeleteFunc(slices.Clone(unseen), func(name string) bool {
		m := l.grants.peers.Get(name)
		return m == nil || (!m.IsMember() || !m.Away()) && !slices.Contains(backlog, name) || protected && l.voters.InForceAt(m)
	})
}
