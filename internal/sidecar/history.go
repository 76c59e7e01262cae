package sidecar

import (
	"context"
	"errors"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/internal/refusals"
	"github.com/meshd/meshd/proto"
)

// events answers a cleaned request from the streams.
func (s *Sidecar) events(req *proto.EventsRequest) (proto.Reply, error) {
	s.clientReads <- struct{}{}
	defer func() { <-s.clientReads }()
	// A grant may be answered before its event is stored, and its client expects to find it here.
	settled, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	_, _ = s.loop.ask(settled, &node.Record{}) // With a failing disk, what is stored is still worth reading.
	reply, err := s.store.EventsWith(s.ctx, req, s.loop.terms)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, proto.Errorf(proto.Overloaded, "reading the journals took too long; ask again for one runtime, or with since")
	}
	if err != nil || req.Cursor != "" || req.Runtime != "" {
		return reply, err
	}
	// Only the core knows of the runtimes that have no stream here.
	since, _ := proto.ParseTime(req.Since, time.Now())
	if reply.Earlier {
		since = reply.Events[0].At
	}
	var unkept []proto.Incomplete
	s.loop.inspect(func() { unkept = s.loop.core.Unkept() })
	for _, lack := range unkept {
		if lack.Before.After(since) {
			reply.Incomplete = append(reply.Incomplete, lack)
		}
	}
	return reply, nil
}

func (l *loop) terms(runtime, id string) (terms *proto.Terms) {
	l.inspect(func() { terms = l.core.Terms(runtime, id) })
	return terms
}

// record returns once some events that change no state are stored, or cannot be.
func (b *background) record(events ...*proto.Event) {
	if len(events) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, settleTimeout)
	defer cancel()
	if _, err := b.loop.ask(ctx, &node.Record{Events: events}); err != nil && b.ctx.Err() == nil {
		b.failures.Warn().Err(err).Msgf("a %s event may be missing from the log", events[0].Kind)
	}
}

// recorder writes refusals into the journal. No refusal waits for that.
type recorder struct {
	*background
	log  *refusals.Log
	news chan struct{}
}

// add takes an event, and reports whether it is merged into an earlier one. Otherwise it is
// queued at once if the rate allows, and so comes before whatever its client does next.
func (r *recorder) add(e *proto.Event) (merged bool) {
	if !r.log.Add(e, time.Now()) {
		return true
	}
	r.queueDue()
	select {
	case r.news <- struct{}{}:
	default:
	}
	return false
}

// queueDue reports whether more may be due later.
func (r *recorder) queueDue() bool {
	events, again := r.log.Due(time.Now())
	if len(events) > 0 {
		r.loop.submit(submission{request: &node.Record{Events: events}, answer: func(_ proto.Reply, err *proto.Error) {
			if err != nil {
				r.failures.Warn().Err(err).Msg("some refusals may be missing from the log")
			}
		}})
	}
	return again
}

func (r *recorder) reported(req *proto.RefusedRequest) (proto.Reply, error) {
	e, err := refusals.Reported(req)
	if err != nil {
		return nil, err
	}
	return &proto.RefusedReply{Merged: r.add(e)}, nil
}

func (r *recorder) run() {
	var later <-chan time.Time
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.news:
		case <-later:
		}
		if later = nil; r.queueDue() {
			later = time.After(time.Second)
		}
	}
}
