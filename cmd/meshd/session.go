package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	mcpagent "github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/proto"
)

func init() { register(sessionCommand) }

func sessionCommand(a *app) *cobra.Command {
	named := func(args []string) string {
		if len(args) > 0 {
			a.sessionFlag = unwrap(args[0])
		}
		return a.session()
	}
	var delivery proto.Delivery
	open := &cobra.Command{
		Use:               "open [NAME]",
		Short:             "Open a session, or set how its messages are delivered",
		Example:           "  meshd session open reviewer --delivery manual_flush",
		Args:              needs("one name", 0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: oneRequest(a, func(args []string) proto.Request {
			return &proto.SessionOpenRequest{Session: named(args), Delivery: delivery}
		}, func(reply *proto.SessionReply) string {
			return safe(fmt.Sprintf("Session %s is open (%s), and is owed %s.",
				reply.Session, reply.Delivery, count(reply.Pending, "message", "messages"))) + "\n"
		}),
	}
	addDeliveryFlag(open, &delivery)
	return parent(&cobra.Command{
		Use:     "session",
		Short:   "List, open, close or name sessions",
		Long:    "A session is a worker on a runtime. It needs opening only to have its messages delivered.",
		GroupID: groupMessages,
		Example: `  meshd session ls
  meshd session name
  meshd session close`,
	}, sessionLsCommand(a), open, &cobra.Command{
		Use:               "close [NAME]",
		Short:             "Release a session's claims; its messages stay owed",
		Example:           "  meshd session close reviewer",
		Args:              needs("one name", 0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: oneRequest(a, func(args []string) proto.Request {
			return &proto.SessionCloseRequest{Session: named(args)}
		}, func(reply *proto.WriteReply) string {
			return fmt.Sprintf("Closed session %s, and released %s.\n", safe(a.session()), count(reply.Released, "claim", "claims")) +
				unseen(reply.UnseenBy, unseenWrite)
		}),
	}, &cobra.Command{
		Use:     "name",
		Short:   "Print the session that commands use here",
		Example: "  meshd session name",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return a.printField("session", a.session()) },
	})
}

func sessionLsCommand(a *app) *cobra.Command {
	var req proto.SessionsRequest
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List who works on what: every session in the mesh that is open or has claims",
		Example: `  meshd session ls
  meshd session ls --runtime beta --json`,
		Args: cobra.NoArgs,
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, _ []string) error {
			for _, err := range client.Pages(ctx, printing[proto.SessionsRequest](a, mesh, describeSessions), req) {
				if errors.Is(err, client.ErrNoSidecar) {
					if _, err = mesh.State(ctx, proto.StateRequest{Limit: 1}); err == nil {
						err = mcpagent.ErrNoSessions
					}
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&req.Runtime, "runtime", "", "only the sessions of the runtime `NAME`")
	completeFlag(cmd, "runtime", a.completeRuntimes())
	return cmd
}

func describeSessions(page *proto.SessionsReply) string {
	if len(page.Sessions) == 0 {
		return "No sessions.\n"
	}
	rows := [][]string{{"SESSION", "STATE", "HOST", "BRANCH", "CLAIMS", "ACTIVE", "TASK"}}
	for _, s := range page.Sessions {
		state, active := "open", "-"
		if !s.Open {
			state = "not open"
		}
		if !s.LastActive.IsZero() {
			active = relative(s.LastActive)
		}
		rows = append(rows, []string{s.Address().String(), state, cmp.Or(s.Host, "-"), cmp.Or(s.Branch, "-"), strconv.Itoa(s.Claims), active, s.Task})
	}
	return table(rows)
}

// printField prints a command's only result: bare, or with --json under a name.
func (a *app) printField(name, value string) error {
	if a.json {
		return printValue(a, map[string]string{name: value})
	}
	return a.print(safe(value) + "\n")
}
