package link

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

var (
	errLost    = errors.New("the connection was closed")
	errSilent  = errors.New("the other side fell silent")
	errGoodbye = errors.New("the other side closed the link")
)

// origin identifies one of the peers that share a connection.
type origin struct {
	session nonce
	// runtime is the name in the peer's certificate, on our peer port only.
	runtime string
}

// medium is what differs between a dialled connection, the peer port and a hub.
// A carrier calls publisher and its result from the goroutine that writes, and
// the rest from the one that reads.
type medium interface {
	// open returns who sent msg, and the piece in it. An empty piece says that
	// the sender is gone.
	open(msg *nats.Msg) (from origin, piece []byte, ok bool)
	// publisher returns the function that publishes each piece of p.
	publisher(p parcel) func(piece []byte) error
	// heard reports a message from a peer that has no link and no registration.
	heard(p *peer, kind messageKind)
	// linked reports that p has passed the gate, before the Handler is told.
	linked(p *peer)
	// ended reports that p's link or registration is over.
	ended(p *peer, cause error)
	// tick is called silentTicks times in each Timing.Silence.
	tick()
}

// silentTicks is how many ticks make up Timing.Silence. Silence is counted in ticks,
// not read from a clock, so that the time we spend in the Handler, or stopped, does
// not count as a peer's silence.
const silentTicks = 8

// peer is the other end of a link, or of an attempt at one.
type peer struct {
	origin origin
	// At most one of link and pending is set.
	link    *link
	pending *registration
	// said is its last registration or reply.
	said *statement

	pieces assembler
	sizes  pieceSizes
	// idle counts the ticks since any piece came from it, and quiet those since a
	// whole frame of its link did. Age counts those since the link was made.
	idle, quiet, age int

	backoff   backoff
	notBefore time.Time
}

// link is a ready link. Only its last three fields change.
type link struct {
	id         proto.LinkID
	request    requestID
	carrier    *carrier
	to         origin
	runtime    string
	discovered bool // the peer dialled it by discovery
	// knowsGroups says that the peer learns a group's id. Group is the last that it has taught us.
	knowsGroups bool
	group       requestID
	// keys is nil unless the mesh is restricted.
	keys   *keys
	queued budget
	// unlinked is set when the link is to end.
	unlinked atomic.Pointer[proto.Error]
	// largestPiece is the largest that was published on a hub since the last tick.
	largestPiece atomic.Int64
}

// carrier runs the links of one NATS connection.
type carrier struct {
	m       *Manager
	kind    proto.LinkKind
	address string
	medium  medium
	nc      *nats.Conn
	inbox   chan *nats.Msg
	// overhead is what the medium adds to a piece.
	overhead int
	// pieceLimit falls when a piece is lost on its way through a hub.
	pieceLimit atomic.Int64
	// paused makes the gate refuse everyone.
	paused bool
	// wanted, if set, is the only runtime to link with.
	wanted string
	// group is guarded by the manager's lock.
	group group

	ctx       context.Context
	stop      context.CancelCauseFunc
	out       *outbox
	unlinking chan struct{}
	peers     map[origin]*peer
	partial   int // bytes in the peers' assemblers
}

func (m *Manager) newCarrier(ctx context.Context, kind proto.LinkKind, nc *nats.Conn, inbox chan *nats.Msg) *carrier {
	c := &carrier{m: m, kind: kind, nc: nc, inbox: inbox, out: newOutbox(), unlinking: make(chan struct{}, 1), peers: map[origin]*peer{}}
	c.pieceLimit.Store(maxPieceBytes)
	c.ctx, c.stop = context.WithCancelCause(ctx)
	return c
}

func newInbox(pieceBytes int) chan *nats.Msg {
	return make(chan *nats.Msg, min(maxInboxBytes/pieceBytes, maxInboxPieces))
}

