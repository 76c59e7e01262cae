package proto

import (
	"regexp"
	"time"
)

const (
	// MaxWorkerBytes bounds each field of a [Worker].
	MaxWorkerBytes = 256
	// IdleSessionAfter is the time without a touch after which a session that was
	// touched, and has no claims, is closed.
	IdleSessionAfter = 24 * time.Hour
)

// RunSessionMark is in the name of each session that `meshd run` makes.
const RunSessionMark = "-run-"

var runSuffixes = regexp.MustCompile(`(` + RunSessionMark + `[a-z2-7]{8})+$`)

// Starter returns the session that started the `meshd run` which made a session. Any other is its own.
func Starter(session string) string { return runSuffixes.ReplaceAllString(session, "") }

// Worker describes whoever works in a session.
type Worker struct {
	Host   string `msgpack:"ho,omitempty"`
	Branch string `msgpack:"br,omitempty"`
	Task   string `msgpack:"ta,omitempty"`
}

func (w *Worker) weight() int {
	if w == nil {
		return 0
	}
	return len(w.Host) + len(w.Branch) + len(w.Task)
}

// TouchRequest says that a session is at work. It opens the session as [ManualFlush]
// unless it is open, records the fields that are not empty, and renews the claims that
// the session holds. It waits for no other runtime. The reply is a [TouchReply].
type TouchRequest struct {
	Session string `json:"session"`
	// Host is the program that the worker runs in, such as a coding agent.
	Host   string `json:"host,omitempty"`
	Branch string `json:"branch,omitempty"`
	Task   string `json:"task,omitempty"`
}

// TouchReply answers a [TouchRequest].
type TouchReply struct {
	Session string `json:"session"`
	Renewed int    `json:"renewed"`
	// Pending counts the messages that the session is owed.
	Pending int `json:"pending"`
}

// SessionsRequest reads a page of the sessions of the whole mesh that are open or have
// claims. The reply is a [SessionsReply].
type SessionsRequest struct {
	Runtime string `json:"runtime,omitempty"`
	Limit   int    `json:"limit,omitempty"`
	Cursor  string `json:"cursor,omitempty"`
}

// SessionsReply answers a [SessionsRequest], in order of runtime and session.
type SessionsReply struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next,omitempty"`
}

// Session is a session as clients see it.
type Session struct {
	Runtime string `json:"runtime"`
	Session string `json:"session"`
	Open    bool   `json:"open"`
	Host    string `json:"host,omitempty"`
	Branch  string `json:"branch,omitempty"`
	Task    string `json:"task,omitempty"`
	// Claims counts those that it holds or waits for.
	Claims int `json:"claims"`
	// Unread counts the messages that it is owed, as far as is known here.
	Unread int `json:"unread,omitempty"`
	// LastActive is its last touch, to within ten seconds, or its last claim or renewal.
	LastActive time.Time `json:"last_active,omitzero"`
}

// Address returns where to send the session a message.
func (s *Session) Address() Address { return Address{Runtime: s.Runtime, Session: s.Session} }
