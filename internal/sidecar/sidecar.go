// Package sidecar runs one runtime. It starts and stops the parts in their
// order, and carries out what the core asks for: stores, reads, frames,
// deliveries and replies.
//
// It decides nothing about claims, messages or members. That is the core's
// work, where the simulator can see it.
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/api"
	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/internal/refusals"
	"github.com/meshd/meshd/internal/unlanded"
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

const (
	// settleTimeout bounds the wait for the core to finish what is under way.
	settleTimeout = 3 * proto.RoundTimeout
	// leaveTimeout bounds an ephemeral runtime's wait for a peer.
	leaveTimeout = 10 * time.Second
	// checkInterval is how soon a sidecar notices that its directory is lost.
	checkInterval = 250 * time.Millisecond
	// maxReads bounds the reads of streams for clients, and again those for peers.
	maxReads = 4
)

// background is what all the goroutines of a sidecar share.
type background struct {
	loop *loop
	// work counts the goroutines, and ctx ends when they should give up.
	work sync.WaitGroup
	ctx  context.Context
	// failures is log with a rate limit, for what is retried and could repeat without end.
	log, failures zerolog.Logger
}

// Sidecar is a running runtime.
type Sidecar struct {
	background
	cfg     Config
	clock   clock
	metrics *api.Metrics

	dir       *datadir.Dir
	settings  *settings
	stores    *stores
	publisher *publisher
	recorder  *recorder
	broker    *broker.Broker
	store     *journal.Store
	// clone answers for unlanded work. Without hasClone it knows only what others report.
	clone    *unlanded.Clone
	hasClone bool
	// clientReads bounds the requests that read streams at one time.
	clientReads chan struct{}
	// local is the service's connection, on which it also publishes and delivers.
	local *nats.Conn
	// service is nil until clients are let in.
	service atomic.Pointer[api.NATSService]
	// links is nil until the start is stored. members holds what it is then told.
	links    atomic.Pointer[link.Manager]
	members  atomic.Pointer[map[string][]string]
	endpoint datadir.Endpoint

	// identityMu protects the fields of identity that can change: Linked and Conflict.
	identityMu sync.Mutex
	identity   datadir.Identity

	// admission is held while a request is submitted. Once closing is set, none is.
	admission sync.RWMutex
	closing   bool

	// halted has room for both of its senders: the loop and tendDirectory.
	halted    chan error
	undo      []func() error
	closeOnce sync.Once
	closeErr  error
}

// Start opens the data directory, and returns once the sidecar answers requests.
func Start(ctx context.Context, cfg Config) (*Sidecar, error) {
	cfg.setDefaults()
	s := &Sidecar{cfg: cfg, clock: newClock(cfg.Faults.ClockOffset), clientReads: make(chan struct{}, maxReads), halted: make(chan error, 2)}
	s.log, s.failures = cfg.Log, cfg.Log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	if cfg.HTTP != "" {
		s.metrics = api.NewMetrics()
	}
	for _, step := range []func(context.Context) error{s.openDirectory, s.startCore, s.startLinks, s.startReports, s.serve} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, s.unwind())
		}
	}
	return s, nil
}

// onStop adds a function that Close calls. The last one added is called first.
func (s *Sidecar) onStop(stop func()) {
	s.undo = append(s.undo, func() error { stop(); return nil })
}

// closeOnStop is onStop for a part that writes to the data directory as it closes.
// If the directory is lost, the part stays open until the process ends.
func (s *Sidecar) closeOnStop(closePart func() error) {
	s.undo = append(s.undo, func() error {
		if s.dir.Check() != nil {
			return nil
		}
		return closePart()
	})
}

