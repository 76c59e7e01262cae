package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/proto"
)

// answerTimeout is what a sidecar is given beyond the time that a request asks
// it to spend: room for a round and a slow disk.
const answerTimeout = 15 * time.Second

// Do sends any request, and returns the reply that its type names.
//
// If ctx has no deadline, the request gets one: 15 seconds more than its wait,
// or than the longest flush.
func (c *Client) Do(ctx context.Context, req proto.Request) (proto.Reply, error) {
	reply, _, err := c.DoRaw(ctx, req)
	return reply, err
}

// DoRaw is [Client.Do], and also returns the JSON as the sidecar sent it, of a
// refusal too. That is nil if no reply came.
func (c *Client) DoRaw(ctx context.Context, req proto.Request) (reply proto.Reply, raw []byte, err error) {
	if claim, ok := req.(*proto.ClaimRequest); ok && (claim.Wait > 0 || claim.RequestID != "") {
		return c.waitForClaim(ctx, *claim)
	}
	return c.exchange(ctx, req)
}

func (c *Client) exchange(ctx context.Context, req proto.Request) (proto.Reply, []byte, error) {
	reply := newReply(req)
	if reply == nil {
		return nil, nil, fmt.Errorf("%T is not one of proto's requests", req)
	}
	body, err := encode(req)
	if err != nil {
		return nil, nil, err
	}
	msg, err := c.request(ctx, req.Subject(), body, timeout(req))
	if err != nil {
		return nil, nil, err
	}
	if msg.Header.Get(micro.ErrorCodeHeader) != "" {
		var refusal proto.ErrorReply
		if json.Unmarshal(msg.Data, &refusal) != nil || refusal.Error == nil {
			return nil, msg.Data, fmt.Errorf("%s failed: %.200q", req.Subject(), msg.Header.Get(micro.ErrorHeader))
		}
		if plain := withoutWorktree(req, refusal.Error); plain != nil {
			return c.exchange(ctx, plain)
		}
		return nil, msg.Data, refusal.Error
	}
	if err := json.Unmarshal(msg.Data, reply); err != nil {
		return nil, msg.Data, fmt.Errorf("the reply to %s is not a sidecar's: %w", req.Subject(), err)
	}
	return reply, msg.Data, nil
}

func (c *Client) request(ctx context.Context, subject string, body []byte, timeout time.Duration) (*nats.Msg, error) {
	connected, err := c.connection()
	if err != nil {
		return nil, err
	}
	var cancel context.CancelFunc
	if _, bounded := ctx.Deadline(); bounded {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithTimeout(ctx, timeout)
	}
	defer cancel()
	defer context.AfterFunc(connected, cancel)()

	msg, err := c.conn.RequestWithContext(ctx, subject, body)
	switch {
	case err == nil:
		return msg, nil
	case errors.Is(err, nats.ErrNoResponders):
		return nil, fmt.Errorf("%w on the NATS server at %s", ErrNoSidecar, c.conn.ConnectedAddr())
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return nil, errReconnecting
	case c.open.Err() != nil, errors.Is(err, nats.ErrConnectionClosed):
		return nil, ErrClosed
	case connected.Err() != nil, errors.Is(err, nats.ErrDisconnected):
		return nil, ErrConnectionLost
	}
	return nil, fmt.Errorf("no answer to %s: %w", subject, err)
}

func timeout(req proto.Request) time.Duration {
	switch req := req.(type) {
	case *proto.ClaimRequest:
		return answerTimeout + min(max(time.Duration(req.Wait), 0), proto.MaxWait)
	case *proto.AcceptRequest:
		return answerTimeout + proto.AcceptTimeout
	case *proto.FlushRequest:
		return answerTimeout + proto.FlushTimeout + proto.DeliveryTimeout
	case *proto.VotersSetRequest, *proto.VotersForceRequest:
		return answerTimeout + proto.ChangeTimeout
	}
	return answerTimeout
}

func encode(req proto.Request) ([]byte, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(req); err != nil {
		return nil, fmt.Errorf("encoding a request to %s: %w", req.Subject(), err)
	}
	// The encoder writes this for a byte that is not UTF-8, and the sidecar
	// could not tell that the text had been changed.
	if bytes.Contains(body.Bytes(), []byte(`\ufffd`)) {
		if field := fieldNotUTF8(req); field != "" {
			return nil, proto.FieldErrorf(proto.InvalidRequest, field, "is not UTF-8 text; convert or encode it first")
		}
	}
	if body.Len() > proto.MaxRequestBytes {
		return nil, proto.Errorf(proto.TooLarge, "the request's %d bytes are over the limit of %d; send less at once", body.Len(), proto.MaxRequestBytes)
	}
	return body.Bytes(), nil
}

func fieldNotUTF8(req proto.Request) string {
	for field, value := range reflect.ValueOf(req).Elem().Fields() {
		if !utf8.ValidString(fmt.Sprint(value)) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return name
		}
	}
	return ""
}

func newReply(req proto.Request) proto.Reply {
	switch req.(type) {
	case *proto.ClaimRequest, *proto.RenewRequest, *proto.ReleaseRequest, *proto.BreakRequest, *proto.AcceptRequest:
		return new(proto.ClaimReply)
	case *proto.HandoverRequest:
		return new(proto.HandoverReply)
	case *proto.GetRequest:
		return new(proto.GetReply)
	case *proto.CheckRequest:
		return new(proto.CheckReply)
	case *proto.StateRequest:
		return new(proto.StateReply)
	case *proto.EventsRequest:
		return new(proto.EventsReply)
	case *proto.RefusedRequest:
		return new(proto.RefusedReply)
	case *proto.DoctorRequest:
		return new(proto.DoctorReply)
	case *proto.LinkPauseRequest, *proto.LinkResumeRequest, *proto.LinkAddRequest, *proto.LinkRemoveRequest:
		return new(proto.LinksReply)
	case *proto.ForgetRequest, *proto.LeaveRequest, *proto.SessionCloseRequest:
		return new(proto.WriteReply)
	case *proto.VotersRequest, *proto.VotersSetRequest, *proto.VotersForceRequest:
		return new(proto.VotersReply)
	case *proto.RestrictRequest, *proto.InviteRevokeRequest, *proto.ExpelRequest, *proto.AdminAddRequest, *proto.AdminRemoveRequest, *proto.AdminRecoverRequest:
		return new(proto.AccessReply)
	case *proto.InviteRequest:
		return new(proto.InviteReply)
	case *proto.InvitesRequest:
		return new(proto.InvitesReply)
	case *proto.SessionOpenRequest:
		return new(proto.SessionReply)
	case *proto.TouchRequest:
		return new(proto.TouchReply)
	case *proto.SessionsRequest:
		return new(proto.SessionsReply)
	case *proto.SendRequest:
		return new(proto.SendReply)
	case *proto.PendingRequest, *proto.SentRequest:
		return new(proto.MessagesReply)
	case *proto.FlushRequest:
		return new(proto.FlushReply)
	case *proto.AckRequest:
		return new(proto.AckReply)
	case *proto.WorkRequest:
		return new(proto.WorkReply)
	case *proto.WorkDropRequest:
		return new(proto.WorkDropReply)
	}
	return nil
}
