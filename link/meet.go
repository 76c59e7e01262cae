package link

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// minHubPayload leaves a piece more room than its envelope and header take.
const minHubPayload = 256

var errNobodyMet = errors.New("connected to the hub; no other runtime is linked there")

// meeting is the medium of one session on a hub.
//
// A session says hello to everyone until it has a link. When two sessions without
// a link between them hear each other, the one with the lower id registers, and the
// other asks it to with a hello. A session that has a link says no more hellos.
// Instead it now and then publishes a frame to everyone, so that any session that
// it has missed hears it.
type meeting struct {
	carrier *carrier
	session nonce
	prefix  string

	// Used only by the goroutine that reads:
	opener    *opener
	hellos    backoff
	nextHello time.Time

	// Used only by the one that writes:
	sealer    *sealer
	lastToAll time.Time
}

// meet runs one session, until ctx ends or the connection is lost.
func (m *Manager) meet(ctx context.Context, nc *nats.Conn, shown string, lost <-chan struct{}) error {
	// The limit of our user or account comes after the server's greeting.
	if err := m.roundTrip(ctx, nc); err != nil {
		return err
	}
	payload := nc.MaxPayload()
	if payload < minHubPayload {
		return proto.Errorf(proto.TooLarge, "the hub's max_payload is %d bytes; raise it to %d or more, for the server, the account and the user", payload, minHubPayload)
	}
	c := m.newCarrier(ctx, proto.LinkHub, nc, newInbox(int(min(payload, maxPieceBytes))))
	defer c.stop(nil)
	session := newNonce()
	h := &meeting{
		carrier: c, session: session, prefix: hubPrefix(m.cfg.Secret),
		opener: newOpener(m.cfg.Secret), sealer: newSealer(m.cfg.Secret, session),
	}
	c.medium, c.address, c.overhead = h, shown, envelopeBytes

	// One channel for both keeps each sender's messages in order.
	for _, to := range []origin{{}, {session: session}} {
		sub, err := nc.ChanSubscribe(h.subject(to), c.inbox)
		if err != nil {
			return err
		}
		defer sub.Unsubscribe() //nolint:errcheck // It fails only if the connection is closed already.
	}
	if err := m.roundTrip(ctx, nc); err != nil {
		return err
	}
	m.noteFailure(&m.hubStatus, errNobodyMet)
	h.tick()
	return c.run(lost)
}

// roundTrip waits until the hub has answered all that it was sent, and returns its
// rejection of any of that.
func (m *Manager) roundTrip(ctx context.Context, nc *nats.Conn) error {
	waiting, cancel := context.WithTimeout(ctx, m.timing.Silence)
	defer cancel()
	if nc.FlushWithContext(waiting) != nil {
		return causeOr(ctx, errLost)
	}
	if err := nc.LastError(); hubRejects(err) {
		return err
	}
	return nil
}

func (h *meeting) subject(to origin) string {
	if to == (origin{}) {
		return h.prefix + "all"
	}
	return h.prefix + to.session.String()
}

func (h *meeting) open(msg *nats.Msg) (origin, []byte, bool) {
	// The hub chooses the subject that it delivers a message under, so the one
	// that counts is the one that we subscribed to.
	session, piece, err := h.opener.open(msg.Sub.Subject, msg.Data)
	if errors.Is(err, errTooManySenders) {
		h.carrier.stop(err)
	}
	return origin{session: session}, piece, err == nil && session != h.session
}

func (h *meeting) publisher(p parcel) func([]byte) error {
	small := p.message.kind == kindFrame && len(p.message.body) <= maxPieceBytes
	// The pause outlasts that between two beats, or most acks would go to everyone.
	pause := h.carrier.m.timing.Retry + time.Duration(h.carrier.m.skips.Load())*proto.BeatInterval
	if p.to == (origin{}) || small && time.Since(h.lastToAll) > pause {
		p.to, h.lastToAll = origin{}, time.Now()
	}
	subject := h.subject(p.to)
	return func(piece []byte) error { return h.carrier.nc.Publish(subject, h.sealer.seal(subject, piece)) }
}

func (h *meeting) heard(p *peer, kind messageKind) {
	now, timing := time.Now(), h.carrier.m.timing
	switch {
	case kind != kindHello && kind != kindFrame, now.Before(p.notBefore):
	case bytes.Compare(h.session[:], p.origin.session[:]) < 0:
		h.carrier.register(p, now.Add(timing.Gate))
	default:
		p.notBefore = now.Add(p.backoff.next(timing, nil))
		h.carrier.out.putControl(p.origin, message{kind: kindHello})
	}
}

func (h *meeting) linked(p *peer) {
	h.hellos = backoff{}
	h.carrier.settleSize(p, p.said.Received)
}

func (h *meeting) ended(p *peer, cause error) {
	p.sizes.linkedBefore = true
	p.notBefore = time.Now().Add(p.backoff.next(h.carrier.m.timing, cause))
}

func (h *meeting) tick() {
	for _, p := range h.carrier.peers {
		if p.link != nil {
			return
		}
	}
	if now := time.Now(); !now.Before(h.nextHello) {
		h.nextHello = now.Add(h.hellos.next(h.carrier.m.timing, nil))
		h.carrier.out.putControl(origin{}, message{kind: kindHello})
	}
}
