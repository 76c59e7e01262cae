package link

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

func (m *Manager) keepMeeting(h *hubConfig) {
	m.whileUnpaused(m.ctx, func(ctx context.Context) {
		// Counted apart, so that one rejection after an outage does not bring the longest pause.
		var failures, rejections backoff
		for ctx.Err() == nil {
			err, b := hubError(causeOr(ctx, m.useHub(ctx, h))), &failures
			if _, rejected := rejection(err); rejected {
				b = &rejections
			}
			m.noteFailure(&m.hubStatus, err)
			sleep(ctx, b.next(m.timing, err))
		}
	})
}

// useHub connects, and runs one session after another while the NATS client
// moves between the cluster's nodes. So every reconnect registers again.
func (m *Manager) useHub(ctx context.Context, h *hubConfig) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	dialer := &hubDialer{ctx: ctx, silence: m.timing.Silence}
	defer m.closeAfter(ctx, dialer.close)()

	changed := make(chan struct{}, 1)
	notify := func(*nats.Conn) { signal(changed) }
	var attempts reconnects
	nc, err := h.connect(
		nats.Name("meshd"), nats.NoEcho(), nats.SetCustomDialer(dialer), nats.SkipHostLookup(),
		nats.Timeout(m.timing.Silence/2), nats.FlusherTimeout(m.timing.Silence), nats.ReconnectOnFlusherError(),
		// Pings only give the dialer's watchdog something to hear. On a slow
		// uplink their answers may be long in coming.
		nats.PingInterval(m.timing.Silence/4), nats.MaxPingsOutstanding(math.MaxInt32),
		nats.MaxReconnects(-1), nats.ReconnectBufSize(-1),
		nats.CustomReconnectDelay(func(rounds int) time.Duration { return (&backoff{failures: rounds - 1}).next(m.timing, nil) }),
		nats.ReconnectErrHandler(func(nc *nats.Conn, err error) {
			if lasting := attempts.failed(nc, err); lasting != nil {
				cancel(lasting)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { attempts = reconnects{}; notify(nc) }), nats.ClosedHandler(notify),
		nats.DisconnectErrHandler(func(nc *nats.Conn, _ error) { notify(nc) }),
		nats.ErrorHandler(func(nc *nats.Conn, sub *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
				cancel(err)
			}
			m.logAsyncError(nc, sub, err)
		}),
	)
	if err != nil {
		return err
	}
	defer nc.Close()
	defer dialer.close() // First, because nc.Close waits for a blocked write.
	defer cancel(nil)

	for ctx.Err() == nil {
		switch {
		case nc.IsClosed():
			return errors.Join(errLost, nc.LastError())
		case nc.IsConnected():
			if err := m.meet(ctx, nc, h.shown, changed); !errors.Is(err, errLost) {
				return causeOr(ctx, err)
			}
			m.noteFailure(&m.hubStatus, errLost)
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
	return context.Cause(ctx)
}

// connect connects in whichever way the hub expects. Most servers greet first and
// then begin TLS; others wait for the handshake, and no URL says which. Where TLS is
// certain the handshake is tried first, because that fails without a wait.
func (h *hubConfig) connect(options ...nats.Option) (*nats.Conn, error) {
	options = slices.Concat(h.options, options)
	handshakeFirst := append(slices.Clone(options), nats.TLSHandshakeFirst())
	if h.secure && !h.websocket {
		if nc, err := nats.Connect(h.urls, handshakeFirst...); err == nil || hubRejects(err) {
			return nc, err
		}
	}
	nc, err := nats.Connect(h.urls, options...)
	if saidNothing(err) && !h.secure && !h.websocket {
		if nc, err := nats.Connect(h.urls, handshakeFirst...); err == nil || hubRejects(err) {
			return nc, err
		}
	}
	return nc, err
}

// reconnects watches the NATS client's attempts to reconnect, which it would repeat
// for ever and in silence. Its methods are called from one goroutine.
type reconnects struct {
	failures int
	// lasting is a failure that the same attempt will meet again.
	lasting error
}

// failed returns a lasting failure once every node has been tried.
func (r *reconnects) failed(nc *nats.Conn, err error) error {
	if hubRejects(err) || saidNothing(err) || spokeFirst(err) {
		r.lasting = err
	}
	if r.failures++; r.failures < len(nc.Servers()) {
		return nil
	}
	return r.lasting
}

// hubDialer keeps hold of the NATS client's current socket, to close it when
// the client cannot: the client holds its lock while a write blocks.
type hubDialer struct {
	ctx     context.Context
	silence time.Duration

	mu     sync.Mutex
	socket net.Conn
}

func (d *hubDialer) Dial(network, address string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: d.silence / 2}).DialContext(d.ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.ctx.Err(); err != nil {
		_ = socket.Close()
		return nil, err
	}
	// Shorter than Timing.Silence, so that we have reconnected before peers drop our links.
	patience := d.silence * 3 / 4
	d.socket = &watchedConn{Conn: socket, patience: patience, watchdog: time.AfterFunc(patience, func() { _ = socket.Close() })}
	return d.socket, nil
}

func (d *hubDialer) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.socket != nil {
		_ = d.socket.Close()
	}
}

// watchedConn is closed by its watchdog when nothing arrives.
type watchedConn struct {
	net.Conn
	patience time.Duration
	watchdog *time.Timer
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.watchdog.Reset(c.patience)
	}
	return n, err
}

// Write hides that the hub has hung up, so that the client goes on to read the reason.
// The read after that finds the socket closed.
func (c *watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(p), nil
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.watchdog.Stop()
	return c.Conn.Close()
}
