package grant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Mail sends a session's messages.
type Mail interface {
	// Accept queues a message, and returns its id.
	Accept(letter *proto.Letter, require proto.Require) (string, *proto.Error)
	// Opened reports whether a session is known to be open.
	Opened(session proto.Address) bool
}

// Offers is the giver's side of a hand-over, which takes four steps:
//
//  1. The giver offers a claim, and keeps it.
//  2. The recipient writes a claim of its own at the head of the queue, runs a round so that
//     the others know of it, and then writes that it has accepted.
//  3. The giver releases its claim, and names the recipient's.
//  4. The recipient's claim is granted like any other.
//
// Only the giver's runtime decides between step 3 and every other end of the offer.
type Offers struct {
	Mail Mail

	grants *Grants
	open   map[*claims.Claim]*offer
}

// offer has the timers of an offer that stands: for its end, and for the next look at an acceptance.
type offer struct{ lapse, look *clock.Timer }

// Restore takes the offers that the own journal holds at a start.
func (os *Offers) Restore() {
	g := os.grants
	for record := range g.journal.Queued.Claims("") {
		if record.Offer != nil {
			os.watch(g.Table.Get(g.peers.Self, record.ID))
		}
	}
}

// Offer offers a claim, or takes its offer back.
func (os *Offers) Offer(call *answer.Call, req *proto.HandoverRequest) *proto.Error {
	g, level := os.grants, round.LevelOf(req.Require)
	record, err := g.ownClaim(req.Claim, req.Session)
	switch {
	case err != nil:
		return err
	case record.End != nil:
		call.RefuseWhenStored(errEnded(record))
		return nil
	case !record.Held():
		return proto.Errorf(proto.NotHeld, "claim %s is still waiting, and only a held claim can be handed over; wait for its answer", record.ID)
	}
	c, warning := g.Table.Get(g.peers.Self, record.ID), ""
	if req.Cancel {
		if err = g.rounds.Admit(level); err == nil {
			os.end(c, proto.ReasonWithdrawn)
		}
	} else {
		warning, err = os.write(c, req)
	}
	if err != nil {
		call.RefuseWhenStored(err)
		return nil
	}
	offered := c.ClaimRecord
	g.rounds.ReplyAfter(call, g.journal.LastQueued(), level, func(o round.Outcome) proto.Reply {
		latest := cmp.Or(g.journal.Stored.Claim(c.ID), offered)
		return &proto.HandoverReply{Claim: g.Reader().Show(g.peers.Self, latest), UnseenBy: o.Unseen, Note: warning}
	})
	return nil
}

// write queues an offer, and the message that tells of it.
func (os *Offers) write(c *claims.Claim, req *proto.HandoverRequest) (warning string, err *proto.Error) {
	g := os.grants
	to, _ := proto.ParseAddress(req.To)
	to.Runtime = cmp.Or(to.Runtime, g.peers.Self)
	if err := os.admit(c, to); err != nil {
		return "", err
	}
	if _, err := os.Mail.Accept(&proto.Letter{From: c.Terms.Session, To: to, Body: os.describe(c, req)}, req.Require); err != nil {
		return "", err
	}
	made := &proto.Offer{To: to, Until: g.clock.Wall.Add(time.Duration(*req.For)), Require: req.Require}
	g.emit(c, &proto.Event{Kind: proto.ClaimOffered, Offer: made, Note: req.Note})
	os.watch(c)
	return os.doubt(req.To, to), nil
}

// doubt says why the recipient that an address was read as may not be the one that was meant, or is empty.
func (os *Offers) doubt(typed string, to proto.Address) string {
	g := os.grants
	if os.Mail.Opened(to) {
		return ""
	}
	if g.peers.Get(typed) != nil {
		return fmt.Sprintf("%s is also a runtime's name; to reach a session there, offer again to %[1]s/SESSION, which `meshd session ls` lists", typed)
	}
	if namesake := first(g.Table.OfSession(typed, "", "")); namesake != nil && len(g.OfSession(typed)) == 0 && namesake.Runtime != to.Runtime {
		return fmt.Sprintf("%s alone means a session of this runtime, which nobody has opened; if you meant %s, offer again to that", typed, owner(namesake))
	}
	return fmt.Sprintf("nobody has opened %s yet, so the offer may go unread; `meshd session ls` lists the sessions, and another offer replaces this one", to)
}