func (s *Sidecar) unwind() (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func (s *Sidecar) openDirectory(context.Context) (err error) {
	if s.dir, err = datadir.Open(s.cfg.Data); err != nil {
		return err
	}
	s.closeOnStop(s.dir.Close)
	if s.identity, err = loadIdentity(s.dir, &s.cfg); err != nil {
		return err
	}
	if err := s.dir.IgnoreInGit(); err != nil {
		s.log.Warn().Err(err).Msg("git was not told to ignore the data directory; do not commit it, since it holds the mesh's secret")
	}
	s.settings, err = loadSettings(s.dir, &s.cfg, s.identity)
	return err
}

// startCore checks and folds the journals, and returns once the start is stored.
// By then the leases that ran out meanwhile are released, so no peer hears of them.
func (s *Sidecar) startCore(ctx context.Context) error {
	checked, err := journal.Check(journalConfig(s.dir, &s.cfg, s.identity))
	if err != nil {
		return err
	}
	if err := s.startBroker(); err != nil {
		return err
	}
	conn, err := s.broker.Connect(broker.Core)
	if err != nil {
		return err
	}
	store, found, err := journal.Open(ctx, conn, checked)
	if err != nil {
		return err
	}
	s.store = store
	s.closeOnStop(store.Close)
	core, err := s.load(ctx, found)
	if err != nil {
		return err
	}

	s.stores = &stores{
		background: &s.background, self: s.Name(), dir: s.dir, journals: store, metrics: s.metrics, faults: s.cfg.Faults,
		idleWriters: make(chan node.Store), peerReads: make(chan struct{}, maxReads), saveNow: make(chan struct{}, 1), trimNow: make(chan struct{}, 1),
	}
	s.publisher = &publisher{background: &s.background, broker: s.broker, conn: s.local, unpublished: make(chan []*proto.Sealed, maxUnpublished)}
	s.recorder = &recorder{background: &s.background, log: refusals.New(), news: make(chan struct{}, 1)}
	s.closeOnStop(func() error { s.stores.keepRoster(); return nil })
	var giveUp context.CancelFunc
	s.ctx, giveUp = context.WithCancel(context.WithoutCancel(ctx))
	s.loop = newLoop(core, s.clock, s.carryOut)
	s.work.Go(s.loop.run)
	s.work.Go(s.stores.doChores)
	s.work.Go(s.publisher.run)
	s.work.Go(s.recorder.run)
	s.onStop(func() {
		s.loop.stop()
		giveUp()
		s.work.Wait()
	})
	if !s.loop.await(time.Minute, s.settled) {
		return errors.New("the journal's first write has not returned after a minute; check the disk under the data directory")
	}
	return s.dir.Check()
}

// settled reports whether the core has nothing left to store, or nowhere to store it.
func (s *Sidecar) settled() bool { return s.loop.core.Idle() || s.dir.Check() != nil }

func (s *Sidecar) startBroker() (err error) {
	cfg := broker.Config{
		StoreDir: s.dir.ServerStorePath(), Name: s.identity.Name, Listen: s.cfg.Listen, Token: s.cfg.Token, PeerListen: s.cfg.PeerListen,
		SyncAlways: s.cfg.Policy.SyncAlways(), SyncInterval: s.cfg.Policy.SyncInterval(), Log: s.log,
		OnPeerGone: func(runtime, connection string) {
			if links := s.links.Load(); links != nil {
				links.PeerGone(runtime, connection)
			}
		},
	}
	if cfg.PeerListen != "" {
		if cfg.PeerTLS, err = link.ServerTLS(s.identity.Secret); err != nil {
			return err
		}
	}
	if s.broker, err = broker.Start(cfg); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), cfg.StoreDir, s.dir.StorePath()))
	}
	s.closeOnStop(func() error { s.broker.Close(); return nil })
	s.settings.flags.KeepPeerPort(s.broker.PeerAddr())
	s.endpoint = datadir.Endpoint{
		URL: s.broker.URL(), Token: s.cfg.Token, PID: os.Getpid(), Hubs: s.settings.links.Hubs, Restartable: true, Ephemeral: s.cfg.Ephemeral,
	}
	if s.endpoint.Advertise, err = advertised(s.cfg.Advertise, s.broker.PeerAddr()); err != nil {
		return err
	}
	s.local, err = s.connectService(false)
	return err
}

func (s *Sidecar) connectService(reserved bool) (*nats.Conn, error) {
	return s.broker.ConnectBraked(broker.Local, func() bool {
		service := s.service.Load()
		return service != nil && service.Backlogged(reserved)
	})
}

