package grant

import (
	"github.com/meshd/meshd/proto"
)

// Voids breaks the claims of forgotten runtimes, which cannot act on a break.
//
// A void ends no claim, since only an owner can. It makes one lease overdue, so a round still
// respects the claim if its owner answers. Every runtime repeats a void in its own state until
// that lease is over, so it outlives its author's journal, and reaches whoever fetches the claim.
// An owner that returns and folds it ends the claim as broken.
type Voids struct{ grants *Grants }

// Void breaks a live claim of a runtime that is no member.
func (vs *Voids) Void(req *proto.BreakRequest, runtime string, record *proto.ClaimRecord) *proto.Error {
	g := vs.grants
	c, ends := g.Table.Get(runtime, record.ID), record.Expires().Time().Format(timeFormat)
	switch {
	case !g.peers.Get(runtime).Forgotten():
		return proto.Errorf(proto.NotHeld, "runtime %s has left, which released claim %s, and that has yet to arrive here; `meshd status --all` shows what is missing", runtime, c.ID)
	case g.Overdue(c):
		return proto.Errorf(proto.NotHeld, "claim %s has lapsed already, and keeps nobody out; claim the paths", c.ID)
	case c.Lock():
		return proto.Errorf(proto.NotActive, "runtime %s is forgotten, and only it could end claim %s early, since that is a lock; "+
			"it lapses at %s, so queue with `meshd claim --wait`", runtime, c.ID, ends)
	case !req.Now:
		return proto.FieldErrorf(proto.InvalidRequest, "now", "runtime %s is forgotten and renews nothing, so claim %s lapses at %s; %s", runtime, c.ID, ends, proto.WayOut(c.ID))
	case !vs.room():
		return proto.Errorf(proto.Overloaded, "%d claims of forgotten runtimes are broken, the most there may be until their leases end; "+
			"start a new runtime under the name %s, which ends all of its claims", proto.MaxVoids, runtime)
	}
	g.rounds.Rejoin()
	by := proto.Address{Runtime: g.peers.Self, Session: req.Session}
	g.journal.Emit(&proto.Event{
		Kind: proto.ClaimVoided, ID: c.ID, Terms: &proto.Terms{Session: req.Session, Paths: c.Terms.Paths, Mode: c.Terms.Mode},
		Void: &proto.Void{Claim: c.ID, Holder: owner(c), Until: c.Expires(), By: by, Reason: req.Reason},
	})
	return nil
}

func (vs *Voids) room() bool {
	count := 0
	for v := range vs.grants.journal.Queued.Voids() {
		if !v.Spent(vs.grants.clock.Wall) {
			count++
		}
	}
	return count < proto.MaxVoids
}

// Folded takes a stored void of any journal. It may be called again for the same one.
func (vs *Voids) Folded(v *proto.Void) {
	g := vs.grants
	if v.Holder.Runtime == g.peers.Self {
		g.Break(v.By, &proto.Break{Claim: v.Claim, Reason: v.Reason, Now: true})
		return
	}
	if v.Spent(g.clock.Wall) {
		return
	}
	if c := g.Table.Void(v, g.clock.Now); c != nil {
		g.wakeBehind(c)
	}
	// Any entry would make a runtime that has left a member again.
	if own := g.journal.Queued.Void(v.Claim); (own == nil || own.Until < v.Until) && !g.journal.Queued.Header().Left && vs.room() {
		g.journal.Emit(&proto.Event{Kind: proto.ClaimVoided, ID: v.Claim, Void: v})
	}
}
