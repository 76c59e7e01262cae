// Package presence lets the mesh forget an ephemeral runtime that was killed. Nobody
// can tell that from one that is only cut off, so its membership is a lease: it stops
// granting when the lease ends, and others forget it some time after.
//
//   - presence.go keeps this runtime's own lease, if it is ephemeral.
//   - sweep.go forgets the runtimes whose leases have ended.
//
// It is pure, and knows nothing of claims. docs/MEMBERS.md has the argument.
package presence

import (
	"cmp"
	"time"

	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// Terms says how long the lease is, and must be the same in the whole mesh. Zero means
// [proto.PresenceTTL] and [proto.PresenceTTLWithoutVoters].
type Terms struct{ WithVoters, WithoutVoters time.Duration }

// renewals is how often an idle runtime writes during one lease.
const renewals = 4

// Presence is the lease on this runtime's membership, and its watch on those of others.
type Presence struct {
	// Ended is called when the lease has ended, with the last of our events that is known to be confirmed.
	Ended func(confirmed proto.Stamp)

	terms   Terms
	clock   *clock.Clock
	journal *writer.Writer
	peers   *roster.Roster
	rounds  *round.Rounds
	voters  *voters.Voters

	// latest is our last event, and awaited the one whose confirmation renews the lease next.
	latest, awaited write
	confirmed       proto.Stamp
	// until is when the lease ends, on both clocks. Grace stands in for it after a start,
	// and after a time in which nobody could forget this runtime.
	until, grace proto.Now
	// byVoters says that most voters gave the lease, and not just any member.
	byVoters bool

	// sweepAt is the earliest time to ask again whether others can be forgotten.
	sweepAt time.Duration
}

// write is one of our events, and when it was decided.
type write struct {
	stamp proto.Stamp
	at    proto.Now
}

// New returns the presence of a runtime that nobody has confirmed.
func New(terms Terms, rounds *round.Rounds, voters *voters.Voters) *Presence {
	terms = Terms{cmp.Or(terms.WithVoters, proto.PresenceTTL), cmp.Or(terms.WithoutVoters, proto.PresenceTTLWithoutVoters)}
	p := &Presence{terms: terms, clock: rounds.Clock, journal: rounds.Journal, peers: rounds.Peers, rounds: rounds, voters: voters}
	rounds.WhyCutOff = p.whyCutOff
	return p
}

// Start is called once all that is stored has been folded.
func (p *Presence) Start() { p.grace = p.termFrom(p.clock.Now) }

// term returns the length of our lease. A first set of voters counts from its proposal,
// since it may have come into force without our knowing.
func (p *Presence) term() time.Duration {
	if p.voters.MayExist() {
		return p.terms.WithVoters
	}
	return p.terms.WithoutVoters
}

func (p *Presence) termFrom(at proto.Now) proto.Now {
	return proto.Now{Wall: at.Wall.Add(p.term()), Mono: at.Mono + p.term()}
}

func (p *Presence) before(end proto.Now) bool {
	return p.clock.Mono < end.Mono && p.clock.Wall < end.Wall
}

func earlier(a, b proto.Now) proto.Now {
	return proto.Now{Wall: min(a.Wall, b.Wall), Mono: min(a.Mono, b.Mono)}
}

// vouched reports whether the lease runs, and was given by those who can forget this runtime.
func (p *Presence) vouched() bool {
	return p.before(p.until) && p.byVoters == p.voters.MayExist()
}

// unwatched reports whether there is nobody who could forget this runtime.
func (p *Presence) unwatched() bool { return p.peers.Alone() && !p.voters.MayExist() }

// MayEnter reports whether a joining runtime has the lease that it needs, if it needs one.
func (p *Presence) MayEnter() bool { return !p.rounds.Ephemeral || p.vouched() || p.unwatched() }

// Expire ends a lease that is over. It comes before all else in a step, so that a
// confirmation which arrives late cannot renew it.
func (p *Presence) Expire() {
	switch {
	case !p.rounds.Ephemeral || p.rounds.CutOff():
	case p.rounds.NeverLinked || p.unwatched() || p.journal.Queued.Header().Left:
		p.grace = p.termFrom(p.clock.Now)
	case !p.before(p.until) && !p.before(p.grace):
		p.Ended(p.confirmed)
		p.rounds.Return()
	}
}

// Renew takes what has been confirmed. Any event of ours renews the lease, from when it
// was decided. Nobody can have heard of it earlier, so nobody's count of our silence
// begins earlier.
func (p *Presence) Renew() {
	if !p.rounds.Ephemeral {
		return
	}
	// The term shrinks when voters appear.
	most := p.termFrom(p.clock.Now)
	p.until, p.grace = earlier(p.until, most), earlier(p.grace, most)
	for p.Note(); p.awaited.stamp != 0; {
		confirmed := p.lastConfirmed()
		if confirmed < p.awaited.stamp {
			return
		}
		if !p.vouched() {
			// What a member showed us before this event may lack what was granted while we were forgotten.
			p.rounds.Await(p.awaited.stamp)
		}
		p.until, p.confirmed, p.byVoters = p.termFrom(p.awaited.at), confirmed, p.voters.MayExist()
		if p.awaited.stamp == p.latest.stamp {
			p.awaited = write{}
		} else {
			p.awaited = p.latest
		}
	}
}

// Note takes the events that this step has decided so far.
func (p *Presence) Note() {
	if stamp := p.journal.LastQueued(); stamp > p.latest.stamp {
		p.latest = write{stamp, p.clock.Now}
		p.awaited = cmp.Or(p.awaited, p.latest)
	}
}

// Awaits reports whether the lease waits for an event to be confirmed.
func (p *Presence) Awaits() bool { return p.rounds.Ephemeral && p.awaited.stamp != 0 }

// lastConfirmed returns the last of our events that most voters have, or without voters any other runtime.
func (p *Presence) lastConfirmed() (stamp proto.Stamp) {
	if p.voters.MayExist() {
		return p.voters.Confirmed()
	}
	for _, r := range p.peers.Present() {
		stamp = max(stamp, r.Acks.Confirmed)
	}
	return stamp
}

// Beat is called once a beat. It gives an idle runtime something to have confirmed, and
// forgets those that are due.
func (p *Presence) Beat() {
	if p.journal.Queued.Header().Left || p.journal.Failure != nil {
		return
	}
	p.Note()
	idle := p.clock.Mono-p.latest.at.Mono >= p.term()/renewals || p.awaited.stamp == 0 && !p.vouched()
	if p.rounds.Ephemeral && p.peers.Linked && idle {
		p.journal.Emit(&proto.Event{Kind: proto.RuntimePresent})
	}
	p.sweep()
}

// whyCutOff explains a joining runtime that cannot have its lease now, or returns nil.
func (p *Presence) whyCutOff() *proto.Finding {
	if p.MayEnter() {
		return nil
	}
	self := p.peers.Self
	switch cause := p.voters.OutOfReach(); {
	case cause != "":
		return new(doctor.JobWithoutVoters.On(self, "this runtime is ephemeral and needs most voters to confirm it as a member, but %s", cause))
	case p.rounds.CutOff() && !p.peers.Linked:
		return new(doctor.JobCutOff.On(self, "this runtime is ephemeral, has no link, and has been out of touch for so long that the others may have forgotten it"))
	}
	return nil
}
