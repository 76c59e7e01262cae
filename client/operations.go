package client

import (
	"context"

	"github.com/meshd/meshd/proto"
)

// Claim asks for all of some paths, or none.
//
// With a Wait it queues. If ctx ends meanwhile, the claim is withdrawn before
// Claim returns ctx's error; if the grant comes first, Claim returns the grant.
func (c *Client) Claim(ctx context.Context, req proto.ClaimRequest) (*proto.ClaimReply, error) {
	return as[*proto.ClaimReply](c.Do(ctx, &req))
}

// Renew restarts a claim's lease.
func (c *Client) Renew(ctx context.Context, req proto.RenewRequest) (*proto.ClaimReply, error) {
	return as[*proto.ClaimReply](c.Do(ctx, &req))
}

// Release ends a claim, or cancels a waiter. Releasing again succeeds.
func (c *Client) Release(ctx context.Context, req proto.ReleaseRequest) (*proto.ClaimReply, error) {
	return as[*proto.ClaimReply](c.Do(ctx, &req))
}

// Break stops the renewals of any member's claim, or ends it, once that reaches its runtime.
func (c *Client) Break(ctx context.Context, req proto.BreakRequest) (*proto.ClaimReply, error) {
	return as[*proto.ClaimReply](c.Do(ctx, &req))
}

// Handover offers a held claim to another session, or takes the offer back. The claim
// stays the giver's until it is accepted.
func (c *Client) Handover(ctx context.Context, req proto.HandoverRequest) (*proto.HandoverReply, error) {
	return as[*proto.HandoverReply](c.Do(ctx, &req))
}

// Accept takes over a claim that is offered to the session, and returns the new claim.
// It may still be granted if ctx ends first. Asking again then gives the answer.
func (c *Client) Accept(ctx context.Context, req proto.AcceptRequest) (*proto.ClaimReply, error) {
	return as[*proto.ClaimReply](c.Do(ctx, &req))
}

// Get reads a claim, whoever owns it, also if it has recently ended.
func (c *Client) Get(ctx context.Context, req proto.GetRequest) (*proto.GetReply, error) {
	return as[*proto.GetReply](c.Do(ctx, &req))
}

// Check says what stands in the way of a claim, and writes nothing.
func (c *Client) Check(ctx context.Context, req proto.CheckRequest) (*proto.CheckReply, error) {
	return as[*proto.CheckReply](c.Do(ctx, &req))
}

// State reads the members, the links and a page of the live claims.
func (c *Client) State(ctx context.Context, req proto.StateRequest) (*proto.StateReply, error) {
	return as[*proto.StateReply](c.Do(ctx, &req))
}

// Events reads a page of the journals.
func (c *Client) Events(ctx context.Context, req proto.EventsRequest) (*proto.EventsReply, error) {
	return as[*proto.EventsReply](c.Do(ctx, &req))
}

// Refused has the log record a refusal that the caller decided. It does not wait for that to be stored.
func (c *Client) Refused(ctx context.Context, req proto.RefusedRequest) (*proto.RefusedReply, error) {
	return as[*proto.RefusedReply](c.Do(ctx, &req))
}

// Doctor says what is wrong, and what to do about it.
func (c *Client) Doctor(ctx context.Context) (*proto.DoctorReply, error) {
	return as[*proto.DoctorReply](c.Do(ctx, &proto.DoctorRequest{}))
}

// LinkPause stops all replication, across restarts too.
func (c *Client) LinkPause(ctx context.Context) (*proto.LinksReply, error) {
	return as[*proto.LinksReply](c.Do(ctx, &proto.LinkPauseRequest{}))
}

// LinkResume undoes a pause.
func (c *Client) LinkResume(ctx context.Context) (*proto.LinksReply, error) {
	return as[*proto.LinksReply](c.Do(ctx, &proto.LinkResumeRequest{}))
}

// LinkAdd adds an address to dial.
func (c *Client) LinkAdd(ctx context.Context, req proto.LinkAddRequest) (*proto.LinksReply, error) {
	return as[*proto.LinksReply](c.Do(ctx, &req))
}