// run serves until the carrier is stopped or lost is signalled, ends every
// link, and returns why.
func (c *carrier) run(lost <-chan struct{}) error {
	writing, abandon := context.WithCancel(context.Background())
	defer abandon()
	written := make(chan struct{})
	go func() {
		defer close(written)
		c.write(writing)
	}()

	c.read(lost)
	cause := context.Cause(c.ctx)
	if errors.Is(cause, errLost) {
		abandon()
	}
	defer time.AfterFunc(c.m.timing.Linger, abandon).Stop()
	// Every goodbye is queued before the Handler gets a chance to block.
	for _, p := range c.peers {
		c.sayGoodbye(p, cause)
	}
	c.out.close()
	for _, p := range c.peers {
		c.end(p, cause)
	}
	<-written
	return cause
}

func (c *carrier) write(ctx context.Context) {
	var (
		number uint32
		data   []byte
		buf    = make([]byte, 0, c.pieceBytes())
	)
	c.out.drain(ctx, func(p parcel) {
		number++
		if cap(data) > maxPieceBytes {
			data = nil // An idle link keeps no large buffer.
		}
		if p.keys == nil {
			data = p.message.appendTo(data[:0])
		} else {
			data = appendSealed(message{kind: kindFrame, ids: p.message.ids}.appendTo(data[:0]), p.message.body, p.keys)
		}
		publish, size := c.medium.publisher(p), c.pieceBytes()
		if p.leastPieces {
			size = min(size, leastPieceBytes)
		}
		// The size is noted before the pieces are sent. A question about it cannot overtake
		// them, because it goes through the same queue.
		for _, l := range p.links {
			l.largestPiece.Store(max(l.largestPiece.Load(), int64(min(size, pieceHeaderBytes+len(data)))))
		}
		for piece := range split(buf, number, data, size) {
			if err := publish(piece); err != nil {
				c.m.log.Debug().Err(err).Msg("message not sent")
				return
			}
		}
	})
	if ctx.Err() == nil {
		// Closing a socket with unread input resets it, which could cost the
		// other side our last messages. If this fails there is nothing left to try.
		flushing, cancel := context.WithTimeout(ctx, c.m.timing.Linger)
		defer cancel()
		_ = c.nc.FlushWithContext(flushing)
	}
}

func (c *carrier) read(lost <-chan struct{}) {
	ticker := time.NewTicker(c.m.timing.Silence / silentTicks)
	defer ticker.Stop()
	for c.ctx.Err() == nil {
		select {
		case msg := <-c.inbox:
			c.receive(msg)
		case <-ticker.C:
			c.tick()
		case <-c.unlinking:
			c.endUnlinked()
		case <-lost:
			for range len(c.inbox) {
				c.receive(<-c.inbox)
			}
			c.stop(errLost)
		case <-c.ctx.Done():
		}
	}
}

func (c *carrier) receive(msg *nats.Msg) {
	from, piece, ok := c.medium.open(msg)
	if !ok {
		return
	}
	p := c.peers[from]
	if len(piece) == 0 {
		if p != nil {
			c.end(p, errLost)
		}
		return
	}
	if p == nil {
		if len(c.peers) == maxPeers {
			return
		}
		p = &peer{origin: from}
		c.peers[from] = p
	}
	p.idle, p.sizes.received = 0, max(p.sizes.received, len(piece))
	if m, ok := parseMessage(c.assemble(p, piece)); ok {
		c.handle(p, m)
	}
}

func (c *carrier) assemble(p *peer, piece []byte) []byte {
	c.partial -= len(p.pieces.partial)
	whole := p.pieces.add(piece)
	if c.partial+len(p.pieces.partial) > maxPartialBytes {
		p.pieces = assembler{}
	}
	c.partial += len(p.pieces.partial)
	return whole
}

