package sim

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// checkGrant compares a grant that p has just stored with the earlier ones.
func (w *world) checkGrant(p *process, l *lease) {
	if l.excuse != noExcuse {
		return
	}
	l.witnesses = w.witnesses(p, l)
	for _, earlier := range w.ledger.granted {
		w.checkFenceAboveFolded(p, l, earlier)
		switch {
		case earlier.excuse != noExcuse || !earlier.conflicts(l):
		case l.until <= earlier.decided:
			// A failing disk stored l so late that its lease was over before the other's grant.
		case l.voided && l.locked == 0 && l.voidedAt <= earlier.grant.arrived[earlier.owner] && !p.hadFolded(earlier.grant, l.decided):
			// Its runtime was forgotten while it ran, and has yet to hear that l was broken in its round.
		case earlier.unanimous && l.unanimous && slices.Contains(l.witnesses, earlier.owner):
			if earlier.end == nil {
				w.fail(promise3, "%s is granted %s before %s has ended %s", p.label, l.id, earlier.owner.label, earlier.id)
			}
			w.checkFence(l, earlier)
		default:
			w.checkUnasked(p, l, earlier)
		}
	}
}

func (p *process) hadFolded(r *record, at time.Duration) bool {
	head := p.foldedBefore(r.Runtime, at)
	return head != nil && !r.Mark().After(head.Mark())
}

// witnesses returns l's owner, and the members that surely confirmed the round
// which granted it. It leaves out those that may have forgotten what they knew.
func (w *world) witnesses(p *process, l *lease) []*host {
	witnesses := []*host{p.host}
	for _, h := range w.hosts {
		head := p.foldedBefore(h.name, l.decided)
		if h.name == p.name || head == nil || head.Key != h.signer.Key() || h.lacking.since(l.grantWrite.at) ||
			w.ledger.departedAt(h.name, head.Mark()) || slices.Contains(l.unseen, h.name) {
			continue
		}
		if p.foldedBefore(h.name, l.decided+1).Key != head.Key {
			// An heir took the name at that very time, and the round may have been the heir's to confirm.
			continue
		}
		if l.grantWrite.arrived[h] == 0 {
			w.fail(storedFirst, "%s is granted %s as if %s had its entry %v", p.label, l.id, h.label, l.grantWrite.Mark())
		}
		witnesses = append(witnesses, h)
	}
	return witnesses
}

func (w *world) checkFence(l, earlier *lease) {
	if earlier.fence >= l.fence {
		w.fail(promise3, "%s has fence %d, after %s had %d", l.id, l.fence, earlier.id, earlier.fence)
	}
	w.count(nextHolder, true)
}

// checkUnasked checks a grant against an earlier one whose owner may have had no
// say: it was away, or forgotten, or is a stranger. The earlier lease then counts
// for as long as it is known to run.
func (w *world) checkUnasked(p *process, l, earlier *lease) {
	// A member that confirms a unanimous round tells all that it had stored by then.
	had := func(h *host, r *record) bool {
		if h == p.host {
			return p.hadFolded(r, l.decided)
		}
		return l.unanimous && r.arrived[h] != 0 && r.arrived[h] < l.grantWrite.arrived[h]
	}
	known := func(r *record) bool { return slices.ContainsFunc(l.witnesses, func(h *host) bool { return had(h, r) }) }
	locks := l.unanimous && earlier.unanimous
	met := locks && slices.ContainsFunc(l.witnesses, func(h *host) bool { return slices.Contains(earlier.witnesses, h) })
	if !met && !known(earlier.grant) {
		l.metStranger = l.metStranger || locks
		return
	}
	// A runtime keeps another's fences for as long as its replica.
	if locks && slices.ContainsFunc(l.witnesses, func(h *host) bool { return had(h, earlier.grant) && w.head(h, earlier.runtime) != nil }) {
		w.checkFence(l, earlier)
	}
	if w.count(grantAfterVoid, earlier.voided && earlier.end == nil); earlier.end != nil || earlier.voided && earlier.locked == 0 {
		return
	}
	if earlier.mistimed || slices.ContainsFunc(l.witnesses, func(h *host) bool { return h.wild.since(earlier.writes[0].at) }) {
		l.mistimed = true
	} else if until := earlier.knownUntil(known); l.decided < until {
		w.fail(leaseHonoured, "%s is granted %s, though %s of %s is known to run until %v", p.label, l.id, earlier.id, earlier.owner.label, until)
	}
}

