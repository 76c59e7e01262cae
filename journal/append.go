package journal

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

const (
	// An atomic batch costs several syncs, and pays only above batchAbove entries.
	batchAbove = 8
	// batchEntries is the server's limit.
	batchEntries = 1000
	batchBytes   = 8 << 20
)

// Append continues a journal with entries, and returns once they are stored under
// the write policy. After an error they may be stored in part or in whole, but no
// reader sees them; append again from the same place.
func (s *Store) Append(ctx context.Context, runtime string, entries []*proto.Sealed) error {
	if len(entries) == 0 {
		return nil
	}
	return s.writing("append", runtime, func() error {
		st, err := s.stream(runtime)
		if err != nil {
			return err
		}
		st.write.Lock()
		defer st.write.Unlock()
		if err := s.append(ctx, st, entries); err != nil {
			return fmt.Errorf("appending to stream %s at sequence %d: %w", st.name, entries[0].Seq, err)
		}
		return nil
	})
}

func (s *Store) append(ctx context.Context, st *stream, entries []*proto.Sealed) error {
	if err := errors.Join(ctx.Err(), s.disk.take(rawBytes(entries))); err != nil {
		return err
	}
	if st.pending != nil {
		if err := s.install(ctx, st, st.pending); err != nil {
			return err
		}
	}
	head := st.look().head
	// A failed attempt may have stored some of these entries while it rebuilt the stream.
	entries = entries[1+slices.IndexFunc(entries, func(e *proto.Sealed) bool { return e.Mark() == head }):]
	if len(entries) == 0 {
		return nil
	}
	if err := s.checkContinues(st, head, entries); err != nil {
		return err
	}

	missing, state := entries, st.condition()
	if state == mayHaveMore {
		stored, matches, err := s.alreadyStored(ctx, st, entries)
		if err != nil {
			return err
		}
		if missing = entries[stored:]; !matches {
			state = mustRebuild
		}
	}
	if state == mustRebuild {
		return s.rebuild(ctx, st, entries)
	}

	// A server that stops within a batch may keep any part of it, which in the own
	// journal could not be told from a hole.
	batched := len(missing) > batchAbove && !s.isOwn(st)
	if err := s.publishUnacked(ctx, st, missing, batched); err != nil {
		// A batch shows in the stream even if its sync failed. And a stream that
		// fails twice has met a disk error, which the server never forgets.
		if batched || state == mayHaveMore {
			st.worsen(mustRebuild)
		}
		st.worsen(mayHaveMore)
		return err
	}
	if err := s.finishAppend(st, last(entries)); err != nil {
		st.worsen(mayHaveMore)
		return err
	}
	return nil
}

func (s *Store) checkContinues(st *stream, head proto.Mark, entries []*proto.Sealed) error {
	if s.isOwn(st) && head.Epoch <= s.state.get().Closed {
		return fmt.Errorf("epoch %d cannot be continued; a new one must begin", head.Epoch)
	}
	for _, e := range entries {
		if e.Runtime != st.runtime || !e.Follows(head) {
			return fmt.Errorf("entry %s of %s does not follow %s", e.Mark(), e.Runtime, head)
		}
		head = e.Mark()
	}
	return nil
}

// alreadyStored returns how many entries a failed write has left after the head,
// and whether they are the first of these.
func (s *Store) alreadyStored(ctx context.Context, st *stream, entries []*proto.Sealed) (n int, matches bool, err error) {
	held, err := s.serverState(ctx, st)
	if err != nil {
		return 0, false, err
	}
	if held.LastSeq+1 < entries[0].Seq || held.LastSeq > last(entries).Seq {
		return 0, false, nil
	}
	matches = true
	err = s.walk(ctx, st, entries[0].Seq, held.LastSeq, func(raw []byte) bool {
		matches = bytes.Equal(raw, entries[n].Raw)
		n++
		return matches
	})
	if _, isGap := errors.AsType[*gapError](err); isGap {
		return 0, false, nil
	}
	return n, matches, err
}

// finishAppend syncs new blocks' names, moves the high-water mark, and shows the entries to readers.
func (s *Store) finishAppend(st *stream, head *proto.Sealed) error {
	if err := s.cfg.fault("append.stored", st.runtime); err != nil {
		return err
	}
	// The server syncs a new block's content but not its name.
	for s.cfg.Policy == Strict && datadir.Exists(st.files.BlockPath(st.named+1)) {
		if err := datadir.SyncDir(st.files.BlocksDir()); err != nil {
			st.worsen(mustRebuild)
			return err
		}
		st.named++
	}
	if s.isOwn(st) {
		if err := s.state.write(func(s *state) { s.High = head.Mark() }); err != nil {
			return fmt.Errorf("recording the high-water mark: %w", err)
		}
	}
	st.update(func() {
		st.view = viewOf(head, st.view.first)
		st.dirty, st.decoded = s.cfg.Policy != Strict, nil
		if st.state == mayHaveMore {
			st.state = sound
		}
	})
	return nil
}

// publish sends entries one at a time or in atomic batches.
func (s *Store) publish(ctx context.Context, st *stream, entries []*proto.Sealed, batched bool) error {
	for len(entries) > 0 {
		n, size := 1, len(entries[0].Raw)
		for ; batched && n < min(len(entries), batchEntries) && size < batchBytes; n++ {
			size += len(entries[n].Raw)
		}
		if err := s.publishTogether(ctx, st, entries[:n]); err != nil {
			return err
		}
		entries = entries[n:]
	}
	return nil
}

func (s *Store) publishTogether(ctx context.Context, st *stream, entries []*proto.Sealed) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var batch string
	if len(entries) > 1 {
		batch = rand.Text()[:12]
	}
	var msg *nats.Msg
	for i, e := range entries {
		msg = &nats.Msg{Subject: st.subject, Data: e.Raw, Header: nats.Header{summaryHeader: {e.Summary()}}}
		if i == 0 {
			msg.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(e.Seq-1, 10))
		}
		if batch == "" {
			break
		}
		msg.Header.Set("Nats-Batch-Id", batch)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i == len(entries)-1 {
			msg.Header.Set("Nats-Batch-Commit", "1")
		} else if err := s.conn.PublishMsg(msg); err != nil {
			return err
		}
	}
	stored, err := s.js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the server did not confirm the write, as when the disk fails or stalls: %w", err)
	case err != nil:
		return err
	case stored.Sequence != last(entries).Seq:
		return fmt.Errorf("the server stored entry %d at sequence %d", last(entries).Seq, stored.Sequence)
	}
	return nil
}
