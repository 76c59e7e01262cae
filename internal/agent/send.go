package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

type sendArguments struct {
	To        string        `json:"to,omitempty"`
	All       bool          `json:"all,omitempty"`
	Body      string        `json:"body"`
	Require   proto.Require `json:"require,omitempty"`
	RequestID string        `json:"request_id,omitempty"`
}

// sentToAll is the result of a message to every open session.
type sentToAll struct {
	proto.Reply `json:"-"`

	Sent     int      `json:"sent"`
	To       []string `json:"to"`
	UnseenBy []string `json:"unseen_by"`
}

func (a *agent) send(ctx context.Context, args *sendArguments) (proto.Reply, error) {
	if args.All == (args.To != "") {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "to", "give either one recipient, or all: true")
	}
	req := proto.SendRequest{Session: a.session, To: args.To, Body: args.Body, Require: args.Require, RequestID: args.RequestID}
	if !args.All {
		return a.Caller.Do(ctx, &req)
	}
	recipients, err := Everyone(ctx, a.Caller, a.session)
	if err != nil {
		return nil, err
	}
	result := new(sentToAll)
	for i, sent := range askForEach[*proto.SendReply](ctx, a.Caller, recipients, func(to string) proto.Request { return CopyFor(req, to) }) {
		if sent.err != nil {
			err, a.remarks = sent.err, append(a.remarks, fmt.Sprintf("Sending to %s failed: %v.", recipients[i], sent.err))
			continue
		}
		result.To, result.UnseenBy = append(result.To, recipients[i]), append(result.UnseenBy, sent.reply.UnseenBy...)
	}
	if result.Sent = len(result.To); result.Sent == 0 {
		return nil, err
	}
	slices.Sort(result.UnseenBy)
	result.UnseenBy = slices.Compact(result.UnseenBy)
	return result, nil
}

// CopyFor returns one recipient's copy of a message that goes to several.
func CopyFor(req proto.SendRequest, to string) *proto.SendRequest {
	if req.To = to; req.RequestID != "" {
		req.RequestID += ":" + to // one id stands for one message
	}
	return &req
}

// Everyone returns the address of each open session in the mesh but the sender, which is
// a session of this runtime. It is an error if there is none.
func Everyone(ctx context.Context, caller Caller, sender string) (addresses []string, _ error) {
	state, err := ask[*proto.StateReply](ctx, caller, &proto.StateRequest{Session: sender, Limit: 1})
	if err != nil {
		return nil, err
	}
	departed := map[string]bool{}
	for _, r := range state.Runtimes {
		departed[r.Name] = r.State == proto.StateLeft || r.State == proto.StateForgotten
	}
	read := func(ctx context.Context, req proto.SessionsRequest) (*proto.SessionsReply, error) {
		return ask[*proto.SessionsReply](ctx, caller, &req)
	}
	for page, err := range client.Pages(ctx, read, proto.SessionsRequest{}) {
		if errors.Is(err, client.ErrNoSidecar) {
			return nil, ErrNoSessions
		} else if err != nil {
			return nil, err
		}
		for _, s := range page.Sessions {
			if s.Open && !departed[s.Runtime] && (s.Runtime != state.Runtime || s.Session != sender) {
				addresses = append(addresses, s.Address().String())
			}
		}
	}
	if len(addresses) == 0 {
		return nil, proto.Errorf(proto.NotFound, "no other session is open, so nothing was sent; `meshd session ls` shows the sessions")
	}
	return addresses, nil
}

// ErrNoSessions is for a sidecar that answers other requests, but not mesh.sessions.
var ErrNoSessions = errors.New("the sidecar is older than this program, and cannot list sessions; run `meshd restart` to upgrade it")
