package node

import (
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/proto"
)

func (n *Node) sessions(req *proto.SessionsRequest) (proto.Reply, *proto.Error) {
	afterRuntime, afterSession, _ := strings.Cut(req.Cursor, "/")
	if req.Cursor != "" && (!proto.ValidRuntime(afterRuntime) || !proto.ValidSession(afterSession)) {
		return nil, answer.ErrCursor()
	}
	if err := n.knows(req.Runtime); err != nil {
		return nil, err
	}
	reply, room := &proto.SessionsReply{Sessions: []proto.Session{}}, answer.Page{Rows: req.Limit}
	for _, runtime := range n.journals() {
		if runtime < afterRuntime || req.Runtime != "" && runtime != req.Runtime {
			continue
		}
		rows := n.sessionsOf(runtime)
		for _, name := range slices.Sorted(maps.Keys(rows)) {
			switch row := rows[name]; {
			case runtime == afterRuntime && name <= afterSession:
			case room.Take(len(row.Host) + len(row.Branch) + len(row.Task) + proto.MaxSessionName):
				reply.Sessions = append(reply.Sessions, *row)
			default:
				reply.Next = reply.Sessions[len(reply.Sessions)-1].Address().String()
				return reply, nil
			}
		}
	}
	return reply, nil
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

func (n *Node) closeIdleSessions() {
	n.clock.At(n.clock.Mono+proto.IdleSessionAfter/100, n.closeIdleSessions)
	n.post.CloseIdle(func(session string) bool { return len(n.grants.OfSession(session)) > 0 })
}
