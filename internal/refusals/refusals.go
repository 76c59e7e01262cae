// Package refusals decides which refusals a journal records, and when. It merges repeats, and
// bounds the size and the rate of the rest, so that no flood of them can fill a journal.
// It writes nothing itself, and never makes a refusal wait.
package refusals

import (
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

const (
	// mergeFor is the least time between two events for one refusal.
	mergeFor = time.Minute
	// After a burst of events, there is one in each interval.
	burst    = 120
	interval = 20 * time.Second
	// maxRemembered bounds the different refusals that wait or may be repeated. Others are only counted.
	maxRemembered = 64
	// These bound what an event names.
	maxPathBytes = 2 << 10
	maxInTheWay  = 4
)

// Log holds the refusals that are not yet written, or were written lately. It is safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	entries []*entry
	limit   *rate.Limiter
}

type entry struct {
	key     string
	terms   *proto.Terms
	refusal proto.Refusal
	written time.Time
}

// New returns an empty log.
func New() *Log { return &Log{limit: rate.NewLimiter(rate.Every(interval), burst)} }

// OfClaim returns the event for an error that answered a claim, or nil if that was no
// refusal by the mesh, as a mistake in the request is not.
func OfClaim(req *proto.ClaimRequest, err *proto.Error) *proto.Event {
	if err == nil || err.Code != proto.ClaimConflict && err.Code != proto.NotActive {
		return nil
	}
	// The edit hook may go on to allow the edit, and reports it if it does not.
	if err.Code == proto.ClaimConflict && strings.HasPrefix(req.Note, proto.EditNote) {
		return nil
	}
	refusal, paths := &proto.Refusal{Code: err.Code, Why: err.Reason}, req.Paths
	for _, c := range err.Conflicts {
		refusal.InTheWay = append(refusal.InTheWay, c.Owner().String())
	}
	if len(err.Conflicts) > 0 && len(fitting(paths)) < len(paths) {
		paths = withFirst(paths, err.Conflicts[0].Paths)
	}
	return event(req.Session, paths, req.Mode, refusal)
}

// withFirst puts before all paths one that is the same as, above or below a held one, so that it is among those that fit.
// Comparing patterns could take long, and is left out.
func withFirst(paths, held []string) []string {
	at := slices.IndexFunc(paths, func(path string) bool {
		return slices.ContainsFunc(held, func(other string) bool { return strings.HasPrefix(path, other) || strings.HasPrefix(other, path) })
	})
	return slices.Concat(paths[max(at, 0):], paths[:max(at, 0)])
}

// Reported returns the event for a refusal that a client decided.
func Reported(req *proto.RefusedRequest) (*proto.Event, *proto.Error) {
	refusal := &proto.Refusal{Code: proto.ClaimConflict, Via: req.Via, InTheWay: req.InTheWay}
	if req.Stale {
		refusal.Code = proto.Stale
	}
	for _, path := range req.Paths {
		if _, err := claims.ParseScope(path); err != nil {
			return nil, proto.FieldErrorf(proto.InvalidRequest, "paths", "%v", err)
		}
	}
	return event(req.Session, req.Paths, "", refusal), nil
}

func event(session string, paths []string, mode proto.Mode, refusal *proto.Refusal) *proto.Event {
	var names []string
	for _, name := range refusal.InTheWay {
		if len(names) < maxInTheWay && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	refusal.InTheWay = names
	terms := &proto.Terms{Session: session, Mode: mode}
	for _, path := range fitting(paths) {
		scope, _ := claims.ParseScope(path) // it has been checked
		terms.Paths = append(terms.Paths, scope.String())
	}
	return &proto.Event{Kind: proto.ClaimRefused, Terms: terms, Refusal: refusal}
}

// fitting returns as many of the first paths as an event may name.
func fitting(paths []string) []string {
	bytes := 0
	for i, path := range paths {
		if bytes += len(path) + 1; bytes > maxPathBytes {
			return paths[:i]
		}
	}
	return paths
}

// Add takes a refusal, and reports whether it is new. A repeat is due only later.
func (l *Log) Add(e *proto.Event, now time.Time) (isNew bool) {
	added := &entry{terms: e.Terms, refusal: *e.Refusal}
	// Each `meshd run` has a new session, so a script that tries again and again would crowd out all others.
	cause := []string{proto.Starter(e.Terms.Session), string(e.Refusal.Code), string(e.Refusal.Why), e.Refusal.Via}
	added.key = strings.Join(slices.Concat(cause, e.Refusal.InTheWay, e.Terms.Paths), "\x00")
	l.mu.Lock()
	defer l.mu.Unlock()
	find := func() int { return slices.IndexFunc(l.entries, func(old *entry) bool { return old.key == added.key }) }
	at := find()
	if at < 0 && len(l.entries) >= maxRemembered {
		added = new(entry)
		at = find()
	}
	if isNew = at < 0; isNew {
		at, l.entries = len(l.entries), append(l.entries, added)
	}
	r := &l.entries[at].refusal
	if r.Count++; r.Count == 1 {
		r.First = proto.Micros(now.UnixMicro())
	}
	return isNew
}

// Due returns the events to write now, and whether to ask again later.
func (l *Log) Due(now time.Time) (events []*proto.Event, again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	rested := func(e *entry) bool { return now.Sub(e.written) >= mergeFor }
	// Those that have waited longest go first, or some that repeat could use up the rate for ever.
	slices.SortStableFunc(l.entries, func(a, b *entry) int { return a.written.Compare(b.written) })
	for _, e := range l.entries {
		if e.refusal.Count > 0 && rested(e) && l.limit.AllowN(now, 1) {
			events, e.written = append(events, e.take()), now
		}
	}
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool { return e.refusal.Count == 0 && rested(e) })
	return events, len(l.entries) > 0
}

// Rest returns all that is not yet written, for a sidecar that stops.
func (l *Log) Rest() (events []*proto.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.refusal.Count > 0 {
			events = append(events, e.take())
		}
	}
	return events
}

func (e *entry) take() *proto.Event {
	refusal := e.refusal
	e.refusal.Count = 0
	return &proto.Event{Kind: proto.ClaimRefused, Terms: e.terms, Refusal: &refusal}
}
