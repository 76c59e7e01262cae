package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/internal/checkout"
)

// callIDKey is where Claude Code puts the id that it also gave the hook before the call.
const callIDKey = "claudecode/toolUseId"

// agentOf finds out who makes a call, and connects to their sidecar. Even with an error
// the agent can make a result.
func (s *server) agentOf(ctx context.Context, call *mcp.CallToolRequest) (_ *agent, err error) {
	caller := s.callerOf(ctx, call)
	// A model thinks of paths from the root, wherever in the worktree it stands.
	a := &agent{server: s, root: caller.Dir, dir: caller.Dir}
	if c, ok := checkout.Find(caller.Dir); ok {
		a.checkout, a.root, a.branch = c, c.Root, c.Branch()
	}
	if a.Caller, err = s.Connect(a.root); err != nil {
		return a, err
	}
	if a.session = cmp.Or(s.Session, caller.Session); a.session == "" {
		a.session = checkout.Session(a.root)
	}
	if client := call.ClientInfo(); client != nil && s.Host != nil {
		a.host = s.Host(client.Name)
	}
	return a, nil
}

func (s *server) callerOf(ctx context.Context, call *mcp.CallToolRequest) checkout.Caller {
	if s.home == nil {
		return checkout.Caller{Dir: cmp.Or(workspaceOf(ctx, call), s.Dir)}
	}
	if id, ok := call.Params.Meta[callIDKey].(string); ok {
		if caller, ok := s.home.TakeCaller(id); ok {
			return caller
		}
	}
	return checkout.Caller{Dir: s.Dir}
}

// workspaceOf returns the first of the client's roots that is in a checkout, if any is.
// A host may start its servers outside the workspace.
//
//nolint:staticcheck // hosts on older versions of the protocol have nothing but roots
func workspaceOf(ctx context.Context, call *mcp.CallToolRequest) string {
	if offered := call.ClientCapabilities(); offered == nil || offered.RootsV2 == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	listed, err := call.Session.ListRoots(ctx, nil)
	if err != nil {
		return ""
	}
	for _, root := range listed.Roots {
		if dir, ok := checkout.FromURL(root.URI); ok {
			if c, ok := checkout.Find(dir); ok {
				return c.Root
			}
		}
	}
	return ""
}
