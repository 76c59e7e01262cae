package sim

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	locksExclude = "conflicting locks never overlap, and their fences rise"
	lockAnswered = "an answer promises no more of a lock than is stored"
	protection   = "a claim in a protected scope is a lock"
)

// lock is what a lease has if most voters granted it, in true time.
type lock struct {
	// from and lockedUntil are when its owner took it to be held. It has no gap: a renewal
	// that counts says that nobody else had the lock meanwhile.
	from, lockedUntil time.Duration
	// ends holds the true end of each lease that was written, by its end on the owner's clock.
	ends map[proto.Micros]time.Duration
	// lostState is set if its owner lost entries or was copied.
	lostState bool
	// orphaned is set if a first set of voters was made anew, when all who knew of its own were gone.
	orphaned bool
}

// The limits of [locksExclude] that docs/LOCKS.md states, besides [lostEntries] and [wildClock].
const (
	voterRestored excuse = "a voter was restored or copied, or lost its own change of voters"
	setBack       excuse = "its runtime's clock was set back around a stop or a sleep"
	orphaned      excuse = "all who knew of its voters were gone, and strangers made a first set"
)

var lockExcuses = []excuse{lostEntries, voterRestored, wildClock, setBack, orphaned}

func (w *world) lockExcuse(l *lease) excuse {
	switch began := l.writes[0].at; {
	case l.lostState:
		return lostEntries
	case w.ledger.voterRestored:
		return voterRestored
	case slices.ContainsFunc(w.hosts, func(h *host) bool { return h.wild.since(0) }):
		return wildClock
	case l.owner.setBackAt >= began && l.owner.stoppedAt >= began:
		return setBack
	case l.orphaned:
		return orphaned
	}
	return noExcuse
}

// checkLocks follows the locks that an entry changes, event by event.
func (w *world) checkLocks(p *process, r *record) {
	for _, e := range r.Events {
		w.countVoters(p, e)
		l, at := w.ledger.leases[claimKey{p.name, e.ID}], p.trueTime(e.At)
		if l == nil {
			continue
		}
		switch {
		case e.Kind == proto.ClaimReleased:
			l.lockedUntil = min(l.lockedUntil, at)
		case e.TTL > 0:
			l.written(e.At, e.TTL, at)
			if l.from == 0 && l.fence != 0 && l.fence < e.Stamp {
				w.checkUnprotected(p, l, at)
			}
		case l.fence == 0:
			// Its grant, if it had one, ended in the same entry, and was never shown.
		case e.Locked != 0:
			w.extendLock(l, at, l.ends[e.Locked])
		case e.Stamp == l.fence:
			w.checkUnprotected(p, l, at)
		}
	}
	if r.Part == nil || r.Part.First > 1 {
		return
	}
	// A new epoch's checkpoint takes the place of the events that were queued.
	for _, c := range slices.Concat(r.Part.Claims, r.Part.Ended) {
		switch l := w.ledger.leases[claimKey{p.name, c.ID}]; {
		case l == nil:
		case c.End != nil:
			l.lockedUntil = min(l.lockedUntil, p.trueTime(c.End.At))
		case l.ends[c.Expires()] == 0:
			l.written(c.At, c.TTL, p.trueTime(c.At))
		}
	}
}

// written notes a lease. One that ends sooner than the confirmed one takes the rest back.
func (l *lease) written(wall proto.Micros, ttl, at time.Duration) {
	if l.ends == nil {
		l.ends = map[proto.Micros]time.Duration{}
	}
	l.ends[wall.Add(ttl)], l.lockedUntil = at+ttl, min(l.lockedUntil, at+ttl)
}

