package sim

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	onlyIfAccepted = "a claim is handed over only to a recipient who has accepted its offer"
	nobodyBetween  = "nobody is granted between a hand-over's release and its grant"
	fenceRises     = "a recipient is granted after the giver's release, with a higher fence"
)

// takeover is what a lease has if it takes another over.
type takeover struct {
	// accepted is set once its round is over, and informed are the hosts that surely confirmed that.
	accepted bool
	informed []*host
	// giver is the lease that was released for it, and releasedAt when.
	giver      *lease
	releasedAt time.Duration
	// offers are all that were made of it, and needsAll says that the offer which it accepted required all.
	offers   []madeOffer
	needsAll bool
}

// madeOffer is an offer with the entry that holds it.
type madeOffer struct {
	*proto.Offer
	entry *record
}

// offerNeedsAll reports whether the latest offer of a claim that p knew of at a time required all.
func (w *world) offerNeedsAll(p *process, id string, at time.Duration) (all bool) {
	for key, giver := range w.ledger.leases {
		if key.id != id {
			continue
		}
		head := p.foldedBefore(giver.runtime, at)
		for _, offer := range giver.offers {
			if giver.runtime == p.name || head != nil && !offer.entry.Mark().After(head.Mark()) {
				all = offer.Require == proto.RequireAll
			}
		}
	}
	return all
}

// checkHandovers follows the hand-overs in an entry, and compares its grants with them.
func (w *world) checkHandovers(p *process, r *record) {
	for _, e := range r.Events {
		l, at := w.ledger.leases[claimKey{p.name, e.ID}], p.trueTime(e.At)
		w.count(offerLapsed, e.Kind == proto.ClaimOfferEnded && e.Reason == proto.ReasonExpired)
		switch {
		case l == nil:
		case e.Kind == proto.ClaimOffered, e.Kind == proto.ClaimOfferEnded:
			if l.offer = e.Offer; e.Offer != nil {
				l.offers = append(l.offers, madeOffer{e.Offer, r})
			}
		case e.Kind == proto.ClaimAcquired && e.Terms.From != "":
			// An offer that was folded at the same moment may have come before or after.
			l.needsAll = w.offerNeedsAll(p, e.Terms.From, at) && w.offerNeedsAll(p, e.Terms.From, at+1)
		case e.Kind == proto.ClaimAccepted:
			l.accepted = true
			if l.excuse == noExcuse {
				l.informed = w.witnesses(p, &lease{claimKey: l.claimKey, claim: claim{unseen: e.UnseenBy}, decided: at, grantWrite: l.writes[0]})
			}
		case e.Reason == proto.ReasonHandedOver:
			w.checkRelease(p, l, e, at)
		case e.Kind == proto.ClaimReleased:
			w.count(acceptanceFailed, l.accepted && l.fence == 0)
		case e.Stamp == l.fence && l.excuse == noExcuse:
			w.checkTakeover(p, l)
			w.checkNobodyBetween(p, l)
		}
	}
	// A new epoch's checkpoint takes the place of the events that were queued.
	if r.Part != nil && r.Part.First == 1 {
		for _, c := range r.Part.Claims {
			if l := w.ledger.leases[claimKey{p.name, c.ID}]; l != nil {
				l.offer, l.accepted = c.Offer, l.accepted || c.Accepted
			}
		}
	}
}

func (w *world) checkRelease(p *process, giver *lease, e *proto.Event, at time.Duration) {
	if giver.excuse != noExcuse {
		return
	}
	if giver.offer == nil || giver.broken || e.At >= giver.offer.Until {
		w.fail(onlyIfAccepted, "%s hands over %s, which is not on offer", p.label, giver.id)
	}
	taker := w.ledger.leases[claimKey{giver.offer.To.Runtime, e.HandedTo}]
	if taker == nil && giver.offer.To.Runtime == p.name {
		return // It came and went within this entry.
	}
	if taker == nil || !taker.accepted || taker.terms.From != giver.id || taker.terms.Session != giver.offer.To.Session {
		w.fail(onlyIfAccepted, "%s hands %s to %s, which has not accepted the offer to %s", p.label, giver.id, e.HandedTo, giver.offer.To)
	}
	taker.giver, taker.releasedAt, w.ledger.takers = giver, at, append(w.ledger.takers, taker)
}

