package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

const promiseSlot = "a request for a slot gets one of its slots"

// claimSlot asks for one of two slots of a name that other claims overlap. The checks of
// exclusion then keep the bound, since each slot is a path.
func (t *trial) claimSlot(p *process) {
	t.claimAs(p, &proto.ClaimRequest{
		Session: t.session(), Paths: []string{"a"}, Slots: pick(t.world, 2, 2, 2, 1), TTL: t.ttl(), Require: t.require(),
		Wait: proto.Duration(pick(t.world, 0, time.Second, long, long)),
	})
}

func (w *world) checkSlot(p *process, c *call, reply *proto.ClaimReply) {
	// A repeated request is answered with the claim of the first, whatever that was for.
	req, claims := c.body.(*proto.ClaimRequest)
	if !claims || req.Slots == 0 || req.RequestID != "" {
		return
	}
	if reply.Slot < 1 || reply.Slot > req.Slots || !slices.Equal(reply.Claim.Paths, []string{req.Paths[0] + "/#" + string(rune('0'+reply.Slot))}) {
		w.fail(promiseSlot, "%s asked for one of %d, and is answered %+v", p.label, req.Slots, *reply)
	}
	w.count(slotAfterWait, reply.Slot > 1 && w.now > c.takenAt+time.Second)
}

// keepsPlace reports whether a claim is a place in the queue for a slot that healing must
// serve. A runtime that is gone may hold every slot for longer than the run.
func (t *trial) keepsPlace(c claim) bool {
	return strings.HasSuffix(c.terms.Paths[0], "#queue") && c.terms.Mode == proto.Advisory && len(t.present()) == len(t.hosts)
}
