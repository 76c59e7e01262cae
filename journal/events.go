package journal

import (
	"context"

	"github.com/meshd/meshd/internal/history"
	"github.com/meshd/meshd/proto"
)

// Events returns a page of the events of one journal or of all, merged by stamp.
// The request has been cleaned. A refusal is a *proto.Error.
func (s *Store) Events(ctx context.Context, req *proto.EventsRequest) (*proto.EventsReply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var journals []history.Journal
	for _, st := range s.all() {
		read := func(read func(history.Span, history.Fetch) error) error {
			return s.reading(ctx, st, func(v view) error {
				return read(v.span(), func(from, to uint64) ([]*proto.Sealed, error) { return s.fetchOpen(ctx, st, from, to) })
			})
		}
		journals = append(journals, history.Journal{Runtime: st.runtime, Span: st.look().span(), Read: read})
	}
	return history.Page(req, journals, notHeld)
}

func (v view) span() history.Span { return history.Span{First: v.first, Head: v.head} }

// fetchOpen is fetch, decoded. An entry that is not what it should be counts as a gap.
func (s *Store) fetchOpen(ctx context.Context, st *stream, from, to uint64) ([]*proto.Sealed, error) {
	run, err := s.fetch(ctx, st, from, to)
	entries := make([]*proto.Sealed, 0, len(run))
	for _, raw := range run {
		e, err := proto.Open(raw)
		if err != nil || e.Seq != from {
			return nil, &gapError{seq: from, next: from + 1}
		}
		entries = append(entries, e)
		from++
	}
	return entries, err
}