// checkTakeover checks the grant of a lease, if that takes another over.
func (w *world) checkTakeover(p *process, l *lease) {
	if l.terms.From == "" {
		return
	}
	at := slices.IndexFunc(w.ledger.granted, func(giver *lease) bool { return giver.id == l.terms.From })
	if at < 0 {
		w.fail(fenceRises, "%s takes over %s, which was never granted", p.label, l.terms.From)
	}
	switch giver := w.ledger.granted[at]; {
	case giver.excuse != noExcuse:
	case giver.end == nil || l.giver == nil && giver.end.Part == nil:
		w.fail(fenceRises, "%s is granted %s, though %s was not released for it", p.label, l.id, giver.id)
	case giver.fence >= l.fence:
		w.fail(fenceRises, "%s has fence %d, after %s had %d", l.id, l.fence, giver.id, giver.fence)
	case l.outlived(l.decided) && !l.mistimed && p.setBackAt < l.writes[0].at:
		w.fail(nobodyBetween, "%s is granted %s at the head of the queue, after one of its leases ran out", p.label, l.id)
	case giver.locked != 0 && l.locked == 0:
		w.fail(lockAnswered, "%s takes over the lock %s, and is none", l.id, giver.id)
	case l.needsAll && !l.unanimous:
		w.fail(promise3, "%s takes over %s under require all, unseen by %v", l.id, giver.id, l.unseen)
	default:
		w.count(handedOver, giver.owner != l.owner)
		w.count(handedOverHere, giver.owner == l.owner)
		w.count(lockHandedOver, l.locked != 0)
		w.count(queuePassed, slices.ContainsFunc(w.hosts, func(h *host) bool { return w.waitsFor(h, l) }))
	}
}

// outlived reports whether any lease that was written for l has ended by a time. Others may know of no other.
func (l *lease) outlived(by time.Duration) bool {
	return slices.ContainsFunc(l.writes, func(written write) bool { return written.until <= by })
}

// waitsFor reports whether a host has a claim that conflicts with l, and has waited for longer.
func (w *world) waitsFor(h *host, l *lease) bool {
	for id, c := range w.head(h, h.name).state().claims {
		if other := w.ledger.leases[claimKey{h.name, id}]; c.fence == 0 && other != nil && other.conflicts(l) && other.writes[0].at < l.writes[0].at {
			return true
		}
	}
	return false
}

// checkNobodyBetween checks a grant against the recipients that wait for theirs.
func (w *world) checkNobodyBetween(p *process, l *lease) {
	for _, taker := range w.ledger.takers {
		waits := taker.end == nil && (taker.grant == nil || taker.fence > l.fence && taker.decided > l.decided)
		if !waits || !taker.conflicts(l) || l.decided < taker.releasedAt || taker.excuse != noExcuse || taker.voided || taker.outlived(l.decided) {
			continue
		}
		locks := l.locked != 0 && taker.giver.locked != 0 && w.lockExcuse(l) == noExcuse && w.lockExcuse(taker) == noExcuse
		// Two claims that were granted out of each other's sight may both be handed over.
		informed := slices.Contains(taker.informed, p.host) && l.terms.From == "" && !taker.mistimed && !p.wild.since(taker.writes[0].at)
		if locks || informed {
			w.fail(nobodyBetween, "%s is granted %s, after %s was released for %s of %s", p.label, l.id, taker.giver.id, taker.id, taker.owner.label)
		}
	}
}

// asClaim returns the claim that a request amounts to, if it asks for one.
func (c *call) asClaim() (*proto.ClaimRequest, bool) {
	if accept, ok := c.body.(*proto.AcceptRequest); ok {
		// The offered claim's id serves as a request id does.
		return &proto.ClaimRequest{Session: accept.Session, Require: accept.Require, RequestID: accept.Claim}, true
	}
	req, ok := c.body.(*proto.ClaimRequest)
	return req, ok
}
