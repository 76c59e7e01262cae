package link

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// A dialer publishes on fromPrefix and listens on toPrefix, each followed by
// its runtime and session. The session is also the name of its connection.
const (
	fromPrefix = "link.from."
	toPrefix   = "link.to."
)

func (o origin) subject(prefix string) string { return prefix + o.runtime + "." + o.session.String() }

// port is the medium of the links that others dial.
type port struct{ nc *nats.Conn }

func (port) open(msg *nats.Msg) (origin, []byte, bool) {
	runtime, text, _ := strings.Cut(strings.TrimPrefix(msg.Subject, fromPrefix), ".")
	session, ok := parseNonce(text)
	return origin{session: session, runtime: runtime}, msg.Data, ok && proto.ValidRuntime(runtime)
}

func (pt port) publisher(p parcel) func([]byte) error {
	subject := p.to.subject(toPrefix)
	return func(piece []byte) error { return pt.nc.Publish(subject, piece) }
}

func (port) heard(*peer, messageKind) {}
func (port) linked(*peer)             {}
func (port) ended(*peer, error)       {}
func (port) tick()                    {}

func (m *Manager) listen(nc *nats.Conn) error {
	inbox := newInbox(maxPieceBytes)
	sub, err := nc.ChanSubscribe(fromPrefix+"*.*", inbox)
	if err != nil {
		return fmt.Errorf("listening on the peer port: %w", err)
	}
	if err := nc.FlushTimeout(m.timing.Gate); err != nil {
		_ = sub.Unsubscribe()
		return fmt.Errorf("listening on the peer port: %w", err)
	}
	m.wg.Go(func() { m.reportGone(nc, inbox) })
	m.wg.Go(func() {
		defer sub.Unsubscribe() //nolint:errcheck // It fails only if the connection is closed already.
		for m.ctx.Err() == nil {
			t := m.currentTerm()
			c := m.newCarrier(t.ctx, proto.LinkAccepted, nc, inbox)
			c.medium, c.paused = port{nc}, t.paused
			_ = c.run(nil) // It ends with the term.
		}
	})
	return nil
}

// PeerGone says that a connection to the peer port has ended. It never blocks.
func (m *Manager) PeerGone(runtime, connectionName string) {
	if session, ok := parseNonce(connectionName); ok {
		select {
		case m.gone <- origin{session: session, runtime: runtime}:
		default: // The link then ends by its silence.
		}
	}
}

// reportGone puts the end of a connection in the inbox, behind its last messages.
func (m *Manager) reportGone(nc *nats.Conn, inbox chan<- *nats.Msg) {
	for {
		select {
		case <-m.ctx.Done():
			return
		case from := <-m.gone:
			flushing, cancel := context.WithTimeout(m.ctx, m.timing.Linger)
			_ = nc.FlushWithContext(flushing) // At worst those messages are lost.
			cancel()
			select {
			case inbox <- &nats.Msg{Subject: from.subject(fromPrefix)}:
			case <-m.ctx.Done():
			}
		}
	}
}
