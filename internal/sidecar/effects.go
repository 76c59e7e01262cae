package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// carryOut starts a step's effects. It runs on the loop, so it waits for
// nothing. The core bounds how many of each are under way.
func (s *Sidecar) carryOut(effects *node.Effects) {
	if effects.Halt != nil {
		s.halt(effects.Halt)
		return
	}
	for _, send := range effects.Sends {
		s.links.Load().Send(send.Links, send.Frame)
	}
	if links := s.links.Load(); links != nil {
		links.Allow(effects.Skips)
	}
	for _, unlink := range effects.Unlinks {
		s.links.Load().Unlink(unlink.Link, unlink.Why)
	}
	s.stores.carryOut(effects)
	if effects.Roster != nil {
		s.rosterChanged(effects.Roster)
	}
	for _, delivery := range effects.Deliveries {
		s.work.Go(func() { s.loop.tell(node.Delivered{Session: delivery.Session, Err: s.deliver(delivery)}) })
	}
	for _, waited := range effects.Rounds {
		s.metrics.ObserveRound(waited)
	}
	s.publisher.offer(effects.Folded)
}

// deliver returns nil only if the session has answered that it has the message.
func (s *Sidecar) deliver(delivery node.Delivery) error {
	body, err := json.Marshal(delivery.Message)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.ctx, proto.DeliveryTimeout)
	defer cancel()
	subject := proto.DeliverPrefix + delivery.Session
	reply, err := s.local.RequestWithContext(ctx, subject, body)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("nobody listens on %s", subject)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s did not answer within %v", subject, proto.DeliveryTimeout)
	case err != nil:
		return err
	}
	for _, header := range []string{micro.ErrorHeader, micro.ErrorCodeHeader} {
		if values, set := reply.Header[header]; set {
			return fmt.Errorf("the session answered with an error: %.200q", values[0])
		}
	}
	return nil
}

// halt stops a runtime that has met a copy of itself, and keeps it from starting
// again. Otherwise a supervisor would have the two overwrite each other for ever.
func (s *Sidecar) halt(cause *proto.Error) {
	s.identityMu.Lock()
	defer s.identityMu.Unlock()
	s.identity.Conflict = cause.Message
	s.halted <- errors.Join(cause, s.dir.SaveIdentity(s.identity))
}