func (os *Offers) admit(c *claims.Claim, to proto.Address) *proto.Error {
	g := os.grants
	switch r := g.peers.Get(to.Runtime); {
	case c.BrokenBy != "":
		return proto.Errorf(proto.Broken, "%s has broken claim %s, so it cannot be handed over; finish and release it, and have %s claim the paths", c.BrokenBy, c.ID, to)
	case to == owner(c):
		return proto.FieldErrorf(proto.InvalidRequest, "to", "%s holds claim %s already; name another session, which `meshd session ls` lists", to, c.ID)
	case r != nil && r.IsMember() && r.Lacks(proto.FeatureHandover):
		return proto.Errorf(proto.UpgradeNeeded, "%s runs a release that cannot accept a claim; upgrade meshd there, "+
			"or have %s queue with `meshd claim --wait`, and release the claim", to.Runtime, to)
	}
	// The giver's own claims do not block each other, but they would block the recipient's.
	var other *claims.Claim
	if err := g.Search("claim", len(c.Terms.Paths), func() {
		other = first(g.Table.Blockers(c.Want().For(to), claims.EndOfQueue, func(o *claims.Claim) bool { return o == c || !o.Held() || owner(o) != owner(c) }))
	}); err != nil || other == nil {
		return err
	}
	err := proto.Errorf(proto.ClaimConflict, "this session also holds %s as claim %s, which would keep %s out; release that with `meshd release %[2]s`, and offer again",
		describePaths(other.Terms.Paths), other.ID, to)
	err.Conflicts = []proto.Claim{g.Reader().Show(other.Runtime, other.ClaimRecord)}
	return err
}

// describe returns the message to the recipient.
func (os *Offers) describe(c *claims.Claim, req *proto.HandoverRequest) string {
	branch := req.Branch
	if session := os.grants.journal.Queued.Session(c.Terms.Session); branch == "" && req.Commit == "" && session != nil && session.Worker != nil {
		branch = session.Worker.Branch
	}
	var where []string
	if branch != "" {
		where = append(where, "on branch "+branch)
	}
	if req.Commit != "" {
		where = append(where, "at commit "+req.Commit)
	}
	text := fmt.Sprintf("I offer you my claim %s on %s. Take it within %v with `meshd accept %[1]s`.", c.ID, describePaths(c.Terms.Paths), *req.For)
	if len(where) > 0 {
		text += " My work is " + strings.Join(where, " ") + "."
	}
	if req.Note != "" {
		text += " Note: " + req.Note
	}
	return text
}

// watch ends c's offer when its time is over.
func (os *Offers) watch(c *claims.Claim) {
	clock := os.grants.clock
	os.forget(c)
	os.open[c] = &offer{lapse: clock.At(clock.Mono+c.Offer.Until.Sub(clock.Wall), func() { os.lapse(c) })}
}

// forget stops the timers of an offer that has ended, if c had one.
func (os *Offers) forget(c *claims.Claim) {
	if o := os.open[c]; o != nil {
		os.grants.clock.Stop(o.lapse)
		os.grants.clock.Stop(o.look)
		delete(os.open, c)
	}
}

func (os *Offers) end(c *claims.Claim, reason proto.Reason) {
	if os.forget(c); c.Offer != nil {
		os.grants.emit(c, &proto.Event{Kind: proto.ClaimOfferEnded, Reason: reason})
	}
}

// lapse ends an offer that nobody took, and tells the giver, who has stopped work for it.
func (os *Offers) lapse(c *claims.Claim) {
	text := fmt.Sprintf("%s did not accept your claim %s on %s in time. It is still yours: go on, offer it again, or release it.",
		c.Offer.To, c.ID, describePaths(c.Terms.Paths))
	notice := &proto.Notice{Kind: proto.NoticeOfferLapsed, Claim: c.ID, To: c.Offer.To.String()}
	os.end(c, proto.ReasonExpired)
	os.grants.Notify(c.Terms.Session, notice, text)
}

// tellOfRelease tells a giver that its release has ended an offer. A hook or the end of a
// run releases unasked, and the giver would take the paths for handed over.
func (os *Offers) tellOfRelease(c *claims.Claim, to proto.Address) {
	text := fmt.Sprintf("Your claim %s on %s was released before %s had accepted it, so the offer has ended, and the paths go to the queue. "+
		"To hand them over, claim them with `meshd claim`, offer that claim, and keep it until it is accepted.", c.ID, describePaths(c.Terms.Paths), to)
	os.grants.Notify(c.Terms.Session, &proto.Notice{Kind: proto.NoticeOfferLapsed, Claim: c.ID, To: to.String()}, text)
}

// noticeAcceptance takes a claim of any runtime that has changed. If it accepts one of our
// offers, that is looked at after a pause, when all that arrived with it has been folded.
func (os *Offers) noticeAcceptance(taker *claims.Claim, pause time.Duration) {
	g := os.grants
	if !taker.Accepted || taker.End != nil {
		return
	}
	c := g.Table.Get(g.peers.Self, taker.Terms.From)
	if o := os.open[c]; o != nil && c.Offer.To == owner(taker) {
		g.clock.Stop(o.look)
		o.look = g.clock.At(g.clock.Mono+pause, func() { os.give(c, taker) })
	}
}

// give releases c in favour of the claim that has accepted it.
func (os *Offers) give(c, taker *claims.Claim) {
	g := os.grants
	switch r := g.peers.Get(taker.Runtime); {
	case taker.End != nil || g.Overdue(taker):
	case g.clock.Wall >= c.Offer.Until:
		os.lapse(c)
	case r != nil && (!r.Heard() || slices.Contains(round.Backlog(g.peers, nil), r.Name)):
		// The recipient may have given up since, and then the paths would go to the queue.
		os.noticeAcceptance(taker, gapRetry)
	default:
		g.end(c, ending{reason: proto.ReasonHandedOver, taker: taker})
		g.Acceptances.Released(c.ClaimRecord)
	}
}
