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
		kinds       []string
		all, follow bool
	)
	cmd := &cobra.Command{
		Use:   "log [PATH]",
		Short: "Print the latest events of the mesh, or of a path, a session or a time",
		Long: `Print the latest events of the mesh.

With a PATH it prints those of the claims, refusals and unlanded work that overlap it.
--session takes a name or an address, and prints the events in which that session acts, is
written to, or is in another's way. A TIME is 2h or 3d (ago), today, yesterday, 14:30,
2006-01-02, "2006-01-02 14:30" or RFC 3339. A day stands for its start.

--follow goes on to print every later event, once and in each journal's order, also across
a restart of the sidecar. With --json it prints one event a line.`,
		GroupID: groupMesh,
		Example: `  meshd log -n 20
  meshd log src/api --since yesterday --until today
  meshd log --session reviewer --kind claim_refused
  meshd log --all --runtime beta
  meshd log --follow --json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if req.Limit < 1 || req.Limit > proto.MaxPageRows {
				return fmt.Errorf("--limit takes 1 to %d; --all prints every event, and `meshd watch` only new ones", proto.MaxPageRows)
			}
			if follow && req.Until != "" {
				return errors.New("--follow cannot go with --until; give one of them")
			}
			return needs("at most one path", 0, 1)(cmd, args)
		},
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			if len(args) > 0 {
				if req.Path, err = a.oneScope(args[0]); err != nil {
					return err
				}
			}
			// MESHD_SESSION says who asks, and would hide everyone else's events.
			req.Session, req.Kinds = a.sessionFlag, strings.Join(kinds, ",")
			if req.Latest = !all && req.Cursor == ""; !req.Latest {
				req.Limit = 0
			}
			if follow {
				return a.followLog(ctx, mesh, req)
			}
			found := 0
			read := printing[proto.EventsRequest](a, mesh, func(page *proto.EventsReply) string {
				a.sayIncomplete(&req, page)
				if found += len(page.Events); found == 0 && page.Next == "" && req.Cursor == "" {
					a.warnf("no event matches")
				}
				var text strings.Builder
				for _, event := range page.Events {
					text.WriteString(describeEvent(&event))
				}
				return text.String()
			})
			for _, err := range client.Pages(ctx, read, req) {
				if err != nil || req.Latest {
					return unfiltered(err)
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
	cmd.Flags().Var(textFlag{&req.Since, readTime}, "since", "only events from this `TIME` on")
	cmd.Flags().Var(textFlag{&req.Until, readTime}, "until", "only events before this `TIME`")
	cmd.Flags().StringSliceVar(&kinds, "kind", nil, "only events of these `KINDS`")
	completeFlag(cmd, "kind", cobra.FixedCompletions(texts(proto.Kinds()), cobra.ShellCompDirectiveNoFileComp))
	completeFlag(cmd, "runtime", a.completeRuntimes())
	return cmd
}

// readTime fixes a time as it was typed here, since the sidecar may be in another zone.
func readTime(text string) (string, error) {
	t, err := proto.ParseTime(unwrap(text), time.Now())
	return t.Format(time.RFC3339Nano), err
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
			a.sayIncomplete(&req, page)
			for _, event := range page.Events {
				if err := a.printEvent(&event); err != nil {
					return err
				}
			}
			req.Cursor, req.Latest, req.Limit = page.Cursor, false, 0
			if page.Next != "" {
				continue
			}
		case !answered || !temporary(err):
			return unfiltered(err)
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

func watchCommand(a *app) *cobra.Command {
	kinds := proto.Kinds()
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
