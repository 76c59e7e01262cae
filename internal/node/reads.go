package node

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

const (
	// maxConflicts is how many claims in the way an answer shows. They are
	// chosen from the first maxConsidered that are found.
	maxConflicts  = 100
	maxConsidered = 2 * proto.MaxWaiters
)

// page is the room that is left in a reply.
type page struct{ rows, bytes int }

// take reports whether another row fits. The first always does.
func (p *page) take(weight int) bool {
	if p.rows == 0 || p.bytes > 0 && p.bytes+weight > proto.MaxPageBytes {
		return false
	}
	p.rows, p.bytes = p.rows-1, p.bytes+weight
	return true
}

func errCursor() *proto.Error {
	return proto.FieldErrorf(proto.InvalidRequest, "cursor", "is not one of this operation's; give the `next` of its last reply, or none")
}

func first[T any](values iter.Seq[*T]) *T {
	for v := range values {
		return v
	}
	return nil
}

func (n *Node) get(req *proto.GetRequest) (proto.Reply, *proto.Error) {
	runtime, record := n.config.Name, n.own.stored.Claim(req.Claim)
	if record == nil {
		runtime, record = n.findForeign(req.Claim)
	}
	if record == nil {
		return nil, errNoClaim(req.Claim)
	}
	return &proto.GetReply{Claim: n.reader().Show(runtime, record)}, nil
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
	reader, room := n.reader(), page{rows: maxConflicts}
	reply := new(proto.CheckReply)
	if err := n.search("paths", len(req.Paths), func() {
		conflicts := n.showInTheWay(reader.Conflicts(want), (*claims.Claim).Stored, &room)
		// Those who wait for a claim that the session holds are not in its way.
		if len(conflicts) > 0 && conflicts[0].State == proto.Waiting && n.table.HoldsWhole(want) {
			conflicts = conflicts[:0]
		}
		reply.Free, reply.Conflicts = len(conflicts) == 0, conflicts
		reply.Advisories = n.showInTheWay(reader.Advisories(want), (*claims.Claim).Stored, &room)
	}); err != nil {
		return nil, err
	}
	return reply, nil
}

// showInTheWay shows some claims as of their records: holders first, and then
// waiters in their order.
func (n *Node) showInTheWay(found iter.Seq[*claims.Claim], record func(*claims.Claim) *proto.ClaimRecord, room *page) []proto.Claim {
	var holders, waiters []*claims.Claim
	for c := range found {
		if record(c).Held() {
			holders = append(holders, c)
		} else {
			waiters = append(waiters, c)
		}
		if len(holders) == maxConflicts || len(waiters) == maxConsidered {
			break
		}
	}
	slices.SortFunc(holders, claims.CompareQueue)
	slices.SortFunc(waiters, claims.CompareQueue)
	shown, reader := []proto.Claim{}, n.reader()
	for _, c := range append(holders, waiters...) {
		if !room.take(record(c).Weight()) {
			break
		}
		shown = append(shown, reader.Show(c.Runtime, record(c)))
	}
	return shown
}

// errConflict refuses a claim. It may show events that are only queued, so it is
// given out once they are stored.
func (n *Node) errConflict(blockers iter.Seq[*claims.Claim], waited bool) *proto.Error {
	var conflicts []proto.Claim
	// One claim in the way is reason enough, so the search need not come to its end.
	n.table.Bounded(n.now, func() {
		conflicts = n.showInTheWay(blockers, func(c *claims.Claim) *proto.ClaimRecord { return c.ClaimRecord }, &page{rows: maxConflicts})
	})
	if len(conflicts) == 0 {
		return errTooCostly("paths", "nothing is claimed")
	}
	c := conflicts[0]
	message := fmt.Sprintf("%s holds %s until %s", c.Owner(), describePaths(c.Paths), c.ExpiresAt.Format("2006-01-02 15:04:05 UTC"))
	if c.State == proto.Waiting {
		message = fmt.Sprintf("%s asked for %s first", c.Owner(), describePaths(c.Paths))
	}
	if c.Note != "" {
		message += fmt.Sprintf(" (%.200q)", c.Note)
	}
	if len(conflicts) > 1 {
		message += ", and more claims are in the way"
	}
	next := "queue with wait"
	if waited {
		message, next = "the wait is over and "+message, "wait longer"
	}
	switch m := n.mesh.Member(c.Runtime); {
	case m != nil && !n.mesh.IsMember(m):
		next = "its runtime has departed, so the claim lapses with its lease; " + next + ", or work on other paths"
	default:
		next += ", work on other paths, or send " + c.Owner().String() + " a message"
	}
	err := proto.Errorf(proto.ClaimConflict, "%s; %s", message, next)
	err.Conflicts = conflicts
	return err
}

