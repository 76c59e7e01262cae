// Package api serves a sidecar's operations over NATS and HTTP, from one table.
//
// It owns the two transports and who may call them, and keeps what they hold
// within the backend's budget. It decides nothing about claims or messages.
package api

import (
	"github.com/meshd/meshd/internal/budget"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// Backend carries out requests.
type Backend interface {
	// Submit takes over req, cleans it, and returns without waiting for the
	// outcome. It calls done exactly once, from any goroutine and maybe hours
	// later, and does not change the reply afterwards. done never blocks.
	// Claims and releases are carried out in the order of the calls.
	Submit(req proto.Request, done func(proto.Reply, *proto.Error))
	// Budget returns the one budget that all transports share.
	Budget() *budget.Budget
}

// smallReply is the most that is sent without waiting for [budget.Budget.AwaitRoom].
const smallReply = 32 << 10

// settle makes the backend's answer to the request that holds ticket an outcome.
func settle(ticket *budget.Ticket, reply proto.Reply, err *proto.Error) wire.Outcome {
	if err == nil {
		err = ticket.Cover(reply)
	}
	if err != nil {
		return wire.Outcome{Err: err}
	}
	return wire.Outcome{Reply: reply}
}
