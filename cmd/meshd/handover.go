package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

func init() { register(handoverCommand, acceptCommand) }

func handoverCommand(a *app) *cobra.Command {
	var (
		req    proto.HandoverRequest
		stands durationFlag
	)
	cmd := &cobra.Command{
		Use:   "handover CLAIM {ADDRESS | --cancel}",
		Short: "Offer a claim to another session, ahead of the queue",
		Long: `Offer a claim to another session, ahead of the queue.

The recipient gets a message with this checkout's branch and commit, and takes the claim with
"meshd accept". Stop work on the paths once you have offered them. The claim stays yours, and
needs its renewals, until it is accepted. An offer that nobody accepts changes nothing.`,
		GroupID: groupClaims,
		Example: `  meshd handover c-7b20c95e41d8 beta/reviewer --note "the tests are left to do"
  meshd handover c-7b20c95e41d8 --cancel`,
		Args: func(cmd *cobra.Command, args []string) error {
			if req.Cancel {
				return needs("one claim's id", 1, 1)(cmd, args)
			}
			return needs("a claim's id and the recipient's address", 2, 2)(cmd, args)
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return a.completeClaims(true)(cmd, args, typed)
			}
			return a.completeOwners()(cmd, args[1:], typed)
		},
		RunE: oneRequest(a, func(args []string) proto.Request {
			if req.Claim, req.Session, req.For = pastedID(args[0]), a.session(), stands.value; req.Cancel {
				return &req
			}
			req.To = unwrap(args[1])
			if c, ok := checkout.Find("."); ok {
				branch := c.Branch()
				req.Branch, req.Commit = strings.ToValidUTF8(branch[:min(len(branch), proto.MaxWorkerBytes)], ""), c.Commit()
			}
			return &req
		}, describeOffer),
	}
	cmd.Flags().StringVarP(&req.Note, "note", "m", "", "`TEXT` that tells the recipient how to go on")
	cmd.Flags().Var(&stands, "for", "how long the offer stands (default 10m)")
	cmd.Flags().BoolVar(&req.Cancel, "cancel", false, "take the offer back")
	addRequireFlag(cmd, &req.Require)
	return cmd
}

func describeOffer(reply *proto.HandoverReply) string {
	c := &reply.Claim
	claim := fmt.Sprintf("%s on %s", c.ID, few(c.Paths))
	switch {
	case c.State == proto.Released:
		return safe(fmt.Sprintf("Claim %s is %s.", claim, claimState(c))) + "\n"
	case c.OfferedTo == "":
		return safe(fmt.Sprintf("Claim %s is offered to nobody, and stays yours.", claim)) + "\n"
	}
	ends := "The offer lapses " + relative(c.OfferedUntil)
	if c.ExpiresAt.Before(c.OfferedUntil) {
		ends = "Unless you renew the claim, it expires " + relative(c.ExpiresAt) + ", and the offer with it"
	}
	text := safe(fmt.Sprintf("Offered %s to %s. It is yours until `meshd accept %s` is run there. %s.", claim, c.OfferedTo, c.ID, ends)) + "\n"
	if reply.Note != "" {
		text += describeNotes([]string{reply.Note})
	}
	return text + unseen(reply.UnseenBy, unseenWrite)
}

func acceptCommand(a *app) *cobra.Command {
	var (
		req proto.AcceptRequest
		ttl durationFlag
	)
	cmd := &cobra.Command{
		Use:   "accept CLAIM",
		Short: "Take over a claim that is offered to this session",
		Long: `Take over a claim that is offered to this session.

The answer is a new claim on the same paths, with a higher fence. Nobody in the queue gets in
between. The giver's runtime has to be linked. It is safe to repeat this command.`,
		GroupID: groupClaims,
		Example: "  meshd accept c-7b20c95e41d8",
		Args:    needs("the id of the claim that is offered", 1, 1),
		ValidArgsFunction: a.completeFromState(func(state *proto.StateReply) (out []cobra.Completion) {
			for _, c := range state.Claims {
				if c.OfferedTo == (proto.Address{Runtime: state.Runtime, Session: a.session()}).String() {
					out = append(out, completion(c.ID, few(c.Paths)))
				}
			}
			return out
		}),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			req.Claim, req.Session, req.Worktree, req.TTL = pastedID(args[0]), a.session(), worktreeHere(), ttl.value
			reply, err := ask(ctx, a, mesh, &req, func(reply *proto.ClaimReply) string {
				return describeGrant("Took over", unseenClaim)(reply) + a.describeLacks(reply.Unlanded, reply.UnlandedNotes)
			})
			if err == nil && reply.Claim.State == proto.Released {
				return exitRefused // a repeat, whose claim has ended meanwhile
			}
			return err
		}),
	}
	cmd.Flags().Var(&ttl, "ttl", "how long the claim lasts unless it is renewed (default: as the offered one)")
	cmd.Flags().StringVarP(&req.Note, "note", "m", "", "`TEXT` that tells others what the claim is for (default: as the offered one)")
	addRequireFlag(cmd, &req.Require)
	return cmd
}
