package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

func init() { register(votersCommand) }

func votersCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "voters",
		Short: "Show or change the runtimes that confirm locks",
		Long: `Show the voters, the protected scopes, and whether a majority is reachable from here.

A claim with --require majority is a lock: most voters confirm it, so no two runtimes hold
it at once, even across a partition. Every claim in a protected scope is a lock.`,
		GroupID: groupMesh,
		Example: `  meshd voters
  meshd voters set build-1 build-2 build-3 --protect :/deploy`,
		Args: cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.VotersRequest{} }, describeVoters),
	}
	cmd.AddCommand(votersSetCommand(a), votersForceCommand(a))
	return cmd
}

func votersSetCommand(a *app) *cobra.Command {
	var protect []string
	cmd := &cobra.Command{
		Use:   "set NAME...",
		Short: "Name the voters, and return once that is in force",
		Long: `Name all the voters, and return once that is in force.

Each must have been started with --voter, as must the runtime that is asked. Three survive
the loss of one. A single voter decides alone, and locks stop whenever it does.

The first set needs every member to answer. A later one needs most of the old voters and
most of the new. Locks that are held stay held.`,
		Example: `  meshd voters set workstation --protect :/deploy
  meshd voters set build-1 build-2 build-3`,
		Args:              needs("at least one runtime's name", 1, -1),
		ValidArgsFunction: a.completeRuntimes(proto.StateSelf, proto.StateLinked),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, names []string) (err error) {
			req := proto.VotersSetRequest{Voters: runtimeNames(names)}
			switch none := slices.ContainsFunc(protect, func(scope string) bool { return strings.EqualFold(unwrap(scope), sidecar.None) }); {
			case none && len(protect) > 1:
				return usagef(`give --protect "none" or some scopes, not both; a directory of that name is ./none`)
			case none:
				req.Protect = proto.Strings{}
			case len(protect) > 0:
				if req.Protect, err = a.scopes(protect...); err != nil {
					return err
				}
			}
			_, err = ask(ctx, a, mesh, &req, func(reply *proto.VotersReply) string { return "The change is in force.\n" + describeVoters(reply) })
			return err
		}),
	}
	cmd.Flags().StringArrayVar(&protect, "protect", nil, "a `SCOPE` in which every claim is a lock; repeatable; replaces the scopes that are protected now, and none clears them")
	return cmd
}

func votersForceCommand(a *app) *cobra.Command {
	var lost []string
	cmd := &cobra.Command{
		Use:   "force --lost NAME...",
		Short: "Do without voters that are gone for good, when the rest are no majority",
		Long: `Do without voters that are gone for good, when the rest are no majority.

The voters that are left become the new set, or this runtime if none is. Every other member
must answer. The change is in force ` + span(proto.MaxLockTTL+proto.MaxClockSkew) + ` later, when the locks that only the lost
voters knew of have run out; this sidecar must keep running until then.

The lost voters must be stopped, and stay so. If they are only cut off, they go on granting
the same locks on their side.`,
		Example: "  meshd voters force --lost build-2 build-3",
		Args: func(*cobra.Command, []string) error {
			if len(lost) == 0 {
				return errors.New("force needs --lost with the names of the voters that are gone for good")
			}
			return nil
		},
		ValidArgsFunction: a.completeRuntimes(proto.StateAway),
		RunE: oneRequest(a, func(more []string) proto.Request {
			return &proto.VotersForceRequest{Lost: runtimeNames(append(lost, more...))}
		}, func(reply *proto.VotersReply) string { return "The change has begun.\n" + describeVoters(reply) }),
	}
	cmd.Flags().StringArrayVar(&lost, "lost", nil, "the `NAME` of a voter that is gone for good; more may follow")
	completeFlag(cmd, "lost", a.completeRuntimes(proto.StateAway))
	return cmd
}

// runtimeNames takes names as separate arguments, or with commas or spaces between them.
func runtimeNames(args []string) (names []string) {
	for _, arg := range args {
		names = append(names, strings.Fields(strings.ReplaceAll(unwrap(arg), ",", " "))...)
	}
	return names
}

func describeVoters(reply *proto.VotersReply) string {
	var text string
	line := func(format string, args ...any) { text += safe(fmt.Sprintf(format, args...)) + "\n" }
	rows, spare := [][]string{{"VOTER", "STATE"}}, slices.Clone(reply.Eligible)
	for _, voter := range reply.Voters {
		rows = append(rows, []string{voter.Name, string(voter.State)})
		spare = slices.DeleteFunc(spare, func(name string) bool { return name == voter.Name })
	}
	switch {
	case len(reply.Voters) == 0 && len(reply.Protected) > 0:
		line("The voters are not yet known here.")
	case len(reply.Voters) == 0:
		line("No voters. Start one or three runtimes with --voter, and name them with `meshd voters set`.")
	case reply.Reachable:
		text = table(rows) + "A majority is reachable.\n"
	default:
		text = table(rows) + "No majority is reachable.\n"
	}
	if len(reply.Protected) > 0 {
		line("Protected: %s", strings.Join(reply.Protected, ", "))
	} else if len(reply.Voters) > 0 {
		line("No scope is protected, so only claims with --require majority are locks.")
	}
	if len(spare) > 0 {
		line("Started with --voter, and not a voter: %s", few(spare))
	}
	for _, change := range reply.Changes {
		if change.InForceAt.IsZero() {
			line("Proposed by %s: %s", change.By, strings.Join(change.Voters, ", "))
		} else {
			line("Forced by %s: %s, in force %s", change.By, strings.Join(change.Voters, ", "), relative(change.InForceAt))
		}
	}
	for _, warning := range reply.Warnings {
		line("Warning: %s", warning)
	}
	return text
}

// protectedScopes returns the scopes for an invite. A sidecar of a release without locks
// does not answer, and has none.
func (a *app) protectedScopes(ctx context.Context) ([]string, error) {
	mesh, err := a.connect()
	if err != nil {
		return nil, err
	}
	defer mesh.Close()
	reply, err := mesh.Voters(ctx)
	if errors.Is(err, client.ErrNoSidecar) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return reply.Protected, nil
}
