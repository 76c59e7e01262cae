// Package answer sees to it that each request gets one reply, that none goes out
// before what it shows is stored, and that none is too long. It is pure.
package answer

import (
	"cmp"

	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// RequestID ties a [Reply] to its request.
type RequestID uint64

// Reply answers a request, with a body or an error.
type Reply struct {
	ID   RequestID
	Body proto.Reply
	Err  *proto.Error
}

// Calls holds the requests of one runtime.
type Calls struct {
	Journal *writer.Writer
	// Open counts the requests that have yet to be answered.
	Open int
	// Replies collects those of the current step.
	Replies []Reply
}

// Call is a request that has yet to be answered.
type Call struct {
	id    RequestID
	calls *Calls
	// then, if set, takes the answer in place of a client.
	then func(proto.Reply, *proto.Error)
}

// Begin takes a request.
func (cs *Calls) Begin(id RequestID) *Call {
	cs.Open++
	return &Call{id: id, calls: cs}
}

// Inner begins a request that one part of the core makes of another.
func (cs *Calls) Inner(then func(proto.Reply, *proto.Error)) *Call {
	cs.Open++
	return &Call{calls: cs, then: then}
}

func (c *Call) end(body proto.Reply, err *proto.Error) {
	cs := c.calls
	assert.That(cs != nil, "a request is answered once")
	if c.calls, cs.Open = nil, cs.Open-1; c.then != nil {
		c.then(body, err)
	} else {
		cs.Replies = append(cs.Replies, Reply{c.id, body, err})
	}
}

// Reply answers now.
func (c *Call) Reply(body proto.Reply) { c.end(body, nil) }

// Refuse refuses now.
func (c *Call) Refuse(err *proto.Error) { c.end(nil, err) }

// RefuseWhenStored holds back a refusal that rests on queued events.
func (c *Call) RefuseWhenStored(refusal *proto.Error) {
	c.calls.Journal.WhenStored(func(err *proto.Error) { c.Refuse(cmp.Or(err, refusal)) })
}

// ReplyWhenStored answers with what body returns once all that is queued is stored.
func (c *Call) ReplyWhenStored(body func() proto.Reply) {
	c.calls.Journal.WhenStored(func(err *proto.Error) {
		if err != nil {
			c.Refuse(err)
		} else {
			c.Reply(body())
		}
	})
}

// Page is the room that is left in a reply.
type Page struct {
	Rows  int
	bytes int
}

// Take reports whether another row fits. The first always does.
func (p *Page) Take(weight int) bool {
	if p.Rows == 0 || p.bytes > 0 && p.bytes+weight > proto.MaxPageBytes {
		return false
	}
	p.Rows, p.bytes = p.Rows-1, p.bytes+weight
	return true
}

// ErrCursor refuses a cursor that no page has given.
func ErrCursor() *proto.Error {
	return proto.FieldErrorf(proto.InvalidRequest, "cursor", "is not one of this operation's; give the `next` of its last reply, or none")
}
