// Package client is the Go client of a meshd sidecar.
//
// It owns the client's side of the NATS API: connecting, timeouts, and giving
// up a wait. It decides nothing about claims, and never repeats a write.
//
// A refusal is a [*proto.Error], which errors.Is matches by its code:
//
//	if errors.Is(err, proto.ClaimConflict) { ... }
//
// After a refusal or [ErrNoSidecar] the request has had no effect. After
// [ErrConnectionLost] or a context's error it may have had one; give a claim or
// a message a RequestID to make it safe to send again.
package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	neturl "net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// DefaultURL is where a sidecar listens unless it is told otherwise.
const DefaultURL = "nats://127.0.0.1:4222"

var (
	// ErrNoSidecar means that nobody was there to take the request.
	ErrNoSidecar = errors.New("no sidecar answers")
	// ErrConnectionLost means that the request was sent, and the connection
	// dropped before its reply came.
	ErrConnectionLost = errors.New("the connection to the sidecar was lost before it answered")
	// ErrClosed means that the client or its connection has been closed.
	ErrClosed = errors.New("the client is closed")
)

const (
	defaultDialTimeout = 2 * time.Second
	redialInterval     = 100 * time.Millisecond
	pingInterval       = 5 * time.Second
	// lastRepliesGrace lets replies that arrived just before a connection
	// dropped reach their callers.
	lastRepliesGrace = 50 * time.Millisecond
)

// Client talks to one sidecar. It is safe for concurrent use.
type Client struct {
	conn    *nats.Conn
	ownConn bool

	open   context.Context // ends with Close, or with the connection
	close  context.CancelFunc
	closed chan struct{}

	mu        sync.Mutex
	connected context.Context // ends when the present connection drops
}

// Option changes how [Connect] connects.
type Option func(*nats.Options)

// WithToken gives the sidecar's --token. An empty token is none.
func WithToken(token string) Option { return func(o *nats.Options) { o.Token = token } }

// WithName names the connection in the sidecar's logs.
func WithName(name string) Option { return func(o *nats.Options) { o.Name = name } }

// WithDialTimeout bounds each attempt to connect. The default is two seconds.
func WithDialTimeout(d time.Duration) Option { return func(o *nats.Options) { o.Timeout = d } }

// Connect connects to the sidecar at url, or at [DefaultURL] if url is empty.
// It fails with [ErrNoSidecar] or [proto.Unauthorized]. If the system forbids the
// connection, as a sandbox may, the error also matches [fs.ErrPermission].
//
// If the sidecar restarts, the client reconnects. Requests made meanwhile fail
// with [ErrNoSidecar]; none is kept to be sent later.
func Connect(url string, options ...Option) (*Client, error) {
	if url == "" {
		url = DefaultURL
	}
	conn, err := nats.Connect(url, func(o *nats.Options) error {
		o.Name = "meshd client"
		o.Timeout = defaultDialTimeout
		o.MaxReconnect = -1
		o.ReconnectWait = redialInterval
		o.ReconnectBufSize = -1
		o.PingInterval = pingInterval
		// The library's default prints to standard error.
		o.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
		for _, option := range options {
			option(o)
		}
		return nil
	})
	if err != nil {
		return nil, connectError(url, err)
	}
	c := New(conn)
	c.ownConn = true
	return c, nil
}

func connectError(url string, err error) error {
	if errors.Is(err, nats.ErrAuthorization) {
		return proto.Errorf(proto.Unauthorized, "the sidecar at %s refused the connection; give the token that it was started with", redact(url))
	}
	if errors.Is(err, nats.ErrNoServers) {
		return fmt.Errorf("%w at %s", ErrNoSidecar, redact(url))
	}
	if parse, ok := errors.AsType[*neturl.Error](err); ok {
		return fmt.Errorf("%q is not a sidecar's address (%w); write it as %s", redact(url), parse.Err, DefaultURL)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w at %s, because this process may not connect (%w); if it runs in a sandbox, allow it that address or run it outside", ErrNoSidecar, redact(url), err)
	}
	return fmt.Errorf("%w at %s: %w", ErrNoSidecar, redact(url), err)
}

// redact leaves out the credentials that a URL may carry.
func redact(url string) string { return url[strings.LastIndex(url, "@")+1:] }

// New returns a client that uses conn and leaves it open. Make conn with
// nats.ReconnectBufSize(-1), or it may send a request late, after a reconnect.
func New(conn *nats.Conn) *Client {
	c := &Client{conn: conn, closed: make(chan struct{})}
	c.open, c.close = context.WithCancel(context.Background())
	changes := conn.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	go c.followStatus(changes, c.beginConnection())
	return c
}

// Conn returns the client's connection.
func (c *Client) Conn() *nats.Conn { return c.conn }

// Close fails the requests in flight and ends every watch and receiver. Claims
// stay until they are released or expire.
func (c *Client) Close() {
	c.close()
	<-c.closed
	if c.ownConn {
		c.conn.Close()
	}
}

// followStatus fails the requests in flight each time that the connection drops.
// The library would leave them to their timeouts, which may be hours away.
func (c *Client) followStatus(changes chan nats.Status, drop context.CancelFunc) {
	defer close(c.closed)
	defer c.close()
	defer c.conn.RemoveStatusListener(changes)
	for !c.conn.IsClosed() {
		select {
		case <-c.open.Done():
			return
		case <-changes:
			time.AfterFunc(lastRepliesGrace, drop)
			drop = c.beginConnection()
		}
	}
}

func (c *Client) beginConnection() (drop context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected, drop = context.WithCancel(c.open)
	return drop
}

// connection returns a context that ends with the present connection.
func (c *Client) connection() (context.Context, error) {
	c.mu.Lock()
	connected := c.connected
	c.mu.Unlock()
	if c.open.Err() != nil || c.conn.IsClosed() {
		return nil, ErrClosed
	}
	if !c.conn.IsConnected() {
		return nil, errReconnecting
	}
	return connected, nil
}

var errReconnecting = fmt.Errorf("%w: the connection is down", ErrNoSidecar)
