package inbox

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/proto"
)

// The pause after a failed delivery doubles between these.
const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 5 * time.Second
)

// courier injects one session's messages, one at a time and in order. A session
// has one only while something is being delivered or retried.
type courier struct {
	// busy is set from a message's delivery until its acknowledgement is stored.
	busy    bool
	message Message
	// swept is set if the session was opened anew during a delivery, whose
	// failure then says nothing about the listener that is there now.
	swept   bool
	backoff time.Duration
	timer   *clock.Timer
	flushes []*flush
}

// flush is a request to deliver what was owed when it was made.
type flush struct {
	call          *answer.Call
	owed, flushed int
	deadline      time.Duration
}

func (p *Post) courier(session string) *courier {
	if p.couriers[session] == nil {
		p.couriers[session] = new(courier)
	}
	return p.couriers[session]
}

// deliverSoon has a new message delivered once all that came with it is folded,
// unless an earlier one holds it back.
func (p *Post) deliverSoon(session string) {
	if p.couriers[session] == nil && p.injects(session) {
		p.courier(session).timer = p.clock.At(p.clock.Mono, func() { p.deliverNext(session) })
	}
}

// sweep delivers what a session is owed, without waiting out a backoff.
func (p *Post) sweep(session string) {
	c := p.courier(session)
	c.backoff, c.swept = 0, c.busy
	p.deliverNext(session)
}

// SweepAll delivers what every open session is owed.
func (p *Post) SweepAll() {
	for _, open := range slices.Collect(p.journal.Stored.Sessions()) {
		p.sweep(open.Name)
	}
}

func (p *Post) injects(session string) bool {
	stored, queued := p.journal.Stored.Session(session), p.journal.Queued.Session(session)
	return stored != nil && queued != nil && stored.Delivery == proto.AutoInject && queued.Delivery == proto.AutoInject
}

// Flush delivers what a session is owed now, up to the first failure.
func (p *Post) Flush(call *answer.Call, req *proto.FlushRequest) {
	c := p.courier(req.Session)
	c.flushes = append(c.flushes, &flush{call: call, owed: p.inbox.owed.count[req.Session], deadline: p.clock.Mono + proto.FlushTimeout})
	p.deliverNext(req.Session)
}

func (p *Post) deliverNext(session string) {
	c := p.courier(session)
	if c.busy {
		return
	}
	p.clock.Stop(c.timer)
	found := false
	for message := range p.inbox.owed.after(session, Cursor{}) {
		if found = !p.journal.Queued.Acked(message.ID); found {
			c.message = message
			break
		}
	}
	p.endFlushes(session, "", func(f *flush) bool { return !found || f.flushed >= f.owed })
	p.endFlushes(session, "the flush ran out of time; flush again for the rest", func(f *flush) bool {
		return p.Stopping || p.clock.Mono >= f.deadline
	})
	// Without a disk the acknowledgement could not be stored, and the message would only
	// be delivered again.
	if wanted := len(c.flushes) > 0 || p.injects(session); !found || !wanted || p.Stopping || p.journal.Failure != nil {
		p.failFlushes(c)
		delete(p.couriers, session)
		return
	}
	c.busy, c.swept = true, false
	p.Deliveries = append(p.Deliveries, Delivery{Session: session, Message: c.message.Show()})
}

// Delivered acknowledges a message only now that its session has it. A failure
// leaves it owed, and holds back those behind it.
func (p *Post) Delivered(session string, err error) {
	c := p.couriers[session]
	assert.That(c != nil && c.busy, "a result is that of a delivery under way")
	if err != nil {
		c.busy = false
		p.endFlushes(session, "message "+c.message.ID+" was not delivered: "+err.Error(), func(*flush) bool { return true })
		if c.backoff = min(max(2*c.backoff, minBackoff), maxBackoff); c.swept {
			c.backoff = 0
		}
		c.timer = p.clock.At(p.clock.Mono+c.backoff, func() { p.deliverNext(session) })
		return
	}
	if _, owed := p.inbox.Get(session, c.message.ID); owed {
		p.acknowledge(c.message)
	}
	p.journal.WhenStored(func(err *proto.Error) {
		c.busy, c.backoff = false, 0
		if err != nil {
			p.failFlushes(c)
		}
		for _, f := range c.flushes {
			f.flushed++
		}
		p.deliverNext(session)
	})
}

func (p *Post) endFlushes(session, stopped string, over func(*flush) bool) {
	c := p.couriers[session]
	c.flushes = slices.DeleteFunc(c.flushes, func(f *flush) bool {
		if over(f) {
			f.call.Reply(&proto.FlushReply{Flushed: f.flushed, Remaining: p.inbox.owed.count[session], Stopped: stopped})
		}
		return over(f)
	})
}

func (p *Post) failFlushes(c *courier) {
	for _, f := range c.flushes {
		f.call.Refuse(p.journal.Unstored())
	}
	c.flushes = nil
}
