package grant

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// ending says why a claim ends. Rival is the claim that it lost to, taker the one that it
// is handed to, and by the other session that forced its release or broke it.
type ending struct {
	reason proto.Reason
	rival  *claims.Claim
	taker  *claims.Claim
	by     string
}

// Expire releases our claims whose leases are over.
func (g *Grants) Expire() {
	for {
		c, at := g.Table.NextExpiry(g.clock.Now)
		if at > g.clock.Mono {
			return
		}
		g.end(c, expiry(c))
	}
}

// EndAll ends all of our claims, or only those that wait, and returns how many that was.
func (g *Grants) EndAll(reason proto.Reason, onlyWaiting bool) (ended int) {
	for _, record := range slices.Collect(g.journal.Queued.Claims("")) {
		if !onlyWaiting || !record.Held() {
			g.end(g.Table.Get(g.peers.Self, record.ID), ending{reason: reason})
			ended++
		}
	}
	return ended
}

// OfSession returns the live claims of a session of this runtime.
func (g *Grants) OfSession(session string) (live []*claims.Claim) {
	for c := range g.Table.OfSession(session, g.peers.Self, "") {
		if c.Runtime != g.peers.Self {
			break
		}
		if c.End == nil {
			live = append(live, c)
		}
	}
	return live
}

// EndSession ends a session's claims, and returns how many that was.
func (g *Grants) EndSession(session string) int {
	live := g.OfSession(session)
	for _, c := range live {
		g.end(c, ending{reason: proto.ReasonSessionClosed})
	}
	return len(live)
}

// RenewSession renews the claims that a session holds, without a round, and returns how
// many that was. To bound the work, all but the first few are left alone while their
// leases are fresh, and what is beyond the bound waits for the next call.
func (g *Grants) RenewSession(session string) (renewed int) {
	const always, atMost = 256, 4096
	for _, c := range g.OfSession(session) {
		due := renewed < always || renewed < atMost && g.clock.Mono-c.Leased() >= c.TTL/10
		if !c.Held() || !due || g.renewsUnseen(c) || c.BrokenBy != "" || g.locks.mayRenew(c, proto.RequireLocal, c.TTL) != nil {
			continue
		}
		if renewed++; c.Lock() {
			g.locks.touch(c)
		} else {
			g.emit(c, &proto.Event{Kind: proto.ClaimRenewed, TTL: c.TTL})
			g.updateSeen(c, round.Local, round.Outcome{})
		}
	}
	return renewed
}

// end releases one of our live claims, and tells those whom that concerns.
func (g *Grants) end(c *claims.Claim, why ending) {
	held, e := c.Held(), &proto.Event{Kind: proto.ClaimReleased, Reason: why.reason, By: why.by}
	if why.rival != nil {
		e.Rival = why.rival.ID
	}
	if why.taker != nil {
		e.HandedTo = why.taker.ID
	}
	offer := c.Offer
	g.emit(c, e)
	g.Offers.forget(c)
	if offer != nil && why.reason == proto.ReasonReleased && why.by == "" {
		g.Offers.tellOfRelease(c, offer.To)
	}
	g.wakeBehind(c)
	if b := g.queue.bids[c]; b != nil {
		g.move(b, closed)
		for _, a := range b.askers {
			a.call.RefuseWhenStored(errEnded(c.ClaimRecord))
		}
	}
	if held {
		g.tellOfEnd(c, why)
	}
}

// tellOfEnd tells a session that it no longer holds a claim, unless it released that itself.
func (g *Grants) tellOfEnd(c *claims.Claim, why ending) {
	notice := &proto.Notice{Kind: proto.NoticeClaimEnded, Claim: c.ID, Reason: why.reason}
	var cause string
	switch {
	case why.rival != nil:
		notice.Rival, notice.RivalClaim = owner(why.rival).String(), why.rival.ID
		cause = notice.Rival + " was granted the same paths out of sight, and ranks higher"
	case why.taker != nil:
		notice.To = owner(why.taker).String()
		cause = notice.To + " accepted your offer"
	case why.reason == proto.ReasonBroken:
		cause = why.by + " asked for that"
	case why.by != "":
		cause = proto.Address{Runtime: g.peers.Self, Session: why.by}.String() + " forced that"
	case why.reason == proto.ReasonCutOff:
		cause = "this ephemeral runtime is out of touch with the mesh, which may forget it without having seen the lease"
	case why.reason == proto.ReasonRewound:
		cause = "this runtime lost entries or was restored from a backup"
	case why.reason == proto.ReasonExpired && c.Lock():
		cause = "its ttl passed without a renewal that most voters confirmed"
	case why.reason == proto.ReasonExpired:
		cause = "its ttl passed without a renewal"
	default:
		return
	}
	g.Notify(c.Terms.Session, notice, fmt.Sprintf("Your claim %s on %s ended as %s: %s. Stop changing those paths, or claim them again.",
		c.ID, describePaths(c.Terms.Paths), why.reason, cause))
}

