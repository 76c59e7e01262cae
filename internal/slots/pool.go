package slots

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/grant"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

const (
	// ticketTTL is how long a dead waiter keeps one free slot from those behind it.
	ticketTTL = 30 * time.Second
	// lookAgain is the pause after which a pool is served although no claim in it has
	// ended. One may have become overdue, or a member may be back.
	lookAgain = 500 * time.Millisecond
)

// pool holds this runtime's requests for the slots of one name, in the order in which they came.
type pool struct {
	*Pools
	name, ticket claims.Scope
	slots        []claims.Scope
	seekers      []*seeker

	// A pool is served when it is stale, or one of the watched claims has ended.
	stale   bool
	watched []*claims.Claim
	timer   *clock.Timer
	// alive holds the ids of the claims that a round has found in the way since the timer was set.
	alive []string
}

// seeker is a request for a slot.
type seeker struct {
	call            *answer.Call
	req             *proto.ClaimRequest
	since, deadline time.Duration
	ticket          *claims.Claim
	// asking is set while its claim of a slot is under way.
	asking bool
	// tries is how many slots it may yet ask for before the next pause.
	tries int
	// inactive is the refusal of its last claim, if members or voters were missing.
	inactive *proto.Error
	// Either of these ends it, as soon as it is not asking.
	granted   *proto.ClaimReply
	dismissal *proto.Error
}

func (p *pool) add(call *answer.Call, req *proto.ClaimRequest) {
	s := &seeker{call: call, req: req, since: p.Rounds.Clock.Mono, deadline: p.Rounds.Clock.Mono + time.Duration(req.Wait)}
	if s.rest(); req.Wait > 0 {
		p.waiting++
	}
	p.seekers, p.stale = append(p.seekers, s), true
	if p.needsNoTurn(req) {
		p.ask(s, 1)
	}
}

// rest lets a seeker lose a race for every slot, and for one that is free again.
func (s *seeker) rest() { s.tries = s.req.Slots + 1 }

// needsNoTurn reports whether a request repeats one that was granted, or is of a session
// that holds the first slot, perhaps as a part of the whole name.
func (p *pool) needsNoTurn(req *proto.ClaimRequest) (needsNone bool) {
	if id, found := p.Grants.Table.Requested(req.Session, req.RequestID); found {
		if record := p.Rounds.Journal.Queued.Claim(id); record.Fence != 0 && (record.End == nil || record.End.Reason != proto.ReasonWithdrawn) {
			return true
		}
	}
	want := p.want(req.Session, proto.SlotPath(p.name.String(), 1), proto.Exclusive)
	return p.Grants.Search("paths", 1, func() { needsNone = p.Grants.Table.HoldsWhole(want) }) == nil && needsNone
}

func (p *pool) want(session, path string, mode proto.Mode) claims.Want {
	want, _ := claims.NewWant(p.address(session), []string{path}, mode) // Claim has parsed the name.
	return want
}

func (p *pool) address(session string) proto.Address {
	return proto.Address{Runtime: p.Rounds.Peers.Self, Session: session}
}

// serve gives each seeker whose turn it is a slot to ask for. The others queue or are refused.
func (p *pool) serve() {
	p.stale, p.watched = false, nil
	most := 0
	for _, s := range slices.Clone(p.seekers) {
		if s.readTicket(); !s.asking && (s.granted != nil || s.dismissal != nil) {
			p.end(s)
		}
		most = max(most, s.req.Slots)
	}
	v, err := p.survey(most)
	if err != nil {
		v = &survey{}
	}
	turns := p.share(v)
	for _, s := range slices.Clone(p.seekers) {
		switch slot := turns[s.req.Session]; {
		case s.asking:
		case 0 < slot && slot <= s.req.Slots && s.tries > 0:
			p.ask(s, slot)
		case p.Rounds.Clock.Mono < s.deadline:
			p.queue(s)
		case !p.awaitsEntries(s):
			s.dismissal = cmp.Or(err, s.inactive, p.errTaken(s.req, v))
			p.end(s)
		}
	}
	p.watched = slices.Concat(p.watched, v.inTheWay, v.tickets)
	if p.timer == nil && len(p.seekers) > 0 {
		p.timer = p.Rounds.Clock.At(p.Rounds.Clock.Mono+lookAgain, p.pauseIsOver)
	}
}

