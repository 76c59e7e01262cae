package sidecar

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

const (
	// maxBatch bounds what one step takes from each queue, so that a flood of
	// one kind of input delays the others by one step only.
	maxBatch = 128
	// maxBatchPaths ends a batch early, since each path takes time to clean and look up.
	// A path counts once more for every pathBytes of its length.
	maxBatchPaths = 2 * proto.MaxPaths
	pathBytes     = 64
	// maxNews bounds the frames and results that wait for a step. Beyond it,
	// those who bring them wait.
	maxNews = 64
)

// loop is the one goroutine that steps the core.
type loop struct {
	clock    clock
	carryOut func(*node.Effects)

	// mu is held during a step, so whoever else takes it sees the core between two steps.
	mu   sync.Mutex
	core *node.Node
	// links counts the links that the core knows to be ready, and downs those
	// that it has known to close.
	links, downs int
	watchers     []*watcher

	// renewals has a queue of its own, so that no backlog of requests costs a lease.
	renewals chan submission
	requests chan submission
	news     chan node.Input
	quit     chan struct{}
	done     chan struct{}

	lastID  node.RequestID
	answers map[node.RequestID]answer
	batch   []node.Input
	// paths counts those that the batch's requests name.
	paths int
}

type answer func(proto.Reply, *proto.Error)

// submission is either a request and the function that takes its answer, or an
// input that must stay in order with the requests.
type submission struct {
	request proto.Request
	answer  answer
	input   node.Input
}

type watcher struct {
	holds func() bool
	held  chan struct{}
}

func newLoop(core *node.Node, clock clock, carryOut func(*node.Effects)) *loop {
	return &loop{
		core: core, clock: clock, carryOut: carryOut, answers: map[node.RequestID]answer{},
		renewals: make(chan submission, proto.MaxInFlight), requests: make(chan submission, proto.MaxInFlight),
		news: make(chan node.Input, maxNews), quit: make(chan struct{}), done: make(chan struct{}),
	}
}

func (l *loop) run() {
	defer l.finish()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-l.quit:
			return
		case <-timer.C:
		case input := <-l.news:
			l.batch = append(l.batch, input)
		case s := <-l.renewals:
			l.accept(s)
		case s := <-l.requests:
			l.accept(s)
		}
		for range min(len(l.news), maxBatch) {
			l.batch = append(l.batch, <-l.news)
		}
		for range min(len(l.renewals), maxBatch) {
			l.accept(<-l.renewals)
		}
		for left := min(len(l.requests), maxBatch); left > 0 && l.paths < maxBatchPaths; left-- {
			l.accept(<-l.requests)
		}
		now, effects := l.step()
		l.carryOut(&effects)
		if effects.Halt != nil {
			return
		}
		for _, reply := range effects.Replies {
			l.answers[reply.ID](reply.Body, reply.Err)
			delete(l.answers, reply.ID)
		}
		timer.Reset(effects.Wake - now.Mono)
	}
}

func (l *loop) accept(s submission) {
	if s.input == nil {
		l.lastID++
		l.answers[l.lastID], s.input = s.answer, node.Request{ID: l.lastID, Body: s.request}
	}
	var paths []string
	switch req := s.request.(type) {
	case *proto.CheckRequest:
		paths = req.Paths
	case *proto.ClaimRequest:
		paths = req.Paths
	}
	for _, path := range paths {
		l.paths += 1 + len(path)/pathBytes
	}
	l.batch = append(l.batch, s.input)
}

func (l *loop) step() (proto.Now, node.Effects) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock.now()
	effects := l.core.Step(now, l.batch...)
	for _, input := range l.batch {
		switch input.(type) {
		case node.LinkUp:
			l.links++
		case node.LinkDown:
			l.links, l.downs = l.links-1, l.downs+1
		}
	}
	clear(l.batch)
	l.batch, l.paths = l.batch[:0], 0
	l.watchers = slices.DeleteFunc(l.watchers, func(w *watcher) bool {
		holds := w.holds()
		if holds {
			close(w.held)
		}
		return holds
	})
	return now, effects
}

// finish runs once the core has stopped. It refuses the requests that are under way,
// and then all that arrive until stop is called.
func (l *loop) finish() {
	close(l.done)
	for _, answer := range l.answers {
		answer(nil, proto.Errorf(proto.ShuttingDown, "the sidecar stopped before this request was answered, "+
			"so it may have taken effect; ask again once it has started"))
	}
	refuse := func(s submission) {
		if s.answer != nil {
			s.answer(nil, proto.Stopping())
		}
	}
	for {
		select {
		case s := <-l.renewals:
			refuse(s)
		case s := <-l.requests:
			refuse(s)
		case <-l.quit:
			for len(l.renewals) > 0 {
				refuse(<-l.renewals)
			}
			for len(l.requests) > 0 {
				refuse(<-l.requests)
			}
			return
		}
	}
}

func (l *loop) stop() { close(l.quit) }

// tell gives the core an input, and waits if it is far behind.
func (l *loop) tell(input node.Input) {
	select {
	case l.news <- input:
	case <-l.done:
	}
}

// submit queues a request, or refuses it at once. An input waits for room.
func (l *loop) submit(s submission) {
	if s.input != nil {
		l.requests <- s
		return
	}
	queue := l.requests
	if _, renewal := s.request.(*proto.RenewRequest); renewal {
		queue = l.renewals
	}
	select {
	case queue <- s:
	default:
		s.answer(nil, proto.Errorf(proto.Overloaded, "%d requests are queued; nothing was written, so ask again shortly", cap(queue)))
	}
}

func (l *loop) drained() bool { return len(l.requests)+len(l.renewals) == 0 }

// ask submits a request and waits for its answer.
func (l *loop) ask(ctx context.Context, request proto.Request) (proto.Reply, error) {
	answered := make(chan node.Reply, 1)
	l.submit(submission{request: request, answer: func(body proto.Reply, err *proto.Error) { answered <- node.Reply{Body: body, Err: err} }})
	select {
	case reply := <-answered:
		if reply.Err != nil {
			return nil, reply.Err
		}
		return reply.Body, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// await reports whether holds, which may look at the core, is true after some
// step within the timeout.
func (l *loop) await(timeout time.Duration, holds func() bool) bool {
	w := &watcher{holds: holds, held: make(chan struct{})}
	l.inspect(func() { l.watchers = append(l.watchers, w) })
	defer l.inspect(func() { l.watchers = slices.DeleteFunc(l.watchers, func(other *watcher) bool { return other == w }) })
	// An empty input makes the loop step, so that the watcher is checked now.
	l.tell(nil)
	select {
	case <-w.held:
		return true
	case <-l.done:
	case <-time.After(timeout):
	}
	return false
}

// inspect calls look between two steps.
func (l *loop) inspect(look func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	look()
}
