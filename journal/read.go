package journal

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/history"
	"github.com/meshd/meshd/proto"
)

// Read returns the next run of stored entries for a follower that is at after:
// from the entry after it, if that is of this epoch and still kept, and otherwise
// from the last whole checkpoint. The run is empty only if the follower is at the
// head or beyond it.
func (s *Store) Read(ctx context.Context, runtime string, after proto.Mark) ([][]byte, error) {
	st, err := s.stream(runtime)
	if err != nil {
		return nil, err
	}
	var run [][]byte
	err = s.reading(ctx, st, func(v view) (err error) {
		from := v.base
		if after.Epoch == v.head.Epoch && after.Seq >= v.first-1 {
			if after.Seq >= v.head.Seq {
				return nil
			}
			from = after.Seq + 1
		}
		run, err = s.fetch(ctx, st, from, v.head.Seq)
		return err
	})
	return run, err
}

// reading runs read while no entry can be removed. If read meets a gap in the history,
// that is trimmed away and read runs again; as the history shrinks each time, this ends.
func (s *Store) reading(ctx context.Context, st *stream, read func(view) error) error {
	for {
		st.shape.RLock()
		v := st.look()
		var err error
		if v.head.IsZero() {
			err = notHeld(st.runtime)
		} else {
			err = read(v)
		}
		st.shape.RUnlock()

		gap, isGap := errors.AsType[*gapError](err)
		if !isGap {
			return err
		}
		if gap.seq >= v.base {
			return s.liveDamage(st, gap.seq, "the entry can no longer be read")
		}
		first := v.base
		if gap.next > gap.seq {
			first = min(gap.next, v.base)
		}
		if err := s.purge(ctx, st, v.head.Epoch, first); err != nil {
			return err
		}
		st.noteTrimmedDamage(&s.cfg.Log, first)
	}
}

// liveDamage reports damage that has come about, since the start, in what the
// next start will need.
func (s *Store) liveDamage(st *stream, seq uint64, problem string) error {
	damage := damaged(st.runtime, seq, "%s", problem)
	finding := new(doctor.JournalDamaged.On(st.runtime, "stream %s is damaged after its last checkpoint", st.name))
	st.update(func() { st.finding = finding })
	return damage
}

// Replay yields a journal's verified entries, from its last whole checkpoint to its
// head. It may hold parts of a later checkpoint that was never finished. An error
// is the last thing that it yields.
func (s *Store) Replay(ctx context.Context, runtime string) iter.Seq2[*proto.Sealed, error] {
	return func(yield func(*proto.Sealed, error) bool) {
		st, err := s.stream(runtime)
		if err == nil {
			err = s.replay(ctx, st, func(e *proto.Sealed) bool { return yield(e, nil) })
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func (s *Store) replay(ctx context.Context, st *stream, each func(*proto.Sealed) bool) error {
	var decoded []*proto.Sealed
	var start view
	st.update(func() { start, decoded, st.decoded = st.view, st.decoded, nil })
	if len(decoded) > 0 && last(decoded).Mark() == start.head {
		for _, e := range decoded {
			if !each(e) {
				break
			}
		}
		return nil
	}

	// The head's signature was verified when it was stored, so reaching its hash is enough.
	var c chain
	for seq := start.base; seq <= start.head.Seq; {
		var run [][]byte
		err := s.reading(ctx, st, func(v view) (err error) {
			if v.head.Epoch != start.head.Epoch || seq < v.first {
				return errors.New("stream " + st.name + " changed while it was replayed")
			}
			run, err = s.fetch(ctx, st, seq, start.head.Seq)
			return err
		})
		if err != nil {
			return err
		}
		for _, raw := range run {
			e, err := proto.Open(raw)
			if err == nil {
				err = c.add(e)
			}
			if err == nil && seq == start.head.Seq && e.Mark() != start.head {
				err = errors.New("the entry is not the one that was stored")
			}
			if err != nil {
				return s.liveDamage(st, seq, err.Error())
			}
			if !each(e) {
				return nil
			}
			seq++
		}
	}
	return nil
}

// Events returns a page of the events of one journal or of all, merged by stamp.
// The request has been cleaned. A refusal is a *proto.Error.
func (s *Store) Events(ctx context.Context, req *proto.EventsRequest) (*proto.EventsReply, error) {
	return s.EventsWith(ctx, req, func(string, string) *proto.Terms { return nil })
}

// EventsWith is [Store.Events] for a caller that knows the terms of some claims, which
// spares a search for the entries that began them.
func (s *Store) EventsWith(ctx context.Context, req *proto.EventsRequest, terms func(runtime, id string) *proto.Terms) (*proto.EventsReply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	journals, search := history.Journals{Terms: terms, NotHeld: notHeld}, &search{store: s}
	for _, st := range s.all() {
		read := func(read func(history.Span, history.Fetch) error) error {
			return s.reading(ctx, st, func(v view) error {
				err := read(v.span(), func(from, to uint64) ([][]byte, error) { return search.fetch(ctx, st, v, from, to) })
				if seq, damaged := errors.AsType[history.Damaged](err); damaged {
					return &gapError{seq: uint64(seq), next: uint64(seq) + 1}
				}
				return err
			})
		}
		journals.All = append(journals.All, history.Journal{Runtime: st.runtime, Span: st.look().span(), Read: read})
	}
	return journals.Page(req, time.Now())
}

func (v view) span() history.Span { return history.Span{First: v.first, Head: v.head} }
