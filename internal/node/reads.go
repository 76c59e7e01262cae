package node

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/grant"
	"github.com/meshd/meshd/proto"
)

func (n *Node) get(req *proto.GetRequest) (proto.Reply, *proto.Error) {
	runtime, record := n.config.Name, n.journal.Stored.Claim(req.Claim)
	if record == nil {
		runtime, record = n.findForeign(req.Claim)
	}
	if record == nil {
		return nil, grant.ErrNoClaim(req.Claim)
	}
	return &proto.GetReply{Claim: n.grants.Reader().Show(runtime, record)}, nil
}

// findForeign returns another runtime's claim. A copied data directory can leave
// one id in two journals, and then the live claim is the one that matters.
func (n *Node) findForeign(id string) (runtime string, found *proto.ClaimRecord) {
	for _, name := range slices.Sorted(maps.Keys(n.replicas)) {
		if record := n.replicas[name].Claim(id); record != nil && (found == nil || found.End != nil && record.End == nil) {
			runtime, found = name, record
		}
	}
	return runtime, found
}

func (n *Node) check(req *proto.CheckRequest) (proto.Reply, *proto.Error) {
	want, err := claims.NewWant(proto.Address{Runtime: n.config.Name, Session: req.Session}, req.Paths, req.Mode)
	if err != nil {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "paths", "%v", err)
	}
	reader, room := n.grants.Reader(), answer.Page{Rows: grant.MaxConflicts}
	reply := &proto.CheckReply{Unsure: n.rounds.Unsure()}
	if err := n.grants.Search("paths", len(req.Paths), func() {
		conflicts := n.grants.InTheWay(reader.Conflicts(want), (*claims.Claim).Stored, &room)
		// Those who wait for a claim that the session holds are not in its way.
		if len(conflicts) > 0 && conflicts[0].State == proto.Waiting && n.grants.Table.HoldsWhole(want) {
			conflicts = conflicts[:0]
		}
		reply.Free, reply.Conflicts = len(conflicts) == 0, conflicts
		reply.Advisories = n.grants.InTheWay(reader.Advisories(want), (*claims.Claim).Stored, &room)
	}); err != nil {
		return nil, err
	}
	return reply, nil
}

func (n *Node) meshState(req *proto.StateRequest) (proto.Reply, *proto.Error) {
	reply := &proto.StateReply{
		Runtime: n.config.Name, Mesh: n.config.Mesh.String(), Digest: n.digest(),
		Runtimes: n.runtimes(), Links: []proto.Link{}, Claims: []proto.Claim{},
	}
	reply.Active, reply.Reason = n.peers.Active()
	n.access.Describe(reply)
	var err *proto.Error
	if cut := n.grants.Search("path", 1, func() { err = n.fillPage(reply, req) }); cut != nil || err != nil {
		return nil, cmp.Or(err, cut)
	}
	return reply, nil
}

func (n *Node) fillPage(reply *proto.StateReply, req *proto.StateRequest) *proto.Error {
	listed, err := n.listClaims(req)
	if err != nil {
		return err
	}
	reader, room := n.grants.Reader(), answer.Page{Rows: req.Limit}
	for c := range listed {
		if !room.Take(c.Stored().Weight()) {
			last := reply.Claims[len(reply.Claims)-1]
			reply.Next = last.Runtime + "/" + last.ID
			break
		}
		reply.Claims = append(reply.Claims, reader.Show(c.Runtime, c.Stored()))
	}
	return nil
}

// listClaims yields the stored claims that a request asks for, in order of
// runtime and id, from whichever index leads to them most directly.
func (n *Node) listClaims(req *proto.StateRequest) (iter.Seq[*claims.Claim], *proto.Error) {
	afterRuntime, afterID, _ := strings.Cut(req.Cursor, "/")
	if req.Cursor != "" && (!proto.ValidRuntime(afterRuntime) || afterID == "") {
		return nil, answer.ErrCursor()
	}
	if err := n.knows(req.Runtime); err != nil {
		return nil, err
	}
	scope, err := claims.ParseScope(cmp.Or(req.Path, "."))
	if err != nil {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "path", "%v", err)
	}
	owner, _ := proto.ParseAddress(req.Session)
	order := func(c *claims.Claim, runtime, id string) int {
		return cmp.Or(cmp.Compare(c.Runtime, runtime), cmp.Compare(c.ID, id))
	}
	var candidates iter.Seq[*claims.Claim]
	switch onPath, few := n.fewOverlapping(scope); {
	case few:
		slices.SortFunc(onPath, func(a, b *claims.Claim) int { return order(a, b.Runtime, b.ID) })
		candidates = slices.Values(onPath)
	case owner.Session != "":
		candidates = n.grants.Table.OfSession(owner.Session, afterRuntime, afterID)
	default:
		candidates = n.claimsAfter(req.Runtime, afterRuntime, afterID)
	}
	matches := func(filter, value string) bool { return filter == "" || filter == value }
	return func(yield func(*claims.Claim) bool) {
		for c := range candidates {
			wanted := matches(req.Runtime, c.Runtime) && matches(owner.Runtime, c.Runtime) && matches(owner.Session, c.Terms.Session)
			if wanted && c.Stored() != nil && order(c, afterRuntime, afterID) > 0 && (req.Path == "" || n.grants.Table.Overlaps(c, scope)) && !yield(c) {
				return
			}
		}
	}, nil
}