// ownClaim returns our claim with an id, live or ended, if session may change it.
func (g *Grants) ownClaim(id, session string) (*proto.ClaimRecord, *proto.Error) {
	record := g.journal.Queued.Claim(id)
	if record == nil {
		return nil, g.errNotOurs(id)
	}
	if session != "" && session != record.Terms.Session {
		return nil, proto.Errorf(proto.NotOwn, "claim %s belongs to session %s, not %s; name that session to act for it",
			id, record.Terms.Session, session)
	}
	return record, nil
}

// Renew restarts the lease of a held claim.
func (g *Grants) Renew(call *answer.Call, req *proto.RenewRequest) *proto.Error {
	record, err := g.ownClaim(req.Claim, req.Session)
	switch {
	case err != nil:
		return err
	case record.End != nil:
		call.RefuseWhenStored(errEnded(record))
		return nil
	case !record.Held():
		return proto.Errorf(proto.NotHeld, "claim %s is still waiting, and the sidecar renews it meanwhile; wait for its answer", record.ID)
	}
	if err := g.rounds.Admit(round.LevelOf(req.Require)); err != nil {
		return err
	}
	return g.renew(call, g.Table.Get(g.peers.Self, record.ID), &proto.Event{TTL: ttlOr(req.TTL, record.TTL)}, req.Require)
}

// renew writes a renewal. Unless it is a lock's, it stands whoever confirms it.
func (g *Grants) renew(call *answer.Call, c *claims.Claim, renewal *proto.Event, require proto.Require) *proto.Error {
	if c.BrokenBy != "" {
		call.RefuseWhenStored(errBroken(c))
		return nil
	}
	if err := g.locks.mayRenew(c, require, renewal.TTL); err != nil {
		return err
	}
	if g.renewsUnseen(c) && require != proto.RequireLocal {
		return g.rounds.Refusal(&round.Gap{Reason: proto.NotJoined}, "the claim is not renewed")
	}
	renewal.Kind = proto.ClaimRenewed
	g.emit(c, renewal)
	renewed, rivals := promise{stamp: renewal.Stamp, until: c.Expires()}, slices.Collect(g.Table.Rivals(c))
	level := round.LevelOf(require)
	conclude := func(o round.Outcome) {
		if o.Err == nil && c.End == nil && !g.yield(c, rivals, o) {
			g.updateSeen(c, level, o)
			ignored := g.ignoring(o, g.clock.Now)
			for rival := range g.Table.Rivals(c) {
				if !ignored(rival) {
					renewed.until = 0
				}
			}
		}
		renewed.unseen = g.rounds.Unconfirmed(o)
		g.journal.WhenStored(func(err *proto.Error) { g.replyHeld(call, c, renewed, cmp.Or(err, o.Err)) })
	}
	if c.Lock() {
		g.locks.confirm(c, level, conclude)
	} else {
		g.rounds.Begin(level, conclude)
	}
	return nil
}

// Release ends a claim. It is accepted offline, and reaches the others when a link
// does: refusing it would only keep the paths held for longer.
func (g *Grants) Release(call *answer.Call, req *proto.ReleaseRequest) *proto.Error {
	id, session, level := req.Claim, req.Session, round.LevelOf(req.Require)
	if id == "" {
		var found bool
		if id, found = g.Table.Requested(req.Session, req.RequestID); !found {
			return proto.Errorf(proto.NotFound, "session %s has no claim with request id %q; `meshd ls` lists the live ones", req.Session, req.RequestID)
		}
	}
	if req.Force {
		session = ""
	}
	record, err := g.ownClaim(id, session)
	if err != nil {
		return err
	}
	// A request that only joined an earlier request's wait does not end that wait.
	joined := req.Claim == "" && req.RequestID != record.Terms.RequestID
	if req.IfWaiting && (record.Held() || joined) {
		g.replyAsItStands(call, record, level)
		return nil
	}
	if record.End == nil {
		if err := g.rounds.Admit(level); err != nil {
			return err
		}
		c, why := g.Table.Get(g.peers.Self, id), ending{reason: proto.ReasonReleased}
		if !c.Held() {
			why.reason = proto.ReasonWithdrawn
		}
		if req.Force && req.Session != c.Terms.Session {
			why.by = req.Session
		}
		g.end(c, why)
		record = c.ClaimRecord
	}
	if record.Lock() && level == round.Linked {
		level = round.Brief
	}
	g.rounds.ReplyAfter(call, record.End.Stamp, level, func(o round.Outcome) proto.Reply { return g.claimReply(record, o.Unseen, 0) })
	return nil
}
