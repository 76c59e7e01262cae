package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

func init() { register(inboxCommand, flushCommand, ackCommand) }

func inboxCommand(a *app) *cobra.Command {
	var (
		follow, sent, ack bool
		limit             int
		delivery          proto.Delivery
	)
	cmd := &cobra.Command{
		Use:   "inbox",
		Short: "List the messages that this session is owed",
		Long: `List the messages that this session is owed, oldest first. Listing consumes nothing.

--follow opens the session and prints messages as they come. Each is acknowledged only after
it is written out. With --json it prints one message a line.`,
		GroupID: groupMessages,
		Example: `  meshd inbox
  meshd inbox --ack
  meshd inbox --follow -n 1     # wait for one message
  meshd inbox --sent`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case sent && (follow || ack):
				return errors.New("--sent goes with neither --follow nor --ack: only the recipient acknowledges a message")
			case delivery != "" && !follow:
				return errors.New("--delivery needs --follow; `meshd session open` also sets it")
			case limit < 0:
				return errors.New("--limit cannot be negative")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, _ []string) error {
			if follow {
				return a.followInbox(ctx, mesh, delivery, limit)
			}
			return a.listMessages(ctx, mesh, limit, sent, ack)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "print and acknowledge messages as they come")
	cmd.Flags().BoolVar(&ack, "ack", false, "acknowledge the messages once they are listed")
	cmd.Flags().BoolVar(&sent, "sent", false, "list this session's own messages that are not yet acknowledged")
	cmd.Flags().IntVarP(&limit, "limit", "n", 0, "stop after `N` messages")
	addDeliveryFlag(cmd, &delivery)
	return cmd
}

func (a *app) listMessages(ctx context.Context, mesh *client.Client, limit int, sent, ack bool) error {
	list := func(ctx context.Context, query proto.PendingRequest) (*proto.MessagesReply, error) {
		req := proto.Request(&query)
		if sent {
			req = (*proto.SentRequest)(&query)
		}
		return ask(ctx, a, mesh, req, func(page *proto.MessagesReply) string {
			if len(page.Messages) == 0 && query.Cursor == "" {
				return "No messages.\n"
			}
			var text strings.Builder
			for _, m := range page.Messages {
				text.WriteString(describeMessage(&m, sent))
			}
			return text.String()
		})
	}
	for page, err := range client.Pages(ctx, list, proto.PendingRequest{Session: a.session(), Limit: limit}) {
		if err != nil {
			return err
		}
		if ack && len(page.Messages) > 0 {
			done := proto.AckRequest{Session: a.session()}
			for _, m := range page.Messages {
				done.IDs = append(done.IDs, m.ID)
			}
			if _, err := mesh.Ack(ctx, done); err != nil {
				return err
			}
		}
		if limit > 0 {
			break
		}
	}
	return nil
}

func (a *app) followInbox(ctx context.Context, mesh *client.Client, delivery proto.Delivery, limit int) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	receiving, enough := context.WithCancel(ctx)
	defer enough()
	var (
		printed  int
		last     string
		writeErr error
	)
	session := a.session()
	done, err := mesh.Receive(receiving, session, func(_ context.Context, m proto.Message) error {
		if m.ID == last {
			return nil // a retry: the sidecar missed our answer
		}
		if a.json {
			writeErr = printValue(a, m)
		} else {
			writeErr = a.print(describeMessage(&m, false))
		}
		if writeErr != nil {
			enough()
			return writeErr
		}
		if last, printed = m.ID, printed+1; printed == limit {
			enough()
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := mesh.SessionOpen(ctx, proto.SessionOpenRequest{Session: session, Delivery: delivery}); err != nil {
		return err
	}
	<-done
	switch {
	case writeErr != nil, ctx.Err() != nil:
		return writeErr
	case receiving.Err() == nil:
		return client.ErrClosed
	}
	// The sidecar stores our answer to a delivery some time later. This request
	// returns once it is stored, so that the next command does not list the message.
	_, err = mesh.Ack(ctx, proto.AckRequest{Session: session, IDs: []string{last}})
	return err
}

// describeMessage indents the body, so that no line of it can pass for the
// heading of another message.
func describeMessage(m *proto.Message, sent bool) string {
	party := "from " + m.From
	switch {
	case sent:
		party = "to " + m.To
	case m.Notice != nil && m.Notice.Kind == proto.NoticeMessageReturned:
		party = fmt.Sprintf("returned: %s could not be delivered to %s", m.Notice.Message, m.Notice.To)
	case m.Notice != nil:
		party = "notice from " + m.From
	}
	heading := safe(fmt.Sprintf("%s  %s  %s", m.ID, m.SentAt.Local().Format(time.DateTime), party))
	return heading + "\n    " + strings.ReplaceAll(strings.TrimRight(safeLines(m.Body), "\n"), "\n", "\n    ") + "\n"
}

func flushCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "flush",
		Short: "Deliver the messages that are held for this session",
		Long: `Deliver the messages that are held for this session, in order, to whoever listens on
mesh.deliver.<session>. It stops at the first failure, and the rest stay owed.`,
		GroupID: groupMessages,
		Example: "  meshd flush --session reviewer",
		Args:    cobra.NoArgs,
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, _ []string) error {
			reply, err := ask(ctx, a, mesh, &proto.FlushRequest{Session: a.session()}, func(reply *proto.FlushReply) string {
				return fmt.Sprintf("Flushed %s; %d still owed.\n", count(reply.Flushed, "message", "messages"), reply.Remaining)
			})
			if err == nil && reply.Stopped != "" {
				return fmt.Errorf("the flush stopped early: %s; `meshd inbox` lists what is owed", safe(reply.Stopped))
			}
			return err
		}),
	}
}

func ackCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "ack MESSAGE...",
		Short:             "Acknowledge messages, so that they are no longer owed",
		GroupID:           groupMessages,
		Example:           "  meshd ack m-9c41e07d2b6a",
		Args:              needs("at least one message's id", 1, -1),
		ValidArgsFunction: a.completeMessages(),
		RunE: oneRequest(a, func(args []string) proto.Request {
			req := &proto.AckRequest{Session: a.session()}
			for _, arg := range args {
				req.IDs = append(req.IDs, pastedID(arg))
			}
			return req
		}, func(reply *proto.AckReply) string {
			return fmt.Sprintf("Acknowledged %s; %d still owed.\n", count(reply.Acked, "message", "messages"), reply.Remaining)
		}),
	}
}
