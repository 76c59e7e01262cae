package proto

import "fmt"

// Code is the stable name of an error. It is an error itself, so that
// errors.Is(err, proto.ClaimConflict) works.
type Code string

// Codes that requests are answered with.
const (
	ClaimConflict  Code = "claim_conflict"
	NotOwn         Code = "not_own"
	NotActive      Code = "not_active"
	NotHeld        Code = "not_held"
	NotFound       Code = "not_found"
	InvalidRequest Code = "invalid_request"
	TooLarge       Code = "too_large"
	QueueFull      Code = "queue_full"
	Overloaded     Code = "overloaded"
	StorageFailed  Code = "storage_failed"
	Reconfiguring  Code = "reconfiguring"
	ShuttingDown   Code = "shutting_down"
	Unauthorized   Code = "unauthorized"
	UpgradeNeeded  Code = "upgrade_needed"
)

// Broken refuses to renew a claim that somebody has broken.
const Broken Code = "broken"

// NotOffered refuses to accept a claim that its holder does not offer.
const NotOffered Code = "not_offered"

// Stale refuses `meshd claim --fresh`: the checkout lacks changes to the paths.
const Stale Code = "stale"

// Codes that refuse a link or stop a sidecar.
const (
	MeshMismatch     Code = "mesh_mismatch"
	NameTaken        Code = "name_taken"
	ProtocolMismatch Code = "protocol_mismatch"
	IdentityConflict Code = "identity_conflict"
)

// Codes of a hub that cannot be used until somebody changes it, or the settings
// for it. A hub may also be [Unauthorized] or [TooLarge].
const (
	// HubUntrusted: its certificate does not verify, or it does not offer TLS.
	HubUntrusted Code = "hub_untrusted"
	// HubLimit: it allows no more connections or subscriptions.
	HubLimit Code = "hub_limit"
)

func (c Code) Error() string { return string(c) }

// Status returns the HTTP status that goes with c.
func (c Code) Status() int {
	switch c {
	case InvalidRequest:
		return 400
	case Unauthorized:
		return 401
	case NotOwn, NotPermitted, InviteExpired, InviteUsedUp, InviteRevoked, Expelled, NotAdmitted:
		return 403
	case NotFound:
		return 404
	case ClaimConflict, NotHeld, MeshMismatch, NameTaken, ProtocolMismatch, IdentityConflict, UpgradeNeeded, Stale, Broken, NotOffered:
		return 409
	case TooLarge:
		return 413
	case QueueFull, Overloaded:
		return 429
	case NotActive, Reconfiguring, ShuttingDown:
		return 503
	case StorageFailed:
		return 507
	}
	return 500
}

// Error is a refusal. Its message says what happened and what to do next.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Field is the request's field that is invalid or too large.
	Field string `json:"field,omitempty"`
	// Reason says why the runtime is not active.
	Reason Inactivity `json:"reason,omitempty"`
	// Conflicts are the claims in the way, holders first.
	Conflicts []Claim `json:"conflicts,omitempty"`
	// Unlanded are the changes that a [Stale] checkout lacks.
	Unlanded []Unlanded `json:"unlanded,omitempty"`
}

// ErrorReply is the body of a reply that is an error.
type ErrorReply struct {
	Error *Error `json:"error"`
}

// Errorf returns an error with a code and a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// FieldErrorf returns an error about one field, which the message begins with.
func FieldErrorf(code Code, field, format string, args ...any) *Error {
	return &Error{Code: code, Field: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// Stopping returns the refusal of a sidecar that has begun to stop.
func Stopping() *Error {
	return Errorf(ShuttingDown, "the sidecar is stopping; ask again once it has started")
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// Inactivity says why a runtime does not reach every member.
type Inactivity string

// The reasons for not being active.
const (
	// Alone: the runtime knows of no other member.
	Alone Inactivity = "alone"
	// Paused: its links are paused.
	Paused Inactivity = "paused"
	// NoLink: no link is ready.
	NoLink Inactivity = "no_link"
	// MemberAway: a link is ready, but a member does not answer.
	MemberAway Inactivity = "member_away"
	// CatchingUp: entries that a grant depends on are still on their way.
	CatchingUp Inactivity = "catching_up"
	// NotJoined: no member knows this runtime as one. It is ephemeral and has
	// never linked or is out of touch, or it has left and nobody has confirmed its return.
	NotJoined Inactivity = "not_joined"
	// NoVoters: a lock was asked for, and the mesh has no voters.
	NoVoters Inactivity = "no_voters"
	// NoMajority: a lock was asked for, and most voters did not confirm it.
	NoMajority Inactivity = "no_majority"
)
