package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
)

func init() { register(claimCommand, getCommand, checkCommand, lsCommand) }

const waitUsage = "how long to wait for paths that are held, for a catch-up, and for members or voters that --require needs"

func claimCommand(a *app) *cobra.Command {
	var (
		req       proto.ClaimRequest
		ttl, wait durationFlag
		fresh     bool
	)
	cmd := &cobra.Command{
		Use:     "claim PATH...",
		Short:   "Claim some paths: all of them, or none",
		GroupID: groupClaims,
		Long: `Claim some paths: all of them, or none.

A path covers everything below it, need not exist, and may have the wildcards *, ?, ** and {a,b}.
Inside a checkout it is taken from the current directory, or after :/ from the root.
Claiming the same paths again renews the claim. Ctrl-C withdraws a claim that waits.
The answer says which changes to the paths this checkout lacks.`,
		Example: `  meshd claim src/api --note "new router"
  meshd claim 'docs/**/*.md' --ttl 2h
  meshd claim src/api --fresh --wait 30m
  meshd claim :/seat/release --wait 10m --require majority
  meshd claim :/gpu --slots 4 --wait 1h`,
		Args: needs("at least one path", 1, -1),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			if req.Paths, err = a.scopes(args...); err != nil {
				return err
			}
			req.Session, req.Worktree, req.TTL, req.Wait = a.session(), worktreeHere(), ttl.value, wait.or(0)
			ctx, stop := interruptible(ctx)
			defer stop()
			var got answer
			if fresh {
				got = a.claimFresh(ctx, mesh, req)
			} else {
				got = a.claim(ctx, mesh, req)
			}
			reply, err := show(a, got, func(reply *proto.ClaimReply) string {
				return describeGrant("Claimed", unseenClaim)(reply) + a.describeLacks(reply.Unlanded, reply.UnlandedNotes)
			})
			if err == nil && reply.Claim.State == proto.Released {
				return exitRefused // a repeated request id, whose claim has ended
			}
			if errors.Is(err, context.Canceled) {
				return fmt.Errorf("interrupted; %s", strings.TrimSuffix(err.Error(), ": "+context.Canceled.Error()))
			}
			return err
		}),
	}
	addModeFlag(cmd, &req.Mode)
	addRequireFlag(cmd, &req.Require)
	cmd.Flags().Var(&ttl, "ttl", "how long the claim lasts unless it is renewed (default 15m)")
	cmd.Flags().Var(&wait, "wait", waitUsage)
	addSlotsFlag(cmd, &req.Slots)
	cmd.Flags().BoolVar(&fresh, "fresh", false, "refuse if this checkout lacks changes to the paths; with --wait, wait for them to land")
	cmd.Flags().StringVarP(&req.Note, "note", "m", "", "`TEXT` that tells others what the claim is for")
	cmd.Flags().StringVar(&req.RequestID, "request-id", "", "an `ID` that makes it safe to repeat this command")
	return cmd
}

// claim sends a claim, and says meanwhile what it waits for.
func (a *app) claim(ctx context.Context, mesh *client.Client, req proto.ClaimRequest) (got answer) {
	asking := ctx
	if req.Wait == 0 {
		// The client withdraws only a claim that queues.
		asking = context.WithoutCancel(ctx)
		defer context.AfterFunc(ctx, func() {
			a.warnf("the claim may yet be granted, and its answer is due within seconds; Ctrl-C again leaves without it")
		})()
	}
	defer a.showWait(ctx, mesh, req, nil)()
	got.reply, got.raw, got.err = mesh.DoRaw(asking, &req)
	return got
}

func describeGrant(verb, ifUnseen string) func(*proto.ClaimReply) string {
	return func(reply *proto.ClaimReply) string {
		c := &reply.Claim
		if c.State != proto.Held && c.State != proto.Contested {
			return safe(fmt.Sprintf("Claim %s on %s is %s.", c.ID, few(c.Paths), claimState(c))) + "\n"
		}
		text := safe(fmt.Sprintf("%s %s as %s (%s, expires %s).", verb, few(c.Paths), c.ID, c.Mode, relative(c.ExpiresAt))) + "\n"
		if reply.Slot > 0 {
			text += fmt.Sprintf("That is slot %d.\n", reply.Slot)
		}
		if c.State == proto.Contested {
			text += safe(fmt.Sprintf("It is contested: claim %s was granted too, and one of the two will be lost.", c.Rival)) + "\n"
		}
		if !reply.LockedUntil.IsZero() {
			text += fmt.Sprintf("Most voters confirmed it: it is locked until %s, with fence %d.\n", reply.LockedUntil.Local().Format(time.TimeOnly), c.Fence)
			return text + unseen(reply.ExposedTo, unseenLock)
		}
		return text + unseen(reply.UnseenBy, ifUnseen)
	}
}

func getCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "get CLAIM",
		Short:             "Show one claim, whoever owns it, also if it has recently ended",
		GroupID:           groupClaims,
		Example:           "  meshd get c-4f1d09a7be32",
		Args:              needs("a claim's id", 1, 1),
		ValidArgsFunction: a.completeClaims(false),
		RunE:              oneRequest(a, func(args []string) proto.Request { return &proto.GetRequest{Claim: pastedID(args[0])} }, describeClaim),
	}
}