// load folds what is stored into a core that is ready for its first step.
func (s *Sidecar) load(ctx context.Context, found journal.Recovery) (*node.Node, error) {
	roster, err := s.dir.LoadRoster()
	if err != nil {
		return nil, err
	}
	count, err := s.dir.NextBeatCount(time.Now())
	if err != nil {
		s.log.Warn().Err(err).Msg("the count of beats was not recorded")
	}
	cfg := coreConfig(s.identity)
	cfg.Addresses, cfg.BeatCount, cfg.Paused = s.endpoint.Advertise, count, s.settings.links.Paused
	cfg.CheckpointEvents, cfg.Retention, cfg.BeatRate = s.cfg.CheckpointEvents, s.cfg.Retention.Age, s.cfg.BeatRate
	cfg.CheckpointWeight = s.cfg.Retention.CheckpointBytes()
	cfg.Version, cfg.Ephemeral, cfg.Unjoined = s.cfg.Version, s.cfg.Ephemeral, s.cfg.Ephemeral && !s.identity.Linked
	cfg.Voting.Eligible = s.cfg.Voter
	cfg.SkipHistory = s.cfg.Ephemeral
	if s.cfg.Join != nil {
		cfg.Protect = s.cfg.Join.Protect
	}
	if err := s.loadAccess(&cfg); err != nil {
		return nil, err
	}
	if !s.identity.Linked {
		// A roster from before the first link can only name an earlier inviter.
		roster = proto.Roster{}
	}
	if len(roster.Runtimes) == 0 {
		cfg.Inviter = s.identity.Inviter
	}
	loader := node.NewLoader(cfg, s.clock.now())
	replay := func(runtime string, add func(*proto.Sealed)) error {
		for entry, err := range s.store.Replay(ctx, runtime) {
			if err != nil {
				return fmt.Errorf("folding the journal of %s: %w", runtime, err)
			}
			add(entry)
		}
		return nil
	}
	if !found.Fresh {
		if err := replay(s.identity.Name, loader.AddOwn); err != nil {
			return nil, err
		}
	}
	for _, runtime := range found.Replicas {
		if err := replay(runtime, loader.AddReplica); err != nil {
			return nil, err
		}
	}
	if found.NewEpoch {
		s.log.Warn().Msg("the last stop may have lost entries, so a new epoch begins and this runtime's claims end as rewound")
	}
	if found.LostReplica && s.cfg.Voter {
		s.log.Warn().Msg("entries of other runtimes were lost here, so a new epoch begins and its claims end as rewound; if this runtime is a voter, `meshd voters set` seats it again")
	}
	return loader.Start(s.clock.now(), node.Recovery{Roster: &roster, Rewind: found.NewEpoch, Epoch: found.Epoch, LostReplica: found.LostReplica}), nil
}

func coreConfig(id datadir.Identity) node.Config {
	return node.Config{Config: catchup.Config{Mesh: id.Secret.Mesh(), Name: id.Name, Signer: proto.NewSigner(id.Seed)}}
}

// serve lets clients in.
func (s *Sidecar) serve(context.Context) error {
	reserved, err := s.connectService(true)
	if err != nil {
		return err
	}
	service, err := api.ServeNATS(s.local, reserved, s, s.cfg.Version)
	if err != nil {
		return err
	}
	s.service.Store(service)
	s.onStop(service.Stop)
	if s.cfg.HTTP != "" {
		web, err := api.ServeHTTP(s.cfg.HTTP, api.HTTPConfig{Backend: s, Token: s.cfg.Token, Version: s.cfg.Version, Ready: s.ready, Metrics: s.metrics})
		if err != nil {
			return err
		}
		s.onStop(web.Close)
		s.endpoint.HTTP = web.Addr().String()
	}
	s.broker.OpenLocal()
	if s.broker.FellBack() {
		s.log.Warn().Msgf("the default port is taken; meshd's commands find this sidecar, and other clients need NATS_URL=%s", s.endpoint.URL)
	}
	s.tendDirectory()

	ready := s.log.Info().Str("runtime", s.Name()).Str("url", s.endpoint.URL).Str("data", s.dir.Path())
	if len(s.endpoint.Advertise) > 0 {
		ready.Strs("peer_port", s.endpoint.Advertise)
	}
	if s.endpoint.HTTP != "" {
		ready.Str("http", s.endpoint.HTTP)
	}
	ready.Msg("ready")
	return nil
}

