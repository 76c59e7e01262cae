package grant

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

// obstacle is what keeps a claim from being granted: another claim, a gap in what is
// known of the others, or too few voters. With none, the search for a blocker was too costly.
type obstacle struct {
	blocker *claims.Claim
	gap     *round.Gap
	short   *voters.Shortfall
	// racing says that the blocker is a later attempt at a lock. It is about to be
	// granted or to give way, so even a request without wait waits to see which.
	racing bool
}

// obstacle returns what is in a bid's way, or nil. The outcome is that of its round,
// or nil before one. The claims may have grown since the bid was accepted, so the
// search can still prove too costly.
func (g *Grants) obstacle(b *bid, ignored func(*claims.Claim) bool, o *round.Outcome) *obstacle {
	var blocker *claims.Claim
	verdict := g.Table.Bounded(g.clock.Now, func() {
		if blocker = g.Table.Blocker(b.claim, ignored); blocker == nil {
			blocker = first(g.perhapsGranted(b.claim, ignored))
		}
	})
	if blocker == nil && verdict != claims.Done {
		return &obstacle{}
	}
	in := g.weigh(b, blocker, b.claim.Terms.Mode, o)
	if in != nil && in.blocker != nil {
		in.racing = blocker.Reserve != 0 && claims.CompareQueue(blocker, b.claim) > 0
	}
	return in
}

// weigh returns the obstacle to report, or nil. That is the blocker, if there is one,
// unless its release may be among the entries that are on their way, or with voters
// that cannot be reached.
func (g *Grants) weigh(b *bid, blocker *claims.Claim, mode proto.Mode, o *round.Outcome) *obstacle {
	var short *voters.Shortfall
	if b.lock && b.state != inRound {
		short = g.locks.voters.Shortfall()
	}
	gap := g.rounds.Gap(b.level(), mode != proto.Advisory, o)
	if gap == nil && short != nil && !g.locks.voters.Exist() {
		// The voters may be named in entries that are on their way.
		gap = g.rounds.Gap(round.Linked, true, nil)
	}
	if gap != nil && gap.Reason == proto.NotJoined && short != nil && g.peers.Linked {
		// A job that lacks the voters is told so as any runtime is.
		gap = nil
	}
	switch {
	case gap != nil && (blocker == nil || slices.Contains(gap.Backlog, blocker.Runtime)):
		return &obstacle{gap: gap}
	case gap == nil && short != nil:
		return &obstacle{short: short}
	case blocker != nil:
		return &obstacle{blocker: blocker}
	}
	return nil
}

// perhapsGranted yields the conflicting claims that read as later waiters, and may have
// been granted: attempts at locks, and those of forgotten runtimes that never saw c.
func (g *Grants) perhapsGranted(c *claims.Claim, ignored func(*claims.Claim) bool) iter.Seq[*claims.Claim] {
	return func(yield func(*claims.Claim) bool) {
		if !g.locks.voters.Exist() && !slices.ContainsFunc(g.peers.Present(), (*roster.Runtime).MayHoldLeases) {
			return
		}
		stamp := c.Stamp
		if c.Terms.Place == claims.PlaceOfPart {
			// For part of a held claim, it is enough that they saw that claim.
			part, _ := claims.ParseScope(c.Terms.Paths[0])
			stamp = 0
			for _, whole := range g.OfSession(c.Terms.Session) {
				if whole.Held() && g.Table.Overlaps(whole, part) {
					stamp = max(stamp, whole.Stamp)
				}
			}
			stamp = cmp.Or(stamp, c.Stamp)
		}
		for other := range g.Table.Blockers(c.Want(), claims.EndOfQueue, ignored) {
			r := g.peers.Get(other.Runtime)
			if (other.Lock() || r != nil && !r.IsMember() && r.Acks.Confirmed < stamp) && !yield(other) {
				return
			}
		}
	}
}

// patience returns until when an asker waits for an obstacle to go.
func (g *Grants) patience(a asker, in *obstacle) time.Duration {
	switch {
	case in.racing:
		return max(a.deadline, a.since+2*proto.RoundTimeout)
	case in.blocker != nil:
		return a.deadline
	case in.short != nil:
		return g.locks.voters.Patience(in.short, a.since, a.deadline)
	case in.gap != nil:
		return g.rounds.Patience(in.gap, a.since, a.deadline)
	}
	return 0
}

func (g *Grants) refusal(b *bid, in *obstacle, ignored func(*claims.Claim) bool) *proto.Error {
	switch waited := b.lastDeadline() != 0; {
	case in.gap != nil || in.short != nil:
		return g.errInactive(in, "the claim is not granted")
	case in.blocker == nil:
		return errTooCostly("paths", "the claim is withdrawn")
	case !in.blocker.Held() && claims.CompareQueue(in.blocker, b.claim) > 0:
		return g.errConflict(g.perhapsGranted(b.claim, ignored), waited)
	default:
		return g.errConflict(g.Table.BlockersOf(b.claim, ignored), waited)
	}
}

// errInactive explains an obstacle that is a gap or too few voters.
func (g *Grants) errInactive(in *obstacle, consequence string) *proto.Error {
	if in.short != nil {
		return in.short.Refusal(consequence)
	}
	return g.rounds.Refusal(in.gap, consequence)
}
