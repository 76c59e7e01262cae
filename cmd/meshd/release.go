package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	mcpagent "github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/proto"
)

func init() { register(renewCommand, releaseCommand) }

func renewCommand(a *app) *cobra.Command {
	var (
		req proto.RenewRequest
		ttl durationFlag
	)
	cmd := &cobra.Command{
		Use:     "renew [CLAIM|PATH]...",
		Short:   "Restart the lease of some claims, or of all that this session holds",
		GroupID: groupClaims,
		Example: `  meshd renew
  meshd renew src/api --ttl 1h
  meshd renew c-4f1d09a7be32`,
		ValidArgsFunction: a.completeClaims(true),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			ids, err := a.namedClaims(ctx, mesh, args, func(c *proto.Claim, _ []string) (bool, error) {
				return c.State != proto.Waiting, nil
			})
			if err != nil {
				return err
			}
			if len(ids) == 0 {
				return proto.Errorf(proto.NotHeld, "session %s holds nothing; `meshd ls` shows who holds what", a.session())
			}
			req.Session, req.TTL = a.session(), ttl.value
			return a.forEach(ids, func(id string) error {
				req.Claim = id
				_, err := ask(ctx, a, mesh, &req, describeGrant("Renewed", unseenRenewal))
				return err
			})
		}),
	}
	cmd.Flags().Var(&ttl, "ttl", "the new lease's length (default: the claim's own)")
	addRequireFlag(cmd, &req.Require)
	return cmd
}

func releaseCommand(a *app) *cobra.Command {
	var (
		req        proto.ReleaseRequest
		all, force bool
	)
	cmd := &cobra.Command{
		Use:   "release CLAIM|PATH...",
		Short: "End some of this session's claims, or cancel their wait",
		Long: `End some of this session's claims, or cancel their wait.

A path names the session's claims at or below it. A claim ends as a whole, so a path that
is only part of one is refused. A release works offline, and reaches the others later.`,
		GroupID: groupClaims,
		Example: `  meshd release src/api
  meshd release c-4f1d09a7be32
  meshd release --all`,
		ValidArgsFunction: a.completeClaims(true),
		Args: func(_ *cobra.Command, args []string) error {
			ways := slices.DeleteFunc([]bool{len(args) > 0, all, req.RequestID != ""}, func(given bool) bool { return !given })
			if len(ways) != 1 {
				return errors.New("release needs one of: claims' ids or paths, --all, --request-id")
			}
			return nil
		},
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			ids := []string{""}
			if req.RequestID == "" {
				ids, err = a.namedClaims(ctx, mesh, args, a.wholly)
				if force && errors.Is(err, proto.NotHeld) {
					return fmt.Errorf("%w; --force needs the id of another session's claim, not its path", err)
				}
				if err != nil {
					return err
				}
			}
			if len(ids) == 0 && !a.json {
				return a.print("Nothing to release.\n")
			}
			req.Session, req.Force = a.session(), force && req.RequestID == ""
			return a.forEach(ids, func(id string) error {
				req.Claim = id
				_, err := show(a, a.release(ctx, mesh, req), func(reply *proto.ClaimReply) string {
					return describeRelease(reply, releaseUnseen(ctx, mesh, reply))
				})
				return err
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "release every claim of this session")
	cmd.Flags().BoolVar(&force, "force", false, "release a claim by its id even if another session of this runtime owns it; that session is told")
	cmd.Flags().StringVar(&req.RequestID, "request-id", "", "release the claim that was made with this `ID`")
	addRequireFlag(cmd, &req.Require)
	return cmd
}

// release sends req. A sidecar of the first release does not know the field force,
// and takes a request without a session as forced.
func (a *app) release(ctx context.Context, mesh *client.Client, req proto.ReleaseRequest) (got answer) {
	got.reply, got.raw, got.err = mesh.DoRaw(ctx, &req)
	if refusal, ok := errors.AsType[*proto.Error](got.err); ok && refusal.Code == proto.InvalidRequest && refusal.Field == "force" {
		req.Session, req.Force = "", false
		if got.reply, got.raw, got.err = mesh.DoRaw(ctx, &req); got.err == nil {
			a.warnf("the sidecar is older than this command, and has not told the holder; restart it to upgrade it")
		}
	}
	return got
}

// releaseUnseen says what becomes of a release that some have not seen.
func releaseUnseen(ctx context.Context, mesh *client.Client, reply *proto.ClaimReply) string {
	if len(reply.UnseenBy) > 0 {
		if state, err := mesh.State(ctx, proto.StateRequest{Limit: 1}); err == nil && state.ShutOut != nil {
			return "This runtime is shut out, so others keep out of the paths until the lease ends or it is let in again; `meshd status` says why."
		}
	}
	return unseenWrite
}

func describeRelease(reply *proto.ClaimReply, consequence string) string {
	c := &reply.Claim
	text := fmt.Sprintf("Released %s (%s).", few(c.Paths), c.ID)
	if c.Reason != proto.ReasonReleased {
		text = fmt.Sprintf("Claim %s on %s has ended: %s.", c.ID, few(c.Paths), c.Reason)
	}
	return safe(text) + "\n" + unseen(reply.UnseenBy, consequence)
}

// forEach calls do for each item. It goes on after a refusal, so that one ended
// claim does not stop the renewal or release of the others. It returns the last
// error and prints the earlier ones.
func (a *app) forEach(items []string, do func(string) error) (last error) {
	for _, item := range items {
		err := do(item)
		if err == nil {
			continue
		}
		if last != nil {
			a.warnf("%s", safe(last.Error()))
		}
		last = err
		if _, refused := errors.AsType[*proto.Error](err); !refused {
			break
		}
	}
	return last
}

// namedClaims returns the ids that args stand for. A path stands for those of
// the session's claims that overlap it and that take accepts, given all the
// paths. No argument at all stands for the path that covers everything.
func (a *app) namedClaims(ctx context.Context, mesh *client.Client, args []string, take func(*proto.Claim, []string) (bool, error)) ([]string, error) {
	var (
		ids   []string
		named [][]string
	)
	isID := regexp.MustCompile(`(?i)^c-[0-9a-f]{6,}$`)
	for _, arg := range args {
		if id := pastedID(arg); isID.MatchString(id) {
			ids = append(ids, id)
			continue
		}
		scopes, err := a.scopes(arg)
		if err != nil {
			return nil, err
		}
		if slices.Contains(scopes, "") {
			return nil, usagef("an empty argument is neither a claim's id nor a path")
		}
		named = append(named, scopes)
	}
	if len(ids) > 0 && len(named) == 0 {
		return ids, nil
	}
	claims, passedOver, err := mcpagent.ClaimsAt(ctx, mesh, a.session(), named, take)
	for _, c := range claims {
		ids = append(ids, c.ID)
	}
	for _, why := range passedOver {
		a.warnf("%s", safe(why.Error()))
	}
	return ids, err
}

// wholly accepts a claim that has nothing outside paths.
func (a *app) wholly(c *proto.Claim, paths []string) (bool, error) {
	if !mcpagent.Within(c, paths) {
		return false, fmt.Errorf("claim %s covers %s, and ends only as a whole; to end it, run `meshd release%s %[1]s`",
			c.ID, safe(few(c.Paths)), a.sameFlags())
	}
	return true, nil
}
