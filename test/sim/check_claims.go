package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

type claimKey struct{ runtime, id string }

// lease is a claim's life on its owner's disk, in true time.
type lease struct {
	claimKey
	claim
	lock
	takeover
	// offer is set while it is offered, and voided once any runtime has voided it.
	offer    *proto.Offer
	voided   bool
	voidedAt time.Duration
	owner    *host
	// writes are the entries that began or renewed its lease, and rounds those
	// that renewed it in any way.
	writes []write
	rounds []*record
	until  time.Duration

	// grant and end are the entries that granted and ended it.
	grant, end *record
	// grantWrite is the write that it was granted for.
	grantWrite write
	// answered is set once a request has been told of the grant.
	answered bool
	// early is set from when its grant is answered until that is stored.
	early *earlyAnswer
	// decided is when the grant was, and witnesses are those that surely took part in it.
	decided   time.Duration
	witnesses []*host

	// excuse, if set, takes it out of the checks of exclusion. Mistimed takes it out
	// of those that rest on clocks, and metStranger says that one comparison was spared.
	excuse                excuse
	mistimed, metStranger bool
}

type write struct {
	*record
	at, until time.Duration
}

// promise is an uncontested answer: until a time, no conflicting claim is held
// on some runtimes.
type promise struct {
	*lease
	until    time.Duration
	runtimes []string
}

func (w *world) holds(l *lease) bool { return l.grant != nil && l.end == nil && w.now < l.until }

// conflicts needs no wildcards: the simulated clients use none.
func (l *lease) conflicts(other *lease) bool {
	a, b := l.terms, other.terms
	if l.runtime == other.runtime && a.Session == b.Session ||
		a.Mode == proto.Advisory || b.Mode == proto.Advisory || a.Mode == proto.Shared && b.Mode == proto.Shared {
		return false
	}
	covers := func(dir, path string) bool { return dir == "." || dir == path || strings.HasPrefix(path, dir+"/") }
	for _, x := range a.Paths {
		if slices.ContainsFunc(b.Paths, func(y string) bool { return covers(x, y) || covers(y, x) }) {
			return true
		}
	}
	return false
}

// checkLeases follows the claims that an entry changes, and checks those it grants.
func (w *world) checkLeases(p *process, r *record) {
	leases, before := w.ledger.leases, r.before.state().claims
	for id := range before {
		if _, live := r.book.claims[id]; !live {
			r.ended = append(r.ended, id)
			leases[claimKey{p.name, id}].end = r
		}
	}
	var waiters, granted []*lease
	for _, id := range slices.Sorted(maps.Keys(r.book.claims)) {
		c, old, key := r.book.claims[id], before[id], claimKey{p.name, id}
		if leases[key] == nil {
			leases[key] = &lease{claimKey: key, owner: p.host}
		}
		l := leases[key]
		l.claim = c
		if c.at != old.at || c.ttl != old.ttl {
			at := p.trueTime(c.at)
			l.writes, l.until = append(l.writes, write{r, at, at + c.ttl}), at+c.ttl
			if l.mistimed = l.mistimed || p.wild.since(at); p.lacking.since(at) {
				l.excuse, l.lostState = p.cause, l.lostState || w.ledger.lossy[p.name]
			}
			// A claim that had the whole ttl is in a round, and may be given another.
			if c.fence == 0 && old.ttl <= proto.WaitingTTL {
				waiters = append(waiters, l)
			}
		}
		if c.fence != 0 && old.fence == 0 {
			at := p.trueTime(c.grantedAt)
			l.grant, l.grantWrite = r, write{l.firstWrite(at).record, at, at + c.grantedTTL}
			l.decided, granted = p.trueTime(l.decidedAt()), append(granted, l)
		}
	}
	for _, l := range waiters {
		w.checkWaiter(p, l, l.writes[len(l.writes)-1])
	}
	for _, e := range r.Events {
		if l := leases[claimKey{p.name, e.ID}]; l != nil && e.Kind == proto.ClaimRenewed {
			l.rounds = append(l.rounds, r)
		}
	}
	for _, l := range granted {
		w.checkGrant(p, l)
	}
	w.ledger.granted = append(w.ledger.granted, granted...)
	w.checkPromises()
}

// firstWrite returns the first write at or after a time, or else the last.
func (l *lease) firstWrite(at time.Duration) write {
	for _, candidate := range l.writes {
		if candidate.at >= at {
			return candidate
		}
	}
	return l.writes[len(l.writes)-1]
}

func (r *record) carries(requestID string) bool {
	return slices.ContainsFunc(r.Events, func(e *proto.Event) bool { return e.RequestID == requestID })
}

// standing returns the first write from which on a held lease has run for at least as
// long as it did at a time. Whoever has that write keeps out for long enough.
func (l *lease) standing(at time.Duration) write {
	standing, until := l.grantWrite, time.Duration(0)
	for _, written := range slices.Backward(l.writes) {
		if written.at >= at {
			continue
		}
		if until = cmp.Or(until, written.until); written.until < until || l.grantWrite.Mark().After(written.Mark()) {
			break
		}
		standing = written
	}
	return standing
}

// checkPromises is called whenever a promise is made or a lease changes.
func (w *world) checkPromises() {
	l := &w.ledger
	l.promises = slices.DeleteFunc(l.promises, func(p *promise) bool {
		// A renewal with a shorter ttl takes back the rest.
		p.until = min(p.until, p.lease.until)
		return p.excuse != noExcuse || p.mistimed || p.voided || p.end != nil || w.now >= p.until
	})
	for _, p := range l.promises {
		for _, other := range l.granted {
			if w.holds(other) && other.excuse == noExcuse && !other.mistimed && slices.Contains(p.runtimes, other.runtime) && other.conflicts(p.lease) {
				w.fail(promise2, "%s holds %s while %s is promised %s until %v", other.owner.label, other.id, p.owner.label, p.id, p.until)
			}
		}
	}
}

