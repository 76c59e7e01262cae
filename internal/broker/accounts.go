package broker

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meshd/meshd/proto"
)

// Account is a space of subjects that no message leaves unless it is exported.
type Account string

const (
	// Core holds the streams. No port leads to it, so no outsider can name a
	// stream's subject, not even as a reply subject. Its name is part of the
	// streams' paths on disk.
	Core Account = "CORE"
	// Local holds the service and the clients of the local port.
	Local Account = "LOCAL"
	// Peer holds the link layer and the clients of the peer port.
	Peer Account = "PEER"
)

// streamReads is the part of Core's JetStream API that Local imports. None of
// it changes a stream, and the server sends each reply back into Local.
var streamReads = []string{
	"$JS.API.INFO",
	"$JS.API.STREAM.NAMES",
	"$JS.API.STREAM.LIST",
	"$JS.API.STREAM.INFO.*",
	"$JS.API.STREAM.MSG.GET.*",
	"$JS.API.DIRECT.GET.>",
	"$JS.API.CONSUMER.NAMES.*",
	"$JS.API.CONSUMER.LIST.*",
	"$JS.API.CONSUMER.INFO.*.*",
	"$JS.API.CONSUMER.DELETE.*.*",
	"$JS.API.CONSUMER.MSG.NEXT.*.*",
	"$JS.ACK.>",
}

// accountsConfig is in the server's configuration language, the only way to
// give an account its limits before the server starts.
func accountsConfig(lim limits) string {
	var exports, imports strings.Builder
	for _, subject := range streamReads {
		fmt.Fprintf(&exports, "{service: %q, response_type: stream, accounts: [%s]}\n", subject, Local)
		fmt.Fprintf(&imports, "{service: {account: %s, subject: %q}}\n", Core, subject)
	}
	return fmt.Sprintf(`accounts {
		%s { jetstream: {max_consumers: %d}, exports: [%s] }
		%s { limits: {max_connections: %d}, imports: [%s] }
		%s {}
	}`, Core, maxConsumers, &exports, Local, lim.localConns, &imports, Peer)
}

// serviceSubjects are spelled out because denying "mesh.*" would also refuse a
// subscription to "mesh.>", which is the first thing that people try.
var serviceSubjects = []string{
	proto.SubjectClaim, proto.SubjectRenew, proto.SubjectRelease, proto.SubjectBreak, proto.SubjectRefused, proto.SubjectHandover, proto.SubjectAccept,
	proto.SubjectGet, proto.SubjectCheck, proto.SubjectState, proto.SubjectEvents, proto.SubjectDoctor,
	proto.SubjectLinkPause, proto.SubjectLinkResume, proto.SubjectLinkAdd, proto.SubjectLinkRemove,
	proto.SubjectForget, proto.SubjectLeave,
	proto.SubjectRestrict, proto.SubjectInvite, proto.SubjectInvites, proto.SubjectInviteRevoke, proto.SubjectExpel,
	proto.SubjectAdminAdd, proto.SubjectAdminRemove, proto.SubjectAdminRecover,
	proto.SubjectSessionOpen, proto.SubjectSessionClose, proto.SubjectSessionTouch, proto.SubjectSessions,
	proto.SubjectSend, proto.SubjectPending, proto.SubjectSent, proto.SubjectFlush, proto.SubjectAck,
	proto.SubjectWork, proto.SubjectWorkDrop, proto.SubjectVoters, proto.SubjectVotersSet, proto.SubjectVotersForce,
}

// localPermissions keep a client from speaking as the sidecar. A wildcard
// subscription is allowed, and the server leaves the denied subjects out of it.
func localPermissions() *server.Permissions {
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Deny: []string{proto.WatchPrefix + ">", proto.DeliverPrefix + ">"}},
		Subscribe: &server.SubjectPermission{Deny: append([]string{jetStreamAPI}, serviceSubjects...)},
	}
}

// peerPermissions keep a runtime from speaking or listening as another.
func peerPermissions(runtime string) *server.Permissions {
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{"link.from." + runtime + ".>"}},
		Subscribe: &server.SubjectPermission{Allow: []string{"link.to." + runtime + ".>"}},
	}
}
