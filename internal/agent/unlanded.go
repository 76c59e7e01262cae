package agent

import (
	"context"
	"fmt"

	"github.com/meshd/meshd/proto"
)

// worktree returns the session of the agent's worktree, whichever session it acts as.
func (a *agent) worktree() string {
	if a.checkout == nil {
		return ""
	}
	return a.checkout.Session()
}

func (a *agent) work(ctx context.Context, req *proto.WorkRequest) (proto.Reply, error) {
	if req.Path != "" {
		scopes, err := a.scopes("path", req.Path)
		if err != nil {
			return nil, err
		}
		if req.Path = scopes[0]; len(scopes) > 1 {
			a.remarks = append(a.remarks, fmt.Sprintf("This is the work on %q only.", req.Path))
		}
	}
	return fittingPage[*proto.WorkReply](ctx, a.Caller, req, &req.Limit)
}

func adviceOnUnlanded(lacks []proto.Unlanded) []string {
	if len(lacks) == 0 {
		return nil
	}
	return []string{"Your copy of the files in unlanded is stale: others have changed them, and an edit now may conflict when it is merged. " +
		"Before you edit one, run its command to get the change. If it has none, ask its session with mesh_send, or work on other files."}
}
