package node

import (
	"cmp"
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// expire releases our claims whose leases are over.
func (n *Node) expire() {
	for {
		c, at := n.table.NextExpiry(n.now)
		if at > n.now.Mono {
			return
		}
		n.end(c, proto.ReasonExpired, nil)
	}
}

// end releases one of our live claims, and tells those whom that concerns.
func (n *Node) end(c *claims.Claim, reason proto.Reason, rival *claims.Claim) {
	n.endBy(c, reason, rival, "")
}

// endBy is end, forced by another session unless by is empty.
func (n *Node) endBy(c *claims.Claim, reason proto.Reason, rival *claims.Claim, by string) {
	held := c.Held()
	e := &proto.Event{Kind: proto.ClaimReleased, Reason: reason, By: by}
	if rival != nil {
		e.Rival = rival.ID
	}
	n.emitFor(c, e)
	n.wakeBehind(c)
	if b := n.queue.bids[c]; b != nil {
		for _, a := range n.closeBid(b) {
			n.refuseWhenStored(a.id, errEnded(c.ClaimRecord))
		}
	}
	if held && (by != "" || reason == proto.ReasonExpired || reason == proto.ReasonLost || reason == proto.ReasonRewound) {
		n.tellOfEnd(c, rival, by)
	}
}

// ownClaim returns our claim with an id, live or ended, if session may change it.
func (n *Node) ownClaim(id, session string) (*proto.ClaimRecord, *proto.Error) {
	record := n.own.queued.Claim(id)
	if record == nil {
		runtime, foreign := n.findForeign(id)
		if foreign == nil {
			return nil, errNoClaim(id)
		}
		owner := proto.Address{Runtime: runtime, Session: foreign.Terms.Session}
		next := "ask the holder with `meshd send " + owner.String() + "`, or wait for the claim to end"
		if !n.mesh.IsMember(n.mesh.Member(runtime)) {
			next = "that runtime has departed, so wait for the claim to lapse"
		}
		return nil, proto.Errorf(proto.NotOwn, "claim %s belongs to %s, and only its runtime can change it; %s", id, owner, next)
	}
	if session != "" && session != record.Terms.Session {
		return nil, proto.Errorf(proto.NotOwn, "claim %s belongs to session %s, not %s; name that session to act for it",
			id, record.Terms.Session, session)
	}
	return record, nil
}

func (n *Node) renewByID(id RequestID, req *proto.RenewRequest) *proto.Error {
	record, err := n.ownClaim(req.Claim, req.Session)
	switch {
	case err != nil:
		return err
	case record.End != nil:
		n.refuseWhenStored(id, errEnded(record))
		return nil
	case !record.Held():
		return proto.Errorf(proto.NotHeld, "claim %s is still waiting, and the sidecar renews it meanwhile; wait for its answer", record.ID)
	}
	if err := n.requireActive(req.Require); err != nil {
		return err
	}
	n.renew(id, n.table.Get(n.config.Name, record.ID), &proto.Event{TTL: ttlOr(req.TTL, record.TTL)}, req.Require)
	return nil
}

// renew restarts a held claim's lease. It stands whoever confirms it.
func (n *Node) renew(id RequestID, c *claims.Claim, renewal *proto.Event, require proto.Require) {
	renewal.Kind = proto.ClaimRenewed
	n.emitFor(c, renewal)
	renewed, rivals := promise{stamp: renewal.Stamp, until: c.Expires()}, slices.Collect(n.table.Rivals(c))
	n.round(require, func(o outcome) {
		if o.err == nil && c.End == nil && !n.yield(c, rivals, o) {
			n.updateSeen(c, require, o)
			ignored := n.ignoring(o)
			for rival := range n.table.Rivals(c) {
				if !ignored(rival) {
					renewed.until = 0
				}
			}
		}
		renewed.unseen = n.unconfirmed(o)
		n.whenStored(func(err *proto.Error) { n.replyHeld(id, c, renewed, cmp.Or(err, o.err)) })
	})
}

// updateSeen records how many runtimes confirmed a renewal. In a contest the
// count stays as it is, so that both sides rank the claims alike.
func (n *Node) updateSeen(c *claims.Claim, require proto.Require, o outcome) {
	seen := len(o.seen) + 1
	if require == proto.RequireLocal {
		// Nobody was asked, so the claim keeps those who could have been.
		seen = 1
		for m := range n.mesh.Members() {
			if !n.mesh.Away(m) && seen < c.Seen {
				seen++
			}
		}
	}
	// An acker may know of a rival that has yet to arrive here, and must not be
	// counted against it.
	if seen == c.Seen || seen > c.Seen && !n.mesh.LevelWith(o.seen) || n.reader().Rival(c) != nil {
		return
	}
	n.emitFor(c, &proto.Event{Kind: proto.ClaimHeld, Seen: seen})
}

// release ends a claim. It is accepted offline, and reaches the others when a
// link does: refusing it would only keep the paths held for longer.
func (n *Node) release(id RequestID, req *proto.ReleaseRequest) *proto.Error {
	claimID := req.Claim
	if claimID == "" {
		var found bool
		if claimID, found = n.table.Requested(req.Session, req.RequestID); !found {
			return proto.Errorf(proto.NotFound, "session %s has no claim with request id %q; `meshd ls` lists the live ones", req.Session, req.RequestID)
		}
	}
	owner := req.Session
	if req.Force {
		owner = ""
	}
	record, err := n.ownClaim(claimID, owner)
	if err != nil {
		return err
	}
	// A request that only joined an earlier request's wait does not end that wait.
	joined := req.Claim == "" && req.RequestID != record.Terms.RequestID
	if req.IfWaiting && (record.Held() || joined) {
		n.replyAsItStands(id, record, req.Require)
		return nil
	}
	if record.End == nil {
		if err := n.requireActive(req.Require); err != nil {
			return err
		}
		c, reason := n.table.Get(n.config.Name, claimID), proto.ReasonReleased
		if !c.Held() {
			reason = proto.ReasonWithdrawn
		}
		by := ""
		if req.Force && req.Session != c.Terms.Session {
			by = req.Session
		}
		n.endBy(c, reason, nil, by)
		record = c.ClaimRecord
	}
	n.replyAfterRound(id, record.End.Stamp, req.Require, func(o outcome) proto.Reply { return n.claimReply(record, o.unseen, 0) })
	return nil
}

func errNoClaim(id string) *proto.Error {
	return proto.Errorf(proto.NotFound, "no claim %s is known here; it may have ended long ago or not have arrived yet; `meshd ls` lists the live ones", id)
}

func errEnded(record *proto.ClaimRecord) *proto.Error {
	return proto.Errorf(proto.NotHeld, "claim %s has ended (%s); claim the paths again", record.ID, record.End.Reason)
}