func (c *carrier) handle(p *peer, m message) {
	ofLink := p.named(m.ids)
	switch {
	case m.kind == kindRegister && c.accepts():
		c.answer(p, m)
	case m.kind == kindReply && p.pending != nil:
		c.conclude(p, m)
	case m.kind == kindFrame && ofLink:
		c.deliver(p, m)
	case m.kind == kindFrame && p.pending != nil && p.pending.keys != nil:
		if _, proven := p.pending.keys.openFrame(m, p.pending.request); proven {
			c.open(p, p.pending.keys)
		}
	case m.kind == kindGoodbye && ofLink:
		c.end(p, readGoodbye(p.link.runtime, m.body))
	case m.kind == kindAskSize && ofLink:
		c.tellSize(p, m.body)
	case m.kind == kindTellSize && ofLink:
		c.takeSize(p, m.body)
	case p.link == nil && p.pending == nil:
		c.medium.heard(p, m.kind)
	}
}

func (c *carrier) deliver(p *peer, m message) {
	l, body, ok := p.link, m.body, true
	if l.keys != nil {
		body, ok = l.keys.openFrame(m, l.request)
	}
	if !ok || l.unlinked.Load() != nil {
		return
	}
	p.quiet = 0
	f, err := proto.DecodeFrame(body)
	if err != nil {
		c.m.sparseLog.Warn().Err(err).Str("peer", l.runtime).Msg("frame dropped")
		return
	}
	if c.ctx.Err() == nil {
		c.m.cfg.Handler.Frame(l.id, f)
	}
}

func (c *carrier) tick() {
	now, most := time.Now(), silentTicks*c.m.silences()
	for _, p := range c.peers {
		p.idle++
		p.quiet++
		gone := p.idle >= most
		switch {
		case p.link != nil:
			c.askSize(p)
			// No frame can arrive while a long message is still coming in pieces.
			if p.age++; (gone || p.quiet >= most && p.pieces.partial == nil) && !c.mayWaitInCrush(p) {
				c.sayGoodbye(p, errSilent)
				c.end(p, errSilent)
			}
		case p.pending != nil:
			if now.After(p.pending.deadline) {
				c.end(p, errUnanswered)
			}
		case gone && now.After(p.notBefore) && (p.sizes.unproven == 0 || p.idle > questionTicks):
			c.partial -= len(p.pieces.partial)
			delete(c.peers, p.origin)
		}
	}
	c.medium.tick()
}

// mayWaitInCrush reports whether a link is so new that its frames may wait behind others' registrations.
// When a hub returns, all register at once, and ending links for that silence would keep the crush going.
func (c *carrier) mayWaitInCrush(p *peer) bool {
	const peersPerSilence = 16
	return c.kind == proto.LinkHub && p.age < silentTicks*len(c.peers)/peersPerSilence
}

// sayGoodbye tells a linked peer that its link ends. Any other is told nothing.
func (c *carrier) sayGoodbye(p *peer, cause error) {
	if p.link != nil {
		c.out.putControl(p.origin, goodbye(p.link.request, cause))
	}
}

func goodbye(request requestID, cause error) message {
	m := message{kind: kindGoodbye, ids: []requestID{request}}
	if refused, ok := errors.AsType[*proto.Error](cause); ok {
		m.body = proto.Marshal(refusalOf(refused))
	}
	return m
}

func readGoodbye(runtime string, body []byte) error {
	var r refusal
	if _, err := proto.Unmarshal(body, &r); err != nil {
		return errGoodbye
	}
	return r.asError(runtime)
}

// end closes p's link or fails its registration, if it has either.
func (c *carrier) end(p *peer, cause error) {
	l, pending := p.link, p.pending
	if l == nil && pending == nil {
		return
	}
	p.link, p.pending = nil, nil
	c.fail(p, cause)
	if l != nil {
		c.m.down(l, cause)
	}
}

// fail reports why p has no link.
func (c *carrier) fail(p *peer, cause error) {
	// A dialled link has a row of its own, which shows its last error.
	if refused, ok := rejection(cause); ok && p.said != nil && c.kind != proto.LinkDialled {
		c.m.noteRefusal(c, &p.said.Greeting, refused)
	}
	c.medium.ended(p, cause)
}
