package proto

import "time"

// Reply is the body of a successful answer.
type Reply interface{ isReply() }

// ClaimState is how a claim reads on one runtime at one moment.
type ClaimState string

// The states of a claim.
const (
	Waiting ClaimState = "waiting"
	Held    ClaimState = "held"
	// Contested: it is held, and so is a conflicting claim. One will be lost.
	Contested ClaimState = "contested"
	// Lapsed: its lease has run out and its owner is not there to say so.
	Lapsed   ClaimState = "lapsed"
	Released ClaimState = "released"
)

// Claim is a claim as clients see it.
type Claim struct {
	ID        string     `json:"id"`
	Runtime   string     `json:"runtime"`
	Session   string     `json:"session"`
	Paths     []string   `json:"paths"`
	Mode      Mode       `json:"mode"`
	State     ClaimState `json:"state"`
	Reason    Reason     `json:"reason,omitempty"`
	Fence     Stamp      `json:"fence,omitempty"`
	TTL       Duration   `json:"ttl"`
	ExpiresAt time.Time  `json:"expires_at"`
	Note      string     `json:"note,omitempty"`
	RequestID string     `json:"request_id,omitempty"`
	// WaitingSince is set while it waits. Waiters queue in this order.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Rival is the id of the claim that this one is contested by or lost to.
	Rival      string    `json:"rival,omitempty"`
	ReleasedAt time.Time `json:"released_at,omitzero"`
	// BrokenBy is the address of whoever has stopped its renewals.
	BrokenBy string `json:"broken_by,omitempty"`
	// Lock says that most voters granted it.
	Lock bool `json:"lock,omitempty"`
	// OfferedTo is the address of the session that may accept it, until OfferedUntil.
	OfferedTo    string    `json:"offered_to,omitempty"`
	OfferedUntil time.Time `json:"offered_until,omitzero"`
	// HandedFrom is the id of the claim that it takes over, and HandedTo of the one that took it over.
	HandedFrom string `json:"handed_from,omitempty"`
	HandedTo   string `json:"handed_to,omitempty"`
}

// Owner returns the address of the claim's session.
func (c *Claim) Owner() Address { return Address{Runtime: c.Runtime, Session: c.Session} }

// ClaimReply answers a claim, a renewal or a release.
type ClaimReply struct {
	Claim Claim `json:"claim"`
	// UnseenBy names the members that have not confirmed the write.
	UnseenBy []string `json:"unseen_by"`
	// ExclusiveUntil is set if every member confirmed an uncontested claim.
	ExclusiveUntil time.Time `json:"exclusive_until,omitzero"`
	// Unlanded and UnlandedNotes are as in a [CheckReply].
	Unlanded      []Unlanded `json:"unlanded,omitzero"`
	UnlandedNotes []string   `json:"unlanded_notes,omitempty"`
	// LockedUntil is set for a lock that is held: no conflicting lock is granted before then.
	LockedUntil time.Time `json:"locked_until,omitzero"`
	// ExposedTo names the members of UnseenBy that are away, and for whom a lock's paths
	// are not all protected. They can be claimed there as long as no lock is asked for.
	ExposedTo []string `json:"exposed_to,omitempty"`
	// Slot, from 1, answers a request with slots.
	Slot int `json:"slot,omitempty"`
}

// Unaware returns the members that a worker should be warned of, because the same paths
// can be claimed there. A lock is answered without waiting for members, so its UnseenBy
// also has those that are a moment behind.
func (r *ClaimReply) Unaware() []string {
	if r.Claim.Lock {
		return r.ExposedTo
	}
	return r.UnseenBy
}

// GetReply answers a [GetRequest].
type GetReply struct {
	Claim Claim `json:"claim"`
}

// CheckReply answers a [CheckRequest].
type CheckReply struct {
	Free bool `json:"free"`
	// Conflicts are the claims in the way, holders first.
	Conflicts []Claim `json:"conflicts"`
	// Advisories are other sessions' advisory claims on the paths.
	Advisories []Claim `json:"advisories,omitempty"`
	// Unsure, if set, says why paths that are free here may be held elsewhere: this
	// runtime is still catching up, or has not joined.
	Unsure string `json:"unsure,omitempty"`
	// Unlanded is set if the request named a worktree, and lists the changes that it
	// lacks. UnlandedNotes say why there may be more.
	Unlanded      []Unlanded `json:"unlanded,omitzero"`
	UnlandedNotes []string   `json:"unlanded_notes,omitempty"`
}

// StateReply answers a [StateRequest].
type StateReply struct {
	Runtime  string     `json:"runtime"`
	Mesh     string     `json:"mesh"`
	Active   bool       `json:"active"`
	Reason   Inactivity `json:"reason,omitempty"`
	Digest   string     `json:"digest"`
	Runtimes []Runtime  `json:"runtimes"`
	Links    []Link     `json:"links"`
	Claims   []Claim    `json:"claims"`
	Next     string     `json:"next,omitempty"`
	// Restricted says that the mesh admits by key, and ShutOut why it does not admit this runtime.
	Restricted bool   `json:"restricted,omitempty"`
	ShutOut    *Error `json:"shut_out,omitempty"`
}

// RuntimeState is how one runtime stands to the one that answers.
type RuntimeState string

// The states of a runtime.
const (
	StateSelf      RuntimeState = "self"
	StateLinked    RuntimeState = "linked"
	StateAway      RuntimeState = "away"
	StateLeft      RuntimeState = "left"
	StateForgotten RuntimeState = "forgotten"
)

