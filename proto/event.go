package proto

import (
	"slices"
	"time"
)

// Kind says what an event records. A reader skips kinds that it does not know.
type Kind string

// The kinds of event, each with the fields of [Event] that it sets.
const (
	ClaimAcquired Kind = "claim_acquired" // ID, Terms, TTL, Attempt, Early
	ClaimRenewed  Kind = "claim_renewed"  // ID, Session, TTL (none keeps the expiry), Note, RequestID, Attempt
	ClaimHeld     Kind = "claim_held"     // ID, Session, Seen, UnseenBy, Locked
	ClaimReleased Kind = "claim_released" // ID, Session, Reason, Rival, By, HandedTo
	ClaimBroken   Kind = "claim_broken"   // ID, Session, By, Note
	// ClaimRefused changes no state. Without Terms it counts refusals that were too many to list.
	ClaimRefused Kind = "claim_refused" // Terms, Refusal

	ClaimOffered    Kind = "claim_offered"     // ID, Session, Offer, Note
	ClaimOfferEnded Kind = "claim_offer_ended" // ID, Session, Reason
	// ClaimAccepted is about the recipient's claim, and tells the giver to let go.
	ClaimAccepted Kind = "claim_accepted" // ID, Session, UnseenBy
	// ClaimVoided is about a forgotten runtime's claim. Every runtime repeats it, without Terms.
	ClaimVoided Kind = "claim_voided" // ID, Void, Terms

	SessionOpened Kind = "session_opened" // Session, Delivery, Worker
	SessionClosed Kind = "session_closed" // Session

	MessageSent      Kind = "message_sent"      // ID, Letter
	MessageAcked     Kind = "message_acked"     // ID, Session, Runtime (the sender's)
	MessageDelivered Kind = "message_delivered" // ID
	MessageReturned  Kind = "message_returned"  // ID: the recipient's runtime departed
	NoticeDropped    Kind = "notice_dropped"    // ID: it made room for a newer notice
	AckDropped       Kind = "ack_dropped"       // ID: the sender no longer needs it

	RuntimeStarted   Kind = "runtime_started" // Reason, Ephemeral; also written to return after leaving or being forgotten
	RuntimeLeft      Kind = "runtime_left"
	RuntimeForgotten Kind = "runtime_forgotten" // Runtime, Mark
	// RuntimePresent changes no state. It is written only to be confirmed.
	RuntimePresent Kind = "runtime_present"

	// These change no state.
	LinksPaused  Kind = "links_paused"
	LinksResumed Kind = "links_resumed"

	WorkReported Kind = "work_reported" // Work
	WorkEnded    Kind = "work_ended"    // Work, with only its ID, Session and Branch

	VotersProposed  Kind = "voters_proposed" // Voters
	VotersWithdrawn Kind = "voters_withdrawn"
	VotersSettled   Kind = "voters_settled" // Voters; every runtime repeats the set that it has in force
)

var kinds = []Kind{
	ClaimAcquired, ClaimRenewed, ClaimHeld, ClaimReleased, ClaimBroken, ClaimRefused, SessionOpened, SessionClosed, LinksPaused, LinksResumed,
	MessageSent, MessageAcked, MessageDelivered, MessageReturned, NoticeDropped, AckDropped,
	RuntimeStarted, RuntimeLeft, RuntimeForgotten, RuntimePresent, WorkReported, WorkEnded,
	VotersProposed, VotersWithdrawn, VotersSettled,
	ClaimOffered, ClaimOfferEnded, ClaimAccepted, ClaimVoided,
	MeshRestricted, InviteIssued, InviteEnded, RuntimeAdmitted, RuntimeExpelled, AdminAdded, AdminRemoved,
}

// Kinds returns those that this release knows.
func Kinds() []Kind { return slices.Clone(kinds) }

// Known reports whether this release knows what k means.
func (k Kind) Known() bool { return slices.Contains(kinds, k) }

// Event is one change to its writer's state. It is not modified once stamped.
type Event struct {
	Kind  Kind   `msgpack:"k"`
	Stamp Stamp  `msgpack:"s"`
	At    Micros `msgpack:"t"`

	// ID names the claim or message that the event is about.
	ID        string        `msgpack:"id,omitempty"`
	Session   string        `msgpack:"se,omitempty"`
	Terms     *Terms        `msgpack:"te,omitempty"`
	TTL       time.Duration `msgpack:"ttl,omitempty"`
	Note      string        `msgpack:"no,omitempty"`
	RequestID string        `msgpack:"rq,omitempty"`
	Seen      int           `msgpack:"sn,omitempty"`
	UnseenBy  []string      `msgpack:"un,omitempty"`
	Reason    Reason        `msgpack:"re,omitempty"`
	Rival     string        `msgpack:"ri,omitempty"`
	Delivery  Delivery      `msgpack:"de,omitempty"`
	Letter    *Letter       `msgpack:"le,omitempty"`
	Runtime   string        `msgpack:"ru,omitempty"`
	Mark      *Mark         `msgpack:"ma,omitempty"`
	// By is the session that forced the release of another's claim, or the address of one that broke it.
	By string `msgpack:"by,omitempty"`
	// Worker is set if a session was opened, or opened again, by a touch.
	Worker  *Worker  `msgpack:"wo,omitempty"`
	Work    *Work    `msgpack:"wk,omitempty"`
	Refusal *Refusal `msgpack:"rf,omitempty"`
	// Attempt says that the lease may be granted as a lock without a further word.
	Attempt bool `msgpack:"at,omitempty"`
	// Early says that an acquisition stands for its grant, for as long as no event follows it.
	Early bool `msgpack:"ea,omitempty"`
	// Locked is the end of a lease that most voters have confirmed.
	Locked Micros    `msgpack:"lk,omitempty"`
	Voters *VoterSet `msgpack:"vo,omitempty"`
	// Ephemeral is as in a [Header].
	Ephemeral bool   `msgpack:"ep,omitempty"`
	Offer     *Offer `msgpack:"of,omitempty"`
	// HandedTo is the id of the claim that takes over from one that is released.
	HandedTo string `msgpack:"ht,omitempty"`
	Void     *Void  `msgpack:"vd,omitempty"`
}

