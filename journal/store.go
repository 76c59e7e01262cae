package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/proto"
)

// requestTimeout bounds each exchange with the server. It is also how long a
// write takes to fail, because the server does not answer one that the disk refused.
const requestTimeout = 10 * time.Second

var errClosed = errors.New("the journals are closed")

// Store holds the own journal and the replicas. It is safe for concurrent use;
// writes to one journal take turns.
type Store struct {
	cfg   Config
	conn  *nats.Conn
	js    jetstream.JetStream
	state *stateFile
	disk  disk

	// open is shared by writes, and taken by Close to wait for them.
	open   sync.RWMutex
	closed bool

	mu      sync.Mutex
	streams map[string]*stream

	stop       chan struct{}
	background sync.WaitGroup
}

// Recovery is what a start found.
type Recovery struct {
	// Fresh is set if there never was an own journal.
	Fresh bool
	// NewEpoch is set if the own journal must not be continued. Every start says
	// so until the journal has been replaced with an epoch above Epoch.
	NewEpoch bool
	// Epoch is the highest own epoch that is known here.
	Epoch uint64
	// Replicas names the other runtimes whose journals are held, in order.
	Replicas []string
	// LostReplica is set if a replica is known to have lost entries. Every start says so
	// until the own journal is in a new epoch.
	LostReplica bool
}

// Open takes over the checked streams from a server that has been started on them.
// conn is a connection to the account that holds the streams.
//
// The own journal may be of another mesh than the configured one, as a whole.
func Open(ctx context.Context, conn *nats.Conn, checked *Checked) (*Store, Recovery, error) {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout))
	if err != nil {
		return nil, Recovery{}, err
	}
	s := &Store{cfg: checked.cfg, conn: conn, js: js, streams: checked.streams, stop: make(chan struct{})}
	s.disk.measure = func() (int64, error) { return freeBytes(s.cfg.StoreDir) }
	if s.state, err = openState(s.cfg.statePath()); err != nil {
		return nil, Recovery{}, err
	}
	if err := s.state.commit(checked.beginRun); err != nil {
		return nil, Recovery{}, errors.Join(err, s.state.close())
	}
	var found Recovery
	for _, st := range s.all() {
		err := s.attach(ctx, st)
		if _, isDamage := errors.AsType[*DamageError](err); isDamage && !s.isOwn(st) {
			s.cfg.Log.Warn().Str("stream", st.name).Msg("dropped a replica that the server cannot serve; it will be fetched again")
			if err = s.cfg.noteLostReplica(s.state.get()); err == nil {
				err = s.Drop(ctx, st.runtime)
			}
		} else if !s.isOwn(st) {
			found.Replicas = append(found.Replicas, st.runtime)
		}
		if err != nil {
			return nil, Recovery{}, errors.Join(err, s.state.close())
		}
	}
	state := s.state.get()
	found.Fresh = state.High.IsZero()
	found.NewEpoch = !found.Fresh && state.High.Epoch <= state.Closed
	found.LostReplica = datadir.Exists(s.cfg.lostReplicaPath(state))
	found.Epoch = max(state.High.Epoch, state.Closed)
	s.background.Go(s.syncInBackground)
	return s, found, nil
}

// attach makes sure that the server has of a stream what Check found in its files.
func (s *Store) attach(ctx context.Context, st *stream) error {
	if st.pending != nil {
		return s.install(ctx, st, st.pending)
	}
	v := st.view
	held, err := s.serverState(ctx, st)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return damaged(st.runtime, v.base, "the server did not load the stream")
	case err != nil:
		return err
	case held.FirstSeq > v.base || held.LastSeq < v.head.Seq:
		return damaged(st.runtime, v.base, "the server holds sequences %d to %d, and %d to %d are needed",
			held.FirstSeq, held.LastSeq, v.base, v.head.Seq)
	}
	st.view.first = held.FirstSeq
	if held.LastSeq > v.head.Seq {
		// The server remembers sequences that its blocks lost, and would skip them.
		return s.rebuild(ctx, st, nil)
	}
	return nil
}

