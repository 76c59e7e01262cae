package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// maxEvents bounds the events that are kept, and maxEventPages the pages that are
	// read in a row, backwards or forwards.
	maxEvents     = 20_000
	maxEventPages = 40
	// firstEvents is the size of the first page, which has no filter either, so that it comes quickly.
	firstEvents = 100
	// maxQuote is how many letters of a message are kept.
	maxQuote = 300
)

// routine holds the kinds of event that tell a person nothing.
var routine = []proto.Kind{
	proto.ClaimRenewed, proto.SessionOpened, proto.MessageAcked, proto.MessageDelivered, proto.AckDropped, proto.WorkReported, proto.WorkEnded,
	proto.RuntimePresent,
}

// event is an event with its long parts cut short.
type event struct {
	proto.LogEvent
	MorePaths int `json:"more_paths,omitempty"`
}

// history is the latest events of the mesh, in order of stamp.
type history struct {
	events []*event
	// from is set if the sidecar keeps earlier events than were read.
	from    time.Time
	gaps    []proto.Incomplete
	loading bool
	problem string
}

// with returns the history with a page of events added, in any order and maybe again.
func (h history) with(page *proto.EventsReply) *history {
	h.events = slices.Clone(h.events)
	for _, e := range page.Events {
		// Every runtime repeats a void, without its session.
		if repeated := e.Kind == proto.ClaimVoided && e.Session == ""; !repeated && !slices.Contains(routine, e.Kind) {
			paths, more := firstOf(e.Paths, shownPaths)
			e.Paths, e.Body = slices.Clone(paths), shorten(e.Body, maxQuote)
			h.events = append(h.events, &event{e, more})
		}
	}
	order := func(a, b *event) int { return cmp.Or(cmp.Compare(a.Stamp, b.Stamp), cmp.Compare(a.Runtime, b.Runtime)) }
	slices.SortFunc(h.events, order)
	h.events = slices.CompactFunc(h.events, func(a, b *event) bool { return order(a, b) == 0 })
	if over := len(h.events) - maxEvents; over > 0 {
		h.events, h.from = h.events[over:], h.events[over].At
	}
	for _, gap := range page.Incomplete {
		if gap.Cause != proto.LackUnsearched {
			h.gaps = append(slices.DeleteFunc(slices.Clone(h.gaps), func(old proto.Incomplete) bool { return old.Runtime == gap.Runtime }), gap)
		}
	}
	return &h
}

// followHistory reads nothing until a tab asks for the timeline.
func (m *monitor) followHistory(ctx context.Context, s *sidecar) {
	select {
	case <-m.historyWanted:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		reader := historyReader{monitor: m, sidecar: s, history: &history{loading: true}}
		if err := reader.run(ctx); err != nil && ctx.Err() == nil {
			failed := *reader.history
			failed.loading, failed.problem = false, fmt.Sprintf("History could not be read, and is asked for again: %v", err)
			reader.publish(&failed)
			pause(ctx, silentFor)
		}
	}
}

// historyReader reads back from the latest events, and then follows what is new.
type historyReader struct {
	monitor *monitor
	sidecar *sidecar
	history *history
	cursor  string
}

func (r *historyReader) publish(h *history) {
	r.history = h
	r.monitor.publish(func(next *snapshot) { next.history = h })
}

// run returns nil if it has fallen too far behind, and should begin again.
func (r *historyReader) run(ctx context.Context) error {
	if err := r.readBack(ctx); err != nil {
		return err
	}
	for behind := 0; behind < maxEventPages; {
		seen := r.monitor.current().changes
		page, err := r.sidecar.Events(ctx, proto.EventsRequest{Cursor: r.cursor})
		if err != nil || len(page.Trimmed) > 0 {
			return err
		}
		if r.cursor = page.Cursor; len(page.Events) > 0 {
			r.publish(r.history.with(page))
		}
		if behind++; page.Next == "" {
			behind = 0
			pause(ctx, lookAtMost)
			r.monitor.awaitChange(ctx, seen, r.monitor.eventsDue)
		}
	}
	return nil
}

// readBack publishes page after page, so that the latest events are shown at once.
func (r *historyReader) readBack(ctx context.Context) error {
	req, until := proto.EventsRequest{Latest: true, Limit: firstEvents}, time.Time{}
	kinds := strings.Join(tellingKinds(), ",")
	for pages := 1; r.history.loading; pages++ {
		page, err := r.sidecar.Events(ctx, req)
		switch older := errors.Is(err, proto.InvalidRequest); {
		case older && req.Kinds != "":
			req.Kinds, kinds = "", "" // An older release lacks some of the kinds, or the filter.
			continue
		case older && req.Until != "":
			req.Until, pages = "", maxEventPages // It has only its latest page to give, so that is the last.
			continue
		case err != nil:
			return err
		}
		next, reached := r.history.with(page), reachOf(page)
		if len(next.events) < maxEvents {
			next.from = reached
		}
		next.loading = !reached.IsZero() && pages < maxEventPages && len(next.events) < maxEvents
		r.cursor = cmp.Or(r.cursor, page.Cursor)
		r.publish(next)
		if pages == 1 && len(page.Events) == firstEvents {
			pause(ctx, time.Second) // Reading back is costly, and would delay the drawing of the first page.
		}

		// Events of one commit share their time, and a page may end among them. So the next
		// page begins with that moment again, unless this one did.
		if again := reached.Add(time.Microsecond); until.IsZero() || again.Before(until) {
			until = again
		} else {
			until = until.Add(-time.Microsecond)
		}
		req.Until, req.Kinds, req.Limit = until.Format(time.RFC3339Nano), kinds, proto.MaxPageRows
	}
	return nil
}

// reachOf returns the time from which on a page lacks no event, or zero if no earlier one is kept.
func reachOf(page *proto.EventsReply) (reached time.Time) {
	if len(page.Events) > 0 {
		reached = page.Events[0].At
	}
	for _, gap := range page.Incomplete {
		if gap.Cause == proto.LackUnsearched && gap.Before.After(reached) {
			reached = gap.Before
		}
	}
	return reached
}

func tellingKinds() (names []string) {
	for _, kind := range proto.Kinds() {
		if !slices.Contains(routine, kind) {
			names = append(names, string(kind))
		}
	}
	return names
}
