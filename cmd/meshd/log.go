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

func init() { register(logCommand, watchCommand) }

// followInterval is how late an event is printed if the watch missed it.
const followInterval = time.Second

func logCommand(a *app) *cobra.Command {
	var (
		req         proto.EventsRequest
		all, follow bool
	)
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Print the latest events of every journal",
		Long: `Print the latest events of every journal.

--follow goes on to print every later event, once and in each journal's order, also across
a restart of the sidecar. With --json it prints one event a line.`,
		GroupID: groupMesh,
		Example: `  meshd log -n 20
  meshd log --all --runtime beta
  meshd log --follow --json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if req.Limit < 1 || req.Limit > proto.MaxPageRows {
				return fmt.Errorf("--limit takes 1 to %d; --all prints every event, and `meshd watch` only new ones", proto.MaxPageRows)
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, _ []string) error {
			if req.Latest = !all && req.Cursor == ""; !req.Latest {
				req.Limit = 0
			}
			if follow {
				return a.followLog(ctx, mesh, req)
			}
			read := printing[proto.EventsRequest](a, mesh, func(page *proto.EventsReply) string {
				a.sayTrimmed(page)
				var text strings.Builder
				for _, event := range page.Events {
					text.WriteString(describeEvent(&event))
				}
				return text.String()
			})
			for _, err := range client.Pages(ctx, read, req) {
				if err != nil || req.Latest {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().IntVarP(&req.Limit, "limit", "n", 50, "print the latest `N` events")
	cmd.Flags().BoolVar(&all, "all", false, "print every event that is kept")
	cmd.Flags().StringVar(&req.Cursor, "cursor", "", "print every event after an earlier reply's `CURSOR`")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing events as they are stored")
	cmd.Flags().StringVar(&req.Runtime, "runtime", "", "only the journal of the runtime `NAME`")
	completeFlag(cmd, "runtime", a.completeRuntimes())
	return cmd
}

// followLog prints events by reading on from a cursor, so it misses none. The
// watch only tells it when to read.
func (a *app) followLog(ctx context.Context, mesh *client.Client, req proto.EventsRequest) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	events, err := mesh.Watch(ctx)
	if err != nil {
		return err
	}
	hints := make(chan struct{}, 1)
	go func() {
		for range events {
			select {
			case hints <- struct{}{}:
			default:
			}
		}
	}()
	for answered, down := false, false; ; {
		page, err := mesh.Events(ctx, req)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			answered, down = true, false
			a.sayTrimmed(page)
			for _, event := range page.Events {
				if err := a.printEvent(&event); err != nil {
					return err
				}
			}
			req = proto.EventsRequest{Runtime: req.Runtime, Cursor: page.Cursor}
			if page.Next != "" {
				continue
			}
		case !answered || !temporary(err):
			return err
		case !down:
			down = true
			a.warnf("the sidecar does not answer; waiting for it")
		}
		select {
		case <-hints:
		case <-time.After(followInterval):
		case <-ctx.Done():
		}
	}
}

// temporary reports whether a request that failed may succeed later as it is.
func temporary(err error) bool {
	for _, cause := range []error{client.ErrNoSidecar, client.ErrConnectionLost, context.DeadlineExceeded, proto.ShuttingDown, proto.Overloaded} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

func (a *app) sayTrimmed(page *proto.EventsReply) {
	if len(page.Trimmed) > 0 {
		a.warnf("earlier events of %s are no longer kept", safe(few(page.Trimmed)))
	}
}

func watchCommand(a *app) *cobra.Command {
	kinds := []proto.Kind{
		proto.ClaimAcquired, proto.ClaimRenewed, proto.ClaimHeld, proto.ClaimReleased, proto.SessionOpened, proto.SessionClosed,
		proto.MessageSent, proto.MessageAcked, proto.MessageDelivered, proto.MessageReturned, proto.NoticeDropped, proto.AckDropped,
		proto.RuntimeStarted, proto.RuntimeLeft, proto.RuntimeForgotten, proto.WorkReported, proto.WorkEnded,
	}
	return &cobra.Command{
		Use:   "watch [KIND]...",
		Short: "Print changes as they happen",
		Long: `Print changes as they happen: all of them, or those of some kinds.

A watch is a hint, and misses what happens while the sidecar restarts. "meshd log --follow"
misses nothing.`,
		GroupID: groupMesh,
		Example: `  meshd watch
  meshd watch claim_held claim_released --json`,
		ValidArgsFunction: cobra.FixedCompletions(texts(kinds), cobra.ShellCompDirectiveNoFileComp),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			wanted := make([]proto.Kind, len(args))
			for i, arg := range args {
				if err := (wordFlag[proto.Kind]{&wanted[i], kinds}).Set(arg); err != nil {
					return usagef("%q is not a kind of event; %w", arg, err)
				}
			}
			ctx, stop := interruptible(ctx)
			defer stop()
			events, err := mesh.Watch(ctx, wanted...)
			if err != nil {
				return err
			}
			// Any NATS server accepts a subscription; only a sidecar answers this.
			self, err := a.address(ctx, mesh)
			if err != nil {
				return err
			}
			a.warnf("watching %s; Ctrl-C ends it", safe(self.Runtime))
			for event := range events {
				if err := a.printEvent(&event); err != nil {
					return err
				}
			}
			if ctx.Err() == nil {
				return client.ErrClosed
			}
			return nil
		}),
	}
}

func (a *app) printEvent(event *proto.LogEvent) error {
	if a.json {
		return printValue(a, event)
	}
	return a.print(describeEvent(event))
}

func describeEvent(e *proto.LogEvent) string {
	var details []string
	add := func(format, value string) {
		if value != "" {
			details = append(details, fmt.Sprintf(format, value))
		}
	}
	add("%s", e.Claim+e.Message)
	add("%s", e.Session)
	add("on %s", e.Branch)
	add("%s", e.Peer)
	add("%s", few(e.Paths))
	add("%s", string(e.Mode)+string(e.Delivery)+string(e.Reason))
	if e.TTL != 0 {
		add("for %s", span(time.Duration(e.TTL)))
	}
	add("to %s", e.Rival+e.To)
	add("by %s", e.By)
	add("unseen by %s", few(e.UnseenBy))
	add(`"%s"`, excerpt(e.Note+e.Body))
	line := fmt.Sprintf("%s  %-12s  %-17s  %s",
		e.At.Local().Format(time.DateTime), fmt.Sprintf("%s#%d", e.Runtime, e.Seq), e.Kind, strings.Join(details, " "))
	return safe(strings.TrimRight(line, " ")) + "\n"
}

func excerpt(text string) string {
	const longest = 80
	if runes := []rune(text); len(runes) > longest {
		return string(runes[:longest]) + "..."
	}
	return text
}
