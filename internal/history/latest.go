package history

import (
	"cmp"
	"iter"
	"slices"

	"github.com/meshd/meshd/proto"
)

// newest holds the newest of the events that it is shown, as many as fit a page.
type newest struct {
	limit int
	rows  []row // oldest first
	size  int
	// floor is the stamp of the newest event that did not fit.
	floor proto.Stamp
}

// latest returns the newest events, oldest first, and a cursor after them.
func latest(journals []Journal, q *query, limit int) (*proto.EventsReply, error) {
	page := newest{limit: limit}
	at, reply := cursor{}, &proto.EventsReply{Events: []proto.LogEvent{}}
	var whole []Journal
	for _, j := range journals {
		if j.Span.Head.IsZero() {
			continue
		}
		at[j.Runtime] = position{epoch: j.Span.Head.Epoch, seq: j.Span.Head.Seq + 1}
		switch reached, err := page.gather(&reader{Journal: j, query: q}); {
		case err != nil:
			return nil, err
		case reached == nil:
			whole = append(whole, j)
		case reached.Stamp > page.floor:
			reply.Incomplete = append(reply.Incomplete, proto.Incomplete{Runtime: j.Runtime, Before: reached.At.Time(), Cause: proto.LackUnsearched})
		}
	}
	for _, r := range page.rows {
		reply.Events = append(reply.Events, r.event)
	}
	reply.Cursor, reply.Earlier = at.String(), page.floor > 0
	return reply, addLacks(reply, whole, q.since, page.floor)
}

// gather reads a journal backwards until its events are too old for the page, or the budget is
// spent. It returns the event that it came to, or nil if it has read all that may be wanted.
func (n *newest) gather(r *reader) (*proto.Event, error) {
	first, last, err := r.between(r.filter)
	if err != nil {
		return nil, err
	}
	least, most := uint64(1), uint64(readAhead)
	if r.narrow() {
		// Each step for a path begins at a checkpoint, so small ones would cost as much as large ones.
		least, most = readAhead, 256*readAhead
	}
	for from, to := range backwards(first, last, least, most) {
		if err := r.begin(from); err != nil {
			return nil, err
		}
		for next := from; next <= to; {
			var rows []row
			if rows, next, err = r.read(next, to); err != nil {
				return nil, err
			}
			n.add(rows)
		}
		if from > first && (n.floor > 0 || r.budget <= 0) {
			if oldest, err := r.eventFrom(from); err != nil || oldest != nil && (oldest.Stamp <= n.floor || r.budget <= 0) {
				return oldest, err
			}
		}
	}
	return nil, nil
}

// backwards divides the sequences from first to last into steps, from the end. They grow from least to most.
func backwards(first, last, least, most uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(from, to uint64) bool) {
		for to, step := last, least; to >= max(first, 1); step = min(4*step, most) {
			from := to + 1 - min(step, to+1-max(first, 1))
			if !yield(from, to) {
				return
			}
			to = from - 1
		}
	}
}

func (n *newest) add(rows []row) {
	had := len(n.rows)
	for _, r := range rows {
		if r.event.Stamp >= n.floor {
			n.rows, n.size = append(n.rows, r), n.size+r.weight
		}
	}
	if len(n.rows) == had {
		return
	}
	slices.SortFunc(n.rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.event.Stamp, b.event.Stamp), cmp.Compare(a.event.Runtime, b.event.Runtime))
	})
	for len(n.rows) > n.limit || len(n.rows) > 1 && n.size-n.rows[0].weight >= proto.MaxPageBytes {
		n.floor, n.size = n.rows[0].event.Stamp, n.size-n.rows[0].weight
		n.rows = n.rows[1:]
	}
}
