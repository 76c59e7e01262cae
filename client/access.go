package client

import (
	"context"

	"github.com/meshd/meshd/proto"
)

// Restrict makes the mesh admit by key, with this runtime as its admin.
func (c *Client) Restrict(ctx context.Context) (*proto.AccessReply, error) {
	return as[*proto.AccessReply](c.Do(ctx, &proto.RestrictRequest{}))
}

// Invite issues an invite to a restricted mesh.
func (c *Client) Invite(ctx context.Context, req proto.InviteRequest) (*proto.InviteReply, error) {
	return as[*proto.InviteReply](c.Do(ctx, &req))
}

// Invites lists the invites, without their tokens.
func (c *Client) Invites(ctx context.Context) (*proto.InvitesReply, error) {
	return as[*proto.InvitesReply](c.Do(ctx, &proto.InvitesRequest{}))
}

// InviteRevoke ends an invite. The members that it admitted stay, and the CI jobs do not.
func (c *Client) InviteRevoke(ctx context.Context, req proto.InviteRevokeRequest) (*proto.AccessReply, error) {
	return as[*proto.AccessReply](c.Do(ctx, &req))
}

// Expel shuts a runtime's key out of the mesh.
func (c *Client) Expel(ctx context.Context, req proto.ExpelRequest) (*proto.AccessReply, error) {
	return as[*proto.AccessReply](c.Do(ctx, &req))
}

// AdminAdd makes a member an admin.
func (c *Client) AdminAdd(ctx context.Context, req proto.AdminAddRequest) (*proto.AccessReply, error) {
	return as[*proto.AccessReply](c.Do(ctx, &req))
}

// AdminRemove makes an admin an ordinary member.
func (c *Client) AdminRemove(ctx context.Context, req proto.AdminRemoveRequest) (*proto.AccessReply, error) {
	return as[*proto.AccessReply](c.Do(ctx, &req))
}

// AdminRecover begins a new charter with this runtime as its admin. The other members link
// again once each is given an invite.
func (c *Client) AdminRecover(ctx context.Context) (*proto.AccessReply, error) {
	return as[*proto.AccessReply](c.Do(ctx, &proto.AdminRecoverRequest{}))
}
