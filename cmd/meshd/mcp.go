package main

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	mcpagent "github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/proto"
)

func init() { register(mcpCommand) }

func mcpCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "mcp",
		GroupID: groupTools,
		Short:   "Serve claims and messages to a coding agent, as MCP tools",
		Long: `Serve MCP on standard input and output. The tools are mesh_claim, mesh_release,
mesh_handover, mesh_accept, mesh_break, mesh_check, mesh_state, mesh_work, mesh_log, mesh_send,
mesh_inbox and mesh_doctor.

They act as the worktree's session, as commands and hooks do. Every tool call renews
that session's claims. It starts without a sidecar, and finds one when it is needed.`,
		Example: `  claude mcp add meshd -- meshd mcp
  meshd mcp --session reviewer`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serveMCP(cmd.Context()) },
	}
}

func (a *app) serveMCP(ctx context.Context) error {
	session := a.namedSession()
	if err := (&proto.SessionCloseRequest{Session: session}).Clean(); session != "" && err != nil {
		return usagef("%s", err.Message)
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	sidecars := &mcpSidecars{app: a, running: ctx, clients: map[string]*client.Client{}}
	defer sidecars.close()
	err := mcpagent.NewServer(mcpagent.Config{
		Connect: sidecars.connect, Dir: ".", Session: session, Host: hostOfClient, Version: build().Version,
	}).Run(ctx, &mcp.StdioTransport{})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// hostOfClient gives a host the name that its hooks use, such as claude for claude-code.
func hostOfClient(name string) string {
	for _, host := range hosts.All() {
		if strings.Contains(strings.ToLower(name), host.Name) {
			return host.Name
		}
	}
	return name
}

// mcpSidecars connects when a tool is first called, and again whenever the connection
// is down. An agent's host often starts before the sidecar, and outlives it.
type mcpSidecars struct {
	app *app
	// running ends with a signal, which withdraws the claims that wait.
	running context.Context

	mu      sync.Mutex
	clients map[string]*client.Client // by data directory
}

func (m *mcpSidecars) connect(workDir string) (mcpagent.Caller, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, _ := m.app.dataDirFor(workDir) // connectFor reports it, if it needs one
	mesh := m.clients[dir]
	if mesh != nil && !mesh.Conn().IsConnected() {
		mesh.Close()
		mesh = nil
	}
	if mesh == nil {
		var err error
		if mesh, err = m.app.connectFor(workDir, client.WithName("meshd mcp")); err != nil {
			delete(m.clients, dir)
			return nil, m.explained(err)
		}
		m.clients[dir] = mesh
	}
	return mcpCaller{m, mesh}, nil
}

// explained adds how to start a sidecar, where that would help.
func (m *mcpSidecars) explained(err error) error {
	if errors.Is(err, client.ErrNoSidecar) && !errors.Is(err, fs.ErrPermission) {
		return noSidecarError(m.app.explain(err))
	}
	return err
}

type noSidecarError string

func (e noSidecarError) Error() string { return string(e) }
func (noSidecarError) Unwrap() error   { return client.ErrNoSidecar }

func (m *mcpSidecars) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mesh := range m.clients {
		mesh.Close()
	}
}

type mcpCaller struct {
	*mcpSidecars
	mesh *client.Client
}

func (m mcpCaller) Do(ctx context.Context, req proto.Request) (proto.Reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.running, cancel)()
	reply, err := m.mesh.Do(ctx, req)
	return reply, m.explained(err)
}
