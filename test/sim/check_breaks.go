package sim

import "github.com/meshd/meshd/proto"

// checkBreaks checks that a broken claim gets no new lease, and that a runtime has acted
// on a break by the time that its session acknowledges it.
func (w *world) checkBreaks(p *process, r *record) {
	before := r.before.state()
	for _, e := range r.Events {
		switch sent := w.ledger.sent[e.ID]; {
		case e.Kind == proto.ClaimRenewed && e.TTL > 0 && before.claims[e.ID].broken:
			w.fail(promiseBreak, "%s renews %s, which is broken", p.label, e.ID)
		case e.Kind == proto.MessageAcked && sent != nil:
			if m, kept := sent.book.messages[e.ID]; kept && m.Break != nil {
				if c, live := r.book.claims[m.Break.Claim]; live && (m.Break.Now || !c.broken) {
					w.fail(promiseBreak, "%s acknowledges the break of %s, and has not acted on it", p.label, m.Break.Claim)
				}
			}
		}
	}
}
