package grant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

// Acceptances is the recipient's side of a hand-over, whose steps [Offers] lists.
type Acceptances struct{ grants *Grants }

// acceptance is what a bid has if it takes over another session's claim.
type acceptance struct {
	// giver is the runtime of that claim.
	giver string
	// until is the earliest end of any lease that the bid has written, on both clocks.
	until proto.Now
}

// Accept writes a claim at the head of the queue, and answers once that is granted.
func (as *Acceptances) Accept(call *answer.Call, req *proto.AcceptRequest) *proto.Error {
	g := as.grants
	if g.queue.waiting >= proto.MaxWaiters {
		return proto.Errorf(proto.Overloaded, "%d requests are waiting for claims; nothing was written, so ask again shortly", proto.MaxWaiters)
	}
	a := asker{call: call, level: round.LevelOf(req.Require), since: g.clock.Mono, deadline: g.clock.Mono + proto.AcceptTimeout}
	if as.repeat(a, req) {
		return nil
	}
	if err := as.open(a, req); err != nil {
		call.RefuseWhenStored(err)
	}
	return nil
}

// repeat answers a request that was made before, and reports whether it was.
func (as *Acceptances) repeat(a asker, req *proto.AcceptRequest) bool {
	g := as.grants
	for _, c := range g.OfSession(req.Session) {
		if c.Terms.From != req.Claim {
			continue
		}
		if b := g.queue.bids[c]; b != nil {
			g.join(b, a)
		} else {
			g.replyAsItStands(a.call, c.ClaimRecord, a.level)
		}
		return true
	}
	return false
}

// find returns a claim of any runtime, live or ended, or nil.
func (as *Acceptances) find(id string) (runtime string, record *proto.ClaimRecord) {
	if record := as.grants.journal.Queued.Claim(id); record != nil {
		return as.grants.peers.Self, record
	}
	return as.grants.FindForeign(id)
}

func (as *Acceptances) open(a asker, req *proto.AcceptRequest) *proto.Error {
	g := as.grants
	self := proto.Address{Runtime: g.peers.Self, Session: req.Session}
	runtime, offered := as.find(req.Claim)
	if err := as.checkOffer(runtime, req.Claim, offered, self); err != nil {
		return err
	}
	if runtime != g.peers.Self && g.peers.Absent(runtime) {
		return errUnaccepted(proto.MemberAway, runtime+" is away, and only it can let go of the claim", "accept again when `meshd status` shows it as linked")
	}
	want := g.Table.Get(runtime, offered.ID).Want().For(self)
	require := req.Require
	if offered.Offer.Require == proto.RequireMajority {
		require = proto.RequireMajority
	}
	lock, err := g.locks.wanted(want, require)
	if err != nil {
		return err
	}
	a.level = max(a.level, round.LevelOf(offered.Offer.Require))
	b := &bid{state: accepting, ttl: ttlOr(req.TTL, offered.TTL), lock: lock || offered.Lock(), askers: []asker{a}}
	if b.lock {
		b.ttl = ttlOr(req.TTL, min(offered.TTL, g.locks.voters.MaxTTL))
		err = g.locks.checkTTL(b.ttl)
	}
	if err := cmp.Or(err, g.rounds.Admit(a.level), g.roomForClaim()); err != nil {
		return err
	}
	g.rounds.Rejoin()
	note := offered.Terms.Note
	if strings.HasPrefix(note, proto.EditNote) {
		note = "" // With that note, the recipient's hooks would end the claim at its next commit.
	}
	terms := &proto.Terms{
		Session: req.Session, Paths: offered.Terms.Paths, Mode: offered.Terms.Mode, Note: cmp.Or(req.Note, note),
		Place: claims.HeadOfQueue, From: offered.ID,
	}
	// A lock is an attempt from the start, since votes name only the journals that have one.
	g.enter(b, &proto.Event{TTL: proto.AcceptTimeout, Terms: terms, Attempt: b.lock})
	b.acceptance = &acceptance{giver: runtime, until: proto.Now{Wall: b.claim.Expires(), Mono: a.deadline}}
	as.announce(b)
	return nil
}

