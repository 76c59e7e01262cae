package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	mcpagent "github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
)

func init() { register(sendCommand) }

func sendCommand(a *app) *cobra.Command {
	var (
		req      proto.SendRequest
		toHolder string
		all      bool
	)
	cmd := &cobra.Command{
		Use:   "send {ADDRESS | --to-holder PATH | --all} [TEXT]...",
		Short: "Send a message to a session, to whoever holds a path, or to all",
		Long: `Send a message to a session, to whoever holds a path, or to all.

An address is runtime/session, or a session of this runtime. Without TEXT, or with -, the
body is read from standard input. The message is stored first, so this works offline.`,
		GroupID: groupMessages,
		Example: `  meshd send beta/reviewer "the router is ready"
  meshd send --to-holder src/api "when will you be done?"
  meshd send --all "main is frozen"
  git log -1 | meshd send reviewer`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case all && toHolder != "":
				return errors.New("--all and --to-holder name different recipients; give one of them")
			case !all && toHolder == "" && len(args) == 0:
				return errors.New("send needs an address, or --to-holder PATH, or --all")
			}
			return nil
		},
		ValidArgsFunction: a.completeOwners(),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			var recipients []string
			switch {
			case all:
				recipients, err = mcpagent.Everyone(ctx, mesh, a.session())
			case toHolder != "":
				recipients, err = a.holders(ctx, mesh, toHolder)
			default:
				req.To, args = unwrap(args[0]), args[1:]
			}
			if err != nil {
				return err
			}
			if req.Body, err = a.readBody(args); err != nil {
				return err
			}
			req.Session = a.session()
			if recipients == nil {
				_, err = ask(ctx, a, mesh, &req, describeSent)
				return err
			}
			return a.forEach(recipients, func(to string) error {
				_, err := ask(ctx, a, mesh, mcpagent.CopyFor(req, to), describeSent)
				return err
			})
		}),
	}
	cmd.Flags().StringVar(&toHolder, "to-holder", "", "send to each other session that holds `PATH`")
	cmd.Flags().BoolVar(&all, "all", false, "send to every other open session in the mesh")
	cmd.Flags().StringVar(&req.RequestID, "request-id", "", "an `ID` that makes it safe to repeat this command")
	addRequireFlag(cmd, &req.Require)
	return cmd
}

// holders returns the addresses of the other sessions that hold a path, or
// failing that, of those with an advisory claim on it.
func (a *app) holders(ctx context.Context, mesh *client.Client, path string) ([]string, error) {
	paths, err := a.scopes(path)
	if err != nil {
		return nil, err
	}
	check, err := mesh.Check(ctx, proto.CheckRequest{Paths: paths, Session: a.session()})
	if err != nil {
		return nil, err
	}
	state, err := mesh.State(ctx, proto.StateRequest{Session: a.session(), Limit: 1})
	if err != nil {
		return nil, err
	}
	for _, claims := range [][]proto.Claim{check.Conflicts, check.Advisories} {
		var owners, gone []string
		for _, c := range claims {
			switch owner := c.Owner().String(); {
			case c.State == proto.Waiting || slices.Contains(owners, owner):
			case guard.Departed(state, c.Runtime):
				gone = append(gone, nobodyToAsk(&c))
			default:
				owners = append(owners, owner)
			}
		}
		switch {
		case len(owners) == 0 && len(gone) > 0:
			return nil, proto.Errorf(proto.NotFound, "nothing was sent: %s; `meshd claim --wait` queues for the paths", gone[0])
		case len(gone) > 0:
			a.warnf("not sent to every holder: %s", gone[0])
		}
		if len(owners) > 0 {
			return owners, nil
		}
	}
	return nil, proto.Errorf(proto.NotFound, "no other session holds %s, so nothing was sent; `meshd ls` shows who holds what", paths[0])
}

func (a *app) readBody(words []string) (string, error) {
	if len(words) > 0 && !slices.Equal(words, []string{"-"}) {
		return strings.Join(words, " "), nil
	}
	if isTerminal(a.stdin) {
		a.warnf("type the message, and end it with Ctrl-D")
	}
	data, err := io.ReadAll(io.LimitReader(asUTF8(a.stdin), proto.MaxBodyBytes+int64(len("\r\n"))+1))
	if err != nil {
		return "", fmt.Errorf("reading the message: %w", err)
	}
	body := string(data)
	if line, ok := strings.CutSuffix(body, "\n"); ok {
		body = strings.TrimSuffix(line, "\r")
	}
	if len(body) > proto.MaxBodyBytes {
		return "", proto.FieldErrorf(proto.TooLarge, "body", "is over the limit of %d bytes; shorten it, or send a file's path", proto.MaxBodyBytes)
	}
	return body, nil
}

func describeSent(reply *proto.SendReply) string {
	text := safe(fmt.Sprintf("Sent %s to %s.", reply.Message.ID, reply.Message.To)) + "\n"
	if reply.Note != "" {
		text += "Note: " + safe(reply.Note) + "\n"
	}
	return text + unseen(reply.UnseenBy, unseenWrite)
}
