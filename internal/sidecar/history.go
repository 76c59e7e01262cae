package sidecar

import (
	"context"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/internal/refusals"
	"github.com/meshd/meshd/proto"
)

// events answers a cleaned request from the streams.
func (s *Sidecar) events(req *proto.EventsRequest) (proto.Reply, error) {
	s.clientReads <- struct{}{}
	defer func() { <-s.clientReads }()
	reply, err := s.store.EventsWith(s.ctx, req, s.loop.terms)
	if err != nil || req.Cursor != "" || req.Runtime != "" {
		return reply, err
	}
	// Only the core knows of the runtimes that have no stream here.
	since, _ := proto.ParseTime(req.Since, time.Now())
	if req.Latest && len(reply.Events) == req.Limit {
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

// recorder writes refusals into the journal, after they have been answered.
type recorder struct {
	*background
	log  *refusals.Log
	news chan struct{}
}

// add takes an event, which may be nil. It never waits.
func (r *recorder) add(e *proto.Event) {
	if e != nil && r.log.Add(e, time.Now()) {
		select {
		case r.news <- struct{}{}:
		default:
		}
	}
}

func (r *recorder) reported(req *proto.RefusedRequest) (proto.Reply, error) {
	e, err := refusals.Reported(req)
	if err != nil {
		return nil, err
	}
	r.add(e)
	return &proto.RefusedReply{}, nil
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
		events, again := r.log.Due(time.Now())
		if later = nil; again {
			later = time.After(time.Second)
		}
		r.record(events...)
	}
}
