package agent

import (
	"context"
	"fmt"

	"github.com/meshd/meshd/proto"
)

// handoverArguments lacks the branch and the commit, which are read from the checkout.
type handoverArguments struct {
	Claim   string          `json:"claim"`
	To      string          `json:"to,omitempty"`
	Note    string          `json:"note,omitempty"`
	For     *proto.Duration `json:"for,omitempty"`
	Require proto.Require   `json:"require,omitempty"`
	Cancel  bool            `json:"cancel,omitempty"`
}

func (a *agent) handover(ctx context.Context, args *handoverArguments) (proto.Reply, error) {
	req := &proto.HandoverRequest{Claim: args.Claim, Session: a.session, To: args.To, Note: args.Note, For: args.For, Require: args.Require, Cancel: args.Cancel}
	if a.checkout != nil {
		req.Branch, req.Commit = prefix(a.branch, proto.MaxWorkerBytes), a.checkout.Commit()
	}
	return a.Caller.Do(ctx, req)
}

func (a *agent) accept(ctx context.Context, req *proto.AcceptRequest) (proto.Reply, error) {
	req.Session, req.Worktree = a.session, a.worktree()
	return a.Caller.Do(ctx, req)
}

func (a *agent) breakClaim(ctx context.Context, req *proto.BreakRequest) (proto.Reply, error) {
	req.Session = a.session
	reply, err := ask[*proto.ClaimReply](ctx, a.Caller, req)
	if err != nil {
		return nil, err
	}
	remark := "This gives you no claim: claim the paths with a wait before you edit them."
	if req.Now {
		remark += fmt.Sprintf(" %s may still be changing them; tell the user.", reply.Claim.Owner())
	}
	a.remarks = append(a.remarks, remark)
	return reply, nil
}
