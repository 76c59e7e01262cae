package voters

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// stage says what a change is waiting for.
type stage int

const (
	// announcing waits until no lock can be granted without a majority of the new voters.
	announcing stage = iota
	// outwaiting lets the locks run out that only lost voters knew of. Only a forced change has it.
	outwaiting
	// transferring waits until most new voters have every lock that is known here.
	transferring
)

// change is a set that this runtime has proposed, and has yet to settle or withdraw.
type change struct {
	set *proto.VoterSet
	// from is the set that was in force when it was proposed.
	from  *proto.VoterSet
	stage stage
	// call is nil once a forced change has been answered.
	call     *answer.Call
	giveUpAt time.Duration
	// dueAt is when the outwaiting ends.
	dueAt time.Duration
}

// propose begins a change, in the place of a forced one that waits.
func (v *Voters) propose(call *answer.Call, set *proto.VoterSet) {
	v.rounds.Rejoin()
	set.Proposed = proto.SetID{Stamp: v.journal.NextStamp(), By: v.peers.Self}
	v.change = &change{set: set, from: v.set, call: call, giveUpAt: v.clock.Mono + proto.ChangeTimeout}
	v.try(v.change)
}

// try writes the proposal, and polls for what its stage needs. Writing it again for the
// transfer gives the new voters a stamp above every fence that was folded meanwhile.
func (v *Voters) try(ch *change) {
	v.journal.Emit(&proto.Event{Kind: proto.VotersProposed, Voters: ch.set})
	locks := v.peers.LockJournals()
	met := func(stamp proto.Stamp) bool {
		if ch.stage == announcing {
			return v.announced(ch, stamp)
		}
		return v.transferred(ch.set, stamp, locks)
	}
	stamp := v.journal.LastQueued()
	v.poll(met, func(result Result) {
		switch {
		case v.change != ch:
		case result.Err != nil:
			v.Withdraw(result.Err)
		case result.Confirmed:
			v.proceed(ch)
		case v.clock.Mono < ch.giveUpAt:
			v.retry(ch)
		default:
			v.Withdraw(v.errUnconfirmed(ch, stamp))
		}
	})
}

// retry tries again as soon as most new voters answer, or the time is over.
func (v *Voters) retry(ch *change) {
	switch {
	case v.change != ch:
	case most(ch.set, v.voting) || v.clock.Mono >= ch.giveUpAt:
		v.try(ch)
	default:
		v.clock.At(v.clock.Mono+proto.BeatInterval, func() { v.retry(ch) })
	}
}

func (v *Voters) announced(ch *change, stamp proto.Stamp) bool {
	if ch.from != nil && ch.set.Lost == nil {
		return v.Confirmed() >= stamp
	}
	// There is no majority to ask, so everyone is asked: any of them may know of another set.
	return len(v.unconfirmed(ch.set, stamp)) == 0 && !v.peers.Joining && (ch.set.Lost != nil || v.Confirmed() >= stamp)
}

// unconfirmed returns the members and voters that have not confirmed our event at
// stamp, less those that a proposal calls lost and that are indeed silent.
func (v *Voters) unconfirmed(proposal *proto.VoterSet, stamp proto.Stamp) []string {
	var names []string
	for m := range v.peers.Members() {
		names = append(names, m.Name)
	}
	for _, set := range v.deciding() {
		names = append(names, set.Names()...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		r := v.peers.Get(name)
		if name == v.peers.Self || slices.Contains(proposal.Lost, name) && (r == nil || !r.Heard()) {
			return true
		}
		return r != nil && r.Acks.Confirmed >= stamp && r.CountedVote().Stamp >= stamp
	})
}

// transferred reports whether most of a set have our event at stamp, and some other journals.
func (v *Voters) transferred(set *proto.VoterSet, stamp proto.Stamp, journals []proto.Position) bool {
	return most(set, func(seat *proto.Seat) bool {
		vote, valid := v.vote(seat)
		lacks := func(p proto.Position) bool { return seat.Runtime != v.peers.Self && !v.peers.Get(seat.Runtime).Has(p) }
		return valid && vote.Stamp >= stamp && v.voting(seat) && !slices.ContainsFunc(journals, lacks)
	})
}

// proceed takes a change whose stage is over to the next.
func (v *Voters) proceed(ch *change) {
	switch {
	case ch.stage == transferring:
		v.change = nil
		v.journal.Emit(&proto.Event{Kind: proto.VotersSettled, Voters: ch.set})
		if ch.call != nil {
			v.rounds.ReplyAfter(ch.call, v.journal.LastQueued(), round.Linked, func(round.Outcome) proto.Reply { return v.Show() })
		}
	case ch.stage == announcing && ch.set.Lost != nil:
		// The skew is added so that every clock has passed the fences of those locks too.
		ch.stage, ch.dueAt, ch.giveUpAt = outwaiting, v.clock.Mono+v.MaxTTL+proto.MaxClockSkew, clock.Never
		ch.call.ReplyWhenStored(func() proto.Reply { return v.Show() })
		ch.call = nil
		v.clock.At(ch.dueAt, func() {
			ch.stage = transferring
			v.retry(ch)
		})
	default:
		ch.stage = transferring
		v.try(ch)
	}
}

// reconsider withdraws a change whose grounds have gone.
func (v *Voters) reconsider() {
	ch := v.change
	if ch == nil {
		return
	}
	if v.set != ch.from {
		v.Withdraw(proto.Errorf(proto.Reconfiguring, "a change of voters that %s made has come into force here meanwhile, so this one is withdrawn; "+
			"see `meshd voters`, and ask again if it is still needed", v.set.ID().By))
	} else if err := v.checkLost(ch.set.Lost); err != nil {
		v.Withdraw(err)
	} else if !most(ch.set, func(seat *proto.Seat) bool { return v.state(seat) != proto.Unseated }) {
		// It could never settle, and a forced change does not give up by itself.
		v.Withdraw(proto.Errorf(proto.Reconfiguring, "the new voters have lost their seats meanwhile, so the voters are as before; ask again"))
	}
}

// Withdraw ends this runtime's change, if it has one, or the proposal of an earlier run.
func (v *Voters) Withdraw(refusal *proto.Error) {
	if v.journal.Queued.Header().Proposal != nil {
		v.journal.Emit(&proto.Event{Kind: proto.VotersWithdrawn})
	}
	if ch := v.change; ch != nil && ch.call != nil {
		ch.call.RefuseWhenStored(refusal)
	}
	v.change = nil
}

func (v *Voters) errUnconfirmed(ch *change, stamp proto.Stamp) *proto.Error {
	const consequence = "the voters are as before"
	if ch.stage == transferring {
		return (&Shortfall{
			reason: proto.NoMajority, cause: "most of " + prose.Names(ch.set.Names()) + " did not store the journals that hold locks in time",
			remedy: "ask again when `meshd status` there shows nothing missing",
		}).Refusal(consequence)
	}
	if silent := v.unconfirmed(ch.set, stamp); len(silent) > 0 && (ch.from == nil || ch.set.Lost != nil) {
		return errSilent(silent, consequence)
	}
	if v.peers.Joining {
		return v.rounds.Refusal(&round.Gap{Reason: proto.NotJoined}, consequence)
	}
	return v.Unconfirmed().Refusal(consequence)
}

func errSilent(names []string, consequence string) *proto.Error {
	return (&Shortfall{
		reason: proto.MemberAway, cause: "a first or forced set of voters needs every member, and " + prose.Names(names) + " did not answer",
		remedy: "bring them back, or `meshd forget` those that are not voters and name the others with --lost",
	}).Refusal(consequence)
}
