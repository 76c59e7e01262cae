package sidecar

import (
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/proto"
)

const (
	trimInterval = time.Minute
	// checkInterval is how soon a sidecar notices that its directory is lost.
	checkInterval = 250 * time.Millisecond
	// maxUnpublished bounds the steps whose events wait to be published. Watching
	// is a hint, so beyond it they are dropped.
	maxUnpublished = 64
)

// chores is the work that nobody waits for.
type chores struct {
	// roster is the latest that is not yet saved, and saving orders the saves.
	roster atomic.Pointer[proto.Roster]
	saving sync.Mutex
	// members is the latest roster's, with their addresses.
	members atomic.Pointer[map[string][]string]

	saveNow, trimNow chan struct{}
	unpublished      chan []*proto.Sealed
	// failures logs what is retried, and so could repeat without end.
	failures zerolog.Logger
}

func (c *chores) init(log zerolog.Logger) {
	c.saveNow, c.trimNow = make(chan struct{}, 1), make(chan struct{}, 1)
	c.unpublished = make(chan []*proto.Sealed, maxUnpublished)
	c.failures = log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (s *Sidecar) doChores() {
	ticker := time.NewTicker(trimInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.chores.saveNow:
			s.keepRoster()
		case <-s.chores.trimNow:
			s.trim()
		case <-ticker.C:
			s.keepRoster()
			s.trim()
		}
	}
}

// watchDirectory halts a sidecar whose directory was deleted, moved or replaced.
func (s *Sidecar) watchDirectory() {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for s.dir.Check() == nil {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
	}
	s.halted <- s.dir.Check()
}

func (s *Sidecar) trim() {
	if s.dir.Check() != nil {
		return
	}
	if err := s.store.Trim(s.ctx, time.Now()); err != nil && s.ctx.Err() == nil {
		s.chores.failures.Warn().Err(err).Msg("history was not trimmed")
	}
}

func (s *Sidecar) rosterChanged(roster *proto.Roster) {
	s.chores.roster.Store(roster)
	nudge(s.chores.saveNow)
	members := map[string][]string{}
	for _, entry := range roster.Runtimes {
		if entry.Departure == nil {
			members[entry.Runtime] = entry.Addresses
		}
	}
	s.chores.members.Store(&members)
	if links := s.links.Load(); links != nil {
		links.Known(members)
	}
}

// keepRoster saves the roster for those who can wait until the next try.
func (s *Sidecar) keepRoster() {
	if err := s.saveRoster(); err != nil {
		s.chores.failures.Warn().Err(err).Msg("a write failed, and will be tried again")
	}
}

func (s *Sidecar) saveRoster() error {
	s.chores.saving.Lock()
	defer s.chores.saving.Unlock()
	roster := s.chores.roster.Load()
	if roster == nil {
		return nil
	}
	if err := s.dir.SaveRoster(*roster); err != nil {
		return fmt.Errorf("saving the list of members: %w", err)
	}
	s.chores.roster.CompareAndSwap(roster, nil)
	return nil
}

// folded does what follows from entries that readers now see.
func (s *Sidecar) folded(entries []*proto.Sealed) {
	checked := map[proto.Kind]bool{}
	watched := false
	for _, entry := range entries {
		if entry.Part != nil && entry.Part.Last {
			nudge(s.chores.trimNow)
		}
		for _, event := range entry.Events {
			if !watched && !checked[event.Kind] {
				checked[event.Kind], watched = true, s.watched(event.Kind)
			}
		}
	}
	if watched {
		select {
		case s.chores.unpublished <- entries:
		default:
		}
	}
}

// watched reports whether a client listens for a kind. One that is not known
// is another runtime's text, and has no place in a subject.
func (s *Sidecar) watched(kind proto.Kind) bool {
	return kind.Known() && s.broker.Watched(proto.WatchPrefix+string(kind))
}

func (s *Sidecar) publishEvents() {
	for {
		select {
		case <-s.ctx.Done():
			return
		case entries := <-s.chores.unpublished:
			for _, entry := range entries {
				s.publish(entry)
			}
		}
	}
}

func (s *Sidecar) publish(entry *proto.Sealed) {
	for _, event := range entry.Events {
		if !s.watched(event.Kind) {
			continue
		}
		body, err := json.Marshal(entry.LogEvent(event))
		if err == nil {
			err = s.local.Publish(proto.WatchPrefix+string(event.Kind), body)
		}
		if err != nil {
			s.chores.failures.Warn().Err(err).Msg("an event was not published")
		}
	}
}
