package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
)

type localPort struct {
	url      string
	fellBack bool
}

// hostPort is an address in the form that the server's options take.
type hostPort struct {
	host string
	port int
}

// localAddress resolves the local port once, so that a name cannot pass the check
// for loopback and then be bound to another address.
func localAddress(cfg Config, lim limits) (hostPort, error) {
	listen := cmp.Or(cfg.Listen, lim.listen)
	addr, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return hostPort{}, fmt.Errorf("--listen %q: %w; give a host and a port, such as %s", listen, err, defaults.listen)
	}
	if !addr.IP.IsLoopback() && cfg.Token == "" {
		return hostPort{}, fmt.Errorf("--listen %q would let other machines in; add --token, or listen on 127.0.0.1", listen)
	}
	if addr.IP == nil {
		addr.IP = net.IPv4zero
	}
	host := net.IPAddr{IP: addr.IP, Zone: addr.Zone}
	return hostPort{host: host.String(), port: cmp.Or(addr.Port, server.RANDOM_PORT)}, nil
}

// listenLocal has the server bind its listener. Testing the port first would
// let two sidecars that start together both find it free.
func (b *Broker) listenLocal(opts *server.Options, mayFallBack bool) error {
	bind := func() error {
		b.server.AcceptLoop(make(chan struct{}))
		return b.log.takeFatal()
	}
	err := bind()
	if err != nil && mayFallBack {
		b.local.fellBack = true
		opts.Port = 0
		err = bind()
	}
	if err != nil {
		return fmt.Errorf("bind the local port: %w; %s", err, bindRemedy(err, "--listen"))
	}
	host := opts.Host
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	b.local.url = "nats://" + net.JoinHostPort(host, strconv.Itoa(opts.Port))
	return nil
}

// bindRemedy says what to do about a port, set by flag, that could not be bound.
func bindRemedy(err error, flag string) string {
	if errors.Is(err, fs.ErrPermission) {
		return "if a sandbox forbids it, start the sidecar outside the sandbox; a port below 1024 needs privileges, so choose a higher one with " + flag
	}
	return "choose another with " + flag
}

// OpenLocal lets local clients in, those that have been waiting among them.
func (b *Broker) OpenLocal() { b.auth.openLocal() }

// URL returns where a client on this machine finds the local port, or "" if
// there is none. It holds no token.
func (b *Broker) URL() string { return b.local.url }

// FellBack reports whether the default local port was taken, so that
// [Broker.URL] names another.
func (b *Broker) FellBack() bool { return b.local.fellBack }