// checkOffer says why a runtime's claim, whose record may be nil, is not there for a session to take.
func (as *Acceptances) checkOffer(runtime, id string, record *proto.ClaimRecord, to proto.Address) *proto.Error {
	g := as.grants
	if record == nil {
		return ErrNoClaim(id)
	}
	giver := proto.Address{Runtime: runtime, Session: record.Terms.Session}
	switch c := g.Table.Get(runtime, id); {
	case record.End != nil:
		return errEnded(record)
	case record.BrokenBy != "":
		return proto.Errorf(proto.Broken, "%s has broken claim %s, so it cannot be handed over; queue for the paths with `meshd claim --wait`", record.BrokenBy, id)
	case giver == to:
		return proto.Errorf(proto.NotOffered, "claim %s is this session's own; its recipient accepts it, after `meshd handover %[1]s ADDRESS`", id)
	case record.Offer == nil:
		return proto.Errorf(proto.NotOffered, "%s does not offer claim %s: an offer may have lapsed, been cancelled, or not have arrived yet; "+
			"ask for `meshd handover %[2]s %[3]s`, or queue with `meshd claim --wait`", giver, id, to)
	case record.Offer.To != to:
		return proto.Errorf(proto.NotOwn, "claim %s is offered to %s, and this is %s; accept it as that session, or ask %s to offer it to this one",
			id, record.Offer.To, to, giver)
	case c == nil || g.Overdue(c):
		return proto.Errorf(proto.NotHeld, "the lease of claim %s has run out, and its offer with it; claim the paths", id)
	}
	return nil
}

// announce runs the round that shows the others a bid's place, before the paths are free.
func (as *Acceptances) announce(b *bid) {
	g, level := as.grants, b.level()
	b.tried = g.journal.LastQueued()
	then := func(o round.Outcome) {
		switch {
		case b.state != accepting:
		case o.Err != nil:
			g.withdraw(b, o.Err)
		default:
			as.examine(b)
		}
	}
	if !b.lock {
		g.rounds.Begin(level, then)
		return
	}
	g.locks.poll(level, func() {}, func(o round.Outcome, short *voters.Shortfall) {
		switch {
		case short != nil && b.state == accepting:
			g.withdraw(b, short.Refusal(offerStands))
		case o.Err != nil || level == round.All:
			then(o)
		default:
			// The votes keep out other locks. A waiter that is no lock must have seen the place itself.
			g.rounds.BeginAt(b.tried, round.Linked, then)
		}
	})
}

// examine looks at a bid, from the end of its round until the giver lets go.
func (as *Acceptances) examine(b *bid) {
	g, c := as.grants, b.claim
	runtime, offered := as.find(c.Terms.From)
	if offered != nil && offered.End != nil && offered.End.HandedTo == c.ID && as.Released(offered) {
		return // The release came in a checkpoint.
	}
	err := as.checkOffer(runtime, c.Terms.From, offered, owner(c))
	switch {
	case err != nil:
	case !c.Accepted:
		err = as.confirm(b, g.Table.Get(runtime, offered.ID))
	case b.acceptance.over(g.clock.Now):
		err = proto.Errorf(proto.NotActive, "%s did not let go of claim %s within %v; accept again if `meshd get %[2]s` still shows the offer, and otherwise claim the paths",
			runtime, offered.ID, proto.AcceptTimeout)
		err.Reason = proto.MemberAway
	}
	if err != nil {
		g.withdraw(b, err)
	} else {
		b.timer = g.clock.At(g.clock.Mono+gapRetry, func() { as.examine(b) })
	}
}

