package grant

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

const (
	// MaxConflicts is how many claims in the way an answer shows. They are chosen
	// from the first MaxConsidered that are found.
	MaxConflicts  = 100
	MaxConsidered = 2 * proto.MaxWaiters

	timeFormat = "2006-01-02 15:04:05 UTC"
)

// promise is the result of the round for the lease written at stamp: until when the
// paths are ours alone, and who did not confirm that.
type promise struct {
	stamp  proto.Stamp
	until  proto.Micros
	unseen []string
}

// replyHeld answers a grant or a renewal that is stored, unless err says otherwise.
func (g *Grants) replyHeld(call *answer.Call, c *claims.Claim, p promise, err *proto.Error) {
	switch {
	case err != nil:
		call.Refuse(err)
	case c.End != nil:
		call.RefuseWhenStored(errEnded(c.ClaimRecord))
	case c.ShortenedAfter(p.stamp):
		// A later renewal shortened the lease. Members may take that one for the latest,
		// even if a longer has been written since, so nothing is promised.
		call.Reply(g.claimReply(c.Stored(), round.Tally(g.peers, g.journal.LastStored()).Unseen, 0))
	default:
		call.Reply(g.claimReply(c.Stored(), p.unseen, p.until))
	}
}

// ReplyWithID records that a grant, which was answered just now, is also that of the
// request with this id. It answers again once that is stored.
func (g *Grants) ReplyWithID(call *answer.Call, granted *proto.ClaimReply, id string) {
	c, p := g.Table.Get(g.peers.Self, granted.Claim.ID), promise{stamp: g.journal.LastStored(), unseen: granted.UnseenBy}
	if !granted.ExclusiveUntil.IsZero() {
		p.until = proto.Micros(granted.ExclusiveUntil.UnixMicro())
	}
	g.emit(c, &proto.Event{Kind: proto.ClaimRenewed, RequestID: id})
	g.journal.WhenStored(func(err *proto.Error) { g.replyHeld(call, c, p, err) })
}

// replyAsItStands answers with one of our claims, and writes nothing.
func (g *Grants) replyAsItStands(call *answer.Call, record *proto.ClaimRecord, level round.Level) {
	latest := func() *proto.ClaimRecord { return cmp.Or(g.journal.Stored.Claim(record.ID), record) }
	if record.Fence == 0 {
		call.ReplyWhenStored(func() proto.Reply { return g.claimReply(latest(), nil, 0) })
		return
	}
	// The journal says who missed the grant. Members may have come since, and if the
	// claim was renewed, any of them may lack its latest lease.
	stamp, missed, until := record.Fence, record.UnseenBy, record.Until
	if len(missed) > 0 {
		until = 0
	}
	c := g.Table.Get(g.peers.Self, record.ID)
	if record.Until != record.Expires() || len(record.Renewals) > 0 || c != nil && c.ShortenedAfter(record.Fence) {
		stamp, missed = g.journal.LastQueued(), nil
	}
	g.journal.WhenStored(func(err *proto.Error) {
		if err != nil {
			call.Refuse(err)
			return
		}
		g.rounds.ReplyAfter(call, stamp, level, func(o round.Outcome) proto.Reply {
			o.Unseen = append(o.Unseen, missed...)
			return g.claimReply(latest(), g.rounds.Unconfirmed(o), until)
		})
	})
}

// claimReply shows our claim, and promises it until the given time if everyone
// confirmed that lease and nobody contests it.
func (g *Grants) claimReply(record *proto.ClaimRecord, unseen []string, until proto.Micros) *proto.ClaimReply {
	reply := &proto.ClaimReply{Claim: g.Reader().Show(g.peers.Self, record), UnseenBy: append([]string{}, unseen...)}
	if record.Terms.From != "" {
		reply.Slot = proto.SlotOf(record.Terms.Paths)
	}
	if len(unseen) == 0 && reply.Claim.State == proto.Held && record.Terms.Mode != proto.Advisory && until > g.clock.Wall && !g.peers.Joining {
		reply.ExclusiveUntil = min(until, record.Expires()).Time()
	}
	if c := g.Table.Get(g.peers.Self, record.ID); c != nil && record.Held() && record.Locked > g.clock.Wall {
		reply.LockedUntil, reply.ExposedTo = record.Locked.Time(), g.locks.exposedTo(c, unseen)
	}
	return reply
}

// InTheWay shows some claims as of their records: holders first, and then waiters in
// their order.
func (g *Grants) InTheWay(found iter.Seq[*claims.Claim], record func(*claims.Claim) *proto.ClaimRecord, room *answer.Page) []proto.Claim {
	var holders, waiters []*claims.Claim
	for c := range found {
		if record(c).Held() {
			holders = append(holders, c)
		} else {
			waiters = append(waiters, c)
		}
		if len(holders) == MaxConflicts || len(waiters) == MaxConsidered {
			break
		}
	}
	slices.SortFunc(holders, claims.CompareQueue)
	slices.SortFunc(waiters, claims.CompareQueue)
	shown, reader := []proto.Claim{}, g.Reader()
	for _, c := range append(holders, waiters...) {
		if !room.Take(record(c).Weight()) {
			break
		}
		shown = append(shown, reader.Show(c.Runtime, record(c)))
	}
	return shown
}

