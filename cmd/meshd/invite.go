package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

func init() { register(inviteCommand, urlCommand) }

func inviteCommand(a *app) *cobra.Command {
	var (
		req     proto.InviteRequest
		expires durationFlag
	)
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print a token with which another runtime can join this mesh",
		Long: `Print a token with which another runtime can join this mesh. Whoever joins can read every
claim and message, so pass it on as you would a password.

In a restricted mesh only an admin can invite. The invite expires in a day, and until then
works through any member, for any number of runtimes. With --uses this runtime counts them,
so it must be running and linked when they join. With --ci it lasts a year, and admits only
ephemeral runtimes, which cannot vote, invite, forget, expel or break.

In any other mesh the token is the mesh's secret, and never expires; see "meshd restrict".

A runtime without a peer port of its own names the members that it dials. An invite for CI
also names the other members that have one, so that jobs can join while this runtime is stopped.`,
		GroupID: groupMesh,
		Example: `  meshd invite > invite.txt
  meshd init --join @invite.txt      # on the other machine
  meshd invite --uses 1 --expires 1h
  meshd invite --ci`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("uses") && req.Uses < 1 {
				return errors.New("--uses must be at least 1; leave it out for any number")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, _ []string) error {
			state, err := mesh.State(ctx, proto.StateRequest{Limit: 1})
			if err != nil {
				return err
			}
			if req.Expires = expires.value; !state.Restricted && req == (proto.InviteRequest{}) {
				return a.printSecret(ctx, state)
			}
			reply, err := ask(ctx, a, mesh, &req, func(reply *proto.InviteReply) string { return safe(reply.Token) + "\n" })
			if err == nil && !a.json && isTerminal(a.stderr) {
				a.warnf("invite %s expires %s; `meshd invite revoke %[1]s` ends it sooner", safe(reply.Invite.ID), relative(reply.Invite.Expires))
				if invite, err := proto.ParseInvite(reply.Token); err == nil {
					a.warnIfLocal(invite)
				}
			}
			return err
		}),
	}
	cmd.Flags().Var(&expires, "expires", "how long the invite lasts (default 1d, or with --ci 365d)")
	cmd.Flags().IntVar(&req.Uses, "uses", 0, "admit at most `N` runtimes")
	cmd.Flags().BoolVar(&req.CI, "ci", false, "admit only ephemeral runtimes with few rights")
	cmd.AddCommand(inviteListCommand(a), inviteRevokeCommand(a))
	return cmd
}

// printSecret prints the invite of a mesh that is not restricted. It takes the data directory,
// since no request gives away a secret that cannot be taken back.
func (a *app) printSecret(ctx context.Context, state *proto.StateReply) error {
	dir, endpoint, err := a.localSidecar()
	if err != nil {
		return err
	}
	identity, err := datadir.ReadIdentity(dir)
	if err != nil {
		return err
	}
	invite := proto.Invite{Secret: identity.Secret, Inviter: identity.Name, Addresses: endpoint.Advertise, Hubs: endpoint.Hubs}
	if len(invite.Addresses)+len(invite.Hubs) == 0 {
		invite.Addresses = sidecar.MembersAddresses(state.Links)
	}
	if len(invite.Addresses)+len(invite.Hubs) == 0 {
		return errors.New("nobody can dial this runtime, and it dials no member; run `meshd restart" + a.dataFlag() +
			" --peer-listen 0.0.0.0:7422`, or restart it with --hub URL")
	}
	a.warnIfLocal(&invite)
	if invite.Protect, err = a.protectedScopes(ctx); err != nil {
		return err
	}
	return a.printField("token", invite.Token())
}

func (a *app) warnIfLocal(invite *proto.Invite) {
	if len(invite.Hubs) == 0 && !slices.ContainsFunc(invite.Addresses, beyondLoopback) && isTerminal(a.stdout) {
		a.warnf("this invite works on this machine only; for others, give `meshd restart` another --peer-listen or --advertise")
	}
}

func inviteListCommand(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the invites that are open, and the members that they admitted",
		Example: "  meshd invite ls --all",
		Args:    cobra.NoArgs,
		RunE: oneRequest(a, func([]string) proto.Request { return &proto.InvitesRequest{} }, func(reply *proto.InvitesReply) string {
			rows := [][]string{{"INVITE", "BY", "STATE", "EXPIRES", "FOR", "ADMITTED"}}
			for _, invite := range reply.Invites {
				whom := "any number"
				if invite.CI {
					whom = "CI"
				} else if invite.Uses > 0 {
					whom = count(invite.Uses, "runtime", "runtimes")
				}
				if all || invite.State == proto.InviteOpen {
					rows = append(rows, []string{invite.ID, invite.By, string(invite.State), relative(invite.Expires), whom, few(invite.Admitted)})
				}
			}
			text := table(rows)
			if len(rows) == 1 {
				text = "No invite is open.\n"
			}
			if ended := len(reply.Invites) - len(rows) + 1; ended > 0 {
				text += fmt.Sprintf("`meshd invite ls --all` also lists %d that ended.\n", ended)
			}
			return text
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "also list those that are expired, used up or revoked")
	return cmd
}

func inviteRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke INVITE",
		Short: "End an invite",
		Long: `End an invite. The members that it has admitted stay; "meshd expel" shuts one out.
CI jobs that run under it are shut out at once.`,
		Example:           "  meshd invite revoke i-7b20c95e41d8",
		Args:              needs("an invite's id, which `meshd invite ls` shows", 1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.changeAccess(func(id string) proto.Request { return &proto.InviteRevokeRequest{Invite: id} },
			"Revoked %s.", "%s was revoked already.", "Until a member has heard of it, the invite works there."),
	}
}

func beyondLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// localSidecar finds the sidecar for a command that needs its data directory.
// It refuses to act on another sidecar than a named one.
func (a *app) localSidecar() (dir string, endpoint datadir.Endpoint, err error) {
	if dir, err = a.dataDir(); err != nil {
		return "", endpoint, err
	}
	endpoint, err = datadir.ReadEndpoint(dir)
	if server := a.namedServer(); server != "" && (err != nil || hostOf(server) != hostOf(endpoint.URL)) {
		return "", endpoint, fmt.Errorf("this command needs the data directory of the sidecar at %s; name it with --data", hostOf(server))
	}
	return dir, endpoint, endpointError(dir, err)
}

func hostOf(server string) string {
	if parsed, err := url.Parse(server); err == nil && parsed.Host != "" {
		return parsed.Host
	}
	return server[strings.LastIndex(server, "@")+1:]
}

func urlCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "url",
		Short:   "Print the sidecar's address, with its token if it has one, for other NATS clients",
		GroupID: groupSidecar,
		Example: `  export NATS_URL=$(meshd url)
  nats req mesh.state ''`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			at, err := a.locate(".")
			if err != nil {
				return err
			}
			if parsed, err := url.Parse(at.url); err == nil && at.token != "" && parsed.Host != "" {
				parsed.User = url.User(at.token)
				at.url = parsed.String()
			}
			return a.printField("url", at.url)
		},
	}
}
