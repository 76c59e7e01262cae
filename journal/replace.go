package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// keptEpochs is how many superseded own epochs are kept aside.
const keptEpochs = 4

// Replace makes a journal exactly these entries, which begin with a whole
// checkpoint, and syncs them under every policy. A stop at any point leaves the
// old journal or the new one; only a replica that is new here may be left with just
// its first entries. After an error, call it again.
func (s *Store) Replace(ctx context.Context, runtime string, entries []*proto.Sealed) error {
	return s.writing("replace", runtime, func() error {
		if err := s.replace(ctx, runtime, entries); err != nil {
			return fmt.Errorf("replacing stream %s: %w", streamName(runtime), err)
		}
		return nil
	})
}

func (s *Store) replace(ctx context.Context, runtime string, entries []*proto.Sealed) error {
	if err := checkWhole(runtime, entries); err != nil {
		return err
	}
	if known := s.state.get(); runtime == s.cfg.Self && (entries[0].Epoch <= known.Closed || entries[0].Epoch < known.High.Epoch) {
		return fmt.Errorf("epoch %d is not above epoch %d", entries[0].Epoch, max(known.Closed, known.High.Epoch))
	}
	s.mu.Lock()
	st := s.streams[runtime]
	if st == nil {
		st = s.cfg.newStream(runtime)
		s.streams[runtime] = st
	}
	s.mu.Unlock()

	st.write.Lock()
	defer st.write.Unlock()
	if s.isOwn(st) {
		if err := s.keepSuperseded(ctx, st); err != nil {
			return err
		}
	}
	return s.stageAndInstall(ctx, st, entries)
}

// rebuild writes a stream anew from its last whole checkpoint, with more entries
// after its head. That recovers from any failed write or sync, and loses the history.
func (s *Store) rebuild(ctx context.Context, st *stream, more []*proto.Sealed) error {
	entries, err := s.live(ctx, st)
	if err != nil {
		return err
	}
	s.cfg.Log.Warn().Str("stream", st.name).Uint64("first_seq", entries[0].Seq).Msg("rebuilding a stream from its last checkpoint")
	return s.stageAndInstall(ctx, st, append(entries, more...))
}

func (s *Store) live(ctx context.Context, st *stream) ([]*proto.Sealed, error) {
	var entries []*proto.Sealed
	err := s.replay(ctx, st, func(e *proto.Sealed) bool {
		entries = append(entries, e)
		return true
	})
	return entries, err
}

func (s *Store) stageAndInstall(ctx context.Context, st *stream, entries []*proto.Sealed) error {
	// The stage, the server's batch and the stream each hold a copy.
	if err := errors.Join(ctx.Err(), s.disk.take(3*rawBytes(entries))); err != nil {
		return err
	}
	if s.isOwn(st) || s.cfg.Voter || st.pending != nil || st.files.Exists() {
		path := s.cfg.stagePath(st.runtime)
		staged := stage{entries: entries, own: s.isOwn(st)}
		if err := staged.write(path); err != nil {
			if st.pending == nil && datadir.RemoveSynced(path) != nil {
				// The next start may find the stage, so the old stream must not grow.
				st.pending = entries
			}
			return err
		}
	}
	return s.install(ctx, st, entries)
}

