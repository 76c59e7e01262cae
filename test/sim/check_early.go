package sim

import (
	"maps"
	"slices"

	"github.com/meshd/meshd/proto"
)

const earlyKept = "a grant that was answered early is stored, with its fence"

// earlyAnswer is a grant that a process answered before it was stored.
type earlyAnswer struct {
	by    *process
	req   *proto.ClaimRequest
	fence proto.Stamp
	// heads are those that the process had folded when it answered.
	heads map[string]*record
}

// showsEarly reports whether a claim is shown with the grant that p's last stored event stands for.
func (p *process) showsEarly(shown *proto.Claim) bool {
	early := p.heads[p.name].state().early
	return shown.Runtime == p.name && early != nil && early.ID == shown.ID && shown.Fence == early.Stamp+1
}

// checkEarlyAnswer holds such an answer to its promise from now on. The grant is checked when it is stored.
func (w *world) checkEarlyAnswer(p *process, c *call, l *lease, reply *proto.ClaimReply) {
	w.count(earlyGrant, true)
	req, _ := c.asClaim()
	l.answered, l.early = true, &earlyAnswer{p, req, reply.Claim.Fence, maps.Clone(p.heads)}
	runtimes := w.confirmers(p, w.membersIn(c.view), l.writes[0].record, reply.UnseenBy)
	if reply.Claim.State == proto.Held {
		w.ledger.promises = append(w.ledger.promises, &promise{l, l.writes[0].until, append(runtimes, p.name)})
		w.checkPromises()
	}
}

// checkEarlyKept checks that the events after an early answer begin with its grant, even after a crash.
func (w *world) checkEarlyKept(p *process, r *record) {
	marked := r.before.state().early
	if marked == nil || len(r.Events) == 0 {
		return
	}
	l := w.ledger.leases[claimKey{p.name, marked.ID}]
	if l.early == nil || l.excuse != noExcuse {
		return
	}
	grants := func(e *proto.Event) bool {
		return e.ID == l.id && e.Kind == proto.ClaimHeld && e.Stamp == l.early.fence
	}
	if !slices.ContainsFunc(r.Events, grants) {
		w.fail(earlyKept, "%s answered %s with fence %d, and goes on with %s", p.label, l.id, l.early.fence, r.Summary())
	}
	if w.count(earlyRestored, l.early.by != p); l.early.by == p && l.grant != nil {
		w.checkAsked(p, l.early.req, l)
	}
	l.early = nil
}

// checkFenceAboveFolded checks, at any level, that a grant's fence is above those of the
// same paths that its runtime had folded. An early answer has its fence from before the round.
func (w *world) checkFenceAboveFolded(p *process, l, earlier *lease) {
	head := p.foldedBefore(earlier.runtime, l.decided)
	if l.early != nil && l.early.by == p {
		head = l.early.heads[earlier.runtime]
	}
	if earlier.excuse == noExcuse && head != nil && head.Epoch == earlier.grant.Epoch && head.Seq >= earlier.grant.Seq && earlier.conflicts(l) && earlier.fence >= l.fence {
		w.fail("a fence is above those that were folded", "%s has fence %d, and %s had folded %d", l.id, l.fence, p.label, earlier.fence)
	}
}