// LinkRemove stops dialling an address.
func (c *Client) LinkRemove(ctx context.Context, req proto.LinkRemoveRequest) (*proto.LinksReply, error) {
	return as[*proto.LinksReply](c.Do(ctx, &req))
}

// Forget says that nobody should wait for a runtime.
func (c *Client) Forget(ctx context.Context, req proto.ForgetRequest) (*proto.WriteReply, error) {
	return as[*proto.WriteReply](c.Do(ctx, &req))
}

// Leave releases this runtime's claims, and says that nobody should wait for it.
func (c *Client) Leave(ctx context.Context) (*proto.WriteReply, error) {
	return as[*proto.WriteReply](c.Do(ctx, &proto.LeaveRequest{}))
}

// Voters reads the voters and the protected scopes, and whether a majority is reachable.
func (c *Client) Voters(ctx context.Context) (*proto.VotersReply, error) {
	return as[*proto.VotersReply](c.Do(ctx, &proto.VotersRequest{}))
}

// VotersSet changes the voters, and returns once the change is in force.
func (c *Client) VotersSet(ctx context.Context, req proto.VotersSetRequest) (*proto.VotersReply, error) {
	return as[*proto.VotersReply](c.Do(ctx, &req))
}

// VotersForce begins to replace voters that are lost for good. The reply says when
// that will be in force.
func (c *Client) VotersForce(ctx context.Context, req proto.VotersForceRequest) (*proto.VotersReply, error) {
	return as[*proto.VotersReply](c.Do(ctx, &req))
}

// SessionOpen opens a session, or sets how its messages are delivered.
func (c *Client) SessionOpen(ctx context.Context, req proto.SessionOpenRequest) (*proto.SessionReply, error) {
	return as[*proto.SessionReply](c.Do(ctx, &req))
}

// SessionClose releases a session's claims. Its messages stay owed.
func (c *Client) SessionClose(ctx context.Context, req proto.SessionCloseRequest) (*proto.WriteReply, error) {
	return as[*proto.WriteReply](c.Do(ctx, &req))
}

// Touch says that a session is at work, and renews all of its claims.
func (c *Client) Touch(ctx context.Context, req proto.TouchRequest) (*proto.TouchReply, error) {
	return as[*proto.TouchReply](c.Do(ctx, &req))
}

// Sessions reads a page of the sessions of the whole mesh.
func (c *Client) Sessions(ctx context.Context, req proto.SessionsRequest) (*proto.SessionsReply, error) {
	return as[*proto.SessionsReply](c.Do(ctx, &req))
}

// Send stores a message, which is then delivered at least once.
func (c *Client) Send(ctx context.Context, req proto.SendRequest) (*proto.SendReply, error) {
	return as[*proto.SendReply](c.Do(ctx, &req))
}

// Pending reads a page of what a session is owed, and consumes nothing.
func (c *Client) Pending(ctx context.Context, req proto.PendingRequest) (*proto.MessagesReply, error) {
	return as[*proto.MessagesReply](c.Do(ctx, &req))
}

// Sent reads a page of a session's messages that are not yet acknowledged.
func (c *Client) Sent(ctx context.Context, req proto.SentRequest) (*proto.MessagesReply, error) {
	return as[*proto.MessagesReply](c.Do(ctx, &req))
}

// Flush delivers what a session is owed, in order, up to the first failure.
func (c *Client) Flush(ctx context.Context, req proto.FlushRequest) (*proto.FlushReply, error) {
	return as[*proto.FlushReply](c.Do(ctx, &req))
}

// Ack acknowledges messages by their ids.
func (c *Client) Ack(ctx context.Context, req proto.AckRequest) (*proto.AckReply, error) {
	return as[*proto.AckReply](c.Do(ctx, &req))
}

func as[R proto.Reply](reply proto.Reply, err error) (R, error) {
	typed, _ := reply.(R) // nil after an error
	return typed, err
}
