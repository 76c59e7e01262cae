package link

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/proto"
)

// The reasons for which we end a link. The other side is sent the reason.
var (
	errPaused  = proto.Errorf(proto.Reconfiguring, "links are paused; `meshd link resume` on the paused runtime brings them back")
	errRemoved = proto.Errorf(proto.Reconfiguring, "the link was removed; `meshd link add` on the dialling runtime brings it back")
	errClosed  = proto.Errorf(proto.ShuttingDown, "the sidecar is stopping")
)

// Manager keeps the links of one runtime. Only Close waits for the network or
// the [Handler], so the Handler's own goroutine may call all other methods.
type Manager struct {
	cfg       Config
	timing    Timing
	mesh      proto.MeshID
	process   nonce
	tls       *tls.Config
	log       zerolog.Logger
	sparseLog zerolog.Logger // for what may happen to every frame

	ctx     context.Context
	cancel  context.CancelCauseFunc
	wg      sync.WaitGroup
	gone    chan origin
	changed chan struct{} // wakes discovery
	skips   atomic.Int64

	mu        sync.Mutex
	term      term
	lastID    proto.LinkID
	ready     map[proto.LinkID]*link
	routes    []*route
	removed   map[string]string // address → the runtime last seen there
	refusals  []refusalNote
	hubStatus proto.Link
	discovery discovery
}

// term is the time between one Pause or Resume and the next. Every connection is
// closed when the term in which it was made ends.
type term struct {
	ctx    context.Context
	end    context.CancelCauseFunc
	paused bool
}

// Start begins to accept, dial and meet. The Handler may be called before it returns.
func Start(cfg Config) (*Manager, error) {
	for _, address := range slices.Concat(cfg.Peers, cfg.Invite) {
		if err := checkAddress(address); err != nil {
			return nil, err
		}
	}
	hub, err := readHubConfig(&cfg)
	if err != nil {
		return nil, err
	}
	clientTLS, err := meshTLS(cfg.Secret, cfg.Name)
	if err != nil {
		return nil, err
	}
	m := &Manager{
		cfg: cfg, timing: cfg.Timing.withDefaults(), mesh: cfg.Secret.Mesh(), process: newNonce(), tls: clientTLS,
		log: cfg.Log, sparseLog: cfg.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 10 * time.Second}),
		gone: make(chan origin, maxPeers), changed: make(chan struct{}, 1),
		ready: map[proto.LinkID]*link{}, removed: map[string]string{},
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.beginTerm(cfg.Paused)
	if cfg.Accept != nil {
		if err := m.listen(cfg.Accept); err != nil {
			m.Close()
			return nil, err
		}
	}
	if len(cfg.Invite) > 0 {
		m.update(func() { m.configure(cfg.Invite) })
	}
	for _, address := range cfg.Peers {
		if err := m.Add(address); err != nil {
			m.Close()
			return nil, err
		}
	}
	if hub != nil {
		m.update(func() { m.hubStatus = proto.Link{Kind: proto.LinkHub, Address: hub.shown, State: proto.LinkConnecting} })
		m.wg.Go(func() { m.keepMeeting(hub) })
	}
	if cfg.Discover {
		m.wg.Go(func() { m.whileUnpaused(m.ctx, m.discover) })
	}
	return m, nil
}

// Close sends what is queued and a goodbye, within [Timing.Linger], and ends
// every link. The Handler must keep returning until Close does.
func (m *Manager) Close() {
	m.update(func() { m.cancel(errClosed) })
	m.wg.Wait()
}

// Allow says how many beats peers may skip. A link may be silent for [Timing.Silence] more for each.
func (m *Manager) Allow(skips int) { m.skips.Store(int64(skips)) }

// silences returns how many times [Timing.Silence] a link may be silent.
func (m *Manager) silences() int { return 1 + int(m.skips.Load()) }

// Pause ends every link and registration, and refuses new ones until Resume.
// Frames given to Send earlier still leave; later ones do not.
func (m *Manager) Pause() { m.setPaused(true) }

// Resume undoes Pause.
func (m *Manager) Resume() { m.setPaused(false) }

func (m *Manager) setPaused(paused bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term.paused == paused {
		return
	}
	m.term.end(errPaused)
	m.beginTerm(paused)
	for _, l := range m.ready {
		l.carrier.stop(errPaused) // The term's end would stop it too, but only after Pause has returned.
	}
	if !paused {
		for _, r := range m.routes {
			setFailure(&r.status, nil)
		}
		setFailure(&m.hubStatus, nil)
	}
}

