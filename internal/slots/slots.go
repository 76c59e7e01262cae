// Package slots lets at most N sessions hold a name, and serves those who wait in order.
//
// It adds nothing to the protocol. A slot is an exclusive claim of name/#1 to name/#N, so
// package grant keeps the bound, at whatever level was required. A place in the queue is a
// ticket: an advisory claim of name/#queue. A ticket blocks nobody, so a stale or missing
// one can cost fairness and never safety.
//
// It is pure, and writes only by making requests of package grant.
package slots

import (
	"cmp"
	"path"
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/grant"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Pools holds the requests for a slot that are not yet answered, by name.
type Pools struct {
	Grants *grant.Grants
	Rounds *round.Rounds
	Calls  *answer.Calls

	pools []*pool
	// waiting counts the seekers that have a wait.
	waiting int
}

// Start gives up the tickets of the last run, whose requests ended with it. A session's
// touches would otherwise renew them.
func (ps *Pools) Start() {
	for _, record := range slices.Collect(ps.Rounds.Journal.Queued.Claims("")) {
		if isTicket(record) {
			ps.release(record.ID)
		}
	}
}

func (ps *Pools) release(ticket string) {
	call := ps.Calls.Inner(func(proto.Reply, *proto.Error) {}) // If it fails, the ticket expires.
	if err := ps.Grants.Release(call, &proto.ReleaseRequest{Claim: ticket, Require: proto.RequireLocal}); err != nil {
		call.Refuse(err)
	}
}

// Claim takes a request for a slot.
func (ps *Pools) Claim(call *answer.Call, req *proto.ClaimRequest) *proto.Error {
	given, errName := claims.ParseScope(req.Paths[0])
	ticket, errTicket := claims.ParseScope(path.Join(given.String(), proto.TicketName))
	// The slots are below the name, even if it looks like a file's.
	name, _ := claims.ParseScope(path.Dir(ticket.String()) + "/")
	if err := cmp.Or(errName, errTicket); err != nil {
		return proto.FieldErrorf(proto.InvalidRequest, "paths", "%v", err)
	}
	if req.Wait > 0 && ps.waiting >= proto.MaxWaiters {
		return proto.Errorf(proto.Overloaded, "%d requests are waiting for slots; nothing was written, so ask again shortly, or without wait", proto.MaxWaiters)
	}
	at := slices.IndexFunc(ps.pools, func(p *pool) bool { return p.name == name })
	if at < 0 {
		at, ps.pools = len(ps.pools), append(ps.pools, &pool{Pools: ps, name: name, ticket: ticket})
	}
	ps.pools[at].add(call, req)
	return nil
}

// Cancel ends the wait of the requests that a release names by their request id. It returns
// the release that package grant should carry out: that of the ticket, if there is no more.
func (ps *Pools) Cancel(req *proto.ReleaseRequest) *proto.ReleaseRequest {
	release := req
	for _, p := range ps.pools {
		for _, s := range p.seekers {
			if req.Claim != "" || s.req.Session != req.Session || s.req.RequestID != req.RequestID {
				continue
			}
			s.dismissal, p.stale = proto.Errorf(proto.NotHeld, "the request for a slot was withdrawn; ask again"), true
			if s.ticket != nil && !s.asking && s.granted == nil {
				release = &proto.ReleaseRequest{Claim: s.ticket.ID, Require: req.Require, IfWaiting: p.shares(s)}
			}
		}
	}
	return release
}

// Dismiss refuses the requests of a session, or with "" of all, unless the claim that
// one has under way is granted.
func (ps *Pools) Dismiss(session string, refusal *proto.Error) {
	for _, p := range ps.pools {
		for _, s := range p.seekers {
			if session == "" || s.req.Session == session {
				s.dismissal, p.stale = refusal, true
			}
		}
	}
}

// Advance serves the pools in which something has changed, and reports whether there were any.
func (ps *Pools) Advance() (served bool) {
	for _, p := range ps.pools {
		if p.stale || slices.ContainsFunc(p.watched, func(c *claims.Claim) bool { return c.End != nil }) {
			p.serve()
			served = true
		}
	}
	ps.pools = slices.DeleteFunc(ps.pools, func(p *pool) bool { return len(p.seekers) == 0 })
	return served
}
