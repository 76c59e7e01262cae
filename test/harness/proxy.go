package harness

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	// packetBytes is how much crosses a proxy with a rate limit at a time.
	packetBytes = 1400
	// heldReads is how many reads of up to 32 KiB a proxy holds for each direction
	// of a connection. Like a home router, it queues far more than it should.
	heldReads = 256
)

// Proxy is the network under one link. Its address never changes.
type Proxy struct {
	listener net.Listener
	workers  sync.WaitGroup
	carried  atomic.Int64

	mu     sync.Mutex
	target func() string
	// flowing is closed unless the proxy is a black hole.
	flowing chan struct{}
	// wire ends when the proxy is cut, and takes its connections with it.
	wire context.Context
	cut  context.CancelFunc

	bitsPerSecond int
	delay         time.Duration
	// toTarget and fromTarget are when each direction is free for another packet.
	toTarget, fromTarget time.Time
}

// NewProxy listens on loopback. It asks target where to forward each
// connection, and drops the connection if the answer is "".
func NewProxy(t testing.TB, target func() string) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, flowing: make(chan struct{})}
	p.Heal()
	p.workers.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		p.workers.Wait()
	})
	return p
}

// Address returns what to dial.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Cut closes every connection, dropping what is in flight, and each new one at once.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
}

// BlackHole lets nothing through, not even a close, and tells neither end.
// [Proxy.Heal] delivers what was held, as TCP's retransmissions would; call
// [Proxy.Cut] before it to lose that instead.
func (p *Proxy) BlackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isClosed(p.flowing) {
		p.flowing = make(chan struct{})
	}
}

// Heal undoes a cut or a black hole.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wire == nil || p.wire.Err() != nil {
		p.wire, p.cut = context.WithCancel(context.Background())
	}
	if !isClosed(p.flowing) {
		close(p.flowing)
	}
}

// Limit sets the rate of each direction, which all connections share. Zero lifts
// the limit. [Proxy.Heal] leaves it as it is.
func (p *Proxy) Limit(bitsPerSecond int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bitsPerSecond = bitsPerSecond
}

// Delay sets how long bytes take to cross, which is half the round trip.
// [Proxy.Heal] leaves it as it is.
func (p *Proxy) Delay(oneWay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = oneWay
}

// Carried returns how many bytes have crossed, in both directions together.
func (p *Proxy) Carried() int64 { return p.carried.Load() }

func (p *Proxy) accept() {
	for {
		near, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.workers.Go(func() { p.forward(near) })
	}
}

func (p *Proxy) forward(near net.Conn) {
	p.mu.Lock()
	ctx, hangUp := context.WithCancel(p.wire)
	target := p.target
	p.mu.Unlock()
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = near.Close() })

	if !p.pass(ctx) {
		return
	}
	address := target()
	if address == "" {
		return
	}
	far, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	p.workers.Go(func() {
		defer hangUp()
		p.copy(ctx, near, far, &p.fromTarget)
	})
	p.copy(ctx, far, near, &p.toTarget)
}

// inFlight is bytes that were read, and when they reach the other end at the earliest.
type inFlight struct {
	data []byte
	due  time.Time
}

func (p *Proxy) copy(ctx context.Context, to, from net.Conn, freeAt *time.Time) {
	held := make(chan inFlight, heldReads)
	p.workers.Go(func() { p.read(ctx, from, held) })
	for next := range held {
		sleepUntil(ctx, next.due)
		p.mu.Lock()
		size := len(next.data)
		if p.bitsPerSecond > 0 {
			size = packetBytes
		}
		p.mu.Unlock()
		for packet := range slices.Chunk(next.data, max(size, 1)) {
			sleepUntil(ctx, p.reserve(freeAt, len(packet)))
			if !p.pass(ctx) {
				return
			}
			p.carried.Add(int64(len(packet)))
			if _, err := to.Write(packet); err != nil {
				return
			}
		}
	}
	p.pass(ctx) // A black hole holds the close back too.
}

func (p *Proxy) read(ctx context.Context, from net.Conn, held chan<- inFlight) {
	defer close(held)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		due := time.Now().Add(p.delay)
		p.mu.Unlock()
		select {
		case held <- inFlight{bytes.Clone(buffer[:n]), due}:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// reserve takes a direction for as long as n bytes need, and returns when they have crossed.
func (p *Proxy) reserve(freeAt *time.Time, n int) time.Time {
	// A sleep that overran by less than this is made up for, so that the rate holds.
	const slack = 20 * time.Millisecond
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bitsPerSecond == 0 {
		return time.Time{}
	}
	if earliest := time.Now().Add(-slack); freeAt.Before(earliest) {
		*freeAt = earliest
	}
	*freeAt = freeAt.Add(time.Duration(8*n) * time.Second / time.Duration(p.bitsPerSecond))
	return *freeAt
}

func sleepUntil(ctx context.Context, due time.Time) {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// pass waits out a black hole, and reports whether the connection still stands.
func (p *Proxy) pass(ctx context.Context) bool {
	p.mu.Lock()
	flowing := p.flowing
	p.mu.Unlock()
	select {
	case <-flowing:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