// install builds the stream from entries. They are staged, unless it is a new replica of a runtime that does not vote.
func (s *Store) install(ctx context.Context, st *stream, entries []*proto.Sealed) error {
	st.shape.Lock()
	defer st.shape.Unlock()
	st.pending = entries
	head := last(entries)
	steps := []struct {
		op  string
		run func() error
	}{
		{"replace.delete", func() error { return s.deleteStream(ctx, st) }},
		{"replace.create", func() error { return s.createStream(ctx, st, entries[0].Seq) }},
		{"replace.publish", func() error { return s.publish(ctx, st, entries, len(entries) > batchAbove) }},
		{"replace.sync", func() (err error) {
			st.named, err = st.files.SyncAll()
			st.synced = st.named
			return err
		}},
		{"replace.record", func() error {
			if !s.isOwn(st) {
				return nil
			}
			return s.state.commit(func(s *state) { s.High, s.Synced = head.Mark(), head.Seq })
		}},
		{"replace.unstage", func() error { return s.unstage(st) }},
	}
	for _, step := range steps {
		if err := s.cfg.fault(step.op, st.runtime); err != nil {
			return err
		}
		if err := step.run(); err != nil {
			return err
		}
	}
	st.pending = nil
	st.update(func() { st.view, st.state, st.dirty, st.syncFailure = viewOf(head, entries[0].Seq), sound, false, nil })
	return nil
}

// unstage syncs even if the file is gone, as an earlier removal may not have been.
func (s *Store) unstage(st *stream) error {
	if err := datadir.IgnoreMissing(os.Remove(s.cfg.stagePath(st.runtime))); err != nil {
		return err
	}
	return datadir.IgnoreMissing(datadir.SyncDir(s.cfg.stageDir()))
}

func (s *Store) createStream(ctx context.Context, st *stream, first uint64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	config := jetstream.StreamConfig{
		Name:               st.name,
		Description:        "The journal of runtime " + st.runtime,
		Subjects:           []string{st.subject},
		Storage:            jetstream.FileStorage,
		Retention:          jetstream.LimitsPolicy,
		DenyDelete:         true,
		AllowDirect:        true,
		AllowAtomicPublish: true,
		// No entry has a message id, yet a start reads all that this window covers.
		// Zero would mean two minutes.
		Duplicates: 100 * time.Millisecond,
	}
	if first > 1 {
		config.FirstSeq = first
	}
	_, err := s.js.CreateStream(ctx, config)
	return err
}

// deleteStream removes a stream if there is one. The caller holds shape.
func (s *Store) deleteStream(ctx context.Context, st *stream) error {
	st.update(func() { st.view = view{} })
	if !st.files.Exists() {
		return nil
	}
	if err := st.files.ForgetDeleted(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := s.js.DeleteStream(ctx, st.name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	// If the server never loaded the stream its files remain, and a new one would reuse them.
	return datadir.RemoveSynced(st.files.Dir)
}

// keepSuperseded puts the own journal's last checkpoint and the entries after it aside.
func (s *Store) keepSuperseded(ctx context.Context, st *stream) error {
	head := st.look().head
	if head.IsZero() || st.pending != nil {
		return nil
	}
	entries, err := s.live(ctx, st)
	if _, isDamage := errors.AsType[*DamageError](err); err != nil && !isDamage {
		return err
	}
	if err := s.disk.take(rawBytes(entries)); err != nil {
		return err
	}
	dir := filepath.Join(s.cfg.Dir, "superseded")
	old := stage{entries: entries, own: true}
	if err := old.write(filepath.Join(dir, fmt.Sprintf("%020d", head.Epoch))); err != nil {
		return err
	}
	kept, err := os.ReadDir(dir)
	for _, oldest := range kept[:max(len(kept)-keptEpochs, 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, oldest.Name())))
	}
	return err
}

// Drop deletes a replica, if it is held.
func (s *Store) Drop(ctx context.Context, runtime string) error {
	if runtime == s.cfg.Self {
		return errors.New("the own journal cannot be dropped")
	}
	return s.writing("drop", runtime, func() error {
		st, _ := s.stream(runtime)
		if st == nil {
			return nil
		}
		st.write.Lock()
		defer st.write.Unlock()
		st.shape.Lock()
		defer st.shape.Unlock()
		st.pending = nil
		if err := errors.Join(s.unstage(st), s.deleteStream(ctx, st), datadir.IgnoreMissing(datadir.SyncDir(s.cfg.streamsDir()))); err != nil {
			return fmt.Errorf("dropping stream %s: %w", st.name, err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, runtime)
		return nil
	})
}
