package web

import (
	"cmp"
	"time"

	"github.com/meshd/meshd/proto"
)

// noticeableWait tells a claim that queued from one that only took its round.
const noticeableWait = time.Second

// span is the life of one claim.
type span struct {
	ID    string       `json:"id"`
	Owner string       `json:"owner"`
	Paths some[string] `json:"paths"`
	Note  string       `json:"note,omitempty"`
	// Granted and Ended are zero until that happens.
	Began   time.Time `json:"began"`
	Granted time.Time `json:"granted,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	Waited  bool      `json:"waited,omitempty"`
	// Reason and By say how it ended. A claim that has lapsed has that as its reason.
	Reason proto.Reason `json:"reason,omitempty"`
	By     string       `json:"by,omitempty"`
	// Late says that it ended while its runtime was out of reach. Heard is when that was over.
	Late  bool      `json:"late,omitempty"`
	Heard time.Time `json:"heard,omitzero"`

	runtime string
	// round is how long its grant may have been held up by members that did not answer.
	round time.Duration
}

type claimKey struct{ runtime, id string }

func (sp *span) waitEnded() time.Time { return cmp.Or(sp.Granted, sp.Ended) }

// spans tells each claim's life from the events, and from the live claims where those begin too late.
func (s *snapshot) spans(offline map[string][]stretch) map[claimKey]*span {
	spans, voided := map[claimKey]*span{}, map[string]time.Time{}
	for _, e := range s.history.events {
		if e.Kind == proto.ClaimVoided {
			voided[e.Claim] = e.At
		}
		if e.Kind != proto.ClaimAcquired && e.Kind != proto.ClaimHeld && e.Kind != proto.ClaimReleased {
			continue
		}
		key := claimKey{e.Runtime, e.Claim}
		sp := spans[key]
		if sp == nil {
			sp = &span{ID: e.Claim, Owner: e.owner(), Paths: some[string]{e.Paths, e.MorePaths}, Note: e.Note, Began: e.At, runtime: e.Runtime}
			if spans[key] = sp; e.Kind == proto.ClaimReleased && e.Reason != proto.ReasonWithdrawn {
				// It was held from before the first event that was read.
				sp.Began, sp.Granted = s.history.events[0].At, s.history.events[0].At
			}
		}
		switch e.Kind {
		case proto.ClaimHeld:
			if sp.Granted = cmp.Or(sp.Granted, e.At); len(e.UnseenBy) > 0 {
				sp.round = proto.RoundTimeout
			}
		case proto.ClaimReleased:
			sp.Ended, sp.Reason, sp.By = e.At, e.Reason, e.By
		}
	}

	live := map[claimKey]bool{}
	for c := range s.claims.all() {
		key := claimKey{c.Runtime, c.ID}
		live[key] = true
		if spans[key] == nil {
			if since(c).IsZero() {
				continue
			}
			spans[key] = &span{ID: c.ID, Owner: c.Owner().String(), Began: since(c), runtime: c.Runtime}
		}
		sp := spans[key]
		if sp.Paths, sp.Note = someOf(c.Paths, shownPaths), c.Note; c.Fence != 0 {
			sp.Granted = cmp.Or(sp.Granted, since(c))
		}
		if c.State == proto.Lapsed {
			sp.Ended, sp.Reason = c.ExpiresAt, proto.Reason(proto.Lapsed)
			if c.BrokenBy != "" {
				sp.Reason, sp.By = proto.ReasonBroken, c.BrokenBy
			}
			if at, found := voided[c.ID]; found && at.Before(sp.Ended) {
				sp.Ended = at
			}
		}
	}

	for key, sp := range spans {
		// Events and claims are read one after the other, and a journal can be dropped. So a
		// claim may be over without its end being known, and must not be drawn as held.
		if sp.Ended.IsZero() && !live[key] && !s.claims.cut {
			delete(spans, key)
			continue
		}
		sp.Waited = sp.waitEnded().IsZero() || sp.waitEnded().Sub(sp.Began) >= sp.round+noticeableWait
		for _, st := range offline[sp.runtime] {
			if !live[key] && st.contains(sp.Ended) {
				sp.Late, sp.Heard = true, st.To
			}
		}
	}
	return spans
}
