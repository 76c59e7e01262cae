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

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

func init() { register(inviteCommand, urlCommand) }

func inviteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "invite",
		Short: "Print a token with which another runtime can join this mesh",
		Long: `Print a token with which another runtime can join this mesh.

The token holds the mesh's secret and does not expire: whoever has it can join, and read
every claim and message. Pass it on as you would a password.

A runtime without a peer port of its own names the members that it dials.`,
		GroupID: groupMesh,
		Example: `  meshd invite > invite.txt
  meshd init --join @invite.txt      # on the other machine`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := a.locate("."); err != nil { // It starts the sidecar, if that is due.
				return err
			}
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
				if invite.Addresses, err = a.membersAddresses(cmd.Context()); err != nil {
					return err
				}
			}
			if len(invite.Addresses)+len(invite.Hubs) == 0 {
				return errors.New("nobody can dial this runtime, and it dials no member; run `meshd restart" + a.dataFlag() +
					" --peer-listen 0.0.0.0:7422`, or restart it with --hub URL")
			}
			if len(invite.Hubs) == 0 && !slices.ContainsFunc(invite.Addresses, beyondLoopback) && isTerminal(a.stdout) {
				a.warnf("this invite works on this machine only; for others, give `meshd restart` another --peer-listen or --advertise")
			}
			if invite.Protect, err = a.protectedScopes(cmd.Context()); err != nil {
				return err
			}
			return a.printField("token", invite.Token())
		},
	}
}

// membersAddresses returns where this runtime dials members, those that answer first.
// A newcomer can join at any of them.
func (a *app) membersAddresses(ctx context.Context) ([]string, error) {
	const most = 8
	mesh, err := a.connect()
	if err != nil {
		return nil, err
	}
	defer mesh.Close()
	state, err := mesh.State(ctx, proto.StateRequest{Limit: 1})
	if err != nil {
		return nil, err
	}
	var ready, others []string
	for _, link := range state.Links {
		switch {
		case link.Kind != proto.LinkDialled && link.Kind != proto.LinkDiscovered:
		case link.State == proto.LinkReady:
			ready = append(ready, link.Address)
		default:
			others = append(others, link.Address)
		}
	}
	addresses := slices.Concat(ready, others)
	return addresses[:min(len(addresses), most)], nil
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
