package history

import (
	"maps"
	"slices"

	"github.com/meshd/meshd/proto"
)

// entryCost is what fetching an entry costs besides its bytes, in bytes.
const entryCost = 256

// Terms returns those of a claim that is live or has lately ended, or nil.
type Terms func(runtime, id string) *proto.Terms

// query is what the readers of one request share.
type query struct {
	*filter
	terms Terms
	// budget is how many more bytes may be read.
	budget int
}

// row is a wanted event, with its place in its entry.
type row struct {
	event  proto.LogEvent
	index  uint64
	weight int
}

// origin is how a claim or a message began. Its later events give only its id.
type origin struct {
	terms  *proto.Terms
	letter *proto.Letter
}

// reader turns one journal's entries, in their order, into rows that stand alone.
type reader struct {
	Journal
	*query
	// origins has, by id, the live claims on the filter's path. Without a path it
	// has all that the entries in hand refer to.
	origins map[string]origin
}

// begin prepares for reading on from an entry. Claims on the path may have been made
// before it, but none that the checkpoint before it and the entries between do not show.
func (r *reader) begin(from uint64) error {
	r.origins = map[string]origin{}
	if r.path == nil {
		return nil
	}
	e, err := r.entry(from)
	if e == nil {
		return err
	}
	return r.each(e.Base, from-1, func(first uint64, run [][]byte) error {
		_, err := r.onPath(first, run)
		return err
	})
}

// read returns the wanted events of one run of the entries from one sequence to another,
// and the entry after that run.
func (r *reader) read(from, to uint64) (rows []row, next uint64, err error) {
	next, err = r.run(from, to, func(first uint64, run [][]byte) (err error) {
		rows, err = r.rows(first, run)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	err = r.lookBack(rows)
	return slices.DeleteFunc(rows, func(w row) bool { return !r.involves(&w.event) }), next, err
}

func (r *reader) rows(first uint64, run [][]byte) ([]row, error) {
	for _, raw := range run {
		r.budget -= entryCost + len(raw)
	}
	if r.path != nil {
		return r.onPath(first, run)
	}
	var entries []*proto.Sealed
	clear(r.origins)
	for i, raw := range run {
		if r.mayWant(raw) {
			e, err := open(first+uint64(i), raw)
			if err != nil {
				return nil, err
			}
			entries = append(entries, e)
			r.note(e)
		}
	}
	var rows []row
	for _, e := range entries {
		for i := range e.Events {
			rows = r.add(rows, e, i)
		}
	}
	return rows, nil
}

// onPath decodes only the entries that name the path, or a claim on it.
func (r *reader) onPath(first uint64, run [][]byte) (rows []row, _ error) {
	known := func(id []byte) bool { return r.origins[string(id)].terms != nil }
	covered := func(path []byte) bool { return r.covers(string(path)) }
	for i, raw := range run {
		if (len(r.origins) == 0 || !skim(raw, idKey, known)) && !skim(raw, pathKey, covered) {
			continue
		}
		e, err := open(first+uint64(i), raw)
		if err != nil {
			return nil, err
		}
		r.note(e)
		for i, event := range e.Events {
			if r.origins[event.ID].terms != nil || event.ID == "" && r.names(event) {
				rows = r.add(rows, e, i)
			}
			if event.Kind == proto.ClaimReleased {
				delete(r.origins, event.ID)
			}
		}
	}
	return rows, nil
}

// note keeps the origins that an entry has.
func (r *reader) note(e *proto.Sealed) {
	keep := func(id string, o origin) {
		if id != "" && o != (origin{}) && (r.path == nil || o.terms != nil && r.coversAny(o.terms.Paths)) {
			r.origins[id] = o
		}
	}
	for _, event := range e.Events {
		keep(event.ID, origin{event.Terms, event.Letter})
	}
	if e.Part != nil {
		for _, c := range e.Part.Claims {
			keep(c.ID, origin{terms: c.Terms})
		}
		for _, m := range e.Part.Messages {
			keep(m.ID, origin{letter: m.Letter})
		}
	}
}

func (r *reader) add(rows []row, e *proto.Sealed, index int) []row {
	event := e.Events[index]
	found := row{event: e.LogEvent(event), index: uint64(index), weight: event.Weight()}
	// Whom the end of a message involves is known only once its row is complete.
	if !r.wants(&found.event) || !found.endsMessage() && !r.involves(&found.event) {
		return rows
	}
	found.complete(r.origins[event.ID])
	return append(rows, found)
}

// complete has the row say what its claim or message was.
func (w *row) complete(o origin) {
	if !w.bare() {
		return
	}
	if w.event.Complete(o.terms); o.terms != nil {
		w.weight += (&proto.Event{Terms: o.terms}).Weight()
	}
	if o.letter != nil {
		w.event.Session, w.event.To = o.letter.From, o.letter.To.String()
	}
}

func (w *row) bare() bool {
	e := &w.event
	return e.Claim != "" && e.Paths == nil || e.To == "" && w.endsMessage()
}

func (w *row) endsMessage() bool {
	return w.event.Kind == proto.MessageDelivered || w.event.Kind == proto.MessageReturned
}

func (w *row) id() string { return w.event.Claim + w.event.Message }

// lookBack completes the rows whose origins were in earlier entries. Most are just before
// them, and none is further back than a checkpoint.
func (r *reader) lookBack(rows []row) error {
	missing := map[string]bool{}
	var first, last uint64
	for i := range rows {
		w := &rows[i]
		if w.bare() && !missing[w.id()] {
			w.complete(origin{terms: r.terms(r.Runtime, w.id())})
		}
		if w.bare() {
			if len(missing) == 0 {
				first = w.event.Seq
			}
			missing[w.id()], last = true, w.event.Seq
		}
	}
	if len(missing) == 0 {
		return nil
	}
	e, err := r.entry(first)
	if e == nil {
		return err
	}
	search := func(first uint64, run [][]byte) error {
		for i, raw := range run {
			if skim(raw, idKey, func(id []byte) bool { return missing[string(id)] }) {
				e, err := open(first+uint64(i), raw)
				if err != nil {
					return err
				}
				r.note(e)
			}
		}
		maps.DeleteFunc(missing, func(id string, _ bool) bool { return r.origins[id] != origin{} })
		return nil
	}
	for from, to := range backwards(max(e.Base, r.Span.First), last, 16, readAhead) {
		if err := r.each(from, to, search); err != nil {
			return err
		}
		if len(missing) == 0 {
			break
		}
	}
	for i := range rows {
		rows[i].complete(r.origins[rows[i].id()])
	}
	return nil
}
