package proto

import (
	"cmp"
	"time"
)

// Limits on invites.
const (
	// DefaultInviteLife is how long an invite lasts, and DefaultCIInviteLife one for CI.
	DefaultInviteLife   = 24 * time.Hour
	DefaultCIInviteLife = 365 * 24 * time.Hour
	MaxInviteLife       = 10 * DefaultCIInviteLife
)

// Codes that refuse a runtime a link in a restricted mesh. Its own sidecar then refuses
// requests with the same code.
const (
	InviteExpired Code = "invite_expired"
	InviteUsedUp  Code = "invite_used_up"
	InviteRevoked Code = "invite_revoked"
	Expelled      Code = "expelled"
	// NotAdmitted: its admission no longer stands, or is under another charter.
	NotAdmitted Code = "not_admitted"
)

// NotPermitted refuses a request that the runtime's [Role] does not allow.
const NotPermitted Code = "not_permitted"

// ShutsOut reports whether c says that a runtime is not let into a restricted mesh.
func (c Code) ShutsOut() bool {
	return c == InviteExpired || c == InviteUsedUp || c == InviteRevoked || c == Expelled || c == NotAdmitted
}

// The kinds of event that record who was let in. They change no state, since certificates
// do that. Each has the fields of [Event] that it sets.
const (
	MeshRestricted  Kind = "mesh_restricted"
	InviteIssued    Kind = "invite_issued"    // ID, TTL
	InviteEnded     Kind = "invite_revoked"   // ID
	RuntimeAdmitted Kind = "runtime_admitted" // Runtime, By, and the ID of its invite if it had one
	RuntimeExpelled Kind = "runtime_expelled" // Runtime
	AdminAdded      Kind = "admin_added"      // Runtime
	AdminRemoved    Kind = "admin_removed"    // Runtime
)

// What doctor can find in a restricted mesh.
const (
	FindingShutOut        FindingCode = "shut_out"
	FindingNoAdmin        FindingCode = "no_admin"
	FindingInviteExpiring FindingCode = "invite_expiring"
	FindingOverruled      FindingCode = "overruled"
)

// Role is what a runtime may do in a restricted mesh.
type Role string

// The roles.
const (
	RoleAdmin  Role = "admin"
	RoleMember Role = "member"
	// RoleCI is that of an ephemeral runtime with an invite for CI.
	RoleCI       Role = "ci"
	RoleExpelled Role = "expelled"
)

// Credentials are what a runtime of a restricted mesh shows at the gate.
type Credentials struct {
	// Certificates begin with the charter, and each comes after those that it rests on.
	Certificates [][]byte `msgpack:"ce"`
	// Pass is its name and key, signed with the key of its invite.
	Pass []byte `msgpack:"pa,omitempty"`
	// Sum is that of all the certificates that it has.
	Sum LedgerSum `msgpack:"su"`
}

// LedgerSum is a hash of a set of certificates.
type LedgerSum [16]byte

// AccessNote is in every [Frame] of a restricted mesh.
type AccessNote struct {
	// Sum is as in [Credentials]. The rest of the frame is taken only by a runtime that has
	// all those certificates, so no entry overtakes an expulsion.
	Sum          LedgerSum `msgpack:"su"`
	Certificates [][]byte  `msgpack:"ce,omitempty"`
	Passes       [][]byte  `msgpack:"pa,omitempty"`
}

// Access is what a runtime keeps of its restricted mesh in its data directory.
type Access struct {
	// Certificates and Pass are as in [Credentials], but the certificates are all that it has.
	Certificates [][]byte `msgpack:"ce"`
	Pass         []byte   `msgpack:"pa,omitempty"`
	// Since is when it took the charter.
	Since Micros `msgpack:"si"`
	// Refused and Why are what a member said when it last turned the runtime away.
	Refused Code   `msgpack:"re,omitempty"`
	Why     string `msgpack:"wh,omitempty"`
}

// RestrictRequest makes the mesh admit by key, with this runtime as its admin. In a
// restricted mesh it changes nothing. The reply is an [AccessReply].
type RestrictRequest struct{}

// AdminRecoverRequest begins a new charter with this runtime as its admin, for a mesh that
// has lost its admins. Each other member must then be given an invite. The reply is an [AccessReply].
type AdminRecoverRequest struct{}

// ExpelRequest shuts out every key that was admitted under a name. The reply is an [AccessReply].
type ExpelRequest struct {
	Runtime string `json:"runtime"`
}

