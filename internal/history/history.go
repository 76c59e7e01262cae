// Package history makes the pages of mesh.events: it merges journals by stamp, and
// owns the cursor. It does not know how entries are stored.
package history

import (
	"cmp"
	"errors"
	"maps"

	"github.com/meshd/meshd/proto"
)

const (
	// PageBudget bounds the stored bytes that are read for one page. A page that
	// spends them on a checkpoint ends early, perhaps empty, and says that more follows.
	PageBudget = 16 << 20
	// readAhead bounds the entries of one journal that are decoded at a time.
	readAhead = 256
)

// Span is what a journal keeps. Head is zero if that is nothing.
type Span struct {
	First uint64
	Head  proto.Mark
}

// Journal is one runtime's stored entries.
type Journal struct {
	Runtime string
	Span    Span
	// Read calls a reader while nothing is trimmed, and again if that met damage. It
	// returns proto.NotFound if the journal was dropped.
	Read func(reader func(Span, Fetch) error) error
}

// Fetch returns the entry at from, and maybe more up to to.
type Fetch func(from, to uint64) ([]*proto.Sealed, error)

// Page answers a cleaned request. NotHeld makes the refusal for a runtime with no journal.
func Page(req *proto.EventsRequest, journals []Journal, notHeld func(runtime string) error) (*proto.EventsReply, error) {
	at, err := parseCursor(req.Cursor)
	if err != nil {
		return nil, err
	}
	held := map[string]Journal{}
	for _, j := range journals {
		held[j.Runtime] = j
	}
	if len(at) > proto.MaxMembers {
		// A dropped replica may return, so its position is kept until there are too many.
		maps.DeleteFunc(at, func(runtime string, _ position) bool { return held[runtime].Read == nil })
	}
	if req.Runtime != "" {
		if journals = []Journal{held[req.Runtime]}; journals[0].Read == nil {
			return nil, notHeld(req.Runtime)
		}
	}
	limit := cmp.Or(req.Limit, proto.MaxPageRows)
	if req.Latest {
		return latest(journals, limit)
	}
	m := merge{limit: limit, budget: PageBudget}
	for _, j := range journals {
		src := &source{Journal: j, position: at[j.Runtime]}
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
	return reply, nil
}

// merge makes one page.
type merge struct {
	sources []*source
	limit   int
	budget  int
	more    bool
}

// source is one journal in a merge.
type source struct {
	Journal
	position
	// ahead holds the entries from seq on that were read. The first has the next event.
	ahead          []*proto.Sealed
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
			if err := m.read(src); err != nil {
				return nil, err
			}
		case len(src.ahead) == 0 || len(reply.Events) == m.limit || size >= proto.MaxPageBytes:
			m.more = true
			return reply, nil
		default:
			event := src.ahead[0].Events[src.index]
			reply.Events = append(reply.Events, src.ahead[0].LogEvent(event))
			size += event.Weight()
			src.index++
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

func (m *merge) read(src *source) error {
	err := src.Read(func(v Span, fetch Fetch) (err error) {
		if src.align(v); src.ended {
			return nil
		}
		to := min(v.Head.Seq, src.seq+uint64(min(m.limit, readAhead))) // the limit is positive
		if src.ahead, err = fetch(src.seq, to); err != nil {
			return err
		}
		for _, e := range src.ahead {
			m.budget -= len(e.Raw)
		}
		src.settle()
		return nil
	})
	if errors.Is(err, proto.NotFound) {
		src.ended = true
		return nil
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
		src.trimmed = src.trimmed || src.epoch != 0 || v.First > 1
		src.position = position{epoch: v.Head.Epoch, seq: v.First}
	case src.seq < v.First:
		src.trimmed = true
		src.seq, src.index = v.First, 0
	}
	src.ended = src.seq > v.Head.Seq
}

// settle moves past the entries that have no more events.
func (src *source) settle() {
	for len(src.ahead) > 0 && src.index >= uint64(len(src.ahead[0].Events)) {
		src.seq, src.index, src.ahead = src.ahead[0].Seq+1, 0, src.ahead[1:]
	}
	if len(src.ahead) > 0 {
		src.stamp = src.ahead[0].Events[src.index].Stamp
	}
}