// Runtime is one row of [StateReply.Runtimes].
type Runtime struct {
	Name  string       `json:"name"`
	State RuntimeState `json:"state"`
	// Version is that of its meshd. It is empty until a beat has carried it, and
	// the first release's beats do not.
	Version string `json:"version,omitempty"`
	// Epoch and Seq say how far its journal is folded here.
	Epoch uint64 `json:"epoch"`
	Seq   uint64 `json:"seq"`
	// Behind counts the entries of ours that it has not acked.
	Behind uint64 `json:"behind"`
	// Missing counts the entries of its journal that are known to exist and
	// are not yet here. It falls as a catch-up proceeds.
	Missing uint64 `json:"missing"`
	// Via is "direct", "hub", or "relay" and the neighbour's name.
	Via       string    `json:"via,omitempty"`
	LastHeard time.Time `json:"last_heard,omitzero"`
	// Refusal is the last refusal of a link with it, by either side.
	Refusal string `json:"refusal,omitempty"`
	// Claims counts its live claims, and Unacknowledged the messages that it
	// has sent and not yet seen acknowledged.
	Claims         int `json:"claims"`
	Unacknowledged int `json:"unacknowledged"`
	// Role is set in a restricted mesh. AdmittedBy is the admin that issued its Invite, or that restricted the mesh.
	Role       Role   `json:"role,omitempty"`
	AdmittedBy string `json:"admitted_by,omitempty"`
	Invite     string `json:"invite,omitempty"`
}

// LinkKind says how a link came about.
type LinkKind string

// The kinds of link.
const (
	LinkDialled    LinkKind = "dialled"
	LinkDiscovered LinkKind = "discovered"
	LinkAccepted   LinkKind = "accepted"
	LinkHub        LinkKind = "hub"
)

// LinkState says how far a link has come.
type LinkState string

// The states of a link. Only a ready one carries frames.
const (
	LinkConnecting  LinkState = "connecting"
	LinkRegistering LinkState = "registering"
	LinkReady       LinkState = "ready"
	LinkRejected    LinkState = "rejected"
	LinkPaused      LinkState = "paused"
)

// Link is a link, or an attempt at one.
type Link struct {
	Kind    LinkKind  `json:"kind"`
	Address string    `json:"address,omitempty"`
	Runtime string    `json:"runtime,omitempty"`
	State   LinkState `json:"state"`
	// Error says why the last attempt failed, and Code is set if it was refused.
	Error string `json:"error,omitempty"`
	Code  Code   `json:"code,omitempty"`
}

// LinksReply answers a change to the links.
type LinksReply struct {
	Paused bool   `json:"paused"`
	Links  []Link `json:"links"`
}

// EventsReply answers an [EventsRequest].
type EventsReply struct {
	Events []LogEvent `json:"events"`
	// Next is set if more events follow.
	Next string `json:"next,omitempty"`
	// Cursor is where this page ends. Later events are read from it.
	Cursor string `json:"cursor"`
	// Trimmed names the runtimes with events after the request's cursor that
	// are no longer kept. Their events go on from the oldest that is.
	Trimmed []string `json:"trimmed,omitempty"`
	// Earlier says that older events match a request for the latest, and did not fit.
	Earlier bool `json:"earlier,omitempty"`
	// Incomplete is set, for a request without a cursor, if it reaches back further than what is kept.
	Incomplete []Incomplete `json:"incomplete,omitempty"`
}

// WriteReply answers a write that has no other result.
type WriteReply struct {
	// Released counts the claims that the write ended.
	Released int      `json:"released"`
	UnseenBy []string `json:"unseen_by"`
	// SeenBy names the members that have confirmed it.
	SeenBy []string `json:"seen_by"`
}

// SessionReply answers a [SessionOpenRequest].
type SessionReply struct {
	Session  string   `json:"session"`
	Delivery Delivery `json:"delivery"`
	Pending  int      `json:"pending"`
}

// Message is a message as clients see it. Delivery is at least once, so a
// receiver deduplicates by ID.
type Message struct {
	ID string `json:"id"`
	// From is the sender's address, or for a notice the runtime's name.
	From   string    `json:"from"`
	To     string    `json:"to"`
	Body   string    `json:"body"`
	SentAt time.Time `json:"sent_at"`
	Notice *Notice   `json:"notice,omitempty"`
}

// SendReply answers a [SendRequest].
type SendReply struct {
	Message  Message  `json:"message"`
	UnseenBy []string `json:"unseen_by"`
	// RecipientOpen is false if, as far as is known here, nobody has opened
	// the recipient's session. The message stays owed, and Note says so.
	RecipientOpen bool   `json:"recipient_open"`
	Note          string `json:"note,omitempty"`
}

// MessagesReply is a page of messages, oldest first.
type MessagesReply struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next,omitempty"`
}

// FlushReply answers a [FlushRequest].
type FlushReply struct {
	Flushed   int `json:"flushed"`
	Remaining int `json:"remaining"`
	// Stopped says why the flush ended early.
	Stopped string `json:"stopped,omitempty"`
}

// AckReply answers an [AckRequest]. Ids that are not owed to the session, as on
// a second try, are not counted.
type AckReply struct {
	Acked     int `json:"acked"`
	Remaining int `json:"remaining"`
}

func (*ClaimReply) isReply()    {}
func (*GetReply) isReply()      {}
func (*CheckReply) isReply()    {}
func (*StateReply) isReply()    {}
func (*LinksReply) isReply()    {}
func (*EventsReply) isReply()   {}
func (*DoctorReply) isReply()   {}
func (*WriteReply) isReply()    {}
func (*SessionReply) isReply()  {}
func (*TouchReply) isReply()    {}
func (*SessionsReply) isReply() {}
func (*SendReply) isReply()     {}
func (*MessagesReply) isReply() {}
func (*FlushReply) isReply()    {}
func (*AckReply) isReply()      {}
