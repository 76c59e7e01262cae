package proto

// The subjects that a sidecar answers on.
const (
	SubjectClaim        = "mesh.claim"
	SubjectRenew        = "mesh.renew"
	SubjectRelease      = "mesh.release"
	SubjectBreak        = "mesh.break"
	SubjectHandover     = "mesh.handover"
	SubjectAccept       = "mesh.accept"
	SubjectGet          = "mesh.get"
	SubjectCheck        = "mesh.check"
	SubjectState        = "mesh.state"
	SubjectEvents       = "mesh.events"
	SubjectRefused      = "mesh.refused"
	SubjectDoctor       = "mesh.doctor"
	SubjectLinkPause    = "mesh.link.pause"
	SubjectLinkResume   = "mesh.link.resume"
	SubjectLinkAdd      = "mesh.link.add"
	SubjectLinkRemove   = "mesh.link.remove"
	SubjectForget       = "mesh.forget"
	SubjectLeave        = "mesh.leave"
	SubjectSessionOpen  = "mesh.session.open"
	SubjectSessionClose = "mesh.session.close"
	SubjectSessionTouch = "mesh.session.touch"
	SubjectSessions     = "mesh.sessions"
	SubjectSend         = "mesh.send"
	SubjectPending      = "mesh.pending"
	SubjectSent         = "mesh.sent"
	SubjectFlush        = "mesh.flush"
	SubjectAck          = "mesh.ack"
	SubjectWork         = "mesh.work"
	SubjectWorkDrop     = "mesh.work.drop"
	SubjectVoters       = "mesh.voters"
	SubjectVotersSet    = "mesh.voters.set"
	SubjectVotersForce  = "mesh.voters.force"
)

// Those of a restricted mesh.
const (
	SubjectRestrict     = "mesh.restrict"
	SubjectInvite       = "mesh.invite"
	SubjectInvites      = "mesh.invites"
	SubjectInviteRevoke = "mesh.invite.revoke"
	SubjectExpel        = "mesh.expel"
	SubjectAdminAdd     = "mesh.admin.add"
	SubjectAdminRemove  = "mesh.admin.remove"
	SubjectAdminRecover = "mesh.admin.recover"
)

// The subjects that a sidecar publishes on begin with these.
const (
	// WatchPrefix is followed by a [Kind]. The body is a [LogEvent].
	WatchPrefix = "mesh.watch."
	// DeliverPrefix is followed by a session. The request is a [Message].
	DeliverPrefix = "mesh.deliver."
)

// StreamPrefix is followed by a runtime's name in the name of its journal's stream.
const StreamPrefix = "MESH_"

// The subject of each [Request].

func (*ClaimRequest) Subject() string        { return SubjectClaim }
func (*RenewRequest) Subject() string        { return SubjectRenew }
func (*ReleaseRequest) Subject() string      { return SubjectRelease }
func (*GetRequest) Subject() string          { return SubjectGet }
func (*CheckRequest) Subject() string        { return SubjectCheck }
func (*StateRequest) Subject() string        { return SubjectState }
func (*EventsRequest) Subject() string       { return SubjectEvents }
func (*DoctorRequest) Subject() string       { return SubjectDoctor }
func (*LinkPauseRequest) Subject() string    { return SubjectLinkPause }
func (*LinkResumeRequest) Subject() string   { return SubjectLinkResume }
func (*LinkAddRequest) Subject() string      { return SubjectLinkAdd }
func (*LinkRemoveRequest) Subject() string   { return SubjectLinkRemove }
func (*ForgetRequest) Subject() string       { return SubjectForget }
func (*LeaveRequest) Subject() string        { return SubjectLeave }
func (*SessionOpenRequest) Subject() string  { return SubjectSessionOpen }
func (*SessionCloseRequest) Subject() string { return SubjectSessionClose }
func (*TouchRequest) Subject() string        { return SubjectSessionTouch }
func (*SessionsRequest) Subject() string     { return SubjectSessions }
func (*SendRequest) Subject() string         { return SubjectSend }
func (*PendingRequest) Subject() string      { return SubjectPending }
func (*SentRequest) Subject() string         { return SubjectSent }
func (*FlushRequest) Subject() string        { return SubjectFlush }
func (*AckRequest) Subject() string          { return SubjectAck }
