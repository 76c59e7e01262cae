package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/web"
	"github.com/meshd/meshd/proto"
)

// uiSession is whom the page acts as. As the worktree's session, a person's messages and
// releases would pass for those of the agent that works there.
const uiSession = "ui"

func init() { register(uiCommand) }

func uiCommand(a *app) *cobra.Command {
	var noOpen bool
	var port uint16
	cmd := &cobra.Command{
		Use:     "ui",
		GroupID: groupMesh,
		Short:   "Show the mesh on a live page in the browser",
		Long: `Show the mesh on a live page: what needs a person, the sessions, the repository, the
members and a timeline.

It prints the page's address, opens it in the browser, and serves until it is stopped. It
listens on loopback only. The address holds a token that is new for each run, and whoever
has it can act on the mesh. The page acts as the session "ui", or as --session.`,
		Example: `  meshd ui
  meshd ui --no-open --port 7480    # for ssh -L 7480:127.0.0.1:7480`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serveUI(cmd.Context(), port, !noOpen) },
	}
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the address, and open no browser")
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on this `PORT` of 127.0.0.1 (by default, any that is free)")
	return cmd
}

func (a *app) serveUI(ctx context.Context, port uint16, open bool) error {
	config := web.Config{
		// Only the first connection may start a sidecar, or an open tab would undo `meshd stop`.
		Connect: a.connectIfRunning, Explain: a.explain, Session: cmp.Or(a.sessionFlag, uiSession), Findings: cloneFindings,
		Log: func(line string) { a.warnf("%s %s", time.Now().Format(time.TimeOnly), safe(line)) },
	}
	if err := (&proto.SessionCloseRequest{Session: config.Session}).Clean(); err != nil {
		return usagef("%s", err.Message)
	}
	if at, ok := checkout.Find("."); ok {
		config.Checkout = at.Root
	}
	mesh, err := a.connect()
	if err != nil {
		return err
	}
	mesh.Close()

	ctx, stop := interruptible(ctx)
	defer stop()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fmt.Errorf("%w; choose another --port, or leave it out", err)
	}
	server := web.New(config, listener)
	if err := a.printField("address", server.Address()); err != nil {
		return err
	}
	a.warnf("the page is served until you press Ctrl-C")
	if open {
		go func() {
			if err := browser(server.Ticket()).Run(); err != nil {
				a.warnf("no browser could be opened (%s); open the address yourself", safe(err.Error()))
			}
		}()
	}
	return server.Serve(ctx)
}

// browser returns the command that shows an address: BROWSER, or else the system's own.
// It is detached, so that Ctrl-C here does not close the user's other tabs.
func browser(address string) *exec.Cmd {
	program := []string{"xdg-open"}
	switch named := os.Getenv("BROWSER"); {
	case named != "":
		program = []string{named}
	case runtime.GOOS == "darwin":
		program = []string{"open"}
	case runtime.GOOS == "windows":
		program = []string{"rundll32", "url.dll,FileProtocolHandler"}
	}
	cmd := exec.CommandContext(context.Background(), program[0], append(program[1:], address)...)
	cmd.SysProcAttr = detached()
	return cmd
}
