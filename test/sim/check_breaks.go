package sim

import "github.com/meshd/meshd/proto"

// checkBreaks checks that a broken claim gets no new lease, and that a runtime has acted
// on a break by the time that its session acknowledges it. It follows voids too.
func (w *world) checkBreaks(p *process, r *record) {
	before := r.before.state()
	for _, e := range r.Events {
		switch sent := w.ledger.sent[e.ID]; {
		case e.Kind == proto.ClaimRenewed && e.TTL > 0 && before.claims[e.ID].broken:
			w.fail(promiseBreak, "%s renews %s, which is broken", p.label, e.ID)
		case e.Kind == proto.ClaimVoided:
			w.checkVoid(p, e.Void)
		case e.Kind == proto.MessageAcked && sent != nil:
			if m, kept := sent.book.messages[e.ID]; kept && m.Break != nil {
				if c, live := r.book.claims[m.Break.Claim]; live && (m.Break.Now || !c.broken) {
					w.fail(promiseBreak, "%s acknowledges the break of %s, and has not acted on it", p.label, m.Break.Claim)
				}
			}
		}
	}
	// A new epoch's checkpoint takes the place of the events that were queued.
	if r.Part != nil {
		for _, v := range r.Part.Voids {
			w.checkVoid(p, v)
		}
	}
}

// checkVoid checks that only a forgotten runtime's claim is voided.
func (w *world) checkVoid(p *process, v *proto.Void) {
	l := w.ledger.leases[claimKey{v.Holder.Runtime, v.Claim}]
	if l == nil || !w.ledger.forgotten[l.runtime] {
		w.fail(promiseBreak, "%s voids %s of %s, which was never forgotten", p.label, v.Claim, v.Holder)
	}
	if !l.voided {
		l.voided, l.voidedAt = true, w.now
	}
}
