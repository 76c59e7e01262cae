package proto

import (
	"cmp"
	"strings"
)

// BreakRequest asks the runtime that owns a claim to renew it no more. It is carried by a
// message to the holder, and so takes effect when that arrives. The claim of a forgotten runtime
// needs Now, and gets a [Void]. The reply is a [ClaimReply].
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

// MaxVoids bounds the voids that a state holds.
const MaxVoids = 1024

// Void says that a forgotten runtime's claim is broken, and its lease counts no longer.
type Void struct {
	Claim  string  `msgpack:"cl"`
	Holder Address `msgpack:"ho"`
	// Until is the end of that lease, by the holder's clock.
	Until  Micros  `msgpack:"ut"`
	By     Address `msgpack:"by"`
	Reason string  `msgpack:"re"`
}

// Spent reports whether the lease is overdue at a time, even without the void.
func (v *Void) Spent(at Micros) bool { return at >= v.Until.Add(MaxClockSkew) }

// Weight is an upper bound on the record's encoded size.
func (v *Void) Weight() int {
	if v == nil {
		return 0
	}
	return recordOverhead + len(v.Reason)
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

// WayOut says how to free the paths of a forgotten runtime's claim, and what that risks.
func WayOut(claim string) string {
	return "if that runtime is gone for good, `meshd break " + claim + " --now --reason TEXT` frees the paths, at the risk that its worker still changes them"
}
