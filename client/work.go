package client

import (
	"context"
	"strings"

	"github.com/meshd/meshd/proto"
)

// Work reads a page of the unlanded work of the whole mesh, and where it overlaps.
func (c *Client) Work(ctx context.Context, req proto.WorkRequest) (*proto.WorkReply, error) {
	return as[*proto.WorkReply](c.Do(ctx, &req))
}

// WorkDrop ends a report of this runtime's unlanded work, until that work changes again.
func (c *Client) WorkDrop(ctx context.Context, req proto.WorkDropRequest) (*proto.WorkDropReply, error) {
	return as[*proto.WorkDropReply](c.Do(ctx, &req))
}

// withoutWorktree returns the request to send again to a sidecar of the first release, which
// refuses a worktree, or else nil. The reply's Unlanded is then nil.
func withoutWorktree(req proto.Request, refusal *proto.Error) proto.Request {
	if !strings.HasPrefix(refusal.Message, `"worktree" is not a field`) {
		return nil
	}
	switch req := req.(type) {
	case *proto.CheckRequest:
		if plain := *req; plain.Worktree != "" {
			plain.Worktree = ""
			return &plain
		}
	case *proto.ClaimRequest:
		if plain := *req; plain.Worktree != "" {
			plain.Worktree = ""
			return &plain
		}
	}
	return nil
}
