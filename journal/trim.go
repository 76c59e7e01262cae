package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshd/meshd/proto"
)

// recordOverhead is less than what the server adds to each entry, so that
// trimming by size never stops short.
const recordOverhead = 64

// Trim removes from every journal the history that is past the retention. It never
// touches the last whole checkpoint or what follows it. An entry's age runs from
// when it was stored here.
func (s *Store) Trim(ctx context.Context, now time.Time) error {
	var failures error
	for _, st := range s.all() {
		err := s.writing("trim", st.runtime, func() error { return s.trim(ctx, st, now) })
		// A journal that is not found was dropped meanwhile.
		if err != nil && !errors.Is(err, proto.NotFound) {
			failures = errors.Join(failures, fmt.Errorf("trimming stream %s: %w", st.name, err))
		}
	}
	return failures
}

func (s *Store) trim(ctx context.Context, st *stream, now time.Time) error {
	var epoch, first uint64
	err := s.reading(ctx, st, func(v view) error {
		if v.first >= v.base {
			return nil
		}
		young, err := s.firstSince(ctx, st, v, now.Add(-s.cfg.Retention.Age))
		if err != nil {
			return err
		}
		fitting, err := s.firstThatFits(ctx, st, v)
		epoch, first = v.head.Epoch, max(young, fitting)
		return err
	})
	if err != nil || first == 0 {
		return err
	}
	return s.purge(ctx, st, epoch, first)
}

// firstSince returns the first entry of the history stored since a time, or the base.
func (s *Store) firstSince(ctx context.Context, st *stream, v view, since time.Time) (uint64, error) {
	first := v.base
	request := fmt.Appendf(nil, `{"start_time":%q,"batch":1}`, since.UTC().Format(time.RFC3339Nano))
	err := s.directGet(ctx, st, request, func(seq uint64, _ []byte) bool {
		first = min(seq, v.base)
		return false
	})
	return first, err
}

// firstThatFits returns the entry from which the stream is within its size, or the base.
func (s *Store) firstThatFits(ctx context.Context, st *stream, v view) (uint64, error) {
	held, err := s.serverState(ctx, st)
	if err != nil {
		return 0, err
	}
	first := v.first
	excess := int64(held.Bytes) - s.cfg.Retention.Bytes // no disk holds 2^63 bytes
	if excess <= 0 {
		return first, nil
	}
	err = s.walk(ctx, st, first, v.base-1, func(raw []byte) bool {
		first++
		excess -= int64(len(raw) + recordOverhead)
		return excess > 0
	})
	return first, err
}

// purge removes the history before first, unless the journal was replaced meanwhile.
func (s *Store) purge(ctx context.Context, st *stream, epoch, first uint64) error {
	st.shape.Lock()
	defer st.shape.Unlock()
	if v := st.look(); v.head.Epoch != epoch || first <= v.first || first > v.base {
		return nil
	}
	// The checkpoint must be on the disk before the events that it sums up are removed.
	if _, err := st.sync(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	handle, err := s.js.Stream(ctx, st.name)
	if err != nil {
		return err
	}
	// Readers keep off the history even if the purge's outcome stays unknown.
	st.update(func() { st.view.first = first })
	if err := handle.Purge(ctx, jetstream.WithPurgeSequence(first)); err != nil || s.cfg.Policy == Strict {
		return err
	}
	// The server may have rewritten the oldest block, and syncs that only under strict.
	_, err = st.files.SyncBlocks(0)
	return err
}