// confirm tells the giver to let go, once only its claim is in the bid's way. Until then a
// refusal costs the giver nothing. Half of the bid's time is left for the steps that follow.
//
// Another's attempt at a lock is in the way too. Its votes may be from before this bid, and it
// could then be granted on the giver's release alone.
func (as *Acceptances) confirm(b *bid, offered *claims.Claim) *proto.Error {
	const half = proto.AcceptTimeout / 2
	g, c := as.grants, b.claim
	if !b.lock && g.Table.Protected(c.Want()) {
		return proto.Errorf(proto.Reconfiguring, "the paths have just become protected; %s; accept again, which takes a lock", offerStands)
	}
	o := round.Tally(g.peers, b.tried)
	overdue := g.ignoring(o, g.clock.Now)
	ignored := func(other *claims.Claim) bool { return other == offered || overdue(other) }
	in, late := g.obstacle(b, ignored, &o), b.acceptance.over(proto.Now{Wall: g.clock.Wall.Add(half), Mono: g.clock.Mono + half})
	unaware, searched := as.unawareWaiter(c, o, ignored)
	switch giver := b.acceptance.giver; {
	case in != nil && (late || in.blocker != nil && in.blocker.Held()):
		return g.refusal(b, in, ignored)
	case !searched:
		return errTooCostly("claim", offerStands)
	case late && unaware != nil:
		return errUnaccepted(proto.MemberAway, fmt.Sprintf("%s waits for the paths and may have been granted them, and its runtime does not answer", owner(unaware)),
			"accept again when `meshd status` shows it as linked, or once its claim has lapsed at "+unaware.Expires().Time().Format(timeFormat))
	case late:
		return errUnaccepted(proto.MemberAway, giver+" did not answer in time, and only it can let go of the claim", "see `meshd doctor`, and accept again")
	case in == nil && unaware == nil && (giver == g.peers.Self || slices.Contains(o.Seen, giver)):
		g.emit(c, &proto.Event{Kind: proto.ClaimAccepted, UnseenBy: o.Unseen})
		g.Offers.noticeAcceptance(c, 0)
	}
	return nil
}

// unawareWaiter returns a waiter that c would go ahead of, and whose runtime has not confirmed c.
// We may have confirmed that waiter before we wrote c, and it can be granted on our word.
func (as *Acceptances) unawareWaiter(c *claims.Claim, o round.Outcome, ignored func(*claims.Claim) bool) (waiter *claims.Claim, searched bool) {
	g := as.grants
	verdict := g.Table.Bounded(g.clock.Now, func() {
		waiter = first(g.Table.Blockers(c.Want(), claims.EndOfQueue, func(other *claims.Claim) bool {
			return ignored(other) || !slices.Contains(o.Unseen, other.Runtime)
		}))
	})
	return waiter, waiter != nil || verdict == claims.Done
}

func (a *acceptance) over(now proto.Now) bool {
	return now.Mono >= a.until.Mono || now.Wall >= a.until.Wall
}

// lost refuses a bid that has lost its right to the head of the queue. Once any of its leases
// has ended, another claim may have been granted and handed over, and this one would jump that.
func (as *Acceptances) lost(b *bid) *proto.Error {
	a, c := b.acceptance, b.claim
	if a == nil {
		return nil
	}
	a.until = proto.Now{Wall: min(a.until.Wall, c.Expires()), Mono: min(a.until.Mono, c.Leased()+c.TTL)}
	if !a.over(as.grants.clock.Now) {
		return nil
	}
	err := proto.Errorf(proto.NotActive, "claim %s was released for this session, but the new claim was not granted in time, so the paths have gone to the queue; "+
		"claim them with wait, and see `meshd doctor`", c.Terms.From)
	err.Reason = proto.MemberAway
	return err
}

// Released takes a claim of any runtime that has changed, or nil. If that was released for one
// of our bids, the bid goes on like any other, and Released reports that.
func (as *Acceptances) Released(record *proto.ClaimRecord) bool {
	g := as.grants
	if record == nil || record.End == nil {
		return false
	}
	b := g.queue.bids[g.Table.Get(g.peers.Self, record.End.HandedTo)]
	if b == nil || b.state != accepting || !b.claim.Accepted {
		return false
	}
	g.move(b, woken)
	return true
}

const offerStands = "the claim stays with its holder, and the offer stands"

func errUnaccepted(reason proto.Inactivity, cause, remedy string) *proto.Error {
	err := proto.Errorf(proto.NotActive, "%s; %s; %s", cause, offerStands, remedy)
	err.Reason = reason
	return err
}
