package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// route is the ways to reach one runtime. It changes only while Manager.mu is held.
type route struct {
	kind      proto.LinkKind
	addresses []string
	stop      context.CancelCauseFunc
	status    proto.Link
}

// keepDialling keeps a configured route linked until ctx ends.
func (m *Manager) keepDialling(ctx context.Context, r *route) {
	m.whileUnpaused(ctx, func(ctx context.Context) {
		var b backoff
		for ctx.Err() == nil {
			wasReady, err := m.dial(ctx, r)
			if _, rejected := rejection(err); wasReady && !rejected {
				b = backoff{}
			}
			m.noteFailure(&r.status, err)
			sleep(ctx, b.next(m.timing, err))
		}
	})
}

// dial makes one attempt at r and serves the link, if one comes of it.
func (m *Manager) dial(ctx context.Context, r *route) (wasReady bool, err error) {
	deadline := time.Now().Add(m.timing.Gate)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	gate := time.AfterFunc(m.timing.Gate, func() { cancel(errUnanswered) })
	defer gate.Stop()

	m.mu.Lock()
	addresses, wanted := slices.Clone(r.addresses), r.status.Runtime
	m.mu.Unlock()
	conn, address, err := m.connectFirst(ctx, addresses)
	if err != nil {
		return false, causeOr(ctx, err)
	}
	closeSocket := func() { _ = conn.NetConn().Close() }
	defer m.closeAfter(ctx, closeSocket)()

	self := origin{session: newNonce(), runtime: m.cfg.Name}
	lost := make(chan struct{}, 1)
	nc, err := nats.Connect("tls://peer", nats.Name(self.session.String()),
		nats.SetCustomDialer(connected{conn}), nats.SkipHostLookup(), nats.TLSHandshakeFirst(),
		nats.NoReconnect(), nats.ReconnectBufSize(-1), nats.Timeout(m.timing.Silence),
		nats.ErrorHandler(m.logAsyncError), nats.ClosedHandler(func(*nats.Conn) { signal(lost) }))
	if err != nil {
		return false, causeOr(ctx, fmt.Errorf("%s: %w", address, err))
	}
	defer nc.Close()
	defer closeSocket() // First, because nc.Close waits for a blocked write.

	c := m.newCarrier(ctx, r.kind, nc, newInbox(maxPieceBytes))
	defer c.stop(nil)
	d := &dialled{
		carrier: c, route: r, from: self.subject(fromPrefix), to: self.subject(toPrefix),
		gate: gate, cancel: cancel, hangUp: closeSocket,
	}
	c.medium, c.address = d, address
	if r.kind == proto.LinkDiscovered {
		c.wanted = wanted
	}
	if _, err := nc.ChanSubscribe(d.to, c.inbox); err != nil {
		return false, causeOr(ctx, fmt.Errorf("%s: %w", address, err))
	}
	m.update(func() {
		r.status.Address = address
		if r.status.State != proto.LinkRejected {
			r.status.State = proto.LinkRegistering
		}
	})
	p := new(peer)
	c.peers[p.origin] = p
	c.register(p, deadline)
	err = c.run(lost)
	if errors.Is(err, errOurselves) || errors.Is(err, errOtherMember) {
		m.dropAddress(r, address)
	}
	return d.wasReady, err
}

// causeOr prefers the reason that ctx ended to the error that this caused.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// closeAfter closes a socket once ctx has ended and Timing.Linger has passed.
// Only that frees a writer which is blocked because the network drops everything.
// The returned function closes the socket at once.
func (m *Manager) closeAfter(ctx context.Context, closeSocket func()) (closeNow func()) {
	now, closeNow := context.WithCancel(context.Background())
	m.wg.Go(func() {
		select {
		case <-ctx.Done():
			sleep(now, m.timing.Linger)
		case <-now.Done():
		}
		closeSocket()
	})
	return closeNow
}

// headStart is how long each address has before the next is tried as well.
const headStart = 50 * time.Millisecond

// connectFirst returns the first connection that proves to be of our mesh.
func (m *Manager) connectFirst(ctx context.Context, addresses []string) (*tls.Conn, string, error) {
	ctx, cancel := context.WithTimeout(ctx, m.timing.Silence)
	defer cancel()
	type result struct {
		conn    *tls.Conn
		address string
		err     error
	}
	results := make(chan result)
	for i, address := range addresses {
		go func() {
			sleep(ctx, time.Duration(i)*headStart)
			conn, err := m.connect(ctx, address)
			results <- result{conn, address, err}
		}()
	}
	var (
		first    result
		failures []string
		foreign  int
	)
	for range addresses {
		switch r := <-results; {
		case errors.Is(r.err, errForeignCertificate):
			foreign++
			failures = append(failures, r.address+" is of another mesh")
		case r.err != nil:
			failures = append(failures, r.err.Error())
		case first.conn == nil:
			first = r
			cancel()
		default:
			_ = r.conn.NetConn().Close()
		}
	}
	switch {
	case first.conn != nil:
		return first.conn, first.address, nil
	case foreign == len(addresses):
		// Only if all are of another mesh: a private address may lead to a
		// different host on each network.
		return nil, "", errForeignCertificate
	}
	slices.Sort(failures)
	return nil, "", errors.New(strings.Join(failures, "; "))
}

func (m *Manager) connect(ctx context.Context, address string) (*tls.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(socket, m.tls)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("%s does not answer as a peer port: %w", address, err)
	}
	return conn, nil
}

// connected hands the NATS client a connection that is already secured.
type connected struct{ conn *tls.Conn }

func (c connected) Dial(_, _ string) (net.Conn, error) { return c.conn, nil }
func (connected) SkipTLSHandshake() bool               { return true }

// dialled is the medium of a connection that we made. It has one peer.
type dialled struct {
	carrier  *carrier
	route    *route
	from, to string
	gate     *time.Timer
	cancel   context.CancelCauseFunc
	hangUp   func()
	wasReady bool
}

func (*dialled) open(msg *nats.Msg) (origin, []byte, bool) { return origin{}, msg.Data, true }

func (d *dialled) publisher(p parcel) func([]byte) error {
	nc := d.carrier.nc
	if p.message.kind == kindRegister {
		// A runtime that is still starting has a peer port and nobody behind
		// it. Its server answers a request with an empty message, at once.
		return func(piece []byte) error { return nc.PublishRequest(d.from, d.to, piece) }
	}
	return func(piece []byte) error { return nc.Publish(d.from, piece) }
}

func (d *dialled) linked(p *peer) {
	d.gate.Stop()
	d.wasReady = true
	d.carrier.m.update(func() {
		d.route.status = proto.Link{Kind: d.route.kind, Address: d.carrier.address, Runtime: p.link.runtime, State: proto.LinkReady}
	})
}

func (d *dialled) ended(p *peer, cause error) {
	d.cancel(cause)
	if errors.Is(cause, errSilent) || errors.Is(cause, errUnanswered) {
		d.hangUp() // Waiting to say goodbye to a silent peer would only delay the next attempt.
	}
	m := d.carrier.m
	if p.said != nil && p.said.Process != m.process && d.route.kind == proto.LinkDialled {
		m.update(func() { d.route.status.Runtime = p.said.Greeting.Runtime })
	}
	m.noteFailure(&d.route.status, cause)
}

func (*dialled) heard(*peer, messageKind) {}
func (*dialled) tick()                    {}