func (m *Manager) beginTerm(paused bool) {
	m.term = term{paused: paused}
	m.term.ctx, m.term.end = context.WithCancelCause(m.ctx)
}

func (m *Manager) currentTerm() term {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.term
}

// whileUnpaused runs work once in each term that is not a pause, until ctx ends.
func (m *Manager) whileUnpaused(ctx context.Context, work func(context.Context)) {
	for ctx.Err() == nil {
		t := m.currentTerm()
		both, cancel := context.WithCancelCause(ctx)
		detach := context.AfterFunc(t.ctx, func() { cancel(context.Cause(t.ctx)) })
		if !t.paused {
			work(both)
		}
		<-both.Done()
		detach()
	}
}

func (m *Manager) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// Send queues f for each of the links, and never blocks. It skips a link that
// has ended or whose queue is full. As a rule, all links on a hub share one publish.
func (m *Manager) Send(ids []proto.LinkID, f *proto.Frame) {
	if len(ids) == 0 {
		return
	}
	body := f.Encode()
	if len(body) > proto.MaxFrameBytes {
		m.sparseLog.Error().Int("bytes", len(body)).Msg("frame dropped: it is too large")
		return
	}
	var (
		hub    *carrier
		shared = parcel{message: message{kind: kindFrame, body: body}}
		full   string
		// Every recipient of a shared frame gets the keys of all, which may outweigh it.
		apart = len(ids) > 1 && len(body) < len(ids)*keyBoxBytes
	)
	m.mu.Lock()
	for _, id := range ids {
		switch l := m.ready[id]; {
		case l == nil || l.carrier.ctx.Err() != nil || l.unlinked.Load() != nil:
		case !l.queued.take(body):
			full = l.runtime
		case l.carrier.kind == proto.LinkHub && (l.keys == nil || !apart) && (hub == nil || (l.keys == nil) == (shared.keys == nil)):
			if l.keys != nil {
				shared.keys = append(shared.keys, l.keys)
			}
			if shared.to = (origin{}); hub == nil {
				hub, shared.to = l.carrier, l.to
			}
			shared.message.ids = append(shared.message.ids, l.request)
			shared.charged, shared.links = append(shared.charged, &l.queued), append(shared.links, l)
		default:
			own := parcel{to: l.to, charged: []*budget{&l.queued}, message: message{kind: kindFrame, ids: []requestID{l.request}, body: body}}
			if own.links = append(own.links, l); l.keys != nil {
				own.keys = []*keys{l.keys}
			}
			l.carrier.out.put(own)
		}
	}
	if hub != nil {
		if m.formGroup(shared.links) {
			shared.message.ids = hub.group.address(shared.message.ids, time.Now(), m.timing.Silence*time.Duration(m.silences()))
		}
		hub.out.put(shared)
	}
	m.mu.Unlock()
	if full != "" {
		m.sparseLog.Warn().Str("peer", full).Msg("frame dropped: the link's queue is full")
	}
}

func (m *Manager) up(l *link, peer *proto.Greeting) {
	m.update(func() {
		m.lastID++
		l.id = m.lastID
		m.ready[l.id] = l
		m.refusals = slices.DeleteFunc(m.refusals, func(n refusalNote) bool { return n.row.Runtime == peer.Runtime && n.key == peer.Key })
		m.discovery.reached(l.runtime)
		if m.term.paused {
			l.carrier.stop(errPaused)
		}
	})
	signal(m.changed)
	m.log.Info().Str("peer", l.runtime).Str("kind", string(l.carrier.kind)).Msg("link ready")
	m.cfg.Handler.Up(l.id, l.carrier.kind, peer)
}

func (m *Manager) down(l *link, cause error) {
	m.update(func() {
		delete(m.ready, l.id)
		l.carrier.group = group{} // Its peer must not take later frames for its own.
	})
	signal(m.changed)
	m.log.Info().Str("peer", l.runtime).Str("kind", string(l.carrier.kind)).Str("cause", cause.Error()).Msg("link closed")
	m.cfg.Handler.Down(l.id, errors.Is(cause, errPaused) || errors.Is(cause, errRemoved))
}

// logAsyncError logs what the NATS client would otherwise print to standard error.
func (m *Manager) logAsyncError(_ *nats.Conn, _ *nats.Subscription, err error) {
	m.log.Debug().Err(err).Msg("link connection reported an error")
}