// awaitsEntries reports whether a request without wait is held back, as any claim would
// be, because the release of a slot may be among the entries that are on their way.
func (p *pool) awaitsEntries(s *seeker) bool {
	gap := p.Rounds.Gap(round.LevelOf(s.req.Require), true, nil)
	return s.req.Wait == 0 && s.tries > 0 && gap != nil && len(gap.Backlog) > 0 && p.Rounds.Clock.Mono < p.Rounds.Patience(gap, s.deadline, 0)
}

func (p *pool) pauseIsOver() {
	p.stale, p.timer, p.alive = true, nil, nil
	for _, s := range p.seekers {
		if p.Rounds.Clock.Mono < s.deadline {
			s.rest()
		}
	}
}

// share returns the slot of each session here that has one, or whose turn it is. The free
// slots go to the tickets of all runtimes in their order, and what is left to those without.
func (p *pool) share(v *survey) map[string]int {
	turns, wants := map[string]int{}, map[proto.Address]int{}
	for _, s := range p.seekers {
		who := p.address(s.req.Session)
		if wants[who] = s.req.Slots; v.slotOf[who] <= s.req.Slots {
			turns[who.Session] = v.slotOf[who]
		}
	}
	for _, ticket := range v.tickets {
		switch who := owner(ticket); {
		case wants[who] == 0 && v.slotOf[who] == 0:
			v.take(proto.MaxSlots)
		case wants[who] > 0 && turns[who.Session] == 0:
			turns[who.Session] = v.take(wants[who])
		}
	}
	for _, s := range p.seekers {
		if turns[s.req.Session] == 0 && !s.asking {
			turns[s.req.Session] = v.take(s.req.Slots)
		}
	}
	return turns
}

// ask claims a slot without waiting for it: another may come free first.
func (p *pool) ask(s *seeker, slot int) {
	req := *s.req
	req.Paths, req.Slots, req.Wait = []string{proto.SlotPath(p.name.String(), slot)}, 0, 0
	// While this request waited, another of the session may have got the slot with a weaker require.
	// Claiming it is then a renewal, which stands whoever is missing, so the level is checked here.
	held, waited := p.Grants.Table.Same(p.want(req.Session, req.Paths[0], proto.Exclusive)), p.Rounds.Clock.Mono > s.since
	then := func(reply proto.Reply, err *proto.Error) { p.answered(s, reply, err) }
	if waited && held != nil && held.Held() {
		if gap := p.Rounds.Gap(round.LevelOf(req.Require), true, nil); gap != nil {
			s.inactive, s.tries, p.stale = p.Rounds.Refusal(gap, "no claim was written"), 0, true
			return
		}
		// The id is recorded only on success. Otherwise a next try would be answered with this claim, also after a release.
		req.RequestID, then = "", p.inherit(s, then)
	}
	s.asking, s.inactive, s.tries = true, nil, s.tries-1
	call := p.Calls.Inner(then)
	if err := p.Grants.Claim(call, &req); err != nil {
		call.Refuse(err)
	}
}

// inherit takes the renewal of a session's slot for a seeker's grant, if it met the
// seeker's require. It records the request's id before it calls then.
func (p *pool) inherit(s *seeker, then func(proto.Reply, *proto.Error)) func(proto.Reply, *proto.Error) {
	return func(reply proto.Reply, err *proto.Error) {
		switch granted, ok := reply.(*proto.ClaimReply); {
		case ok && s.req.Require == proto.RequireAll && len(granted.UnseenBy) > 0:
			then(nil, p.Rounds.Refusal(&round.Gap{Reason: proto.MemberAway, Runtimes: granted.UnseenBy}, "a slot that the session had was only renewed"))
		case ok && s.req.RequestID != "":
			p.Grants.ReplyWithID(p.Calls.Inner(then), granted, s.req.RequestID)
		default:
			then(reply, err)
		}
	}
}