// extendLock takes a grant or a confirmed renewal, and compares the lock with all others.
func (w *world) extendLock(l *lease, at, until time.Duration) {
	if w.count(lockRenewed, l.from != 0); l.from == 0 {
		l.from, w.ledger.locks = at, append(w.ledger.locks, l)
	}
	if l.lockedUntil = until; w.lockExcuse(l) != noExcuse {
		return
	}
	for _, other := range w.ledger.locks {
		if other == l || !other.conflicts(l) || w.lockExcuse(other) != noExcuse {
			continue
		}
		first, second := other, l
		if second.from < first.from {
			first, second = l, other
		}
		if second.from < first.lockedUntil {
			w.fail(locksExclude, "%s has %s from %v, while %s has %s until %v", second.owner.label, second.id, second.from, first.owner.label, first.id, first.lockedUntil)
		}
		if first.fence >= second.fence {
			w.fail(locksExclude, "%s has fence %d, after %s had %d", second.id, second.fence, first.id, first.fence)
		}
		w.count(lockFollows, first.owner != second.owner)
		w.count(lockPassed, first.end == nil && first.owner != second.owner)
	}
}

// checkUnprotected checks a grant or a renewal, at a time, of a claim that is no lock.
func (w *world) checkUnprotected(p *process, l *lease, at time.Duration) {
	// A set that was folded in the same instant may have come before or after.
	if w.protects(p, l, at) && w.protects(p, l, at+1) {
		w.fail(protection, "%s is granted or renews %s on %v", p.label, l.id, l.terms.Paths)
	}
}

// protects reports whether the latest set that p had folded before a time covers a claim.
func (w *world) protects(p *process, l *lease, at time.Duration) bool {
	var latest *proto.VoterSet
	for _, f := range p.folds {
		if set := f.head.book.voters; f.at < at && set.ID().After(latest.ID()) {
			latest = set
		}
	}
	return latest != nil && l.conflicts(&lease{claim: claim{terms: &proto.Terms{Paths: latest.Protect}}})
}

// checkLockReply checks what an answer says of a lock.
func (w *world) checkLockReply(p *process, c *call, reply *proto.ClaimReply) {
	shown, stored := &reply.Claim, p.heads[p.name].state().claims[reply.Claim.ID]
	if until := reply.LockedUntil; !until.IsZero() && (!shown.Lock || until.After(stored.locked.Time())) {
		w.fail(lockAnswered, "%s answers %+v, and has stored %+v", p.label, *reply, stored)
	}
	req, claims := c.asClaim()
	if !claims || shown.State == proto.Released || shown.Mode == proto.Advisory {
		return
	}
	w.count(lockRaised, shown.Lock && req.Require != proto.RequireMajority)
	// A repeated request is answered with the claim of the first, whatever that required.
	if req.Require == proto.RequireMajority && req.RequestID == "" && !shown.Lock {
		w.fail(lockAnswered, "%s asked for a lock, and is answered %+v", p.label, *reply)
	}
}

// noteLostChange excuses all locks if a host is about to lose a change of voters that it made.
func (w *world) noteLostChange(h *host, lost []*proto.Sealed) {
	for _, entry := range lost {
		if slices.ContainsFunc(entry.Events, func(e *proto.Event) bool { return e.Kind == proto.VotersSettled && e.Voters.ID().By == h.name }) {
			w.ledger.voterRestored = true
		}
	}
}

func (w *world) countVoters(p *process, e *proto.Event) {
	if e.Kind == proto.VotersProposed {
		w.ledger.seats, w.ledger.proposals[p.name] = append(w.ledger.seats, e.Voters.Seats...), e.Voters
	}
	if e.Kind == proto.VotersSettled && e.Voters.ID().By == p.name {
		w.count(votersChanged, w.ledger.settled > 0)
		w.count(votersForced, e.Voters.Lost != nil)
		w.ledger.settled++
	}
	w.count(changeWithdrawn, e.Kind == proto.VotersWithdrawn)
}

// countLocks says how many locks had each excuse, or none.
func (w *world) countLocks() grantCounts {
	counts := grantCounts{}
	for _, l := range w.ledger.locks {
		counts[w.lockExcuse(l)]++
	}
	return counts
}
