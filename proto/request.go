package proto

// Request is the body of one operation.
type Request interface {
	// Subject returns the operation's NATS subject.
	Subject() string
	// Clean fills in defaults, rewrites words to their one spelling, and says
	// what is invalid. The form of scopes is left to the sidecar's core.
	Clean() *Error
}

// IsUpkeep reports whether a request keeps or gives back what a client already
// has. A sidecar reserves room for these, because refusing one would cost a
// holder its lease or make an overload last longer.
func IsUpkeep(req Request) bool {
	switch req.(type) {
	case *RenewRequest, *TouchRequest, *ReleaseRequest, *AckRequest, *SessionCloseRequest, *LeaveRequest:
		return true
	}
	return false
}

// ClaimRequest asks for all of some paths, or none. The reply is a [ClaimReply].
type ClaimRequest struct {
	Session string  `json:"session"`
	Paths   Strings `json:"paths"`
	Mode    Mode    `json:"mode,omitempty"`
	// TTL is [DefaultTTL] if nil. Asking again for a held claim keeps its ttl.
	TTL       *Duration `json:"ttl,omitempty"`
	Wait      Duration  `json:"wait,omitempty"`
	Require   Require   `json:"require,omitempty"`
	Note      string    `json:"note,omitempty"`
	RequestID string    `json:"request_id,omitempty"`
	// Worktree is as in a [CheckRequest].
	Worktree string `json:"worktree,omitempty"`
	// Slots asks for one of so many slots of the one name in Paths, and not for the name itself.
	Slots int `json:"slots,omitempty"`
}

// RenewRequest restarts a claim's lease. The reply is a [ClaimReply].
type RenewRequest struct {
	Claim   string `json:"claim"`
	Session string `json:"session,omitempty"`
	// TTL is the claim's own if nil.
	TTL     *Duration `json:"ttl,omitempty"`
	Require Require   `json:"require,omitempty"`
}

// ReleaseRequest ends a claim, named by its id or by its session and request
// id. The reply is a [ClaimReply].
type ReleaseRequest struct {
	Claim     string  `json:"claim,omitempty"`
	Session   string  `json:"session,omitempty"`
	RequestID string  `json:"request_id,omitempty"`
	Require   Require `json:"require,omitempty"`
	// Force lets Session end the claim of another session of this runtime. The
	// holder is told, and the journal records who did it.
	Force bool `json:"force,omitempty"`
	// IfWaiting ends the claim only if it has not been granted. A held claim
	// stays, and is the answer.
	IfWaiting bool `json:"if_waiting,omitempty"`
}

// GetRequest reads one claim. The reply is a [GetReply].
type GetRequest struct {
	Claim string `json:"claim"`
}

// CheckRequest asks what stands in the way of a claim. The reply is a [CheckReply].
type CheckRequest struct {
	Paths   Strings `json:"paths"`
	Session string  `json:"session,omitempty"`
	Mode    Mode    `json:"mode,omitempty"`
	// Worktree is the session of one of the clone's worktrees. If it is set, the reply
	// says which changes to the paths that worktree lacks.
	Worktree string `json:"worktree,omitempty"`
}

// StateRequest reads the members and a page of the live claims. The reply is a
// [StateReply].
type StateRequest struct {
	// Session is a name, on any runtime, or an address.
	Session string `json:"session,omitempty"`
	Runtime string `json:"runtime,omitempty"`
	Path    string `json:"path,omitempty"`
	Limit   int    `json:"limit,omitempty"`
	Cursor  string `json:"cursor,omitempty"`
}

// EventsRequest reads a page of the journals. The reply is an [EventsReply].
type EventsRequest struct {
	Runtime string `json:"runtime,omitempty"`
	Cursor  string `json:"cursor,omitempty"`
	Limit   int    `json:"limit,omitempty"`
	// Latest asks for the newest events instead of the oldest.
	Latest bool `json:"latest,omitempty"`

	// Path keeps the events of the claims, refusals and reports that overlap it.
	Path string `json:"path,omitempty"`
	// Session, a name on any runtime or an address, keeps those in which it acts or is acted on.
	Session string `json:"session,omitempty"`
	// Kinds keeps those of each [Kind] that it names, with commas between them.
	Kinds string `json:"kinds,omitempty"`
	// Since and Until keep those from one time on, and before another. See [ParseTime].
	Since string `json:"since,omitempty"`
	Until string `json:"until,omitempty"`
}

// DoctorRequest asks what is wrong. The reply is a [DoctorReply].
type DoctorRequest struct{}

// LinkPauseRequest stops all replication. The reply is a [LinksReply].
type LinkPauseRequest struct{}

// LinkResumeRequest undoes a pause. The reply is a [LinksReply].
type LinkResumeRequest struct{}

// LinkAddRequest adds an address to dial. The reply is a [LinksReply].
type LinkAddRequest struct {
	Address string `json:"address"`
}

// LinkRemoveRequest stops dialling an address. The reply is a [LinksReply].
type LinkRemoveRequest struct {
	Address string `json:"address"`
}

// ForgetRequest says that nobody should wait for a runtime. The reply is a
// [WriteReply].
type ForgetRequest struct {
	Runtime string `json:"runtime"`
}

// LeaveRequest releases this runtime's claims and says that nobody should wait
// for it. The reply is a [WriteReply].
type LeaveRequest struct{}

// SessionOpenRequest opens a session or sets its mode. The reply is a [SessionReply].
type SessionOpenRequest struct {
	Session  string   `json:"session"`
	Delivery Delivery `json:"delivery,omitempty"`
}

// SessionCloseRequest closes a session and releases its claims. The reply is a
// [WriteReply].
type SessionCloseRequest struct {
	Session string `json:"session"`
}

// SendRequest sends a message. The reply is a [SendReply].
type SendRequest struct {
	Session   string  `json:"session"`
	To        string  `json:"to"`
	Body      string  `json:"body"`
	Require   Require `json:"require,omitempty"`
	RequestID string  `json:"request_id,omitempty"`
}

// PendingRequest reads what a session is owed. The reply is a [MessagesReply].
type PendingRequest struct {
	Session string `json:"session"`
	Limit   int    `json:"limit,omitempty"`
	Cursor  string `json:"cursor,omitempty"`
}

// SentRequest reads a session's messages that are not yet acknowledged. The
// reply is a [MessagesReply].
type SentRequest PendingRequest

// FlushRequest injects what a session is owed. The reply is a [FlushReply].
type FlushRequest struct {
	Session string `json:"session"`
}

// AckRequest acknowledges messages. The reply is an [AckReply].
type AckRequest struct {
	Session string  `json:"session"`
	IDs     Strings `json:"ids"`
}
