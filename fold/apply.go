package fold

import (
	"cmp"
	"slices"

	"github.com/meshd/meshd/proto"
)

// maxRenewals bounds the request ids that a claim remembers besides its first.
const maxRenewals = 8

// Change is what one event did to a state.
type Change struct {
	Event *proto.Event
	// Claim is the claim as the event left it, if it changed one.
	Claim *proto.ClaimRecord
	// Evicted is the ended claim that made room for Claim.
	Evicted *proto.ClaimRecord
	// Message is the message that the event added or removed, if any.
	Message *proto.MessageRecord

	hash uint64
}

// Apply folds one event. An event of an unknown kind, or one that does not fit
// the state, changes nothing but the stamp, and does so on every runtime alike.
func (s *State) Apply(e *proto.Event) Change {
	change := Change{Event: e}
	switch e.Kind {
	case proto.ClaimAcquired:
		if e.ID != "" && e.Terms != nil && s.Claim(e.ID) == nil {
			change.Claim = &proto.ClaimRecord{ID: e.ID, Stamp: e.Stamp, Terms: e.Terms, At: e.At, TTL: e.TTL}
		}
	case proto.ClaimRenewed, proto.ClaimHeld, proto.ClaimBroken, proto.ClaimReleased, proto.ClaimOffered, proto.ClaimOfferEnded, proto.ClaimAccepted:
		if live := s.claims.get(e.ID); live != nil {
			change.Claim = advance(*live, e)
		}
	case proto.MessageSent:
		if e.ID != "" && e.Letter != nil && s.Message(e.ID) == nil {
			change.Message = &proto.MessageRecord{ID: e.ID, Stamp: e.Stamp, At: e.At, Letter: e.Letter}
			change.hash = hashMessage(change.Message)
		}
	case proto.MessageDelivered, proto.MessageReturned, proto.NoticeDropped:
		change.Message = s.Message(e.ID)
	default:
	}
	if change.Claim != nil {
		advanceLock(change.Claim, e)
		change.hash = hashClaim(change.Claim)
	}
	change.Evicted = s.commit(change)
	return change
}

// Repeat makes a change that Apply made to a state with the same history. The
// two then share their records, so a writer can keep both what it has queued
// and what it has stored for little more than the price of one.
func (s *State) Repeat(change Change) { s.commit(change) }

// advance returns the record that follows c.
func advance(c proto.ClaimRecord, e *proto.Event) *proto.ClaimRecord {
	switch e.Kind {
	case proto.ClaimRenewed:
		if e.TTL > 0 {
			// A shorter lease takes back part of the grant's promise for good.
			c.At, c.TTL = e.At, e.TTL
			c.Until = min(c.Until, c.Expires())
		}
		if e.Note != "" {
			terms := *c.Terms
			terms.Note = e.Note
			c.Terms = &terms
		}
		if e.RequestID != "" {
			c.Renewals = append(slices.Clone(c.Renewals[max(0, len(c.Renewals)-maxRenewals+1):]), e.RequestID)
		}
	case proto.ClaimHeld:
		if c.Fence == 0 {
			c.Fence, c.UnseenBy, c.Until = e.Stamp, e.UnseenBy, c.Expires()
		}
		c.Seen = e.Seen
	case proto.ClaimBroken:
		c.BrokenBy, c.Offer = e.By, nil
	case proto.ClaimOffered, proto.ClaimOfferEnded:
		c.Offer = e.Offer
	case proto.ClaimAccepted:
		c.Accepted = true
	default:
		c.Offer, c.End = nil, &proto.ClaimEnd{Stamp: e.Stamp, At: e.At, Reason: e.Reason, Rival: e.Rival, HandedTo: e.HandedTo}
	}
	return &c
}

func (s *State) commit(change Change) (evicted *proto.ClaimRecord) {
	e := change.Event
	s.header.Stamp, s.header.At, s.header.Early = max(s.header.Stamp, e.Stamp), max(s.header.At, e.At), e.Early
	if change.Claim != nil {
		s.countLocks(change.Claim)
	}
	switch c := change.Claim; {
	case c != nil && c.End != nil:
		s.claims.delete(c.ID)
		return s.ended.put(c, change.hash)
	case c != nil:
		s.claims.put(c.ID, c, change.hash)
	case change.Message != nil && e.Kind == proto.MessageSent:
		s.messages.put(e.ID, change.Message, change.hash)
	case change.Message != nil:
		s.messages.delete(e.ID)
	}
	s.commitWork(e)
	switch e.Kind {
	case proto.SessionOpened:
		opened := *cmp.Or(s.Session(e.Session), &proto.SessionRecord{Name: e.Session})
		if opened.Delivery = e.Delivery; e.Worker != nil {
			opened.Worker, opened.TouchedAt = e.Worker, e.At
		}
		s.putSession(&opened)
	case proto.SessionClosed:
		s.sessions.delete(e.Session)
	case proto.MessageAcked:
		s.putAck(&proto.AckRecord{ID: e.ID, Runtime: e.Runtime})
	case proto.AckDropped:
		s.acks.delete(e.ID)
	case proto.RuntimeStarted, proto.RuntimeLeft:
		s.header.Left, s.header.Returning = e.Kind == proto.RuntimeLeft, e.Reason == proto.ReasonReturning
		s.header.Ephemeral = e.Ephemeral
	case proto.RuntimeForgotten:
		// The zero mark, of a runtime that is known only by name, is not encoded.
		s.putForgotten(&proto.ForgottenRecord{Runtime: e.Runtime, Mark: *cmp.Or(e.Mark, &proto.Mark{}), Stamp: e.Stamp})
	case proto.VotersProposed, proto.VotersWithdrawn, proto.VotersSettled:
		s.commitVoters(e)
	case proto.ClaimVoided:
		s.commitVoid(e)
	default:
	}
	return nil
}

func (s *State) putSession(r *proto.SessionRecord) {
	if proto.ValidSession(r.Name) {
		s.sessions.put(r.Name, r, fields{}.text(r.Name, string(r.Delivery)).hash())
	}
}

func (s *State) putAck(r *proto.AckRecord) {
	if r.ID != "" {
		s.acks.put(r.ID, r, fields{}.text(r.ID, r.Runtime).hash())
	}
}

func (s *State) putForgotten(r *proto.ForgottenRecord) {
	if !proto.ValidRuntime(r.Runtime) {
		return
	}
	s.forgotten.put(r.Runtime, r, fields{}.text(r.Runtime).number(r.Mark.Epoch, r.Mark.Seq, uint64(r.Stamp)).hash())
	if s.forgotten.len() > proto.MaxDeparted {
		oldest := r
		for other := range s.Forgotten() {
			if other.Stamp < oldest.Stamp {
				oldest = other
			}
		}
		s.forgotten.delete(oldest.Runtime)
	}
}