// checkClaimReply checks the answer to a claim, a renewal or a release.
func (w *world) checkClaimReply(p *process, c *call, reply *proto.ClaimReply) {
	shown := &reply.Claim
	w.checkShown(p, shown)
	w.checkLockReply(p, c, reply)
	if !reply.ExclusiveUntil.IsZero() && (shown.State != proto.Held || len(reply.UnseenBy) > 0 || reply.ExclusiveUntil.After(shown.ExpiresAt)) {
		w.fail(promise2, "%s promises too much: %+v", p.label, *reply)
	}
	l := w.ledger.leases[claimKey{p.name, shown.ID}]
	if l == nil || l.excuse != noExcuse {
		return
	}
	req, claims := c.asClaim()
	if claims && p.showsEarly(shown) {
		w.checkEarlyAnswer(p, c, l, reply)
		return
	}
	if shown.State == proto.Released {
		// To a repeated request, an ended claim is shown as it was granted.
		if !claims {
			w.confirmers(p, w.membersIn(c.view), l.end, reply.UnseenBy)
		}
		return
	}
	written, members := l.firstWrite(c.takenAt), w.membersIn(c.view)
	switch {
	case claims && c.takenAt <= l.decided:
		written = l.grantWrite
		// A request for a slot may wait its turn, and then renew the one that its session got meanwhile.
		renewed := req.Slots > 0 && len(reply.UnseenBy) == 0
		if req.Require == proto.RequireAll && !l.unanimous && c.takenAt < written.at && !renewed {
			w.fail(promise3, "%s was granted %s under require all, unseen by %v", p.label, l.id, reply.UnseenBy)
		}
		if c.takenAt == l.writes[0].at && l.grantedTTL == proto.WaitingTTL && c.ttl() > proto.WaitingTTL {
			w.fail(shortWait, "%s was granted %s with a waiter's lease, and not for %v", p.label, l.id, c.ttl())
		}
		// A repeat in the step of the grant is answered with what the first request was granted.
		if c.takenAt < l.decided || c.takenAt == l.writes[0].at && !l.answered {
			w.checkAsked(p, req, l)
		}
		l.answered = true
	case claims && req.RequestID != "" && (written.at != c.takenAt || !written.carries(req.RequestID)):
		// It is a repeat, and speaks of the lease as it stood and the members of that time.
		w.count(repeatedClaim, true)
		written = l.standing(c.takenAt)
		written.until = l.knownUntil(func(r *record) bool { return r == written.record })
		members = slices.DeleteFunc(members, func(name string) bool { return !p.heads[name].begunOn(p.host, written.at) })
	default:
		// A request that is taken after the grant was decided is a renewal.
		written.until = min(written.until, c.takenAt+c.ttl())
	}
	runtimes := w.confirmers(p, members, written.record, reply.UnseenBy)
	if shown.State == proto.Held {
		w.count(promised, len(runtimes) > 0)
		w.ledger.promises = append(w.ledger.promises, &promise{l, written.until, append(runtimes, p.name)})
		w.checkPromises()
	}
}

// decidedAt returns the time on the event that granted l.
func (l *lease) decidedAt() proto.Micros {
	for _, e := range l.grant.Events {
		if e.Stamp == l.fence {
			return e.At
		}
	}
	return l.at
}

// membersIn returns the other runtimes that are surely members for one who has a view.
func (w *world) membersIn(view *proto.StateReply) (members []string) {
	if view == nil {
		return nil
	}
	for _, row := range view.Runtimes[1:] {
		if !w.ledger.departedAt(row.Name, proto.Mark{Epoch: row.Epoch, Seq: row.Seq}) {
			members = append(members, row.Name)
		}
	}
	return members
}

// confirmers returns the members that an answer says have a write, and checks
// that they do.
func (w *world) confirmers(p *process, members []string, written *record, unseen []string) (runtimes []string) {
	for _, name := range members {
		if slices.Contains(unseen, name) {
			continue
		}
		// A newcomer acks the end of a journal that left without fetching it.
		if !written.reached(name) && !w.ledger.departedAt(p.name, written.Mark()) {
			w.fail(storedFirst, "%s answers that %s has its entry %v", p.label, name, written.Mark())
		}
		runtimes = append(runtimes, name)
	}
	return runtimes
}

// checkLoss checks that a claim lost to one that was still held after its owner
// had been asked about it.
func (w *world) checkLoss(p *process, e *proto.Event) {
	loser := w.ledger.leases[claimKey{p.name, e.ID}]
	if loser == nil || loser.excuse != noExcuse {
		return
	}
	at := slices.IndexFunc(w.ledger.granted, func(l *lease) bool { return l.id == e.Rival })
	if at < 0 || !w.ledger.granted[at].conflicts(loser) {
		w.fail(promise4, "%s lost %s to %s, which was never its rival", p.label, e.ID, e.Rival)
	}
	rival := w.ledger.granted[at]
	if rival.excuse != noExcuse {
		return
	}
	for _, round := range loser.rounds {
		asked := round.arrived[rival.owner]
		if asked != 0 && round.arrived[p.host] >= rival.grant.arrived[p.host] && (rival.end == nil || rival.end.arrived[rival.owner] >= asked) {
			return
		}
	}
	w.fail(promise4, "%s lost %s to %s, though %s never confirmed that it still held that", p.label, e.ID, e.Rival, rival.owner.label)
}
