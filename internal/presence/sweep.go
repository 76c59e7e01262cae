package presence

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

// sweep forgets the ephemeral runtimes whose leases have ended.
//
// Silence here proves nothing, as this runtime may be the one that is cut off. So it first
// has an event confirmed, by most voters if there are any. One of them has every event
// that renewed a lease, and its vote names that.
func (p *Presence) sweep() {
	asked := p.clock.Mono
	if asked < p.sweepAt || len(p.due(asked)) == 0 || !p.mayAsk() {
		return
	}
	p.sweepAt = clock.Never
	conclude := func(inTouch bool) {
		if !inTouch || p.journal.Queued.Header().Left {
			p.sweepAt = p.clock.Mono + p.terms.WithVoters/renewals
			return
		}
		// The answers say nothing of renewals that came after them, so leases are judged as of the question.
		for _, r := range p.due(asked) {
			p.journal.Emit(&proto.Event{Kind: proto.RuntimeForgotten, Runtime: r.Name, Mark: new(r.Known)})
		}
		p.journal.WhenStored(func(*proto.Error) { p.sweepAt = 0 })
	}
	p.journal.Emit(&proto.Event{Kind: proto.RuntimePresent})
	if p.voters.Exist() {
		p.voters.Poll(func(result voters.Result) { conclude(result.Confirmed) })
	} else {
		p.rounds.Begin(round.Linked, func(o round.Outcome) { conclude(o.Err == nil && (len(o.Seen) > 0 || p.onlyJobsLeft())) })
	}
}

// mayAsk reports whether the question can get its answer.
func (p *Presence) mayAsk() bool {
	if p.voters.Exist() {
		return p.voters.Shortfall() == nil
	}
	return len(p.peers.Names((*roster.Runtime).Heard)) > 0 || p.onlyJobsLeft()
}

// onlyJobsLeft reports whether this is the one member that is not ephemeral. Once the
// others are killed, it has nobody to ask.
func (p *Presence) onlyJobsLeft() bool {
	return !p.rounds.Ephemeral && !p.peers.Paused && len(p.peers.Names(func(m *roster.Runtime) bool { return !m.Ephemeral() })) == 0
}

// due returns the ephemeral members that are away, and whose leases had ended well before
// a time unless they were renewed by entries that nobody has named here.
func (p *Presence) due(at time.Duration) []*roster.Runtime {
	term, since := p.terms.WithoutVoters, time.Duration(0)
	if p.voters.Exist() {
		// The voters of an earlier set may have given a lease that these know nothing of.
		term, since = p.terms.WithVoters, p.voters.Since
	}
	// The added half gives a session time to hear that its claim has ended.
	overdue := func(r *roster.Runtime) time.Duration { return at - max(r.KnownSince, since) - term - term/2 }
	var due []*roster.Runtime
	for r := range p.peers.Members() {
		if r.Departure == nil && r.Ephemeral() && r.Away() && overdue(r) >= 0 && r.MayForget() == nil {
			due = append(due, r)
		}
	}
	if due == nil {
		return nil
	}
	turn := p.turn()
	return slices.DeleteFunc(due, func(r *roster.Runtime) bool { return overdue(r) < turn })
}

// turn returns how long to leave the forgetting to others, so that it is mostly written
// once. Members go in order of name, and ephemeral ones last.
func (p *Presence) turn() time.Duration {
	before := p.peers.Names(func(m *roster.Runtime) bool {
		if m.Ephemeral() != p.rounds.Ephemeral {
			return m.Heard() && p.rounds.Ephemeral
		}
		return m.Heard() && m.Name < p.peers.Self
	})
	return time.Duration(len(before)) * 2 * proto.BeatInterval
}