func (s *Store) serverState(ctx context.Context, st *stream) (jetstream.StreamState, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	handle, err := s.js.Stream(ctx, st.name)
	if err != nil {
		return jetstream.StreamState{}, fmt.Errorf("looking up stream %s: %w", st.name, err)
	}
	return handle.CachedInfo().State, nil
}

func (s *Store) isOwn(st *stream) bool { return st.runtime == s.cfg.Self }

func (s *Store) stream(runtime string) (*stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.streams[runtime]; st != nil {
		return st, nil
	}
	return nil, notHeld(runtime)
}

func notHeld(runtime string) error {
	return proto.Errorf(proto.NotFound, "no journal of runtime %.40q is held here; `meshd status` lists the names", runtime)
}

// all returns the streams in the order of their names.
func (s *Store) all() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	streams := make([]*stream, 0, len(s.streams))
	for _, runtime := range slices.Sorted(maps.Keys(s.streams)) {
		streams = append(streams, s.streams[runtime])
	}
	return streams
}

// writing runs a write, unless the store is closed or the fault hook objects.
func (s *Store) writing(op, runtime string, write func() error) error {
	s.open.RLock()
	defer s.open.RUnlock()
	if s.closed {
		return errClosed
	}
	if err := s.cfg.fault(op, runtime); err != nil {
		return err
	}
	return write()
}

func (s *Store) syncInBackground() {
	interval := time.Second
	if s.cfg.Policy == Fast {
		interval = Fast.SyncInterval()
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			if err := s.syncOwn(); err != nil {
				s.cfg.Log.Error().Err(err).Msg("a background sync failed")
			}
		}
	}
}

// syncOwn makes the own journal and its high-water mark durable. The server syncs
// by itself too, but does not say how far it has come.
func (s *Store) syncOwn() error {
	if st, _ := s.stream(s.cfg.Self); st != nil && s.cfg.Policy != Strict {
		st.shape.RLock()
		defer st.shape.RUnlock()
		synced, err := st.sync()
		if err != nil {
			return err
		}
		if known := s.state.get(); st.condition() == sound && synced.Epoch == known.High.Epoch && synced.Seq > known.Synced {
			if err := s.state.write(func(s *state) { s.Synced = synced.Seq }); err != nil {
				return err
			}
		}
	}
	return s.state.sync()
}

// Close waits for the writes under way, syncs every stream and records a clean
// stop. Call it before the server stops; no write succeeds after it.
func (s *Store) Close() error {
	s.open.Lock()
	defer s.open.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	close(s.stop)
	s.background.Wait()

	var err error
	clean := true
	for _, st := range s.all() {
		st.shape.RLock()
		_, syncErr := st.sync()
		st.shape.RUnlock()
		err = errors.Join(err, syncErr)
		clean = clean && st.condition() == sound
	}
	return errors.Join(err, s.state.commit(func(s *state) {
		if s.Clean = clean; clean {
			s.Synced = s.High.Seq
		}
	}), s.state.close())
}

// Findings returns what doctor should say about storage.
func (s *Store) Findings() []proto.Finding {
	var findings []proto.Finding
	if s.cfg.Policy != Strict {
		risk := "a restart of the machine can lose the last second of answered writes"
		if s.cfg.Policy == Fast {
			risk = "any unclean stop can lose answered writes"
		}
		findings = append(findings, doctor.WeakPolicy.On(s.cfg.Self, "the write policy is %s: %s, and ends this runtime's claims", s.cfg.Policy, risk))
	}
	if finding, low := s.disk.finding(s.cfg.Self); low {
		findings = append(findings, finding)
	}
	for _, st := range s.all() {
		findings = append(findings, st.findings()...)
	}
	return findings
}
