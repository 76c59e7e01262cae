package api

import (
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// operations is the table that every transport is built from. It is made on
// first use, since most runs of the program are commands that serve nothing.
var operations = sync.OnceValue(func() []*operation {
	return []*operation{
		define[proto.ClaimRequest, *proto.ClaimReply](write, "/claims",
			"Claim all of some paths, or none. With wait, queue for them."),
		define[proto.RenewRequest, *proto.ClaimReply](write, "/claims/renew",
			"Restart a claim's lease."),
		define[proto.ReleaseRequest, *proto.ClaimReply](write, "/claims/release",
			"End a claim or cancel a waiter, by its id or by session and request_id."),
		define[proto.BreakRequest, *proto.ClaimReply](write, "/claims/break",
			"Stop the renewals of any member's claim, or with now end it, and tell its holder why."),
		define[proto.HandoverRequest, *proto.HandoverReply](write, "/claims/handover",
			"Offer a held claim to another session, which gets a message, or take the offer back."),
		define[proto.AcceptRequest, *proto.ClaimReply](write, "/claims/accept",
			"Take over a claim that is offered to the session, ahead of the queue and with a higher fence."),
		define[proto.GetRequest, *proto.GetReply](read, "/claims/get",
			"Read one claim, whoever owns it, also if it has recently ended."),
		define[proto.CheckRequest, *proto.CheckReply](read, "/claims/check",
			"Say what stands in the way of a claim, and write nothing."),
		define[proto.StateRequest, *proto.StateReply](read, "/state",
			"Read the members, the links and a page of the live claims."),
		define[proto.EventsRequest, *proto.EventsReply](read, "/events",
			"Read a page of the journals, or of their events about a path, a session or a time."),
		define[proto.RefusedRequest, *proto.RefusedReply](write, "/refused",
			"Have the log record a refusal that a client decided, as a hook does."),
		define[proto.DoctorRequest, *proto.DoctorReply](read, "/doctor",
			"Say what is wrong, and what to do about it."),
		define[proto.LinkPauseRequest, *proto.LinksReply](write, "/links/pause",
			"Stop all replication, across restarts too."),
		define[proto.LinkResumeRequest, *proto.LinksReply](write, "/links/resume",
			"Undo a pause."),
		define[proto.LinkAddRequest, *proto.LinksReply](write, "/links/add",
			"Add an address to dial."),
		define[proto.LinkRemoveRequest, *proto.LinksReply](write, "/links/remove",
			"Stop dialling an address."),
		define[proto.ForgetRequest, *proto.WriteReply](write, "/forget",
			"Say that nobody should wait for a runtime."),
		define[proto.LeaveRequest, *proto.WriteReply](write, "/leave",
			"Release this runtime's claims, and say that nobody should wait for it."),
		define[proto.VotersRequest, *proto.VotersReply](read, "/voters",
			"Read the voters and the protected scopes, and whether a majority is reachable."),
		define[proto.VotersSetRequest, *proto.VotersReply](write, "/voters/set",
			"Change the voters, and answer once the change is in force."),
		define[proto.VotersForceRequest, *proto.VotersReply](write, "/voters/force",
			"Begin to replace voters that are lost for good, once their locks have run out."),
		define[proto.RestrictRequest, *proto.AccessReply](write, "/restrict",
			"Make the mesh admit by key, with this runtime as its admin."),
		define[proto.InviteRequest, *proto.InviteReply](write, "/invites/issue",
			"Issue an invite to a restricted mesh."),
		define[proto.InvitesRequest, *proto.InvitesReply](read, "/invites",
			"Read the invites, without their tokens."),
		define[proto.InviteRevokeRequest, *proto.AccessReply](write, "/invites/revoke",
			"End an invite. The members that it admitted stay, and the CI jobs do not."),
		define[proto.ExpelRequest, *proto.AccessReply](write, "/expel",
			"Shut a runtime's key out of the mesh."),
		define[proto.AdminAddRequest, *proto.AccessReply](write, "/admins/add",
			"Make a member an admin."),
		define[proto.AdminRemoveRequest, *proto.AccessReply](write, "/admins/remove",
			"Make an admin an ordinary member."),
		define[proto.AdminRecoverRequest, *proto.AccessReply](write, "/admins/recover",
			"Begin a new charter here, when the admins are lost."),
		define[proto.SessionOpenRequest, *proto.SessionReply](write, "/sessions/open",
			"Open a session, or set how its messages are delivered."),
		define[proto.SessionCloseRequest, *proto.WriteReply](write, "/sessions/close",
			"Close a session and release its claims. Its messages stay owed."),
		define[proto.TouchRequest, *proto.TouchReply](write, "/sessions/touch",
			"Say that a session is at work, and renew all of its claims."),
		define[proto.SessionsRequest, *proto.SessionsReply](read, "/sessions",
			"Read a page of the sessions of the whole mesh."),
		define[proto.SendRequest, *proto.SendReply](write, "/messages",
			"Store a message, which is then delivered at least once."),
		define[proto.PendingRequest, *proto.MessagesReply](read, "/messages/pending",
			"Read a page of what a session is owed, and consume nothing."),
		define[proto.SentRequest, *proto.MessagesReply](read, "/messages/sent",
			"Read a page of a session's messages that are not yet acknowledged."),
		define[proto.FlushRequest, *proto.FlushReply](write, "/messages/flush",
			"Deliver what a session is owed, in order, up to the first failure."),
		define[proto.AckRequest, *proto.AckReply](write, "/messages/ack",
			"Acknowledge messages by their ids."),
		define[proto.WorkRequest, *proto.WorkReply](read, "/work",
			"Read a page of the unlanded work of the whole mesh, and where it overlaps."),
		define[proto.WorkDropRequest, *proto.WorkDropReply](write, "/work/drop",
			"End a report of this runtime's unlanded work, until that work changes again."),
	}
})

// effect says what an operation does to the mesh.
type effect int

const (
	read effect = iota
	write
)

type operation struct {
	subject     string
	path        string
	description string
	effect      effect
	request     reflect.Type // a struct
	reply       reflect.Type // a struct
	fields      []wire.Field
	newRequest  func() proto.Request
}

const httpPrefix = "/api/v1/mesh"

func define[Request any, Reply proto.Reply, Pointer interface {
	*Request
	proto.Request
}](effect effect, path, description string) *operation {
	return &operation{
		subject:     Pointer(nil).Subject(),
		path:        httpPrefix + path,
		description: description,
		effect:      effect,
		request:     reflect.TypeFor[Request](),
		reply:       reflect.TypeFor[Reply]().Elem(),
		fields:      wire.FieldsOf(reflect.TypeFor[Request]()),
		newRequest:  func() proto.Request { return Pointer(new(Request)) },
	}
}

// name is the subject as an identifier: "link_pause" for mesh.link.pause.
func (op *operation) name() string {
	return strings.ReplaceAll(strings.TrimPrefix(op.subject, "mesh."), ".", "_")
}

func (op *operation) method() string {
	if op.effect == read {
		return http.MethodGet
	}
	return http.MethodPost
}

// decode reads a request's body.
func (op *operation) decode(body []byte) (proto.Request, *proto.Error) {
	req := op.newRequest()
	if err := wire.Decode(req, op.fields, body); err != nil {
		return nil, err
	}
	return req, nil
}