// knows refuses a filter by a runtime that is not known.
func (n *Node) knows(runtime string) (err *proto.Error) {
	if runtime != "" && runtime != n.config.Name {
		_, err = n.peers.Find(runtime)
	}
	return err
}

// fewOverlapping returns the claims on a scope, unless they are so many that
// sorting them for each page would cost more than walking on from the cursor.
func (n *Node) fewOverlapping(scope claims.Scope) (found []*claims.Claim, few bool) {
	if scope.String() == "." {
		return nil, false
	}
	for c := range n.grants.Table.Overlapping(scope) {
		if found = append(found, c); len(found) > grant.MaxConsidered {
			return nil, false
		}
	}
	return found, true
}

// claimsAfter yields the stored claims beyond a cursor, of one runtime or of all.
func (n *Node) claimsAfter(only, afterRuntime, afterID string) iter.Seq[*claims.Claim] {
	return func(yield func(*claims.Claim) bool) {
		for _, runtime := range n.journals() {
			if runtime < afterRuntime || only != "" && runtime != only {
				continue
			}
			from := ""
			if runtime == afterRuntime {
				from = afterID
			}
			for record := range n.state(runtime).Claims(from) {
				if !yield(n.grants.Table.Get(runtime, record.ID)) {
					return
				}
			}
		}
	}
}

// journals returns the runtimes whose journals are stored here, in order of name.
func (n *Node) journals() []string {
	names := append(slices.Collect(maps.Keys(n.replicas)), n.config.Name)
	slices.Sort(names)
	return names
}

// digest leaves out the runtimes that departed, whose replicas each runtime
// deletes in its own time.
func (n *Node) digest() string {
	return fold.Digest(func(yield func(string, *fold.State) bool) {
		for _, runtime := range n.journals() {
			state, r := n.state(runtime), n.peers.Get(runtime)
			if !state.Header().Left && (r == nil || r.Departure == nil) && !yield(runtime, state) {
				return
			}
		}
	})
}

func (n *Node) runtimes() []proto.Runtime {
	rows := []proto.Runtime{{Name: n.config.Name, State: proto.StateSelf, Version: n.config.Version, Epoch: n.journal.Head.Epoch, Seq: n.journal.Head.Seq}}
	for _, m := range n.tracker.Runtimes() {
		rows = append(rows, n.tracker.Status(m))
	}
	for i := range rows {
		if state := n.state(rows[i].Name); state != nil {
			rows[i].Claims, rows[i].Unacknowledged = state.CountClaims(), state.CountMessages()
		}
	}
	return rows
}

func (n *Node) sessions(req *proto.SessionsRequest) (proto.Reply, *proto.Error) {
	afterRuntime, afterSession, _ := strings.Cut(req.Cursor, "/")
	if req.Cursor != "" && (!proto.ValidRuntime(afterRuntime) || !proto.ValidSession(afterSession)) {
		return nil, answer.ErrCursor()
	}
	if err := n.knows(req.Runtime); err != nil {
		return nil, err
	}
	reply, room := &proto.SessionsReply{Sessions: []proto.Session{}}, answer.Page{Rows: req.Limit}
	unread := n.unread()
	for _, runtime := range n.journals() {
		if runtime < afterRuntime || req.Runtime != "" && runtime != req.Runtime {
			continue
		}
		rows := n.sessionsOf(runtime)
		for _, name := range slices.Sorted(maps.Keys(rows)) {
			switch row := rows[name]; {
			case runtime == afterRuntime && name <= afterSession:
			case room.Take(len(row.Host) + len(row.Branch) + len(row.Task) + proto.MaxSessionName):
				row.Unread = unread[row.Address()]
				reply.Sessions = append(reply.Sessions, *row)
			default:
				reply.Next = reply.Sessions[len(reply.Sessions)-1].Address().String()
				return reply, nil
			}
		}
	}
	return reply, nil
}

// unread counts, for each session of the mesh, the messages that it has not acknowledged.
func (n *Node) unread() map[proto.Address]int {
	counts := map[proto.Address]int{}
	for _, sender := range n.journals() {
		for message := range n.state(sender).Messages() {
			to := message.Letter.To
			if recipient := n.state(to.Runtime); recipient != nil && !recipient.Acked(message.ID) {
				counts[to]++
			}
		}
	}
	return counts
}

// sessionsOf returns a runtime's sessions by name. Those of a departed runtime are not
// open, since nothing can be sent to them.
func (n *Node) sessionsOf(runtime string) map[string]*proto.Session {
	rows, state, reader := map[string]*proto.Session{}, n.state(runtime), n.grants.Reader()
	row := func(name string, at proto.Micros) *proto.Session {
		if rows[name] == nil {
			rows[name] = &proto.Session{Runtime: runtime, Session: name}
		}
		if at != 0 && at.Time().After(rows[name].LastActive) {
			rows[name].LastActive = at.Time()
		}
		return rows[name]
	}
	for c := range n.claimsAfter(runtime, "", "") {
		if !reader.Lapsed(c) {
			row(c.Terms.Session, c.Stored().At).Claims++
		}
	}
	member := runtime == n.config.Name || n.peers.Get(runtime).IsMember()
	for open := range state.Sessions() {
		if !member && rows[open.Name] == nil {
			continue
		}
		s := row(open.Name, open.TouchedAt)
		if s.Open = member; open.Worker != nil {
			s.Host, s.Branch, s.Task = open.Worker.Host, open.Worker.Branch, open.Worker.Task
		}
	}
	return rows
}