// tendDirectory stores the settings and then the endpoint, by which commands find the
// sidecar. A full disk only delays that, since reads work for those who know the
// address. From then on it halts the sidecar if the directory is lost.
func (s *Sidecar) tendDirectory() {
	s.closeOnStop(s.dir.RemoveEndpoint)
	err := s.settings.announce(s.endpoint)
	if err != nil {
		s.log.Error().Err(err).Msgf("commands cannot find this sidecar by its directory, and its settings may not be stored, until that can be written; give them --server %s", s.endpoint.URL)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	var tending sync.WaitGroup
	tending.Go(func() {
		for ticks := time.Tick(checkInterval); s.dir.Check() == nil; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if err != nil {
				err = s.settings.announce(s.endpoint)
			}
		}
		s.halted <- s.dir.Check()
	})
	s.onStop(func() { cancel(); tending.Wait() })
}

func (s *Sidecar) ready() error {
	s.admission.RLock()
	defer s.admission.RUnlock()
	switch {
	case s.closing:
		return proto.Stopping()
	case s.stores.failing.Load():
		return proto.Errorf(proto.StorageFailed, "the journal cannot be written; see `meshd doctor`")
	}
	return nil
}

// Name returns the runtime's name.
func (s *Sidecar) Name() string { return s.identity.Name }

// Halted yields why the sidecar cannot go on. It must then be closed.
func (s *Sidecar) Halted() <-chan error { return s.halted }

// Close answers what is under way, leaves the mesh if the runtime is ephemeral,
// and stops. No goroutine outlives it, unless the directory is lost: the NATS
// server cannot stop without writing, so the caller must then end the process.
func (s *Sidecar) Close() error { return s.stop(s.cfg.Ephemeral && s.awaitRuns()) }

// CloseForRestart is [Sidecar.Close] for a runtime that will be back at once. It
// stays a member and keeps its claims, even if it is ephemeral.
func (s *Sidecar) CloseForRestart() error { return s.stop(false) }

func (s *Sidecar) stop(leave bool) error {
	s.closeOnce.Do(func() {
		s.admission.Lock()
		s.closing = true
		s.admission.Unlock()
		if s.dir.Check() == nil {
			if s.record(s.recorder.log.Rest()...); leave {
				s.leave()
			}
		}
		s.loop.submit(submission{input: node.Stopping{}})
		s.loop.await(settleTimeout, func() bool { return s.loop.drained() && s.settled() })
		s.closeErr = s.unwind()
		if lost := s.dir.Check(); lost != nil {
			s.closeErr = fmt.Errorf("%w; the sidecar has stopped. If the directory was moved, start one there. If it is gone, "+
				"its claims lapse with their leases, and `meshd forget %s` on a member ends the wait for it", lost, s.Name())
		}
		s.log.Info().Msg("stopped")
	})
	return s.closeErr
}

// leave waits for one peer to have the last entries, since nobody will start
// this directory again to deliver them.
func (s *Sidecar) leave() {
	ctx, cancel := context.WithTimeout(s.ctx, leaveTimeout)
	defer cancel()
	const pause = 100 * time.Millisecond
	for {
		reply, err := s.loop.ask(ctx, &proto.LeaveRequest{})
		if written, ok := reply.(*proto.WriteReply); ok && (len(written.SeenBy) > 0 || len(written.UnseenBy) == 0) {
			if err := s.dir.RecordLeft(); err != nil {
				s.log.Warn().Err(err).Msg("`meshd stop` will not know that the leave was confirmed")
			}
			s.log.Info().Strs("seen_by", written.SeenBy).Msg("left the mesh")
			return
		}
		if s.leftShutOut() {
			return
		}
		if !s.hasLinked() {
			s.log.Warn().Msg("no peer has this runtime's last entries, or any others: it never linked")
			return
		}
		select {
		case <-time.After(pause):
		case <-s.loop.done:
			return // A copy of this runtime has halted it, and that copy must stay a member.
		case <-ctx.Done():
			s.log.Warn().Err(err).Msgf("no peer has this runtime's last entries, so its claims will look held until they lapse; "+
				"start it again where it can link, or run `meshd forget %s` on a member", s.Name())
			return
		}
	}
}