// AdminAddRequest makes a member an admin. The reply is an [AccessReply].
type AdminAddRequest struct {
	Runtime string `json:"runtime"`
}

// AdminRemoveRequest makes an admin an ordinary member. The reply is an [AccessReply].
type AdminRemoveRequest struct {
	Runtime string `json:"runtime"`
}

// InviteRequest issues an invite to a restricted mesh. The reply is an [InviteReply].
type InviteRequest struct {
	Expires *Duration `json:"expires,omitempty"`
	// Uses, if set, is how many runtimes it admits. Its issuer counts them, and so must be reachable.
	Uses int  `json:"uses,omitempty"`
	CI   bool `json:"ci,omitempty"`
}

// InvitesRequest lists the invites. The reply is an [InvitesReply].
type InvitesRequest struct{}

// InviteRevokeRequest ends an invite. The members that it admitted stay, and the CI jobs do
// not. The reply is an [AccessReply].
type InviteRevokeRequest struct {
	Invite string `json:"invite"`
}

// AccessReply answers a change to who is let in.
type AccessReply struct {
	// Changed is false if things were so already.
	Changed bool     `json:"changed"`
	Admins  []string `json:"admins"`
	// Revoked are the invites that the change has ended.
	Revoked []string `json:"revoked,omitempty"`
	// UnseenBy names the members that have yet to hear of it.
	UnseenBy []string `json:"unseen_by"`
	Warnings []string `json:"warnings,omitempty"`
}

// InviteReply answers an [InviteRequest].
type InviteReply struct {
	// Token is what `--join` takes. It is shown only here.
	Token  string       `json:"token"`
	Invite IssuedInvite `json:"invite"`
}

// InvitesReply answers an [InvitesRequest], oldest first.
type InvitesReply struct {
	Invites []IssuedInvite `json:"invites"`
}

// IssuedInvite is what every member knows of an invite.
type IssuedInvite struct {
	ID      string      `json:"id"`
	By      string      `json:"by"`
	State   InviteState `json:"state"`
	Expires time.Time   `json:"expires"`
	Uses    int         `json:"uses,omitempty"`
	CI      bool        `json:"ci,omitempty"`
	// Admitted names the members that it let in. CI jobs are only in the log.
	Admitted []string `json:"admitted"`
}

// InviteState is "open", or says why an invite admits nobody: "expired", "used_up" or "revoked".
type InviteState string

// InviteOpen is the state of an invite that admits.
const InviteOpen InviteState = "open"

func (*AccessReply) isReply()  {}
func (*InviteReply) isReply()  {}
func (*InvitesReply) isReply() {}

func (*RestrictRequest) Subject() string     { return SubjectRestrict }
func (*AdminRecoverRequest) Subject() string { return SubjectAdminRecover }
func (*ExpelRequest) Subject() string        { return SubjectExpel }
func (*AdminAddRequest) Subject() string     { return SubjectAdminAdd }
func (*AdminRemoveRequest) Subject() string  { return SubjectAdminRemove }
func (*InviteRequest) Subject() string       { return SubjectInvite }
func (*InvitesRequest) Subject() string      { return SubjectInvites }
func (*InviteRevokeRequest) Subject() string { return SubjectInviteRevoke }

func (*RestrictRequest) Clean() *Error       { return nil }
func (*AdminRecoverRequest) Clean() *Error   { return nil }
func (*InvitesRequest) Clean() *Error        { return nil }
func (r *ExpelRequest) Clean() *Error        { return (*ForgetRequest)(r).Clean() }
func (r *AdminAddRequest) Clean() *Error     { return (*ForgetRequest)(r).Clean() }
func (r *AdminRemoveRequest) Clean() *Error  { return (*ForgetRequest)(r).Clean() }
func (r *InviteRevokeRequest) Clean() *Error { return cleanID("invite", &r.Invite) }

func (r *InviteRequest) Clean() *Error {
	life := DefaultInviteLife
	switch {
	case r.Uses < 0 || r.Uses > MaxMembers:
		return FieldErrorf(InvalidRequest, "uses", "must be from 1 to %d, or left out for any number", MaxMembers)
	case r.CI && r.Uses > 0:
		return FieldErrorf(InvalidRequest, "uses", "cannot be counted for CI, whose jobs any member lets in; leave out one of the two")
	case r.CI:
		life = DefaultCIInviteLife
	}
	r.Expires = cmp.Or(r.Expires, new(Duration(life)))
	return checkDuration("expires", *r.Expires, time.Second, MaxInviteLife)
}
