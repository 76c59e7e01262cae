package agent

import (
	"context"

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
	if err := a.onePath(&req.Path, "This is the work on %q only."); err != nil {
		return nil, err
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
