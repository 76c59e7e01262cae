// Package history makes the pages of mesh.events. It filters and merges the journals, has each
// event say what its claim was, says what is no longer kept, and owns the cursor. It does not
// know where entries are stored.
package history

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// PageBudget bounds the stored bytes that are read for one page. A page that
	// spends them on a checkpoint ends early, perhaps empty, and says that more follows.
	PageBudget = 16 << 20
	// A filter passes over most bytes without decoding them, and so gets more. A search
	// for the latest events has no next page, and gets twice what a journal keeps by default.
	narrowBudget = 64 << 20
	latestBudget = 512 << 20
	// readAhead bounds the entries of one journal that are decoded at a time.
	readAhead = 256
)

// Journals is what a sidecar has stored.
type Journals struct {
	All   []Journal
	Terms Terms
	// NotHeld makes the refusal for a runtime with no journal.
	NotHeld func(runtime string) error
}

// Page answers a cleaned request.
func (js Journals) Page(req *proto.EventsRequest, now time.Time) (*proto.EventsReply, error) {
	at, err := parseCursor(req.Cursor)
	if err != nil {
		return nil, err
	}
	q := &query{terms: js.Terms, budget: PageBudget}
	if q.filter, err = newFilter(req, now); err != nil {
		return nil, err
	}
	journals, held := js.All, map[string]Journal{}
	for _, j := range journals {
		held[j.Runtime] = j
	}
	if len(at) > proto.MaxMembers {
		// A dropped replica may return, so its position is kept until there are too many.
		maps.DeleteFunc(at, func(runtime string, _ position) bool { return held[runtime].Read == nil })
	}
	if req.Runtime != "" {
		if journals = []Journal{held[req.Runtime]}; journals[0].Read == nil {
			return nil, js.NotHeld(req.Runtime)
		}
	}
	limit := cmp.Or(req.Limit, proto.MaxPageRows)
	if req.Latest {
		q.budget = latestBudget
		return latest(journals, q, limit)
	}
	if q.narrow() {
		q.budget = narrowBudget
	}
	m := merge{query: q, limit: limit}
	for _, j := range journals {
		src := &source{reader: reader{Journal: j, query: q}, position: at[j.Runtime]}
		src.align(j.Span)
		m.sources = append(m.sources, src)
	}
	reply, err := m.page()
	if err != nil {
		return nil, err
	}
	for _, src := range m.sources {
		if src.epoch != 0 {
			at[src.Runtime] = src.position
		}
		if src.trimmed && req.Cursor != "" {
			reply.Trimmed = append(reply.Trimmed, src.Runtime)
		}
	}
	if reply.Cursor = at.String(); m.more {
		reply.Next = reply.Cursor
	}
	if req.Cursor != "" {
		return reply, nil
	}
	return reply, addLacks(reply, journals, q.since, 0)
}

func addLacks(reply *proto.EventsReply, journals []Journal, since proto.Micros, floor proto.Stamp) error {
	for _, j := range journals {
		lack, err := j.lacks(since, floor)
		if err != nil {
			return err
		}
		if lack != nil {
			reply.Incomplete = append(reply.Incomplete, *lack)
		}
	}
	return nil
}

// merge makes one page.
type merge struct {
	*query
	sources []*source
	limit   int
	more    bool
}

// source is one journal in a merge.
type source struct {
	reader
	position
	// ahead holds the rows from the position on that were read, and next is the entry after them.
	ahead []row
	next  uint64
	// last is the last entry that may have a wanted event. It is set once reading has begun.
	last           uint64
	ended, trimmed bool
}

func (m *merge) page() (*proto.EventsReply, error) {
	reply := &proto.EventsReply{Events: []proto.LogEvent{}}
	for size := 0; ; {
		src := m.earliest()
		switch {
		case src == nil:
			return reply, nil
		case len(src.ahead) == 0 && m.budget > 0:
			if err := src.readOn(m.limit); err != nil {
				return nil, err
			}
		case len(src.ahead) == 0 || len(reply.Events) == m.limit || size >= proto.MaxPageBytes:
			m.more = true
			return reply, nil
		default:
			reply.Events, size = append(reply.Events, src.ahead[0].event), size+src.ahead[0].weight
			src.ahead = src.ahead[1:]
			src.settle()
		}
	}
}

// earliest returns the source whose next event may be the first, or nil.
func (m *merge) earliest() *source {
	var earliest *source
	for _, src := range m.sources {
		if !src.ended && (earliest == nil || src.stamp < earliest.stamp) {
			earliest = src
		}
	}
	return earliest
}

func (src *source) readOn(limit int) (err error) {
	if src.origins == nil {
		var from uint64
		if from, src.last, err = src.between(src.filter); err != nil {
			return err
		}
		if from > src.seq {
			src.seq, src.index = from, 0
		}
		if err := src.begin(src.seq); err != nil {
			return err
		}
	}
	if src.ended = src.seq > src.last; src.ended {
		return nil
	}
	to := src.last
	if !src.narrow() {
		to = min(to, src.seq+uint64(min(limit, readAhead))) // the limit is positive
	}
	if src.ahead, src.next, err = src.read(src.seq, to); err != nil {
		return err
	}
	for len(src.ahead) > 0 && src.ahead[0].event.Seq == src.seq && src.ahead[0].index < src.index {
		src.ahead = src.ahead[1:]
	}
	// The journal may have been trimmed or replaced meanwhile, as reading damage trims it.
	err = src.Read(func(v Span, _ Fetch) error {
		src.trimmed = src.trimmed || v.First > src.seq
		src.ended = v.Head.Epoch != src.epoch
		return nil
	})
	if errors.Is(err, proto.NotFound) {
		src.ended, err = true, nil
	}
	if !src.ended {
		src.settle()
	}
	return err
}

// align moves the position onto what the journal still keeps.
func (src *source) align(v Span) {
	switch {
	case v.Head.IsZero() || src.epoch > v.Head.Epoch:
		src.ended = true
		return
	case src.epoch < v.Head.Epoch:
		src.trimmed = src.epoch != 0 || v.First > 1
		src.position = position{epoch: v.Head.Epoch, seq: v.First}
	case src.seq < v.First:
		src.trimmed = true
		src.seq, src.index = v.First, 0
	}
	src.ended = src.seq > v.Head.Seq
}

// settle moves the position to the next row, or past all that was read.
func (src *source) settle() {
	if src.seq, src.index = src.next, 0; len(src.ahead) > 0 {
		first := &src.ahead[0]
		src.seq, src.index, src.stamp = first.event.Seq, first.index, first.event.Stamp
	}
}
