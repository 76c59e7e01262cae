// Package grant owns the life of this runtime's claims.
//
//   - acquire.go takes a request for paths.
//   - bid.go has the states of a claim that is not yet granted, and every move between them.
//   - early.go and turn.go spare one a sync, and a round.
//   - obstacle.go says what keeps one from being granted.
//   - lease.go renews, releases and expires those that are held.
//   - contest.go gives one up that conflicts with a higher claim of another runtime.
//   - break.go stops the renewals of one at the request of any member.
//   - cutoff.go ends those that an ephemeral runtime must not keep once it may be forgotten.
//   - void.go breaks the claim of a runtime that is forgotten.
//   - offer.go and accept.go hand one over to another session.
//   - lock.go adds the rules for a claim that most voters must confirm.
//
// It is pure. Package claims judges conflicts and ranks, and package round says who
// has seen what.
package grant

import (
	"iter"
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// Grants holds this runtime's claims, among those of all the others.
type Grants struct {
	// Table has the live claims of every runtime.
	Table *claims.Table
	// Notify tells a session of something that it did not ask for.
	Notify func(session string, notice *proto.Notice, text string)
	// FindForeign returns another runtime's claim, live or ended, or nil.
	FindForeign func(id string) (runtime string, record *proto.ClaimRecord)

	Offers      Offers
	Acceptances Acceptances
	Voids       Voids
	Early       EarlyGrants
	Turns       Turns

	clock   *clock.Clock
	journal *writer.Writer
	peers   *roster.Roster
	rounds  *round.Rounds

	queue    queue
	locks    locks
	contests map[*claims.Claim]*contest
	stopping bool
}

// New returns the grants of a runtime without claims.
func New(rounds *round.Rounds, voters *voters.Voters) *Grants {
	g := &Grants{
		Table: claims.NewTable(rounds.Peers.Self), clock: rounds.Clock, journal: rounds.Journal, peers: rounds.Peers, rounds: rounds,
		queue: queue{bids: map[*claims.Claim]*bid{}, parked: map[*claims.Claim][]*bid{}}, contests: map[*claims.Claim]*contest{},
	}
	g.locks = locks{grants: g, voters: voters, renewals: map[*claims.Claim][]*renewal{}}
	g.Offers, g.Acceptances, g.Voids = Offers{grants: g, open: map[*claims.Claim]*offer{}}, Acceptances{g}, Voids{g}
	g.Early, g.Turns = EarlyGrants{grants: g}, Turns{grants: g}
	voters.Changed = func(set *proto.VoterSet) {
		g.Table.Protect(set.Protect)
		g.WakeAll()
	}
	return g
}

// Reader shows claims as they stand now.
func (g *Grants) Reader() claims.Reader {
	return claims.Reader{Table: g.Table, Now: g.clock.Now, Absent: g.peers.Absent}
}

// Overdue reports whether another runtime should have released c by now.
func (g *Grants) Overdue(c *claims.Claim) bool { return g.Table.Overdue(c, g.clock.Now) }

// ignoring returns the claims that a round may pass over: those that are overdue at a time,
// and whose owner did not confirm it. One that did would have said that they expired.
func (g *Grants) ignoring(o round.Outcome, at proto.Now) func(*claims.Claim) bool {
	return func(c *claims.Claim) bool { return g.Table.Overdue(c, at) && !slices.Contains(o.Seen, c.Runtime) }
}

// ForeignChanged tells those of our claims that c, which may be nil, bears on.
func (g *Grants) ForeignChanged(c *claims.Claim) {
	if c == nil {
		return
	}
	g.wakeBehind(c)
	g.Offers.noticeAcceptance(c, 0)
	if c.Held() {
		for rival := range g.Table.Rivals(c) {
			if rival.Runtime == g.peers.Self {
				g.watchContest(rival)
			}
		}
	}
}

// emit queues an event about one of our live claims.
func (g *Grants) emit(c *claims.Claim, e *proto.Event) {
	assert.That(c.Runtime == g.peers.Self && c.End == nil, "only a claim's owner writes about it, and only until it ends")
	terms := c.Terms
	e.ID, e.Session = c.ID, terms.Session
	g.Table.Queued(g.journal.Emit(e), g.clock.Now)
	assert.That(c.Terms.Session == terms.Session && c.Terms.Mode == terms.Mode && len(c.Terms.Paths) == len(terms.Paths),
		"a claim's terms do not change under its index")
}

func owner(c *claims.Claim) proto.Address {
	return proto.Address{Runtime: c.Runtime, Session: c.Terms.Session}
}

func first[T any](values iter.Seq[*T]) *T {
	for v := range values {
		return v
	}
	return nil
}
