package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

func init() { register(restrictCommand, expelCommand, adminCommand) }

func restrictCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "restrict",
		Short: "Admit only invited keys from now on, so that invites expire and members can be expelled",
		Long: `Make this mesh admit by key. Every member stays one, with its claims and messages, and this
runtime becomes the admin. It cannot be undone.

Invites from before stop working, and runtimes that have left or are forgotten need a new
one. Give CI an invite from "meshd invite --ci". Look at "meshd status --all" first: whoever is
a member now stays one until it is expelled.

Every member must run a release that has this command. Run it on one runtime only.`,
		GroupID: groupMesh,
		Example: `  meshd restrict
  meshd admin add build-1`,
		Args: cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.RestrictRequest{} }, func(reply *proto.AccessReply) string {
			text := "The mesh is restricted already.\n"
			if reply.Changed {
				text = "The mesh is restricted, and earlier invites no longer work. Name a second admin with `meshd admin add`.\n"
			}
			return text + describeAdmins(reply) + unseen(reply.UnseenBy, "Until a member has heard of it, earlier invites work there.")
		}),
	}
}

func expelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "expel NAME",
		Short: "Shut a runtime out of a restricted mesh for good",
		Long: `Shut a runtime out of a restricted mesh for good. Only an admin can.

Once a member has heard of it, that runtime cannot link, claim or read anything new through
that member. It keeps what it has already. Its claims lapse as their leases run out, since
its workers may still be at work. The invites that it issued or joined by are revoked.

Every key that was admitted under the name is expelled.`,
		GroupID:           groupMesh,
		Example:           "  meshd expel old-laptop",
		Args:              needs("a runtime's name", 1, 1),
		ValidArgsFunction: a.completeRuntimes(proto.StateLinked, proto.StateAway, proto.StateLeft, proto.StateForgotten),
		RunE: a.changeAccess(func(name string) proto.Request { return &proto.ExpelRequest{Runtime: name} },
			"Expelled %s. Its claims lapse with their leases.", "%s was expelled already.", "Until a member has heard of it, the runtime can still link with that one."),
	}
}

func adminCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:     "admin",
		Short:   "Change who can invite and expel",
		Long:    `Change who can invite and expel in a restricted mesh. "meshd status --all" shows each runtime's role.`,
		GroupID: groupMesh,
		Example: `  meshd admin add build-1
  meshd admin remove laptop`,
	}, &cobra.Command{
		Use:               "add NAME",
		Short:             "Make a member an admin",
		Example:           "  meshd admin add build-1",
		Args:              needs("a runtime's name", 1, 1),
		ValidArgsFunction: a.completeRuntimes(proto.StateLinked, proto.StateAway),
		RunE: a.changeAccess(func(name string) proto.Request { return &proto.AdminAddRequest{Runtime: name} },
			"%s is an admin.", "%s was an admin already.", unseenWrite),
	}, &cobra.Command{
		Use:               "remove NAME",
		Aliases:           []string{"rm"},
		Short:             "Make an admin an ordinary member",
		Long:              "Make an admin an ordinary member. Those that it admitted stay. If it is no longer trusted, expel it instead.",
		Example:           "  meshd admin remove laptop",
		Args:              needs("a runtime's name", 1, 1),
		ValidArgsFunction: a.completeRuntimes(proto.StateSelf, proto.StateLinked, proto.StateAway),
		RunE: a.changeAccess(func(name string) proto.Request { return &proto.AdminRemoveRequest{Runtime: name} },
			"%s is no longer an admin.", "%s is not an admin.", unseenWrite),
	}, &cobra.Command{
		Use:   "recover",
		Short: "Become the admin of a mesh whose admins are lost",
		Long: `Become the admin of a mesh whose admins are lost. Run it on one member only.

No member can make itself an admin over the others, so this runtime begins a new charter and
unlinks. Each other member follows when its own operator gives it an invite from here. Claims,
messages and names stay, and all earlier invites end. Members that have followed and members
that have not are apart, and do not see each other's claims.`,
		Example: `  meshd admin recover
  meshd expel lost-laptop
  meshd invite > invite.txt
  meshd restart --join @invite.txt      # on each other member`,
		Args: cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.AdminRecoverRequest{} }, func(reply *proto.AccessReply) string {
			return "This runtime is the admin under a new charter.\n" +
				unseen(reply.UnseenBy, "Run `meshd invite` here, and `meshd restart --join` with that invite on each of them.")
		}),
	})
}

// changeAccess is the body of a command that changes something about one runtime or invite.
// Done and already take its name, and meanwhile says what holds for members that have not heard.
func (a *app) changeAccess(request func(string) proto.Request, done, already, meanwhile string) func(*cobra.Command, []string) error {
	return a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
		name := strings.ToLower(unwrap(args[0]))
		_, err := ask(ctx, a, mesh, request(name), func(reply *proto.AccessReply) string {
			lines := []string{fmt.Sprintf(map[bool]string{true: done, false: already}[reply.Changed], name)}
			if revoked := slices.DeleteFunc(reply.Revoked, func(id string) bool { return id == name }); len(revoked) > 0 {
				lines = append(lines, "Revoked what it may have kept: invite "+strings.Join(revoked, ", ")+".")
			}
			for _, warning := range reply.Warnings {
				lines = append(lines, "Warning: "+warning)
			}
			return safeLines(strings.Join(lines, "\n")) + "\n" + unseen(reply.UnseenBy, meanwhile)
		})
		return err
	})
}

func describeAdmins(reply *proto.AccessReply) string {
	return "Admins: " + safe(strings.Join(reply.Admins, ", ")) + "\n"
}
