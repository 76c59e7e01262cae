package history

import (
	"cmp"
	"errors"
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

type row struct {
	event  proto.LogEvent
	weight int
}

// latest returns the newest events, oldest first, and a cursor after them.
func latest(journals []Journal, limit int) (*proto.EventsReply, error) {
	page := newest{limit: limit}
	at := cursor{}
	for _, j := range journals {
		var gathered newest
		err := j.Read(func(v Span, fetch Fetch) error {
			// This runs again after damage, so it works on a copy.
			gathered = page
			gathered.rows = slices.Clone(page.rows)
			at[j.Runtime] = position{epoch: v.Head.Epoch, seq: v.Head.Seq + 1}
			return gather(v, fetch, &gathered)
		})
		if errors.Is(err, proto.NotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		page = gathered
	}
	reply := &proto.EventsReply{Events: make([]proto.LogEvent, len(page.rows)), Cursor: at.String()}
	for i, r := range page.rows {
		reply.Events[i] = r.event
	}
	return reply, nil
}

// gather reads a journal backwards, in growing steps, until its events are too old for the page.
func gather(v Span, fetch Fetch, page *newest) error {
	enough := false
	for to, step := v.Head.Seq, uint64(1); to >= v.First && !enough; step = min(2*step, readAhead) {
		from := to + 1 - min(step, to+1-v.First)
		var oldest proto.Stamp
		for seq := from; seq <= to; {
			entries, err := fetch(seq, to)
			if err != nil {
				return err
			}
			oldest = cmp.Or(oldest, page.add(entries))
			seq += uint64(len(entries))
		}
		enough = oldest != 0 && oldest <= page.floor
		to = from - 1
	}
	return nil
}

// add returns the stamp of the entries' first event, or zero if they have none.
func (n *newest) add(entries []*proto.Sealed) (first proto.Stamp) {
	for _, e := range entries {
		for _, event := range e.Events {
			if first = cmp.Or(first, event.Stamp); event.Stamp >= n.floor {
				n.rows = append(n.rows, row{e.LogEvent(event), event.Weight()})
				n.size += event.Weight()
			}
		}
	}
	slices.SortFunc(n.rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.event.Stamp, b.event.Stamp), cmp.Compare(a.event.Runtime, b.event.Runtime))
	})
	for len(n.rows) > n.limit || len(n.rows) > 1 && n.size-n.rows[0].weight >= proto.MaxPageBytes {
		n.floor, n.size = n.rows[0].event.Stamp, n.size-n.rows[0].weight
		n.rows = n.rows[1:]
	}
	return first
}
