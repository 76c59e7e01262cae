package history

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// filter says which events a request wants.
type filter struct {
	// path is nil, and who and kinds are empty, unless they were asked for.
	path  *claims.Scope
	who   proto.Address
	kinds []string
	// An event is wanted from since on, and before until.
	since, until proto.Micros
}

const endOfTime proto.Micros = math.MaxInt64

func newFilter(req *proto.EventsRequest, now time.Time) (f *filter, err error) {
	f = &filter{kinds: strings.FieldsFunc(req.Kinds, func(r rune) bool { return r == ',' })}
	f.who, _ = proto.ParseAddress(req.Session)
	if req.Path != "" {
		scope, err := claims.ParseScope(req.Path)
		if err != nil {
			return nil, proto.FieldErrorf(proto.InvalidRequest, "path", "%v", err)
		}
		f.path = &scope
	}
	if f.since, err = readTime("since", req.Since, now, 0); err != nil {
		return nil, err
	}
	if f.until, err = readTime("until", req.Until, now, endOfTime); err != nil {
		return nil, err
	}
	if f.until <= f.since {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "until", "is not after since, so no event can match; swap them, or give a later time")
	}
	return f, nil
}

func readTime(field, text string, now time.Time, otherwise proto.Micros) (proto.Micros, error) {
	if text == "" {
		return otherwise, nil
	}
	t, err := proto.ParseTime(text, now)
	if err != nil {
		return 0, proto.FieldErrorf(proto.InvalidRequest, field, "%v", err)
	}
	return proto.Micros(max(0, t.UnixMicro())), nil
}

// narrow reports whether most of what is read may be passed over.
func (f *filter) narrow() bool { return f.path != nil || f.who.Session != "" || len(f.kinds) > 0 }

func (f *filter) covers(path string) bool {
	scope, _ := claims.ParseScope(path) // One that only a newer release can read stands for everything.
	return f.path.Overlaps(scope)
}

func (f *filter) coversAny(paths []string) bool { return slices.ContainsFunc(paths, f.covers) }

// names reports whether a refusal or a report is about the path. A report has the names of files, which are no scopes.
func (f *filter) names(e *proto.Event) bool {
	return e.Terms != nil && f.coversAny(e.Terms.Paths) || e.Work != nil && slices.ContainsFunc(e.Work.Paths(), f.path.Touches)
}

// wants looks at the time and the kind.
func (f *filter) wants(e *proto.LogEvent) bool {
	at := proto.Micros(e.At.UnixMicro())
	return f.since <= at && at < f.until && (len(f.kinds) == 0 || slices.Contains(f.kinds, string(e.Kind)))
}

// involves reports whether the session, or a run of it, acted in an event, or was acted on.
func (f *filter) involves(e *proto.LogEvent) bool {
	return f.who.Session == "" || slices.ContainsFunc(append([]string{e.Session, e.By, e.To, e.Holder}, e.InTheWay...), func(name string) bool {
		a, _ := proto.ParseAddress(name)
		if a.Runtime == "" {
			a.Runtime = e.Runtime
		}
		named := a.Session == f.who.Session || strings.HasPrefix(a.Session, f.who.Session) && proto.Starter(a.Session) == f.who.Session
		return named && (f.who.Runtime == "" || a.Runtime == f.who.Runtime)
	})
}

// mayWant looks at a stored entry for the session and the kinds, and says no only if it is sure.
func (f *filter) mayWant(raw []byte) bool {
	has := func(text string) bool { return bytes.Contains(raw, []byte(text)) }
	// These two name their sessions only through the message's id.
	mayInvolve := has(f.who.Session) || has(string(proto.MessageDelivered)) || has(string(proto.MessageReturned))
	return mayInvolve && (len(f.kinds) == 0 || slices.ContainsFunc(f.kinds, has))
}