// describePaths names a claim's paths in a sentence.
func describePaths(paths []string) string {
	switch len(paths) {
	case 0:
		return "no path"
	case 1:
		return fmt.Sprintf("%.200q", paths[0])
	}
	return fmt.Sprintf("%.200q and %d more", paths[0], len(paths)-1)
}

func (n *Node) meshState(req *proto.StateRequest) (proto.Reply, *proto.Error) {
	reply := &proto.StateReply{
		Runtime: n.config.Name, Mesh: n.config.Mesh.String(), Digest: n.digest(),
		Runtimes: n.runtimes(), Links: []proto.Link{}, Claims: []proto.Claim{},
	}
	reply.Active, reply.Reason = n.mesh.Active()
	var err *proto.Error
	if cut := n.search("path", 1, func() { err = n.fillPage(reply, req) }); cut != nil || err != nil {
		return nil, cmp.Or(err, cut)
	}
	return reply, nil
}

func (n *Node) fillPage(reply *proto.StateReply, req *proto.StateRequest) *proto.Error {
	listed, err := n.listClaims(req)
	if err != nil {
		return err
	}
	reader, room := n.reader(), page{rows: req.Limit}
	for c := range listed {
		if !room.take(c.Stored().Weight()) {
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
		return nil, errCursor()
	}
	if req.Runtime != "" && req.Runtime != n.config.Name && n.mesh.Member(req.Runtime) == nil {
		return nil, errNoRuntime(req.Runtime)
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
		candidates = n.table.OfSession(owner.Session, afterRuntime, afterID)
	default:
		candidates = n.claimsAfter(req.Runtime, afterRuntime, afterID)
	}
	matches := func(filter, value string) bool { return filter == "" || filter == value }
	return func(yield func(*claims.Claim) bool) {
		for c := range candidates {
			wanted := matches(req.Runtime, c.Runtime) && matches(owner.Runtime, c.Runtime) && matches(owner.Session, c.Terms.Session)
			if wanted && c.Stored() != nil && order(c, afterRuntime, afterID) > 0 && (req.Path == "" || n.table.Overlaps(c, scope)) && !yield(c) {
				return
			}
		}
	}, nil
}

// fewOverlapping returns the claims on a scope, unless they are so many that
// sorting them for each page would cost more than walking on from the cursor.
func (n *Node) fewOverlapping(scope claims.Scope) (found []*claims.Claim, few bool) {
	if scope.String() == "." {
		return nil, false
	}
	for c := range n.table.Overlapping(scope) {
		if found = append(found, c); len(found) > maxConsidered {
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
				if !yield(n.table.Get(runtime, record.ID)) {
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
			state, m := n.state(runtime), n.mesh.Member(runtime)
			if !state.Header().Left && (m == nil || m.Departure() == nil) && !yield(runtime, state) {
				return
			}
		}
	})
}

func (n *Node) runtimes() []proto.Runtime {
	rows := []proto.Runtime{{Name: n.config.Name, State: proto.StateSelf, Version: n.config.Version, Epoch: n.own.head.Epoch, Seq: n.own.head.Seq}}
	for _, m := range n.mesh.Runtimes() {
		rows = append(rows, n.mesh.Status(m))
	}
	for i := range rows {
		if state := n.state(rows[i].Name); state != nil {
			rows[i].Claims, rows[i].Unacknowledged = state.CountClaims(), state.CountMessages()
		}
	}
	return rows
}
