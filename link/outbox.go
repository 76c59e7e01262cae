package link

import (
	"context"
	"sync"
	"sync/atomic"
)

// budget counts the queued bytes of one link.
type budget struct{ used atomic.Int64 }

// cost adds a parcel's own size in memory, so that the number of tiny ones is bounded too.
func cost(body []byte) int64 { return int64(len(body)) + 256 }

func (b *budget) take(body []byte) bool {
	if b.used.Add(cost(body)) > maxQueueBytes {
		b.release(body)
		return false
	}
	return true
}

func (b *budget) release(body []byte) { b.used.Add(-cost(body)) }

// parcel is a message on its way out.
type parcel struct {
	// to is zero for everyone on a hub.
	to      origin
	message message
	// charged are the budgets that it counts against until it is written.
	charged []*budget
	// links are those on a hub that it is a frame for.
	links []*link
	// keys are those of the links that it is a frame for, if they have any.
	keys []*keys
	// leastPieces has it sent in pieces that pass any hub.
	leastPieces bool
}

// outbox queues parcels for a connection, so that senders never wait for the network.
type outbox struct {
	mu      sync.Mutex
	parcels []parcel
	closed  bool
	wake    chan struct{}
	// control is the budget of all messages but frames, so that a link whose own
	// budget is used up can still say goodbye.
	control budget
}

func newOutbox() *outbox { return &outbox{wake: make(chan struct{}, 1)} }

func (o *outbox) put(p parcel) {
	o.mu.Lock()
	if !o.closed {
		o.parcels = append(o.parcels, p)
	}
	o.mu.Unlock()
	signal(o.wake)
}

func (o *outbox) putControl(to origin, m message) { o.putControlParcel(parcel{to: to, message: m}) }

func (o *outbox) putControlParcel(p parcel) {
	if o.control.take(p.message.body) {
		p.charged = []*budget{&o.control}
		o.put(p)
	}
}

func (o *outbox) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	signal(o.wake)
}

// drain writes parcels in order, until the outbox is closed and empty or ctx ends.
func (o *outbox) drain(ctx context.Context, write func(parcel)) {
	var batch []parcel
	for closed := false; !closed; {
		<-o.wake
		o.mu.Lock()
		batch, o.parcels, closed = o.parcels, batch[:0], o.closed
		o.mu.Unlock()
		for _, p := range batch {
			if ctx.Err() != nil {
				return
			}
			write(p)
			for _, b := range p.charged {
				b.release(p.message.body)
			}
		}
		clear(batch)
	}
}
