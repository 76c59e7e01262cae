package proto

import (
	"cmp"
	"strings"
	"time"
)

const (
	// DefaultOffer is how long an offer stands, unless its request says otherwise.
	DefaultOffer = 10 * time.Minute
	// AcceptTimeout is the longest that an [AcceptRequest] takes, and so the longest that
	// it keeps the head of the queue.
	AcceptTimeout = 20 * time.Second
)

// HandoverRequest offers a held claim to another session, which is sent a message. It
// replaces an earlier offer of that claim. The reply is a [HandoverReply].
type HandoverRequest struct {
	Claim   string `json:"claim"`
	Session string `json:"session,omitempty"`
	To      string `json:"to,omitempty"`
	Note    string `json:"note,omitempty"`
	// Branch and Commit say where the giver's work is. Branch is otherwise that of its last touch.
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`
	// For is how long the offer stands, and is [DefaultOffer] if nil.
	For *Duration `json:"for,omitempty"`
	// Require is also the least that the acceptance requires.
	Require Require `json:"require,omitempty"`
	// Cancel takes the offer back, and goes in place of To.
	Cancel bool `json:"cancel,omitempty"`
}

// HandoverReply answers a [HandoverRequest]. The claim is still the giver's.
type HandoverReply struct {
	Claim    Claim    `json:"claim"`
	UnseenBy []string `json:"unseen_by"`
	// Note is set if, as far as is known here, nobody has opened the recipient's session.
	Note string `json:"note,omitempty"`
}

// AcceptRequest takes a claim that is offered to the session. The reply is a [ClaimReply]
// with a new claim on the same paths, which has a higher fence. Asking again is safe.
type AcceptRequest struct {
	Claim   string `json:"claim"`
	Session string `json:"session"`
	// TTL and Note are those of the offered claim, unless they are given.
	TTL     *Duration `json:"ttl,omitempty"`
	Note    string    `json:"note,omitempty"`
	Require Require   `json:"require,omitempty"`
	// Worktree is as in a [CheckRequest].
	Worktree string `json:"worktree,omitempty"`
}

// Offer says who may take a claim over, and until when by its owner's clock.
type Offer struct {
	To      Address `msgpack:"to"`
	Until   Micros  `msgpack:"ut"`
	Require Require `msgpack:"rq"`
}

func (o *Offer) weight() int {
	if o == nil {
		return 0
	}
	return recordOverhead
}

func (*HandoverRequest) Subject() string { return SubjectHandover }
func (*AcceptRequest) Subject() string   { return SubjectAccept }
func (*HandoverReply) isReply()          {}

func (r *HandoverRequest) Clean() *Error {
	r.To = strings.TrimSpace(r.To)
	switch _, valid := ParseAddress(r.To); {
	case r.Cancel && r.To != "":
		return FieldErrorf(InvalidRequest, "cancel", "cannot go with a recipient; give one of them")
	case !r.Cancel && r.To == "":
		return FieldErrorf(InvalidRequest, "to", "is missing; name the recipient as runtime/session, which `meshd session ls` lists")
	case !r.Cancel && !valid:
		return FieldErrorf(InvalidRequest, "to", "%.100q is not an address; write runtime/session, or session for this runtime", r.To)
	}
	r.For = cmp.Or(r.For, new(Duration(DefaultOffer)))
	return cmp.Or(cleanID("claim", &r.Claim), checkOptionalSession(r.Session), checkText("note", r.Note, MaxNoteBytes),
		checkText("branch", r.Branch, MaxWorkerBytes), checkText("commit", r.Commit, MaxWorkerBytes),
		checkDuration("for", *r.For, MinTTL, MaxTTL), r.Require.clean())
}

func (r *AcceptRequest) Clean() *Error {
	return cmp.Or(cleanID("claim", &r.Claim), checkSession(r.Session), checkTTL(r.TTL),
		checkText("note", r.Note, MaxNoteBytes), r.Require.clean(), checkWorktree(r.Worktree))
}
