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
	"maps"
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
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

const (
	// settleTimeout bounds the wait for the core to finish what is under way.
	settleTimeout = 3 * proto.RoundTimeout
	// leaveTimeout bounds an ephemeral runtime's wait for a peer.
	leaveTimeout = 10 * time.Second
)

// Sidecar is a running runtime.
type Sidecar struct {
	cfg     Config
	log     zerolog.Logger
	clock   clock
	metrics *api.Metrics

	dir    *datadir.Dir
	broker *broker.Broker
	store  *journal.Store
	// local is the service's connection, on which it also publishes and delivers.
	local *nats.Conn
	loop  *loop
	// service is nil until clients are let in.
	service atomic.Pointer[api.NATSService]
	// links is nil until the start is stored.
	links    atomic.Pointer[link.Manager]
	endpoint datadir.Endpoint

	// identityMu guards the fields of identity that can change: Linked and Conflict.
	identityMu sync.Mutex
	identity   datadir.Identity
	// settings orders changes to the links, and guards stored and flags.
	settings sync.Mutex
	stored   datadir.Links
	flags    datadir.Flags

	chores chores
	// work counts the goroutines that carry out effects and requests, and ctx
	// ends when they should give up.
	work sync.WaitGroup
	ctx  context.Context
	// Those that read streams are bounded apart, so that clients cannot hold up a
	// peer's catch-up.
	peerReads, clientReads chan struct{}
	// idleWriters hands a store to a goroutine that has finished one.
	idleWriters chan node.Store

	// admission is held to submit a request, and closing ends that.
	admission sync.RWMutex
	closing   bool
	// failing is set while the own journal cannot be written.
	failing atomic.Bool

	// halted has room for both of its senders: the loop and watchDirectory.
	halted    chan error
	undo      []func() error
	closeOnce sync.Once
	closeErr  error
}

// Start opens the data directory, and returns once the sidecar answers requests.
func Start(ctx context.Context, cfg Config) (*Sidecar, error) {
	cfg.setDefaults()
	const readers = 4
	s := &Sidecar{
		cfg: cfg, log: cfg.Log, clock: newClock(cfg.Faults.ClockOffset),
		peerReads: make(chan struct{}, readers), clientReads: make(chan struct{}, readers),
		idleWriters: make(chan node.Store), halted: make(chan error, 2),
	}
	s.chores.init(cfg.Log)
	if cfg.HTTP != "" {
		s.metrics = api.NewMetrics()
	}
	for _, step := range []func(context.Context) error{s.openDirectory, s.startCore, s.startLinks, s.serve} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, s.unwind())
		}
	}
	return s, nil
}

// onStop has stop called when the sidecar closes, before those given earlier.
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
	s.stored, err = loadLinks(s.dir, &s.cfg, s.identity)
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

	s.closeOnStop(func() error { s.keepRoster(); return nil })
	var giveUp context.CancelFunc
	s.ctx, giveUp = context.WithCancel(context.WithoutCancel(ctx))
	s.loop = newLoop(core, s.clock, s.carryOut)
	s.work.Go(s.loop.run)
	s.work.Go(s.doChores)
	s.work.Go(s.watchDirectory)
	s.work.Go(s.publishEvents)
	s.onStop(func() {
		s.loop.stop()
		giveUp()
		s.work.Wait()
	})
	if !s.loop.await(time.Minute, core.Idle) {
		return errors.New("the journal's first write has not returned after a minute; check the disk under the data directory")
	}
	return nil
}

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
	s.flags = datadir.Flags{}
	maps.Copy(s.flags, s.cfg.Flags)
	s.flags.KeepPeerPort(s.broker.PeerAddr())
	s.endpoint = datadir.Endpoint{
		URL: s.broker.URL(), Token: s.cfg.Token, PID: os.Getpid(), Hubs: s.stored.Hubs, Restartable: true, Ephemeral: s.cfg.Ephemeral,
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
	cfg.Addresses, cfg.BeatCount, cfg.Paused = s.endpoint.Advertise, count, s.stored.Paused
	cfg.CheckpointEvents, cfg.Retention = s.cfg.CheckpointEvents, s.cfg.Retention.Age
	cfg.CheckpointWeight = s.cfg.Retention.CheckpointBytes()
	cfg.Version, cfg.Unjoined = s.cfg.Version, s.cfg.Ephemeral && !s.identity.Linked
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
	return loader.Start(s.clock.now(), node.Recovery{Roster: &roster, Rewind: found.NewEpoch, Epoch: found.Epoch}), nil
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
	s.publishEndpoint()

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

// publishEndpoint stores the flags, and then tells commands where to ask. A full
// disk does not stop the start, since reads work for those who know the address.
// The writes are tried again.
func (s *Sidecar) publishEndpoint() {
	s.closeOnStop(s.dir.RemoveEndpoint)
	save := func() error {
		s.settings.Lock()
		defer s.settings.Unlock()
		if err := s.dir.SaveFlags(s.flags); err != nil {
			return err
		}
		return s.dir.SaveEndpoint(s.endpoint)
	}
	err := save()
	if err == nil {
		return
	}
	s.log.Error().Err(err).Msgf("commands cannot find this sidecar by its directory, and its flags may not be stored, until that can be written; give them --server %s", s.endpoint.URL)
	ctx, cancel := context.WithCancel(s.ctx)
	var retrying sync.WaitGroup
	retrying.Go(func() {
		for err != nil {
			select {
			case <-ctx.Done():
				return
			case <-time.After(catchup.RetryStoreAfter):
				err = save()
			}
		}
	})
	s.onStop(func() { cancel(); retrying.Wait() })
}

func (s *Sidecar) ready() error {
	s.admission.RLock()
	defer s.admission.RUnlock()
	switch {
	case s.closing:
		return errStopping()
	case s.failing.Load():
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
func (s *Sidecar) Close() error { return s.stop(s.cfg.Ephemeral) }

// CloseForRestart is [Sidecar.Close] for a runtime that will be back at once. It
// stays a member and keeps its claims, even if it is ephemeral.
func (s *Sidecar) CloseForRestart() error { return s.stop(false) }

func (s *Sidecar) stop(leave bool) error {
	s.closeOnce.Do(func() {
		s.admission.Lock()
		s.closing = true
		s.admission.Unlock()
		if leave && s.dir.Check() == nil {
			s.leave()
		}
		s.loop.submit(submission{input: node.Stopping{}})
		s.loop.await(settleTimeout, func() bool { return s.loop.drained() && (s.loop.core.Idle() || s.dir.Check() != nil) })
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
		select {
		case <-time.After(pause):
		case <-s.loop.done:
			return // It has halted, and the name is another's to leave with.
		case <-ctx.Done():
			s.log.Warn().Err(err).Msgf("no peer has this runtime's last entries, so its claims will look held until they lapse; "+
				"start it again where it can link, or run `meshd forget %s` on a member", s.Name())
			return
		}
	}
}
