// Package broker owns the embedded NATS server: its two ports, its three
// accounts, and who may do what in each. It may not look inside a request, a
// frame or an entry, and it creates no stream.
//
// The server can listen on one port. That is the local one, since every request
// and reply would pay for a detour. This package listens on the peer port itself,
// ends its TLS, and pipes each verified connection into the server.
package broker

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/proto"
)

// Config says how to start a [Broker].
type Config struct {
	// StoreDir is where JetStream keeps the streams.
	StoreDir string
	// Name is the runtime's name, which clients see as the server's.
	Name string
	// NoPorts binds neither port, and leaves only [Broker.Connect].
	NoPorts bool

	// Listen is the local port. If empty it is 127.0.0.1:4222, or a free port
	// if that is taken.
	Listen string
	// Token is asked of local clients. Beyond loopback it is required.
	Token string

	// PeerListen is the peer port. If empty there is none.
	PeerListen string
	// PeerTLS must require and verify a client certificate, whose common name
	// is the name of the runtime that dials.
	PeerTLS *tls.Config
	// OnPeerGone, if set, is told when a connection to the peer port has ended,
	// with the name that its client gave it. Its last messages may still be on
	// their way to subscribers. Calls may overlap, and [Broker.Close] waits for them.
	OnPeerGone func(runtime, connectionName string)

	// SyncAlways syncs every write to a stream before it is acknowledged.
	// Without it, streams are synced every SyncInterval.
	SyncAlways   bool
	SyncInterval time.Duration

	Log zerolog.Logger
}

// Broker is a running server.
type Broker struct {
	server   *server.Server
	log      *serverLog
	auth     *authenticator
	local    localPort
	peers    *peerPort // nil without a peer port
	unread   unreadCounter
	counting sync.WaitGroup

	mu     sync.Mutex
	conns  []*nats.Conn
	closed bool
	once   sync.Once
}

// Start recovers the streams and binds the ports. Local clients wait until
// [Broker.OpenLocal].
func Start(cfg Config) (*Broker, error) { return start(cfg, defaults) }

func start(cfg Config, lim limits) (*Broker, error) {
	if cfg.StoreDir == "" {
		return nil, errors.New("start the NATS server: no directory was given for its streams")
	}
	b := &Broker{log: &serverLog{log: cfg.Log}, auth: newAuthenticator(cfg.Token)}
	opts, err := serverOptions(cfg, lim, b.auth)
	if err != nil {
		return nil, err
	}
	if b.server, err = server.NewServer(opts); err != nil {
		return nil, fmt.Errorf("configure the NATS server: %w", err)
	}
	b.server.SetLogger(b.log, false, false)
	b.unread.server, b.unread.log = b.server, b.log
	if err := b.run(cfg, lim, opts); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func serverOptions(cfg Config, lim limits, auth server.Authentication) (*server.Options, error) {
	opts := &server.Options{
		ServerName: cfg.Name,
		NoSigs:     true,
		// The port is bound afterwards, so that another can be tried if it is taken.
		DontListen:                 true,
		CustomClientAuthentication: auth,
		AuthTimeout:                lim.handshake.Seconds(),

		JetStream:              true,
		StoreDir:               cfg.StoreDir,
		SyncAlways:             cfg.SyncAlways,
		SyncInterval:           cfg.SyncInterval,
		JetStreamMaxMemory:     maxStreamMemory,
		JetStreamMaxStore:      maxStreamDisk,
		DisableJetStreamBanner: true,

		// An oversized request must reach the service to get its coded error.
		MaxPayload:    proto.MaxReplyBytes,
		MaxConn:       lim.localConns + lim.peerConns + spareConns,
		MaxSubs:       maxSubscriptions,
		MaxPending:    maxPendingBytes,
		PingInterval:  pingInterval,
		WriteDeadline: lim.write,
		// A slow reader stays for as long as it makes progress.
		WriteTimeout: server.WriteTimeoutPolicyRetry,
		// The service is never paused for the sake of its slowest client. One
		// that is nearly MaxPending behind misses messages instead.
		NoFastProducerStall: true,
	}
	if !cfg.NoPorts {
		addr, err := localAddress(cfg, lim)
		if err != nil {
			return nil, err
		}
		opts.Host, opts.Port = addr.host, addr.port
	}
	if err := opts.ProcessConfigString(accountsConfig(lim)); err != nil {
		return nil, fmt.Errorf("configure the NATS accounts: %w", err)
	}
	return opts, nil
}

func (b *Broker) run(cfg Config, lim limits, opts *server.Options) error {
	b.server.Start()
	if err := b.log.takeFatal(); err != nil {
		return fmt.Errorf("start the NATS server: %w; check that %s is writable and its disk has room", err, cfg.StoreDir)
	}
	if err := b.auth.findAccounts(b.server); err != nil {
		return err
	}
	if cfg.NoPorts {
		return nil
	}
	if err := b.filterStreamRequests(lim); err != nil {
		return err
	}
	if err := b.listenLocal(opts, cfg.Listen == ""); err != nil {
		return err
	}
	b.counting.Go(func() { b.unread.run(b.auth.closing) })
	if cfg.PeerListen == "" {
		return nil
	}
	var err error
	b.peers, err = listenPeers(cfg, lim, b.server, b.auth)
	return err
}

// Connect returns an in-process connection that may do anything in account.
// [Broker.Close] closes it, unless the caller has.
func (b *Broker) Connect(account Account) (*nats.Conn, error) { return b.connect(account, b.server) }

// ConnectBraked is [Broker.Connect] for the service. The connection takes nothing
// from the server while full reports true, and each write updates [Broker.Budget].
func (b *Broker) ConnectBraked(account Account, full func() bool) (*nats.Conn, error) {
	return b.connect(account, brakedServer{b.server, full, &b.unread})
}

func (b *Broker) connect(account Account, through nats.InProcessConnProvider) (*nats.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, fmt.Errorf("connect to account %s: %w", account, nats.ErrConnectionClosed)
	}
	nc, err := nats.Connect("", nats.InProcessServer(through),
		nats.Name("meshd"),
		nats.UserInfo(string(account), b.auth.password),
		nats.Timeout(defaults.handshake),
		// A write deadline can pass while the whole process is suspended. The
		// connection then comes back, without replaying what has gone stale.
		nats.MaxReconnects(-1),
		nats.ReconnectWait(10*time.Millisecond),
		nats.ReconnectJitter(0, 0),
		nats.ReconnectBufSize(-1),
		// Each read of a stream makes a queue of this length, and fills at most half.
		nats.SyncQueueLen(2*proto.MaxRunEntries+2),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			b.log.Warnf("in-process connection to account %s: %v", account, err)
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to account %s: %w", account, err)
	}
	b.conns = append(slices.DeleteFunc(b.conns, (*nats.Conn).IsClosed), nc)
	return nc, nil
}

// Watched reports whether a subscription in the [Local] account matches subject.
func (b *Broker) Watched(subject string) bool {
	return b.auth.accounts[Local].SubscriptionInterest(subject)
}

// Close ends every connection, frees the ports and stops the server. Further
// calls do nothing.
func (b *Broker) Close() {
	b.once.Do(func() {
		b.mu.Lock()
		b.closed = true
		b.mu.Unlock()

		b.auth.turnAway()
		b.counting.Wait()
		if b.peers != nil {
			b.peers.close()
		}
		for _, nc := range b.conns {
			nc.Close()
		}
		b.server.Shutdown()
		b.server.WaitForShutdown()
	})
}