func describeClaim(reply *proto.GetReply) string {
	c := &reply.Claim
	var rows [][]string
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	when := func(t time.Time) string { return fmt.Sprintf("%s (%s)", t.Local().Format(time.DateTime), relative(t)) }
	add("claim", c.ID)
	add("owner", c.Owner().String())
	add("state", claimState(c))
	add("mode", string(c.Mode))
	for _, path := range c.Paths {
		add("path", path)
	}
	add("note", c.Note)
	add("ttl", span(time.Duration(c.TTL)))
	if c.ReleasedAt.IsZero() {
		add("expires", when(c.ExpiresAt))
	} else {
		add("ended", when(c.ReleasedAt))
	}
	if c.Fence != 0 {
		add("fence", fmt.Sprint(c.Fence))
	}
	if c.Lock {
		add("lock", "granted by most voters")
	}
	add("rival", c.Rival)
	add("handed from", c.HandedFrom)
	add("handed to", c.HandedTo)
	add("request id", c.RequestID)
	return table(rows)
}

func checkCommand(a *app) *cobra.Command {
	var req proto.CheckRequest
	cmd := &cobra.Command{
		Use:     "check PATH...",
		Short:   "Say whether this session could claim some paths",
		Long:    "Say whether this session could claim some paths, and which changes to them this checkout lacks.\nIt writes nothing, and exits 10 if they are not free.",
		GroupID: groupClaims,
		Example: `  meshd check src/api && echo free
  meshd check --mode shared db/migrations`,
		Args: needs("at least one path", 1, -1),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			if req.Paths, err = a.scopes(args...); err != nil {
				return err
			}
			req.Session, req.Worktree = a.session(), worktreeHere()
			reply, err := ask(ctx, a, mesh, &req, func(reply *proto.CheckReply) string {
				return describeCheck(reply) + a.describeLacks(reply.Unlanded, reply.UnlandedNotes)
			})
			if err == nil && !reply.Free {
				return exitRefused
			}
			return err
		}),
	}
	addModeFlag(cmd, &req.Mode)
	return cmd
}

func describeCheck(reply *proto.CheckReply) string {
	text := "Free.\n"
	if !reply.Free {
		text = "Not free:\n" + claimTable(reply.Conflicts)
	}
	if reply.Unsure != "" {
		text += "This may be out of date: " + safe(reply.Unsure) + ".\n"
	}
	if len(reply.Advisories) > 0 {
		text += "Others have an interest:\n" + claimTable(reply.Advisories)
	}
	return text
}

func lsCommand(a *app) *cobra.Command {
	var (
		req  proto.StateRequest
		mine bool
	)
	cmd := &cobra.Command{
		Use:     "ls [PATH]",
		Aliases: []string{"list"},
		Short:   "List the claims that have not ended",
		Long: `List the claims that have not ended: all of them, or those that overlap PATH.

--session, given as a name or as runtime/session, narrows the list. With --json, each
page of 1,000 claims is one line.`,
		GroupID: groupClaims,
		Example: `  meshd ls
  meshd ls --mine
  meshd ls src --runtime beta`,
		Args: needs("one path", 0, 1),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			paths, err := a.scopes(args...)
			if err != nil {
				return err
			}
			if len(paths) > 0 {
				req.Path = paths[0]
			}
			if len(paths) > 1 {
				a.warnf("these are the claims on %s only; `meshd check` looks at several paths at once", safe(req.Path))
			}
			if req.Session = a.sessionFlag; mine {
				self, err := a.address(ctx, mesh)
				if err != nil {
					return err
				}
				req.Session = self.String()
			}
			return a.listClaims(ctx, mesh, req)
		}),
	}
	cmd.Flags().BoolVar(&mine, "mine", false, "only this session's claims")
	cmd.Flags().StringVar(&req.Runtime, "runtime", "", "only the claims of the runtime `NAME`")
	cmd.Flags().IntVarP(&req.Limit, "limit", "n", 0, "stop after `N` claims")
	cmd.Flags().StringVar(&req.Cursor, "cursor", "", "go on from an earlier page's `NEXT`")
	completeFlag(cmd, "runtime", a.completeRuntimes())
	return cmd
}

func (a *app) listClaims(ctx context.Context, mesh *client.Client, req proto.StateRequest) error {
	first := true
	list := printing[proto.StateRequest](a, mesh, func(page *proto.StateReply) string {
		switch {
		case len(page.Claims) > 0:
			return claimTable(page.Claims)
		case first && page.Next == "":
			return "No claims.\n"
		}
		return ""
	})
	for page, err := range client.Pages(ctx, list, req) {
		if err != nil {
			return err
		}
		if first = false; req.Limit > 0 {
			if page.Next != "" && !a.json {
				a.warnf("there are more; go on with --cursor %s", safe(guard.Quote(page.Next)))
			}
			break
		}
	}
	return nil
}

// address returns the session's address, for which it asks the runtime's name.
func (a *app) address(ctx context.Context, mesh *client.Client) (proto.Address, error) {
	state, err := mesh.State(ctx, proto.StateRequest{Session: a.session(), Limit: 1})
	if err != nil {
		return proto.Address{}, err
	}
	return proto.Address{Runtime: state.Runtime, Session: a.session()}, nil
}