// knownUntil returns how long a held lease runs for one who has the known entries,
// whichever of the later ones it also has.
func (l *lease) knownUntil(known func(*record) bool) time.Duration {
	until := l.until
	for _, written := range slices.Backward(l.writes) {
		if until = min(until, written.until); known(written.record) || written.record == l.grantWrite.record {
			break
		}
	}
	return until
}

// checkAsked checks what a grant owes to a request that requires other members.
func (w *world) checkAsked(p *process, req *proto.ClaimRequest, l *lease) {
	if req.Require == proto.RequireLocal || l.terms.Mode == proto.Advisory {
		return
	}
	if w.checkJobGrant(l); p.ephemeral && !p.disk.linked {
		w.fail(joinedFirst, "%s is ephemeral and has never linked, yet is granted %s", p.label, l.id)
	}
	if back := p.returned; back != nil && !p.toldToForget && !back.Mark().After(l.grant.Mark()) {
		if len(back.arrived) == 1 {
			w.fail(joinedFirst, "%s is granted %s, and nobody has stored that it is back", p.label, l.id)
		}
		w.count(grantAfterReturn, true)
	}
	if w.count(grantToNewcomer, p.ephemeral); l.locked != 0 && req.Require != proto.RequireAll {
		// A lock waits for the voters alone. It owes other members what its unseen_by says.
		return
	}
	for _, other := range w.ledger.granted {
		if other.excuse != noExcuse || other.mistimed || l.mistimed || other.end != nil || other.voided || !other.conflicts(l) {
			continue
		}
		told := w.announced(p, other.owner, l.decided)
		if told == nil || other.grant.Mark().After(told.Mark()) || w.ledger.departedAt(other.runtime, told.Mark()) {
			continue
		}
		if l.decided < other.knownUntil(func(r *record) bool { return !r.Mark().After(told.Mark()) }) {
			w.fail(leaseHonoured, "%s is granted %s while it hears %s, whose beats name the entry that granted %s", p.label, l.id, other.owner.label, other.id)
		}
	}
}

// announced returns the head in the last but one of the beats that p had from a
// host by a time, if it was still hearing that host then.
func (w *world) announced(p *process, from *host, by time.Duration) *record {
	var last, before heardBeat
	for _, b := range p.heard {
		if b.runtime == from.name && b.at < by && b.count > last.count {
			before, last = last, b
		}
	}
	if by-last.at >= proto.AwayAfter || p.unlinkedAt >= last.at || from.lacking.since(0) {
		return nil
	}
	return w.ledger.beats[before.beatID]
}

// checkWaiter checks the lease that an entry gives to a claim which is not yet
// granted. Behind a holder it must be short, or end within a short one of that holder's, or it would outlast a dead runtime.
func (w *world) checkWaiter(p *process, l *lease, written write) {
	if l.ttl <= proto.WaitingTTL || l.excuse != noExcuse || l.mistimed {
		return
	}
	for _, holder := range w.ledger.granted {
		if holder.excuse != noExcuse || holder.mistimed || holder.end != nil || holder.voided || !holder.conflicts(l) {
			continue
		}
		// Its runtime's death would leave that holder's lease in the way for as long.
		if holder.runtime == l.runtime && slices.ContainsFunc(holder.writes, func(held write) bool { return written.until <= held.until+proto.WaitingTTL }) {
			w.count(fullLeaseWaiter, true)
			continue
		}
		head := p.foldedBefore(holder.runtime, written.at)
		known := func(r *record) bool { return head != nil && !r.Mark().After(head.Mark()) }
		if known(holder.grant) && written.at < holder.knownUntil(known) {
			w.fail(shortWait, "%s gives %s a lease of %v behind %s", p.label, l.id, l.ttl, holder.id)
		}
	}
}
