package broker

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/proto"
)

// acceptPause follows a failed accept, which usually means no free descriptor.
const acceptPause = 100 * time.Millisecond

// peerPort ends TLS and pipes verified connections into the server, which never
// sees a byte from anyone else.
type peerPort struct {
	listener net.Listener
	tls      *tls.Config
	server   *server.Server
	auth     *authenticator
	lim      limits
	onGone   func(runtime, connectionName string)
	log      zerolog.Logger

	stop    context.CancelFunc
	running sync.WaitGroup
}

// PeerAddr returns the address that the peer port is bound to, or "" if there
// is none.
func (b *Broker) PeerAddr() string {
	if b.peers == nil {
		return ""
	}
	return b.peers.listener.Addr().String()
}

func listenPeers(cfg Config, lim limits, s *server.Server, auth *authenticator) (*peerPort, error) {
	config, err := peerTLS(cfg.PeerTLS)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", cfg.PeerListen)
	if err != nil {
		return nil, fmt.Errorf("bind the peer port: %w; %s", err, bindRemedy(err, "--peer-listen"))
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &peerPort{listener: listener, tls: config, server: s, auth: auth, lim: lim, onGone: cfg.OnPeerGone, log: cfg.Log, stop: stop}
	p.running.Go(func() { p.accept(ctx) })
	return p, nil
}

// peerTLS returns config held to TLS 1.3, unless it would let a stranger in.
func peerTLS(config *tls.Config) (*tls.Config, error) {
	if config == nil || !verifiesClients(config) {
		return nil, errors.New("the peer port needs a TLS configuration that requires and verifies client certificates")
	}
	config = config.Clone()
	config.MinVersion = tls.VersionTLS13
	// A resumed session would skip some of the ways to verify a certificate.
	config.SessionTicketsDisabled = true
	return config, nil
}

func verifiesClients(config *tls.Config) bool {
	if config.GetConfigForClient != nil {
		return false // It could return anything.
	}
	if config.ClientAuth == tls.RequireAndVerifyClientCert {
		return config.ClientCAs != nil // Nil would trust every public authority.
	}
	return config.ClientAuth == tls.RequireAnyClientCert &&
		(config.VerifyConnection != nil || config.VerifyPeerCertificate != nil)
}

func (p *peerPort) close() {
	p.stop()
	_ = p.listener.Close()
	p.running.Wait()
}

func (p *peerPort) accept(ctx context.Context) {
	slots := make(chan struct{}, p.lim.peerConns)
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			select {
			case <-ctx.Done():
				return
			case <-time.After(acceptPause):
				p.log.Warn().Err(err).Msg("the peer port cannot accept a connection")
				continue
			}
		}
		select {
		case slots <- struct{}{}:
			p.running.Go(func() {
				defer func() { <-slots }()
				p.serve(ctx, conn)
			})
		default:
			p.refused(conn, errors.New("too many connections"))
			_ = conn.Close()
		}
	}
}

// refused logs at debug level, because any stranger can cause it.
func (p *peerPort) refused(conn net.Conn, err error) {
	p.log.Debug().Err(err).Stringer("from", conn.RemoteAddr()).Msg("the peer port refused a connection")
}

func (p *peerPort) serve(ctx context.Context, socket net.Conn) {
	// Closing the socket, unlike closing TLS, never waits for the other side.
	hangUp := func() { _ = socket.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	conn := tls.Server(socket, p.tls)
	runtime, err := p.handshake(ctx, conn)
	if err == nil {
		err = p.carry(conn, runtime, hangUp)
	}
	if err != nil {
		p.refused(socket, err)
	}
}

func (p *peerPort) handshake(ctx context.Context, conn *tls.Conn) (runtime string, err error) {
	ctx, cancel := context.WithTimeout(ctx, p.lim.handshake)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return "", err
	}
	// The name goes into permissions, where "*" would stand for every runtime.
	runtime = conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	if !proto.ValidRuntime(runtime) {
		return "", fmt.Errorf("its certificate is for %q, which cannot name a runtime", runtime)
	}
	return runtime, nil
}

// carry joins conn to the server until either of them ends.
func (p *peerPort) carry(conn *tls.Conn, runtime string, hangUp func()) error {
	pipe, err := p.server.InProcessConn()
	if err != nil {
		return err
	}
	defer func() { _ = pipe.Close() }()
	fromServer := bufio.NewReader(pipe)
	id, info, err := readInfo(fromServer)
	if err != nil {
		return err
	}
	p.auth.expectPeer(id, runtime)

	var outbound sync.WaitGroup
	outbound.Go(func() {
		// The error is of no use: whichever side failed, the connection is over.
		_, _ = io.Copy(deadlineWriter{conn, p.lim.write}, io.MultiReader(bytes.NewReader(info), fromServer))
		hangUp()
		_ = pipe.Close()
	})
	_, _ = io.Copy(pipe, conn)
	hangUp()
	_ = pipe.Close()
	outbound.Wait()

	if peer := p.auth.dropPeer(id); peer.admitted && p.onGone != nil {
		p.onGone(runtime, peer.connectionName)
	}
	return nil
}

// readInfo reads the server's greeting, for the id that it gave the connection.
// It returns the greeting to pass on, which owns up to the TLS that the server
// knows nothing of, and keeps the local port to itself.
func readInfo(r *bufio.Reader) (id uint64, line []byte, err error) {
	if line, err = r.ReadSlice('\n'); err != nil {
		return 0, nil, fmt.Errorf("read the server's greeting: %w", err)
	}
	var info server.Info
	if err := json.Unmarshal(bytes.TrimPrefix(line, []byte("INFO ")), &info); err != nil {
		return 0, nil, fmt.Errorf("read the server's greeting: %w", err)
	}
	info.TLSRequired, info.Host, info.Port = true, "", 0
	line, err = json.Marshal(&info)
	return info.CID, fmt.Appendf(nil, "INFO %s\r\n", line), err
}

// deadlineWriter gives up on a peer that has stopped reading.
type deadlineWriter struct {
	conn    net.Conn
	timeout time.Duration
}

func (w deadlineWriter) Write(data []byte) (int, error) {
	if err := w.conn.SetWriteDeadline(time.Now().Add(w.timeout)); err != nil {
		return 0, err
	}
	return w.conn.Write(data)
}