// Terms is what a claim asks for.
type Terms struct {
	Session   string   `msgpack:"se"`
	Paths     []string `msgpack:"pa"`
	Mode      Mode     `msgpack:"mo"`
	Note      string   `msgpack:"no,omitempty"`
	RequestID string   `msgpack:"rq,omitempty"`
	// Place is set on a claim for part of another that the session holds, or that
	// takes one over: it queues at this stamp instead of its own.
	Place Stamp `msgpack:"pl,omitempty"`
	// From is the id of the claim that it takes over. The digest leaves it out, as the first release lacks it.
	From string `msgpack:"fr,omitempty"`
}

// Letter is what a message says, and between whom.
type Letter struct {
	// From is the sending session. A notice has none.
	From      string  `msgpack:"fr,omitempty"`
	To        Address `msgpack:"to"`
	Body      string  `msgpack:"bo"`
	RequestID string  `msgpack:"rq,omitempty"`
	Notice    *Notice `msgpack:"nt,omitempty"`
	// Break is left out of the digest, as the first release lacks it.
	Break *Break `msgpack:"bk,omitempty"`
}

// Notice marks a message that the sidecar itself sends to one of its sessions.
type Notice struct {
	Kind NoticeKind `json:"kind" msgpack:"k"`
	// Claim, Reason and Rival describe a claim that ended. Rival is the
	// address of the session that won a contest, and RivalClaim its claim.
	Claim      string `json:"claim,omitempty" msgpack:"cl,omitempty"`
	Reason     Reason `json:"reason,omitempty" msgpack:"re,omitempty"`
	Rival      string `json:"rival,omitempty" msgpack:"ri,omitempty"`
	RivalClaim string `json:"rival_claim,omitempty" msgpack:"rc,omitempty"`
	// Message and To describe a message that was returned. The notice's body
	// is that message's body.
	Message string `json:"message,omitempty" msgpack:"me,omitempty"`
	To      string `json:"to,omitempty" msgpack:"to,omitempty"`
}

// NoticeKind says what a notice is about.
type NoticeKind string

// The kinds of notice.
const (
	NoticeClaimEnded      NoticeKind = "claim_ended"
	NoticeMessageReturned NoticeKind = "message_returned"
	// NoticeWorkOverlaps: the session that Rival names has changed some of the same files.
	NoticeWorkOverlaps NoticeKind = "work_overlaps"
	// NoticeOfferLapsed: the session that To names did not accept Claim in time.
	NoticeOfferLapsed NoticeKind = "offer_lapsed"
)

// Reason says why a claim ended.
type Reason string

// The reasons for which a claim ends.
const (
	ReasonReleased      Reason = "released"
	ReasonExpired       Reason = "expired"
	ReasonLost          Reason = "lost"
	ReasonWithdrawn     Reason = "withdrawn"
	ReasonSessionClosed Reason = "session_closed"
	ReasonRewound       Reason = "rewound"
	ReasonBroken        Reason = "broken"
	ReasonHandedOver    Reason = "handed_over"
)

// ReasonCutOff ends a claim of an ephemeral runtime that may be forgotten by others who never saw the lease.
const ReasonCutOff Reason = "cut_off"

// ReasonReturning marks the start of a runtime that left or may be forgotten. A start without it
// follows once a member has confirmed the return.
const ReasonReturning Reason = "returning"

// recordOverhead exceeds what the keys, numbers, ids and names of any one
// event or record take when encoded.
const recordOverhead = 384

// Weight is an upper bound on the event's encoded size.
func (e *Event) Weight() int {
	return recordOverhead + len(e.Note) + len(e.By) + len(e.RequestID) + textWeight(e.UnseenBy) + e.Terms.weight() + e.Letter.Weight() + e.Worker.weight() + e.Work.Weight() + e.Refusal.weight() + e.Voters.weight() +
		e.Offer.weight() + len(e.HandedTo) + e.Void.Weight()
}

func (t *Terms) weight() int {
	if t == nil {
		return 0
	}
	return textWeight(t.Paths) + len(t.Note) + len(t.RequestID) + len(t.From)
}

// Weight is an upper bound on what the letter adds to its record's encoded size.
func (l *Letter) Weight() int {
	switch {
	case l == nil:
		return 0
	case l.Notice != nil:
		return len(l.Body) + recordOverhead
	}
	return len(l.Body) + len(l.RequestID) + l.Break.weight()
}

func textWeight(texts []string) (n int) {
	for _, text := range texts {
		n += len(text) + 3
	}
	return n
}
