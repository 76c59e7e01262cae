// Package budget bounds the memory that a sidecar holds for its clients, over all
// transports together: requests until they are answered, and replies until they
// are read.
//
// A request for which there is no room is refused. Room for replies is made by
// hanging up on the client that has left its own unread for longest.
package budget

import (
	"container/list"
	"sync"

	"github.com/meshd/meshd/proto"
)

// load is an amount of work that is accepted and whose reply is not yet encoded.
type load struct{ requests, bytes int }

func (l load) plus(other load) load { return load{l.requests + other.requests, l.bytes + other.bytes} }

func (l load) minus(other load) load { return load{l.requests - other.requests, l.bytes - other.bytes} }

func (l load) within(limit load) bool { return l.requests <= limit.requests && l.bytes <= limit.bytes }

// lane groups requests that could crowd out the others in the same way.
type lane int

const (
	laneOrdinary lane = iota
	laneWaiters       // held for long
	lanePages         // small requests with large replies
	laneUpkeep
	lanes
)

// Waiters and pages together cannot fill sharedLimit. Only the requests that
// [proto.IsUpkeep] names may go beyond it.
var (
	totalLimit  = load{requests: proto.MaxInFlight, bytes: 112 << 20}
	sharedLimit = load{requests: proto.MaxInFlight - 1024, bytes: 96 << 20}
	laneLimits  = [lanes]load{
		laneOrdinary: sharedLimit,
		laneWaiters:  {requests: proto.MaxWaiters, bytes: 16 << 20},
		lanePages:    {requests: 2048, bytes: 64 << 20},
		laneUpkeep:   totalLimit,
	}
	laneNames = [lanes]string{"requests", "waiting claims", "reads", "requests"}
)

// rowBytes is about what one row of a page takes before it is encoded. Its text
// is not counted, since the backend holds that anyway.
const rowBytes = 256

// Budget is safe for concurrent use. Its zero value is ready.
type Budget struct {
	mu    sync.Mutex
	total load
	lanes [lanes]load
	idle  chan struct{} // made by Close, and closed once every ticket is returned

	unreadBytes int
	// unread holds each *Unread that has bytes, the longest unread first.
	unread list.List
}

// Ticket is one request's share of a budget.
type Ticket struct {
	budget *Budget
	lane   lane
	load   load
}

// Take reserves room for a request that was decoded from size bytes and for its
// reply, or refuses it.
func (b *Budget) Take(req proto.Request, size int) (Ticket, *proto.Error) {
	lane, replyBytes := classify(req)
	t := Ticket{budget: b, lane: lane}
	err := t.grow(load{1, size + replyBytes})
	return t, err
}

func classify(req proto.Request) (_ lane, replyBytes int) {
	page := func(limit int) (lane, int) {
		if limit <= 0 || limit > proto.MaxPageRows {
			limit = proto.MaxPageRows
		}
		return lanePages, limit * rowBytes
	}
	switch req := req.(type) {
	case *proto.ClaimRequest:
		if req.Wait > 0 {
			return laneWaiters, 0
		}
	case *proto.AcceptRequest:
		return laneWaiters, 0
	case *proto.StateRequest:
		return page(req.Limit)
	case *proto.EventsRequest:
		return page(req.Limit)
	case *proto.PendingRequest:
		return page(req.Limit)
	case *proto.SessionsRequest:
		return page(req.Limit)
	case *proto.WorkRequest:
		return lanePages, proto.MaxPageBytes
	case *proto.SentRequest:
		return page(req.Limit)
	}
	if proto.IsUpkeep(req) {
		return laneUpkeep, 0
	}
	return laneOrdinary, 0
}

// Cover adds to the ticket what only its reply shows, or refuses the reply. That is
// the text of a page of events, which was read from disk for this request alone.
func (t *Ticket) Cover(reply proto.Reply) *proto.Error {
	page, ok := reply.(*proto.EventsReply)
	if !ok {
		return nil
	}
	var text load
	for _, event := range page.Events {
		text.bytes += len(event.Body) + len(event.Note)
		for _, path := range event.Paths {
			text.bytes += len(path)
		}
	}
	return t.grow(text)
}

func (t *Ticket) grow(more load) *proto.Error {
	b, limit := t.budget, sharedLimit
	if t.IsUpkeep() {
		limit = totalLimit
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	total, inLane := b.total.plus(more), b.lanes[t.lane].plus(more)
	switch {
	case b.idle != nil && more.requests > 0:
		return proto.Stopping()
	case !inLane.within(laneLimits[t.lane]):
		return Overloaded(laneNames[t.lane])
	case !total.within(limit):
		return Overloaded("requests")
	}
	b.total, b.lanes[t.lane], t.load = total, inLane, t.load.plus(more)
	return nil
}

// IsUpkeep reports whether the ticket's request is one that [proto.IsUpkeep] names.
func (t *Ticket) IsUpkeep() bool { return t.lane == laneUpkeep }

// Return frees the ticket's room. It is called once.
func (t *Ticket) Return() {
	b := t.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total, b.lanes[t.lane] = b.total.minus(t.load), b.lanes[t.lane].minus(t.load)
	if b.idle != nil && b.total.requests == 0 {
		close(b.idle)
	}
}

// Close refuses further requests, and returns a channel that is closed once every
// ticket is returned. It is called once.
func (b *Budget) Close() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.idle = make(chan struct{})
	if b.total.requests == 0 {
		close(b.idle)
	}
	return b.idle
}

// Overloaded refuses a request because too many of what are in flight.
func Overloaded(what string) *proto.Error {
	return proto.Errorf(proto.Overloaded, "the sidecar has too many %s in flight, and did nothing with this one; pause and try again", what)
}
