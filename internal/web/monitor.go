package web

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	// lookEvery is how often the sidecar is asked about what no event tells of, such as a
	// member that is away. An event brings the next look forward, to lookAtMost after the last.
	lookEvery  = 800 * time.Millisecond
	lookAtMost = 200 * time.Millisecond
	// examineEvery is how often doctor is asked while nothing changes, and cloneEvery how
	// often what depends on git is read again.
	examineEvery = 8 * time.Second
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
	voters   *proto.VotersReply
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
	// lookDue and eventsDue each cut short a reader's pause.
	lookDue, eventsDue chan struct{}
	// historyWanted is closed once a tab has asked for the timeline.
	historyWanted chan struct{}
	wantHistory   func()

	mu     sync.Mutex
	latest *snapshot
}

func newMonitor(config Config) *monitor {
	m := &monitor{
		config: config, lookDue: make(chan struct{}, 1), eventsDue: make(chan struct{}, 1), historyWanted: make(chan struct{}),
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

// hurry has the sidecar read now, since something has changed.
func (m *monitor) hurry() {
	for _, due := range []chan struct{}{m.lookDue, m.eventsDue} {
		select {
		case due <- struct{}{}:
		default:
		}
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

	var slow sync.WaitGroup
	defer slow.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	events, err := s.Watch(ctx)
	if err != nil {
		return err
	}
	slow.Go(func() {
		for range events {
			m.hurry()
		}
	})
	slow.Go(func() { m.followWork(ctx, s) })
	slow.Go(func() { m.followHistory(ctx, s) })
	slow.Go(func() { m.followClone(ctx) })
	for live := (&liveReader{monitor: m, sidecar: s}); ; {
		if err := live.look(ctx); err != nil {
			return err
		}
		pause(ctx, lookAtMost)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-m.lookDue:
		case <-time.After(lookEvery - lookAtMost):
		}
	}
}

func (m *monitor) followClone(ctx context.Context) {
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, askTimeout)
		findings := m.config.Findings(bounded)
		if cancel(); ctx.Err() == nil && !slices.Equal(findings, m.current().cloneFindings) {
			m.publish(func(next *snapshot) { next.cloneFindings = findings })
		}
		pause(ctx, cloneEvery)
	}
}

// awaitChange waits until a journal has moved since the count of changes was seen, until
// due yields, or for a while.
func (m *monitor) awaitChange(ctx context.Context, seen int, due <-chan struct{}) {
	timeout := time.After(cloneEvery)
	for now := m.current(); now.changes == seen; now = m.current() {
		select {
		case <-now.replaced:
		case <-due:
			return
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
