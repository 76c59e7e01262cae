package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

func init() { register(linkCommand, forgetCommand, leaveCommand) }

func linkCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:     "link",
		Short:   "List, pause, resume, add and remove links",
		GroupID: groupMesh,
		Example: `  meshd link ls
  meshd link add build-box:7422
  meshd link pause`,
	}, &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the links, and why those that are down failed",
		Example: "  meshd link ls",
		Args:    cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.StateRequest{Limit: 1} }, func(state *proto.StateReply) string {
			return describeLinks(&proto.LinksReply{Paused: state.Reason == proto.Paused, Links: state.Links})
		}),
	}, &cobra.Command{
		Use:     "pause",
		Short:   "Stop all replication, across restarts too",
		Example: "  meshd link pause",
		Args:    cobra.NoArgs,
		RunE:    oneRequest(a, func([]string) proto.Request { return &proto.LinkPauseRequest{} }, describeLinks),
	}, &cobra.Command{
		Use:     "resume",
		Short:   "Undo a pause",
		Example: "  meshd link resume",
		Args:    cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.LinkResumeRequest{} },
			func(reply *proto.LinksReply) string { return "Links are resumed.\n" + describeLinks(reply) }),
	}, &cobra.Command{
		Use:               "add HOST:PORT",
		Short:             "Dial another runtime's peer port",
		Example:           "  meshd link add build-box:7422",
		Args:              needs("one address", 1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              oneRequest(a, func(args []string) proto.Request { return &proto.LinkAddRequest{Address: args[0]} }, describeLinks),
	}, &cobra.Command{
		Use:               "remove HOST:PORT",
		Aliases:           []string{"rm"},
		Short:             "Stop dialling an address",
		Example:           "  meshd link remove build-box:7422",
		Args:              needs("one address", 1, 1),
		ValidArgsFunction: a.completeDialled(),
		RunE:              oneRequest(a, func(args []string) proto.Request { return &proto.LinkRemoveRequest{Address: args[0]} }, describeLinks),
	})
}

func describeLinks(reply *proto.LinksReply) string {
	text := ""
	if reply.Paused {
		text = "Links are paused. Writes are kept here until `meshd link resume`.\n"
	}
	if len(reply.Links) == 0 {
		return text + "No links.\n"
	}
	return text + linkTable(reply.Links)
}

func linkTable(links []proto.Link) string {
	rows := [][]string{{"KIND", "ADDRESS", "RUNTIME", "STATE", "LAST ERROR"}}
	for _, link := range links {
		failure := link.Error
		if !strings.Contains(failure, string(link.Code)) {
			failure = fmt.Sprintf("%s: %s", link.Code, failure)
		}
		rows = append(rows, []string{string(link.Kind), link.Address, link.Runtime, string(link.State), failure})
	}
	return table(rows)
}

func forgetCommand(a *app) *cobra.Command {
	var away bool
	cmd := &cobra.Command{
		Use:   "forget RUNTIME...",
		Short: "Stop waiting for runtimes that are gone for good",
		Long: `Stop waiting for runtimes that are gone for good.

No member waits for them any more, and their claims lapse as their leases run out. One that
is heard again is a member again. "meshd break CLAIM --now" frees a claim sooner.`,
		GroupID: groupMesh,
		Example: `  meshd forget old-laptop
  meshd forget --away`,
		Args: func(cmd *cobra.Command, args []string) error {
			if away {
				return nil
			}
			return needs("a runtime's name, or --away", 1, -1)(cmd, args)
		},
		ValidArgsFunction: a.completeRuntimes(proto.StateAway),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, names []string) error {
			state, err := mesh.State(ctx, proto.StateRequest{Limit: 1})
			if err != nil {
				return err
			}
			for _, row := range state.Runtimes {
				if away && row.State == proto.StateAway {
					names = append(names, row.Name)
				}
			}
			if len(names) == 0 {
				a.warnf("no member is away")
			}
			known := runtimesByName(state)
			for _, name := range names {
				name = strings.ToLower(unwrap(name))
				if _, err := ask(ctx, a, mesh, &proto.ForgetRequest{Runtime: name}, func(reply *proto.WriteReply) string {
					return fmt.Sprintf("Forgot %s.\n", safe(name)) + unseen(reply.UnseenBy, unseenWrite)
				}); err != nil {
					return err
				}
				if known[name].State == proto.StateLinked {
					a.warnf("%s was heard just now, and if it still runs it is a member again at once; `meshd leave` there takes it out", safe(name))
				}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&away, "away", false, "forget every member that is away from here; first make sure that this runtime is not the one cut off")
	return cmd
}

func leaveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "leave",
		Short:   "Release all of this runtime's claims, and tell the others not to wait for it",
		Long:    "Release all of this runtime's claims, and tell the others not to wait for it. Its next write makes it a member again.",
		GroupID: groupMesh,
		Example: "  meshd leave && meshd stop",
		Args:    cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.LeaveRequest{} }, func(reply *proto.WriteReply) string {
			text := fmt.Sprintf("Left the mesh, and released %s.\n", count(reply.Released, "claim", "claims"))
			if len(reply.SeenBy) > 0 {
				return text + unseen(reply.UnseenBy, "The members that have seen it will pass it on.")
			}
			return text + unseen(reply.UnseenBy, "Keep the sidecar running until it has a link, or run `meshd forget` on a member.")
		}),
	}
}
