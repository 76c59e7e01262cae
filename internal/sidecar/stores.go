package sidecar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/api"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/proto"
)

// stores does the core's work on the disk: it writes and reads journals, trims
// them, and saves the roster.
type stores struct {
	*background
	self     string
	dir      *datadir.Dir
	journals *journal.Store
	metrics  *api.Metrics
	faults   Faults

	// idleWriters hands a store to a goroutine that has finished one.
	idleWriters chan node.Store
	// peerReads bounds the reads for peers apart from those for clients, so that
	// clients cannot hold up a catch-up.
	peerReads chan struct{}
	// failing is set while the own journal cannot be written.
	failing atomic.Bool
	// roster and access are the latest that are not yet saved, and saving orders the saves.
	roster           atomic.Pointer[proto.Roster]
	access           atomic.Pointer[proto.Access]
	saving           sync.Mutex
	saveNow, trimNow chan struct{}
}

// carryOut starts the work on the disk that follows from a step, and waits for none of it.
func (s *stores) carryOut(effects *node.Effects) {
	if effects.Roster != nil {
		s.roster.Store(effects.Roster)
		nudge(s.saveNow)
	}
	if effects.Access != nil {
		s.access.Store(effects.Access)
		nudge(s.saveNow)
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
	if slices.ContainsFunc(effects.Folded, func(e *proto.Sealed) bool { return e.Part != nil && e.Part.Last }) {
		nudge(s.trimNow) // A whole checkpoint makes the entries before it history.
	}
}

// keepWriting carries out a store, and then waits a while for the next. A new
// goroutine would first have to grow its stack, which would delay every answer.
func (s *stores) keepWriting(store node.Store) {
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

// write is not cancelled when the sidecar stops: the server would finish it anyway,
// and not knowing the result would make the stop unclean. Each step has a timeout.
func (s *stores) write(store node.Store) (err error) {
	if err := s.dir.CheckStore(); err != nil {
		return err
	}
	if err := s.saveAccess(); err != nil {
		return err
	}
	if hold := s.faults.BeforeOwnStore; hold != nil && store.Runtime == s.self {
		hold(store.Entries)
	}
	ctx, began := context.WithoutCancel(s.ctx), time.Now()
	switch store.Op {
	case catchup.Append:
		err = s.journals.Append(ctx, store.Runtime, store.Entries)
		s.metrics.ObserveSync(time.Since(began))
	case catchup.Replace:
		err = s.journals.Replace(ctx, store.Runtime, store.Entries)
		if first := store.Entries[0]; err == nil && store.Runtime == s.self && first.Part.Header.Supersedes != 0 {
			s.log.Warn().Uint64("epoch", first.Epoch).Uint64("supersedes", first.Part.Header.Supersedes).Msg("the journal goes on in a new epoch")
		}
	case catchup.Drop:
		// The roster must have the journal's last mark before the journal is deleted.
		if err = s.saveRoster(); err == nil {
			err = s.journals.Drop(ctx, store.Runtime)
		}
	}
	// A write to a file that was deleted meanwhile succeeds, and stores nothing.
	if lost := s.dir.CheckStore(); lost != nil {
		return lost
	}
	if store.Runtime == s.self && s.failing.Swap(err != nil) && err == nil {
		s.log.Info().Msg("the journal can be written again")
	}
	if err != nil && s.ctx.Err() == nil {
		s.failures.Error().Err(err).Str("journal", store.Runtime).Msg("a write failed, and will be tried again")
	}
	return err
}

func (s *stores) read(load node.Load) [][]byte {
	s.peerReads <- struct{}{}
	defer func() { <-s.peerReads }()
	entries, err := s.journals.Read(s.ctx, load.Runtime, load.After)
	if err != nil && s.ctx.Err() == nil {
		s.failures.Warn().Err(err).Str("journal", load.Runtime).Msg("entries could not be read for a peer")
	}
	return entries
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (s *stores) doChores() {
	everyMinute := time.Tick(time.Minute)
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.saveNow:
			s.keepRoster()
		case <-s.trimNow:
			s.trim()
		case <-everyMinute:
			s.keepRoster()
			s.trim()
		}
	}
}

func (s *stores) trim() {
	if s.dir.Check() != nil {
		return
	}
	if err := s.journals.Trim(s.ctx, time.Now()); err != nil && s.ctx.Err() == nil {
		s.failures.Warn().Err(err).Msg("history was not trimmed")
	}
}

// keepRoster saves the roster and the certificates, and leaves a failure to the next try.
func (s *stores) keepRoster() {
	if err := errors.Join(s.saveAccess(), s.saveRoster()); err != nil {
		s.failures.Warn().Err(err).Msg("a write failed, and will be tried again")
	}
}

func (s *stores) saveRoster() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	roster := s.roster.Load()
	if roster == nil {
		return nil
	}
	if err := s.dir.SaveRoster(*roster); err != nil {
		return fmt.Errorf("saving the list of members: %w", err)
	}
	s.roster.CompareAndSwap(roster, nil)
	return nil
}
