package grant

import (
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// contestInterval is the pause between the rounds of the lower claim in a contest.
const contestInterval = 500 * time.Millisecond

// contest is one of our claims that is held along with a conflicting one.
type contest struct{ inRound bool }

// watchContest examines a claim from the end of this step on, until it has no rival.
func (g *Grants) watchContest(c *claims.Claim) {
	if g.contests[c] == nil {
		g.contests[c] = new(contest)
		g.clock.At(g.clock.Mono, func() { g.examine(c) })
	}
}

// examine runs a round for a claim that is outranked. Yielding without one
// could lose to a claim whose release is still on its way.
func (g *Grants) examine(c *claims.Claim) {
	state := g.contests[c]
	if c.End != nil || g.Reader().Rival(c) == nil {
		// If a lapsed rival is renewed, folding that renewal starts the watch again.
		delete(g.contests, c)
		return
	}
	g.clock.At(g.clock.Mono+contestInterval, func() { g.examine(c) })
	rivals := slices.Collect(g.Table.Rivals(c))
	outranked := slices.ContainsFunc(rivals, func(rival *claims.Claim) bool {
		return rival.Outranks(c) && g.peers.Get(rival.Runtime).Heard()
	})
	if !outranked || state.inRound || g.journal.Failure != nil {
		return
	}
	state.inRound = true
	g.emit(c, &proto.Event{Kind: proto.ClaimRenewed})
	g.rounds.Begin(round.Linked, func(o round.Outcome) {
		state.inRound = false
		if c.End == nil {
			g.yield(c, rivals, o)
		}
	})
}

// yield releases c as lost, and reports that it did, if one of the rivals that
// were folded before a round is still held and higher after its owner acked it.
func (g *Grants) yield(c *claims.Claim, rivals []*claims.Claim, o round.Outcome) bool {
	for _, rival := range rivals {
		if rival.Held() && !rival.RanOut(g.clock.Now) && slices.Contains(o.Seen, rival.Runtime) && rival.Outranks(c) {
			g.end(c, ending{reason: proto.ReasonLost, rival: rival})
			return true
		}
	}
	return false
}

// updateSeen records how many runtimes confirmed a renewal, which ranks the claim in a
// later contest. During one the count stays as it is, so that both sides rank alike.
func (g *Grants) updateSeen(c *claims.Claim, level round.Level, o round.Outcome) {
	if c.Lock() {
		return
	}
	seen := len(o.Seen) + 1
	if !level.Asks() {
		// Nobody was asked, so the claim keeps those who could have been.
		seen = min(max(c.Seen, 1), 1+len(g.peers.Names(func(m *roster.Runtime) bool { return !m.Away() })))
	}
	// A member that confirmed may know of a rival that has yet to arrive here. It must
	// not be counted for us against that rival.
	if seen == c.Seen || seen > c.Seen && !g.peers.LevelWith(o.Seen) || g.Reader().Rival(c) != nil {
		return
	}
	g.emit(c, &proto.Event{Kind: proto.ClaimHeld, Seen: seen})
}

// Contested counts our claims that have a rival.
func (g *Grants) Contested() (contested int) {
	for c := range g.contests {
		if c.End == nil && g.Reader().Rival(c) != nil {
			contested++
		}
	}
	return contested
}