// answered takes the answer to a seeker's claim of a slot.
func (p *pool) answered(s *seeker, reply proto.Reply, err *proto.Error) {
	s.asking, p.stale = false, true
	switch granted, ok := reply.(*proto.ClaimReply); {
	case ok:
		granted.Slot = proto.SlotOf(granted.Claim.Paths)
		s.granted = granted
	case err.Code == proto.ClaimConflict:
		for _, c := range err.Conflicts {
			p.alive = append(p.alive, c.ID)
		}
	case err.Code == proto.NotActive:
		s.inactive, s.tries = err, 0
	default:
		s.dismissal = cmp.Or(s.dismissal, err)
	}
}

// queue gives a seeker a ticket, or renews the one that it has.
func (p *pool) queue(s *seeker) {
	if s.ticket != nil && p.Rounds.Clock.Mono < s.ticket.Leased()+ticketTTL/2 {
		return
	}
	req := &proto.ClaimRequest{
		Session: s.req.Session, Paths: []string{p.ticket.String()}, Mode: proto.Advisory, Require: proto.RequireLocal,
		TTL: new(proto.Duration(ticketTTL)), Note: "waiting for a slot",
	}
	call := p.Calls.Inner(func(_ proto.Reply, err *proto.Error) {
		if err != nil && err.Code != proto.NotHeld {
			s.dismissal, p.stale = cmp.Or(s.dismissal, err), true
		}
	})
	if err := p.Grants.Claim(call, req); err != nil {
		call.Refuse(err)
	}
	if s.ticket = p.Grants.Table.Same(p.want(req.Session, req.Paths[0], req.Mode)); s.ticket != nil {
		p.watched = append(p.watched, s.ticket)
	}
}

// readTicket ends a seeker whose ticket someone has released or broken. One whose ticket has
// expired, as in a sleep, queues again.
func (s *seeker) readTicket() {
	switch t := s.ticket; {
	case t == nil || t.End == nil && t.BrokenBy == "":
	case t.BrokenBy == "" && t.End.Reason == proto.ReasonExpired:
		s.ticket = nil
	default:
		s.dismissal = cmp.Or(s.dismissal, proto.Errorf(proto.NotHeld, "claim %s, the place in the queue for a slot, was released or broken; ask again", t.ID))
	}
}

// shares reports whether another request of a seeker's session waits with the same ticket.
func (p *pool) shares(s *seeker) bool {
	return slices.ContainsFunc(p.seekers, func(other *seeker) bool { return other != s && other.ticket == s.ticket })
}

// end answers a seeker, and gives up its place in the queue.
func (p *pool) end(s *seeker) {
	if p.seekers = slices.DeleteFunc(p.seekers, func(other *seeker) bool { return other == s }); s.req.Wait > 0 {
		p.waiting--
	}
	if s.ticket != nil && s.ticket.End == nil && !p.shares(s) {
		p.release(s.ticket.ID)
	}
	if s.granted != nil {
		s.call.Reply(s.granted)
	} else {
		s.call.RefuseWhenStored(s.dismissal)
	}
}

func (p *pool) errTaken(req *proto.ClaimRequest, v *survey) *proto.Error {
	message, next := fmt.Sprintf("no slot of %.200q is free, out of %d", req.Paths[0], req.Slots), "queue with wait, or ask a holder to release one"
	ahead := slices.DeleteFunc(slices.Clone(v.tickets), func(c *claims.Claim) bool { return owner(c) == p.address(req.Session) })
	if len(ahead) > 0 {
		message += fmt.Sprintf(", and the queue has %d waiting", len(ahead))
	}
	if req.Wait > 0 {
		message, next = "the wait is over and "+message, "wait longer, or ask a holder to release one"
	}
	for _, c := range v.inTheWay {
		if r := p.Rounds.Peers.Get(c.Runtime); r != nil && r.Forgotten() && !c.Lock() {
			next += "; the holder " + c.Runtime + " is forgotten; " + proto.WayOut(c.ID)
			break
		}
	}
	err := proto.Errorf(proto.ClaimConflict, "%s; %s", message, next)
	err.Conflicts = p.Grants.InTheWay(slices.Values(slices.Concat(v.inTheWay, ahead)),
		func(c *claims.Claim) *proto.ClaimRecord { return c.ClaimRecord }, &answer.Page{Rows: grant.MaxConflicts})
	return err
}
