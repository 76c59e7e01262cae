package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/proto"
)

func init() { register(breakCommand) }

func breakCommand(a *app) *cobra.Command {
	var req proto.BreakRequest
	cmd := &cobra.Command{
		Use:   "break CLAIM",
		Short: "Stop the renewals of anyone's claim, or end it at once",
		Long: `Stop the renewals of a claim of any member, so that it ends with its lease.

The holder is told who did that and why, and both journals record it. Only the holder's runtime
can act on it, so if that is away, it does so when it returns, and the claim may lapse first.

--now ends the claim at once. Its holder may still be at work: only a fence keeps it from
a resource then.

If the holder's runtime is gone for good, run "meshd forget" with its name, and then break with
--now. That frees the paths without it, unless the claim is a lock. If that runtime was only
cut off, its worker goes on changing them, unwarned, until it is linked again.`,
		GroupID: groupClaims,
		Example: `  meshd break c-7b20c95e41d8 --reason "the hotfix has to go first"
  meshd break c-7b20c95e41d8 --now --reason "the job hangs"`,
		Args: func(cmd *cobra.Command, args []string) error {
			if strings.TrimSpace(req.Reason) == "" {
				return errors.New("--reason is missing; tell the holder why")
			}
			return needs("one claim's id", 1, 1)(cmd, args)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: oneRequest(a, func(args []string) proto.Request {
			req.Claim, req.Session = pastedID(args[0]), a.session()
			return &req
		}, func(reply *proto.ClaimReply) string { return describeBreak(reply, req.Now) }),
	}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`TEXT` that tells the holder why")
	cmd.Flags().BoolVar(&req.Now, "now", false, "end the claim at once, although its holder may still be at work")
	return cmd
}

func describeBreak(reply *proto.ClaimReply, now bool) string {
	c := &reply.Claim
	claim := fmt.Sprintf("claim %s of %s on %s", c.ID, c.Owner(), few(c.Paths))
	switch {
	case c.State == proto.Lapsed && c.BrokenBy != "" && !slices.Contains(reply.UnseenBy, c.Runtime):
		return safe(fmt.Sprintf("Broke %s, and the paths are free. Warning: %s is forgotten, and has not been told. If it still runs, its worker "+
			"goes on changing them until it is linked again.", claim, c.Runtime)) + "\n" + unseen(reply.UnseenBy, unseenWrite)
	case c.State != proto.Released && slices.Contains(reply.UnseenBy, c.Runtime):
		return safe(fmt.Sprintf("The break of %s is stored, and takes effect when it reaches %s. Unless the claim is renewed there first, it expires %s.",
			claim, c.Runtime, relative(c.ExpiresAt))+ifGone(c)) + "\n"
	case now || c.State == proto.Released || c.State == proto.Waiting:
		return safe("Broke "+claim+". Its holder is told, and may still be at work.") + "\n"
	}
	return safe(fmt.Sprintf("Broke %s. It is not renewed again, and ends %s. Its holder is told.", claim, relative(c.ExpiresAt))) + "\n"
}

// ifGone says how to free the paths of a holder that never returns.
func ifGone(c *proto.Claim) string {
	if c.Lock || c.State == proto.Lapsed {
		return ""
	}
	return fmt.Sprintf(" If %s is gone for good, run `meshd forget %[1]s`, and break again with --now.", c.Runtime)
}