// Search runs the searches of a new request. If it returns a refusal they were cut
// short, and what they found proves no path free.
func (g *Grants) Search(field string, paths int, search func()) *proto.Error {
	switch g.Table.Rationed(g.clock.Now, paths, search) {
	case claims.TooCostly:
		return errTooCostly(field, "nothing was written")
	case claims.Busy:
		return proto.Errorf(proto.Overloaded, "other requests with costly patterns are being answered; nothing was written, "+
			"so ask again shortly, or for fewer patterns")
	default:
		return nil
	}
}

func errTooCostly(field, consequence string) *proto.Error {
	return proto.FieldErrorf(proto.TooLarge, field, "comparing with the live claims takes over the limit of %d steps; %s; "+
		"ask for fewer paths at once, name their directory, or begin each pattern with one, as in src/api/**/*.go", claims.MaxSteps, consequence)
}

// errConflict refuses a claim. It may show events that are only queued, so it is
// given out once they are stored.
func (g *Grants) errConflict(blockers iter.Seq[*claims.Claim], waited bool) *proto.Error {
	var conflicts []proto.Claim
	// One claim in the way is reason enough, so the search need not come to its end.
	g.Table.Bounded(g.clock.Now, func() {
		conflicts = g.InTheWay(blockers, func(c *claims.Claim) *proto.ClaimRecord { return c.ClaimRecord }, &answer.Page{Rows: MaxConflicts})
	})
	if len(conflicts) == 0 {
		return errTooCostly("paths", "nothing is claimed")
	}
	c := conflicts[0]
	message := fmt.Sprintf("%s holds %s until %s", c.Owner(), describePaths(c.Paths), c.ExpiresAt.Format(timeFormat))
	if c.State == proto.Waiting {
		message = fmt.Sprintf("%s asked for %s first", c.Owner(), describePaths(c.Paths))
	}
	if c.Note != "" {
		message += fmt.Sprintf(" (%.200q)", c.Note)
	}
	if len(conflicts) > 1 {
		message += ", and more claims are in the way"
	}
	if c.OfferedTo != "" {
		message += fmt.Sprintf("; it is offered to %s, who can take it with `meshd accept %s`", c.OfferedTo, c.ID)
	}
	next := "queue with wait"
	if waited {
		message, next = "the wait is over and "+message, "wait longer"
	}
	if r := g.peers.Get(c.Runtime); r != nil && r.Departure != nil {
		next = "its runtime has departed, so the claim lapses with its lease; " + next + ", or work on other paths"
		if r.Forgotten() && !c.Lock {
			next += "; " + proto.WayOut(c.ID)
		}
	} else {
		next += ", work on other paths, or send " + c.Owner().String() + " a message"
	}
	err := proto.Errorf(proto.ClaimConflict, "%s; %s", message, next)
	err.Conflicts = conflicts
	return err
}

// errNotOurs refuses to change a claim that is not in our journal.
func (g *Grants) errNotOurs(id string) *proto.Error {
	runtime, foreign := g.FindForeign(id)
	if foreign == nil {
		return ErrNoClaim(id)
	}
	holder := proto.Address{Runtime: runtime, Session: foreign.Terms.Session}
	next := "ask the holder with `meshd send " + holder.String() + "`, wait for the claim to end, or stop its renewals with `meshd break`"
	if r := g.peers.Get(runtime); r.Departure != nil {
		if next = "that runtime has departed, so wait for the claim to lapse"; r.Forgotten() && foreign.End == nil && !foreign.Lock() {
			next += "; " + proto.WayOut(id)
		}
	}
	return proto.Errorf(proto.NotOwn, "claim %s belongs to %s, and only its runtime can change it; %s", id, holder, next)
}

// ErrNoClaim refuses a request about a claim that is not known.
func ErrNoClaim(id string) *proto.Error {
	return proto.Errorf(proto.NotFound, "no claim %s is known here; it may have ended long ago or not have arrived yet; `meshd ls` lists the live ones", id)
}

func errEnded(record *proto.ClaimRecord) *proto.Error {
	return proto.Errorf(proto.NotHeld, "claim %s has ended (%s); claim the paths again", record.ID, record.End.Reason)
}

// describePaths names a claim's paths in a sentence.
func describePaths(paths []string) string {
	switch len(paths) {
	case 0:
		return "no path"
	case 1:
		return fmt.Sprintf("%.200q", paths[0])
	}
	return fmt.Sprintf("%.200q and %d more", paths[0], len(paths)-1)
}
