// Package round finds out who has seen our events. A round waits for members to
// confirm one: to ack it, and to have shown us all that they did before they saw it.
//
//   - level.go says whom a round waits for, at each level of `require`.
//   - backlog.go says whose entries must arrive before a grant.
//   - entrance.go says when a runtime that nobody waited for is known again.
//   - gap.go puts the three together: why a round cannot prove paths free.
//
// It is pure, and knows nothing of claims.
package round

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

const (
	// checkEvery is how soon an open round notices that a member has become away.
	checkEvery = 50 * time.Millisecond
	// briefly is how long a [Brief] round waits for the rest, after most voters. A member
	// that lacks a lock's release refuses the next claim, so those that are near get time.
	briefly = 50 * time.Millisecond
)

// Rounds holds the open rounds.
type Rounds struct {
	Clock   *clock.Clock
	Journal *writer.Writer
	Peers   *roster.Roster
	// Waited collects how long each round that ended in the current step had waited.
	Waited []time.Duration
	// Voted returns the last of our events that most voters have confirmed.
	Voted func() proto.Stamp
	// Ephemeral says that others may forget this runtime unasked, and WhyCutOff why it
	// cannot be confirmed as a member now. That is nil if it can.
	Ephemeral bool
	WhyCutOff func() *proto.Finding

	open []*round
	entrance
}

type round struct {
	stamp proto.Stamp
	level Level
	began time.Duration
	// deadline runs from when the event is stored, and is zero before.
	deadline time.Duration
	// cutShort says that the deadline is that of a brief round, which holds nothing against the members who miss it.
	cutShort bool
	then     func(Outcome)
}

// Begin calls then when the members that a level waits for have confirmed all that is
// queued. With nobody to wait for it does so at once, before the events are stored, so
// that the events which then writes go into the same entry.
func (rs *Rounds) Begin(level Level, then func(Outcome)) {
	rs.BeginAt(rs.Journal.LastQueued(), level, then)
}

// BeginAt is [Rounds.Begin] for our events up to stamp.
func (rs *Rounds) BeginAt(stamp proto.Stamp, level Level, then func(Outcome)) {
	switch {
	case level.Confirmed(rs.Peers) >= stamp:
		then(Tally(rs.Peers, stamp))
	case rs.Journal.Failure != nil && stamp > rs.Journal.LastStored():
		then(Outcome{Err: rs.Journal.Unstored()})
	default:
		rs.open = append(rs.open, &round{stamp: stamp, level: level, began: rs.Clock.Mono, then: then})
	}
}

// ReplyAfter answers a write that stands whoever confirms it, once our events up to
// stamp are stored and their round has ended.
func (rs *Rounds) ReplyAfter(call *answer.Call, stamp proto.Stamp, level Level, body func(Outcome) proto.Reply) {
	rs.BeginAt(stamp, level, func(o Outcome) {
		switch {
		case o.Err != nil:
			call.RefuseWhenStored(o.Err)
		case stamp <= rs.Journal.LastStored():
			call.Reply(body(o))
		default:
			call.ReplyWhenStored(func() proto.Reply { return body(o) })
		}
	})
}

// End ends the rounds that are confirmed or out of time.
func (rs *Rounds) End() {
	for now := rs.Clock.Mono; len(rs.open) > 0; {
		stored := rs.Journal.LastStored()
		for _, r := range rs.open {
			if r.deadline == 0 && r.stamp <= stored {
				r.deadline = now + proto.RoundTimeout
			}
			if r.level == Brief && !r.cutShort && now+briefly < r.deadline && r.stamp <= rs.Voted() {
				r.deadline, r.cutShort = now+briefly, true
			}
			if r.deadline != 0 && now >= r.deadline && !r.cutShort {
				GiveUp(rs.Peers, r.stamp)
			}
		}
		var confirmed [levels]proto.Stamp
		for level := range levels {
			confirmed[level] = level.Confirmed(rs.Peers)
		}
		ended := rs.take(func(r *round) bool { return r.deadline != 0 && (r.stamp <= confirmed[r.level] || now >= r.deadline) })
		if len(ended) == 0 {
			return
		}
		for _, r := range ended {
			rs.Waited = append(rs.Waited, now-r.began)
			r.then(Tally(rs.Peers, r.stamp))
		}
	}
}

func (rs *Rounds) take(match func(*round) bool) (taken []*round) {
	rs.open = slices.DeleteFunc(rs.open, func(r *round) bool {
		matches := match(r)
		if matches {
			taken = append(taken, r)
		}
		return matches
	})
	return taken
}

func (rs *Rounds) unstored(r *round) bool { return r.stamp > rs.Journal.LastStored() }

// FailUnstored fails the rounds whose events have met a failing disk.
func (rs *Rounds) FailUnstored() {
	for _, r := range rs.take(rs.unstored) {
		r.then(Outcome{Err: rs.Journal.Unstored()})
	}
}

// FailWaitingFor fails the rounds that wait for members whose link the operator has
// closed. Were they to end without those members, changing a link would quietly weaken
// the answers that were under way. CloseLink is called once the rounds are chosen.
func (rs *Rounds) FailWaitingFor(members []*roster.Runtime, closeLink func()) {
	cut := rs.take(func(r *round) bool {
		return slices.ContainsFunc(members, func(m *roster.Runtime) bool { return r.level.WaitsFor(m, r.stamp) })
	})
	closeLink()
	for _, r := range cut {
		r.then(Outcome{Err: proto.Errorf(proto.Reconfiguring, "a link was paused or removed while this request waited on it; "+
			"a new claim is withdrawn and any other write stands, so it is safe to ask again")})
	}
}

// NextCheck returns when to call [Rounds.End] again at the latest.
func (rs *Rounds) NextCheck() time.Duration {
	if len(rs.open) == 0 {
		return clock.Never
	}
	next := rs.Clock.Mono + checkEvery
	if deadline := rs.open[0].deadline; deadline != 0 {
		next = min(next, deadline)
	}
	return next
}

// Pressure tells the writer of the open rounds.
func (rs *Rounds) Pressure() writer.Pressure {
	if len(rs.open) == 0 {
		return writer.Pressure{}
	}
	pressure := writer.Pressure{Rounds: len(rs.open), RoundWaits: slices.ContainsFunc(rs.open, rs.unstored)}
	if slices.ContainsFunc(rs.open, func(r *round) bool { return r.level != Brief }) {
		pressure.Unacked = Linked.Unacked(rs.Peers, rs.Journal.Head)
	}
	return pressure
}
