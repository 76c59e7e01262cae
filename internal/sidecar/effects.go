package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// carryOut sets a step's effects going. It runs on the loop, so it waits for
// nothing. The core bounds how many of each are under way.
func (s *Sidecar) carryOut(effects *node.Effects) {
	if effects.Halt != nil {
		s.halt(effects.Halt)
		return
	}
	for _, send := range effects.Sends {
		s.links.Load().Send(send.Links, send.Frame)
	}
	if effects.Roster != nil {
		s.rosterChanged(effects.Roster)
	}
	for _, store := range effects.Stores {
		select {
		case s.idleWriters <- store:
		default:
			s.work.Go(func() { s.keepWriting(store) })
		}
	}
	for _, load := range effects.Loads {
		s.work.Go(func() { s.loop.tell(node.Loaded{Load: load, Entries: s.read(load)}) })
	}
	for _, delivery := range effects.Deliveries {
		s.work.Go(func() { s.loop.tell(node.Delivered{Session: delivery.Session, Err: s.deliver(delivery)}) })
	}
	for _, waited := range effects.Rounds {
		s.metrics.ObserveRound(waited)
	}
	s.folded(effects.Folded)
}

// keepWriting carries out a store, and stays for a while for more: a new
// goroutine would first have to grow its stack, on the path of every answer.
func (s *Sidecar) keepWriting(store node.Store) {
	const stayFor = time.Second
	idle := time.NewTimer(stayFor)
	defer idle.Stop()
	for {
		s.loop.tell(node.Stored{Runtime: store.Runtime, Err: s.write(store)})
		idle.Reset(stayFor)
		select {
		case store = <-s.idleWriters:
		case <-idle.C:
			return
		case <-s.loop.done:
			return
		}
	}
}

// write is not given up at a stop; the journal bounds each of its steps. The server
// would go on with it unwatched, and a stream in doubt makes the stop unclean.
func (s *Sidecar) write(store node.Store) (err error) {
	if err := s.dir.Check(); err != nil {
		return err
	}
	ctx, began := context.WithoutCancel(s.ctx), time.Now()
	switch store.Op {
	case catchup.Append:
		err = s.store.Append(ctx, store.Runtime, store.Entries)
		s.metrics.ObserveSync(time.Since(began))
	case catchup.Replace:
		if err = s.store.Replace(ctx, store.Runtime, store.Entries); err == nil && store.Runtime == s.Name() {
			s.logEpoch(store.Entries[0])
		}
	case catchup.Drop:
		// The last mark is all that will be left of the journal.
		if err = s.saveRoster(); err == nil {
			err = s.store.Drop(ctx, store.Runtime)
		}
	}
	// A write to a file that was deleted meanwhile succeeds, and stores nothing.
	if lost := s.dir.Check(); lost != nil {
		return lost
	}
	if store.Runtime == s.Name() {
		if was := s.failing.Swap(err != nil); was && err == nil {
			s.log.Info().Msg("the journal can be written again")
		}
	}
	if err != nil && s.ctx.Err() == nil {
		s.chores.failures.Error().Err(err).Str("journal", store.Runtime).Msg("a write failed, and will be tried again")
	}
	return err
}

func (s *Sidecar) logEpoch(first *proto.Sealed) {
	if superseded := first.Part.Header.Supersedes; superseded != 0 {
		s.log.Warn().Uint64("epoch", first.Epoch).Uint64("supersedes", superseded).Msg("the journal goes on in a new epoch")
	}
}

func (s *Sidecar) read(load node.Load) [][]byte {
	s.peerReads <- struct{}{}
	defer func() { <-s.peerReads }()
	entries, err := s.store.Read(s.ctx, load.Runtime, load.After)
	if err != nil && s.ctx.Err() == nil {
		s.chores.failures.Warn().Err(err).Str("journal", load.Runtime).Msg("entries could not be read for a peer")
	}
	return entries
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

// halt keeps a runtime with a twin from starting again, or a supervisor would
// have the two take the journal from each other for ever.
func (s *Sidecar) halt(cause *proto.Error) {
	s.identityMu.Lock()
	defer s.identityMu.Unlock()
	s.identity.Conflict = cause.Message
	s.halted <- errors.Join(cause, s.dir.SaveIdentity(s.identity))
}
