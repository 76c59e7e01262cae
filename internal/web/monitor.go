package web

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	// lookEvery is how often the sidecar is asked whether anything has changed.
	lookEvery = 400 * time.Millisecond
	// examineEvery is how often doctor is asked while nothing changes, and cloneEvery how
	// often what depends on git is read again.
	examineEvery = 4 * time.Second
	cloneEvery   = 30 * time.Second
)

// snapshot is what is known of the mesh at one time. Once published it does not change.
// While the sidecar is gone, it keeps what was last known.
type snapshot struct {
	// sidecar is nil while it is gone, and gone then says why.
	sidecar *sidecar
	gone    string
	has     map[string]bool

	// state has no claims. changes counts how often a journal in it has moved.
	state   proto.StateReply
	changes int
	claims  *claimSet
	// sessions is cut off at maxSessions.
	sessions                []proto.Session
	findings, cloneFindings []proto.Finding
	// inbox is what the page's own session is owed.
	inbox    []proto.Message
	voters   *voters
	work     *work
	history  *history
	absences []stretch

	// replaced is closed when a newer snapshot is published.
	replaced chan struct{}
}

// ready reports whether the first look at the sidecar has ended, one way or the other.
func (s *snapshot) ready() bool { return s.sidecar != nil || s.gone != "" }

// monitor follows the sidecar for all tabs, so that more tabs cost the sidecar nothing.
type monitor struct {
	config Config
	// hurried asks for a look now. historyWanted is closed once a tab has asked for the timeline.
	hurried, historyWanted chan struct{}
	wantHistory            func()

	mu     sync.Mutex
	latest *snapshot
}

func newMonitor(config Config) *monitor {
	m := &monitor{
		config: config, hurried: make(chan struct{}, 1), historyWanted: make(chan struct{}),
		latest: &snapshot{claims: newClaimSet(nil), work: &work{}, history: &history{loading: true}, replaced: make(chan struct{})},
	}
	m.wantHistory = sync.OnceFunc(func() { close(m.historyWanted) })
	return m
}

func (m *monitor) current() *snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latest
}

// publish replaces the snapshot with a copy that change has altered.
func (m *monitor) publish(change func(next *snapshot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.latest
	next.replaced = make(chan struct{})
	change(&next)
	close(m.latest.replaced)
	m.latest = &next
}

// hurry cuts short the pause before the next look.
func (m *monitor) hurry() {
	select {
	case m.hurried <- struct{}{}:
	default:
	}
}

// run follows one sidecar after another until ctx ends.
func (m *monitor) run(ctx context.Context) {
	for ctx.Err() == nil {
		err := m.follow(ctx)
		switch {
		case errors.Is(err, client.ErrClosed):
			err = client.ErrConnectionLost
		case errors.Is(err, context.DeadlineExceeded):
			err = errors.New("the sidecar is connected and does not answer; it may be suspended or overloaded")
		}
		if why := m.config.Explain(err); why != m.current().gone {
			m.publish(func(next *snapshot) { next.sidecar, next.gone = nil, why })
		}
		pause(ctx, lookEvery)
	}
}

// follow returns why the sidecar can no longer be read. What may be slow to read has a
// goroutine of its own, and holds up nothing else.
func (m *monitor) follow(ctx context.Context) error {
	s, err := connect(ctx, m.config)
	if err != nil {
		return err
	}
	defer s.Close()
	live := &liveReader{monitor: m, sidecar: s}
	if err := live.look(ctx); err != nil {
		return err
	}

	var slow sync.WaitGroup
	defer slow.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	slow.Go(func() { m.followWork(ctx, s) })
	slow.Go(func() { m.followHistory(ctx, s) })
	slow.Go(func() { m.followClone(ctx) })
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-m.hurried:
		case <-time.After(lookEvery):
		}
		if err := live.look(ctx); err != nil {
			return err
		}
	}
}

func (m *monitor) followClone(ctx context.Context) {
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, askTimeout)
		findings := m.config.Findings(bounded)
		if cancel(); ctx.Err() == nil {
			m.publish(func(next *snapshot) { next.cloneFindings = findings })
		}
		pause(ctx, cloneEvery)
	}
}

// awaitChange waits until a journal has moved since the count of changes was seen, or for a while.
func (m *monitor) awaitChange(ctx context.Context, seen int, atMost time.Duration) {
	timeout := time.After(atMost)
	for now := m.current(); now.changes == seen; now = m.current() {
		select {
		case <-now.replaced:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
