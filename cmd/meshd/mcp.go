package main

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	mcpagent "github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

func init() { register(mcpCommand) }

func mcpCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "mcp",
		GroupID: groupTools,
		Short:   "Serve claims and messages to a coding agent, as MCP tools",
		Long: `Serve MCP on standard input and output. The tools are mesh_claim, mesh_release,
mesh_check, mesh_state, mesh_send, mesh_inbox and mesh_doctor.

They act as the worktree's session, as commands and hooks do. Every tool call renews
that session's claims. It starts without a sidecar, and finds one when it is needed.`,
		Example: `  claude mcp add meshd -- meshd mcp
  meshd mcp --session reviewer`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serveMCP(cmd.Context()) },
	}
}

func (a *app) serveMCP(ctx context.Context) error {
	session := a.session()
	if err := (&proto.SessionCloseRequest{Session: session}).Clean(); err != nil {
		return usagef("%s", err.Message)
	}
	// A model thinks of paths from the root, wherever its host was started.
	root, ok := datadir.Worktree(".")
	if !ok {
		root = "."
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	caller := &mcpCaller{app: a, running: ctx}
	defer caller.close()
	err := mcpagent.NewServer(mcpagent.Config{
		Caller:  caller,
		Session: session,
		Version: build().Version,
		Scopes: func(paths []string) ([]string, error) {
			scopes, _, err := checkout.Scopes(root, paths)
			return scopes, err
		},
	}).Run(ctx, &mcp.StdioTransport{})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// mcpCaller connects when it is first used, and again whenever the connection is
// down. An agent's host often starts before the sidecar, and outlives it.
type mcpCaller struct {
	app *app
	// running ends with a signal, which withdraws the claims that wait.
	running context.Context

	mu     sync.Mutex
	client *client.Client
}

func (m *mcpCaller) Do(ctx context.Context, req proto.Request) (reply proto.Reply, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.running, cancel)()
	c, err := m.connected()
	if err == nil {
		reply, err = c.Do(ctx, req)
	}
	if errors.Is(err, client.ErrNoSidecar) && !errors.Is(err, fs.ErrPermission) {
		return nil, errors.New(m.app.explain(err))
	}
	return reply, err
}

func (m *mcpCaller) connected() (_ *client.Client, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.client != nil {
		if m.client.Conn().IsConnected() {
			return m.client, nil
		}
		m.client.Close()
	}
	m.client, err = m.app.connect(client.WithName("meshd mcp"))
	return m.client, err
}

func (m *mcpCaller) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.client != nil {
		m.client.Close()
	}
}
