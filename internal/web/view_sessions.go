package web

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	shownSessions = 32
	// shownOfSession bounds the claims, and the pieces of work, that are shown of one session.
	shownOfSession = 6
)

// sessionsView is who works on what.
type sessionsView struct {
	Sessions some[sessionRow] `json:"sessions"`
	Notes    []string         `json:"notes,omitempty"`
}

type sessionRow struct {
	Address    string    `json:"address"`
	Host       string    `json:"host,omitempty"`
	Branch     string    `json:"branch,omitempty"`
	Task       string    `json:"task,omitempty"`
	LastActive time.Time `json:"last_active,omitzero"`
	Unread     int       `json:"unread,omitempty"`
	// Runtime is the state of its runtime.
	Runtime proto.RuntimeState `json:"runtime"`
	Claims  some[claimRow]     `json:"claims"`
	Work    some[workRow]      `json:"work"`
}

type workRow struct {
	Branch string               `json:"branch"`
	Paths  some[proto.WorkPath] `json:"paths"`
	// Overlaps names the sessions whose work changes some of the same paths.
	Overlaps some[string] `json:"overlaps"`
	Notes    []string     `json:"notes,omitempty"`
}

// worker is all that is known of one session.
type worker struct {
	proto.Session
	claims []*proto.Claim
	work   []proto.WorkRow
}

// workers includes the sessions that are known only by a claim or by unlanded work.
func (s *snapshot) workers() map[proto.Address]*worker {
	workers := map[proto.Address]*worker{}
	at := func(address proto.Address) *worker {
		if workers[address] == nil {
			workers[address] = &worker{Session: proto.Session{Runtime: address.Runtime, Session: address.Session}}
		}
		return workers[address]
	}
	for _, session := range s.sessions {
		at(session.Address()).Session = session
	}
	for c := range s.claims.all() {
		w := at(c.Owner())
		w.claims = append(w.claims, c)
	}
	for _, row := range s.work.rows {
		address, _ := proto.ParseAddress(row.Session)
		w := at(address)
		w.work = append(w.work, row)
	}
	return workers
}

func (w *worker) matches(f filter) bool {
	texts := []string{w.Address().String(), w.Host, w.Branch, w.Task}
	for _, c := range w.claims {
		texts = append(append(texts, c.Note), c.Paths...)
	}
	for _, row := range w.work {
		texts = append(texts, row.Branch)
	}
	return f.matches(texts...)
}

// sessionsView keeps sessions in order of address, this runtime's first, so that none
// moves while somebody reads it.
func (s *snapshot) sessionsView(query url.Values) *sessionsView {
	view, f, workers := &sessionsView{Notes: s.work.notes}, filterOf(query), s.workers()
	if !s.has[proto.SubjectSessions] {
		view.Notes = append([]string{lacks("say what sessions work on")}, view.Notes...)
	}
	states := map[string]proto.RuntimeState{}
	for _, row := range s.state.Runtimes {
		states[row.Name] = row.State
	}
	place := func(a proto.Address) string {
		if a.Runtime == s.state.Runtime {
			return ""
		}
		return a.Runtime
	}
	for _, address := range slices.SortedFunc(maps.Keys(workers), func(a, b proto.Address) int {
		return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a.Session, b.Session))
	}) {
		switch w := workers[address]; {
		case len(f) > 0 && !w.matches(f):
		case len(view.Sessions.Items) == shownSessions:
			view.Sessions.More++
		default:
			view.Sessions.Items = append(view.Sessions.Items, s.sessionRow(w, states[address.Runtime]))
		}
	}
	return view
}

func (s *snapshot) sessionRow(w *worker, runtime proto.RuntimeState) sessionRow {
	slices.SortFunc(w.claims, urgentFirst)
	row := sessionRow{
		Address: w.Address().String(), Host: w.Host, Branch: w.Branch, Task: w.Task, LastActive: w.LastActive, Unread: w.Unread,
		Runtime: runtime, Claims: s.claimRows(w.claims, shownOfSession),
	}
	for _, piece := range w.work {
		shown := workRow{Branch: piece.Branch, Paths: someOf(piece.Paths, shownPaths), Notes: piece.Notes}
		for _, other := range piece.Overlaps {
			shown.Overlaps.add(other.Session, shownBlockers)
		}
		row.Work.add(shown, shownOfSession)
	}
	return row
}

// urgentFirst orders a session's claims: contested, waiting, held, lapsed, and then by path.
func urgentFirst(a, b *proto.Claim) int {
	order := []proto.ClaimState{proto.Contested, proto.Waiting, proto.Held, proto.Lapsed}
	return cmp.Or(cmp.Compare(slices.Index(order, a.State), slices.Index(order, b.State)), slices.Compare(a.Paths, b.Paths), cmp.Compare(a.ID, b.ID))
}
