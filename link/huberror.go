package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// hubError makes a rejection of what only the user can put right, and returns
// any other error as it is.
func hubError(err error) error {
	if err == nil {
		return nil
	}
	// The NATS client has only text for some of these.
	says := func(text string) bool { return strings.Contains(strings.ToLower(err.Error()), text) }
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, isUnknown := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		return proto.Errorf(proto.Unauthorized, "the hub denies a subject; allow this user to publish and subscribe to meshd.>")
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired),
		errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAccountAuthExpired):
		return proto.Errorf(proto.Unauthorized, "the hub refused our credentials; check --hub-creds, or the user in --hub")
	case errors.Is(err, nats.ErrNkeysNotSupported):
		return proto.Errorf(proto.Unauthorized, "the file of --hub-creds is an NKey seed, and the hub has no NKey users; add one there, or give --hub-creds none")
	case isUnknown:
		return proto.Errorf(proto.HubUntrusted, "the hub's certificate is signed by an unknown authority; give that authority's certificate with --hub-ca")
	case isUnverified:
		return proto.Errorf(proto.HubUntrusted, "the hub's certificate is not valid (%s); renew it, or give --hub a host name that it lists, and check --hub-ca",
			printable(unverified.Err.Error()))
	case errors.Is(err, nats.ErrSecureConnWanted):
		return proto.Errorf(proto.HubUntrusted, "the hub does not offer TLS; turn it on there, or give --hub a nats:// URL, and --hub-ca, --hub-cert and --hub-key the value none")
	case says("remote error: tls:") && (says("certificate") || says("handshake failure")), says("closed by remote after tls handshake"):
		return proto.Errorf(proto.Unauthorized, "the hub ended the TLS handshake, as one does that wants a client certificate; give one that it trusts with --hub-cert and --hub-key")
	case says(nats.MAX_SUBSCRIPTIONS_ERR):
		return proto.Errorf(proto.HubLimit, "the hub allows too few subscriptions; raise its limit for this user and account to 2 or more")
	case says(nats.MAX_CONNECTIONS_ERR), says(nats.MAX_ACCOUNT_CONNECTIONS_ERR):
		return proto.Errorf(proto.HubLimit, "the hub allows no more connections; raise its limit, so that each runtime can have one")
	}
	return err
}

// hubRejects reports whether err is one that only the user can put right.
func hubRejects(err error) bool {
	_, rejected := rejection(hubError(err))
	return rejected
}

// saidNothing reports whether the hub took a connection and stayed silent, as one
// does that waits for a TLS handshake.
func saidNothing(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "read" && failed.Timeout()
}

// spokeFirst reports whether the hub met a TLS handshake with its plain greeting.
func spokeFirst(err error) bool {
	_, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok
}
