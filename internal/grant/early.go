package grant

import (
	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// EarlyGrants answers a grant before its claim_held is stored, where that event follows from
// what is stored already. That spares the third of three syncs in a row.
//
// An acquisition that nothing blocks is marked as early. For as long as it is the journal's
// last event, it stands for a grant whose fence is the next stamp: a start that finds it there
// writes that claim_held. Any later event takes the mark back.
type EarlyGrants struct {
	grants *Grants
	// marked is the bid of the last marked acquisition.
	marked *bid
}

// mayMark reports whether a bid that nothing blocks is worth marking. A start cannot know
// whether the round was confirmed, so a bid that needs everyone or most voters is not.
func (e *EarlyGrants) mayMark(b *bid) (anyone bool) {
	if b.level() != round.Linked {
		return false
	}
	for m := range e.grants.peers.Members() {
		if m.Away() || m.Lacks(proto.FeatureEarlyGrants) {
			return false
		}
		anyone = true
	}
	return anyone
}

// stands reports whether a bid's marked acquisition is the last event.
func (e *EarlyGrants) stands(b *bid) bool {
	return b != nil && b == e.marked && b.state == inRound && e.grants.journal.LastQueued() == b.claim.Stamp
}

// allows reports whether a round's grant may be answered now. If a later stamp was seen
// during the round, it may be a fence of the same paths, and ours has to be above it.
func (e *EarlyGrants) allows(b *bid, o round.Outcome) bool {
	journal := e.grants.journal
	return e.stands(b) && journal.LastStored() == b.claim.Stamp && journal.Observe(0) == b.claim.Stamp && len(o.Unseen) == 0 && !journal.ChangingEpoch()
}

// Reconsider takes the mark back if entries that were just folded are in the bid's way. It
// returns the event that must be stored before they are acked, or zero: their writer may be
// granted on that ack, and a start must not grant us as well.
func (e *EarlyGrants) Reconsider() proto.Stamp {
	g, b := e.grants, e.marked
	if !e.stands(b) {
		return 0
	}
	if in := g.obstacle(b, g.Overdue, nil); in == nil {
		return 0
	}
	g.emit(b.claim, &proto.Event{Kind: proto.ClaimRenewed})
	return g.journal.LastQueued()
}

// Restore grants the claim whose marked acquisition ends the journal, since that may have been
// answered. It may also have reached nobody, so it names all as unseen, and loses any contest.
func (e *EarlyGrants) Restore() {
	g := e.grants
	header := g.journal.Stored.Header()
	if !header.Early {
		return
	}
	var everyone []string
	for _, r := range g.peers.Present() {
		everyone = append(everyone, r.Name)
	}
	for record := range g.journal.Stored.Claims("") {
		if record.Stamp == header.Stamp {
			e.emit(g.Table.Get(g.peers.Self, record.ID), &proto.Event{Kind: proto.ClaimHeld, UnseenBy: everyone}, header.At)
		}
	}
}

// emit queues the claim_held that a marked acquisition stands for.
func (e *EarlyGrants) emit(c *claims.Claim, held *proto.Event, at proto.Micros) {
	g := e.grants
	held.ID, held.Session = c.ID, c.Terms.Session
	g.Table.Queued(g.journal.EmitNext(held, at), g.clock.Now)
}

// grant gives a bid its paths, shows that to readers, and answers.
func (e *EarlyGrants) grant(b *bid, o round.Outcome) {
	g, c := e.grants, b.claim
	g.move(b, closed)
	e.emit(c, &proto.Event{Kind: proto.ClaimHeld, Seen: len(o.Seen) + 1}, g.clock.Wall)
	g.Table.Stored(c.ClaimRecord)
	if first(g.Table.Rivals(c)) != nil {
		g.watchContest(c)
	}
	for _, a := range b.askers {
		a.call.Reply(g.claimReply(c.ClaimRecord, nil, c.Expires()))
	}
}
