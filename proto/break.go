package proto

import (
	"cmp"
	"strings"
)

// BreakRequest asks the runtime that owns a claim to renew it no more. It is carried by a
// message to the holder, and so takes effect when that arrives. The reply is a [ClaimReply].
type BreakRequest struct {
	Claim string `json:"claim"`
	// Session is the one that asks.
	Session string `json:"session"`
	Reason  string `json:"reason"`
	// Now ends the claim on arrival, and so takes back what its holder was promised.
	Now bool `json:"now,omitempty"`
}

// Break is the part of a [Letter] that its recipient's runtime acts on.
type Break struct {
	Claim  string `msgpack:"cl"`
	Reason string `msgpack:"re"`
	Now    bool   `msgpack:"nw,omitempty"`
}

func (b *Break) weight() int {
	if b == nil {
		return 0
	}
	return len(b.Claim) + len(b.Reason)
}

func (*BreakRequest) Subject() string { return SubjectBreak }

func (r *BreakRequest) Clean() *Error {
	if r.Reason = strings.TrimSpace(r.Reason); r.Reason == "" {
		return FieldErrorf(InvalidRequest, "reason", "is missing; tell the holder why")
	}
	return cmp.Or(cleanID("claim", &r.Claim), checkSession(r.Session), checkText("reason", r.Reason, MaxNoteBytes))
}
