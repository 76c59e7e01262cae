package node

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/roster"
	rnd "github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// obstacle is what keeps a claim from being granted: another claim, or else a
// reason why this runtime cannot yet know that there is none.
type obstacle struct {
	blocker *claims.Claim
	reason  proto.Inactivity
	// runtimes are those that the reason is about.
	runtimes []string
	// tooCostly says that the search for a blocker was given up.
	tooCostly bool
}

// obstacle returns what is in the way of a claim, or nil. The outcome is that of
// its round, or nil before one.
func (n *Node) obstacle(blocker *claims.Claim, require proto.Require, mode proto.Mode, o *outcome) *obstacle {
	unknown := n.unknown(require, mode, o)
	// The release of a blocker may be among the entries that are on their way.
	if blocker != nil && (unknown == nil || unknown.reason != proto.CatchingUp || !slices.Contains(unknown.runtimes, blocker.Runtime)) {
		return &obstacle{blocker: blocker}
	}
	return unknown
}

// unknown returns why a claim that nothing here blocks may be blocked elsewhere, or nil.
func (n *Node) unknown(require proto.Require, mode proto.Mode, o *outcome) *obstacle {
	if require == proto.RequireLocal {
		return nil
	}
	excludes := mode != proto.Advisory
	linked, _ := n.mesh.Active()
	if excludes && n.joining() && !linked {
		return &obstacle{reason: proto.NotJoined}
	}
	var seen, missing []string
	if o != nil {
		seen = o.seen
	}
	if require == proto.RequireAll {
		if missing = n.away(); o != nil {
			missing = o.unseen
		}
	}
	backlog := rnd.Backlog(n.mesh.Roster(), seen)
	silent := slices.DeleteFunc(slices.Clone(missing), func(name string) bool {
		m := n.mesh.Member(name)
		return n.mesh.Heard(m) && n.now.Mono-n.mesh.Roster().Get(name).Acks.MovedAt < proto.RoundTimeout || n.mesh.Heard(m) && slices.Contains(backlog, name)
	})
	switch {
	case len(silent) > 0:
		return &obstacle{reason: proto.MemberAway, runtimes: silent}
	case excludes && len(backlog) > 0:
		return &obstacle{reason: proto.CatchingUp, runtimes: backlog}
	case len(missing) > 0 || excludes && n.joining():
		return &obstacle{reason: proto.CatchingUp, runtimes: missing}
	}
	return nil
}

// obstacleOf returns what is in the way of a claim that is written, or nil. The
// claims may have grown since it was accepted, so it can still prove too costly.
func (n *Node) obstacleOf(b *bid, ignored func(*claims.Claim) bool, o *outcome) *obstacle {
	var blocker *claims.Claim
	verdict := n.table.Bounded(n.now, func() {
		if blocker = n.table.Blocker(b.claim, ignored); blocker == nil {
			blocker = first(n.perhapsGranted(b.claim, ignored))
		}
	})
	if blocker == nil && verdict != claims.Done {
		return &obstacle{tooCostly: true}
	}
	return n.obstacle(blocker, b.require, b.claim.Terms.Mode, o)
}

// perhapsGranted yields the conflicting claims of forgotten runtimes that never
// saw c. One that reads as a later waiter may have been granted just before its
// runtime died.
func (n *Node) perhapsGranted(c *claims.Claim, ignored func(*claims.Claim) bool) iter.Seq[*claims.Claim] {
	return func(yield func(*claims.Claim) bool) {
		if c.Terms.Place != 0 || !slices.ContainsFunc(n.mesh.Roster().Present(), (*roster.Runtime).MayHoldLeases) {
			return
		}
		for other := range n.table.Blockers(c.Want(), claims.EndOfQueue, ignored) {
			if m := n.mesh.Member(other.Runtime); m != nil && !n.mesh.IsMember(m) && n.mesh.Roster().Get(other.Runtime).Acks.Confirmed < c.Stamp && !yield(other) {
				return
			}
		}
	}
}

// patience returns until when an asker waits for an obstacle to go.
func (n *Node) patience(a asker, o *obstacle) time.Duration {
	switch {
	case o.tooCostly:
		return 0
	case o.reason == proto.CatchingUp:
		return cmp.Or(a.deadline, a.since+proto.CatchUpTimeout)
	case o.reason == proto.NotJoined && n.entrance.neverLinked:
		return n.entrance.linkBy
	case o.reason == proto.NotJoined:
		return max(a.deadline, n.entrance.linkBy)
	}
	return a.deadline
}

// errUnknown refuses a claim for an obstacle that is no other claim.
func (n *Node) errUnknown(o *obstacle, consequence string) (err *proto.Error) {
	switch {
	case o.tooCostly:
		return errTooCostly("paths", consequence)
	case o.reason == proto.MemberAway:
		return n.errNotActive(o.runtimes, consequence)
	case o.reason == proto.NotJoined:
		finding := n.joinFinding()
		err = proto.Errorf(proto.NotActive, "%s, so it cannot know what others hold; %s. %s", finding.Message, consequence, finding.Remedy)
	case len(o.runtimes) == 0:
		err = proto.Errorf(proto.NotActive, "the time ran out before a member had confirmed that this runtime has joined; %s; "+
			"ask again with a longer wait, and see `meshd status` for the progress", consequence)
	default:
		err = proto.Errorf(proto.NotActive, "the time ran out while this runtime and %s were still catching up, and the paths may be held there; %s; "+
			"ask again with a longer wait, and see `meshd status` for the progress", prose.Names(o.runtimes), consequence)
	}
	err.Reason = o.reason
	return err
}

// unconfirmed returns who may hold paths that a round did not show: the members
// that did not confirm it, and forgotten runtimes whose leases are not yet here.
func (n *Node) unconfirmed(o outcome) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.unseen, rnd.Backlog(n.mesh.Roster(), o.seen)))))
}
