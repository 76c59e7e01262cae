package voters

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

const (
	// KeepOverdue is how long after a lock is overdue its journal is still kept and named,
	// though its runtime has departed. A poll judges leases as of its own write, so a vote
	// must not leave out a lock that became overdue only during the poll.
	KeepOverdue = time.Minute
	// longestPoll bounds a poll from its write, however slow the disk is.
	longestPoll = KeepOverdue / 2
)

// poll is the wait for votes on one of our events.
type poll struct {
	stamp proto.Stamp
	began proto.Now
	// deadline runs from when the event is stored, and is zero before.
	deadline time.Duration
	// met, if set, takes the place of a majority as what the poll waits for.
	met  func(proto.Stamp) bool
	then func(Result)
}

// Result is how a poll ended. Err is set if its event could not be stored.
type Result struct {
	Confirmed bool
	Err       *proto.Error
}

// Poll calls then once most voters have confirmed all that is queued, or the time for
// that is over. If this runtime's own vote is enough, it does so at once.
func (v *Voters) Poll(then func(Result)) { v.poll(nil, then) }

func (v *Voters) poll(met func(proto.Stamp) bool, then func(Result)) {
	p := &poll{stamp: v.journal.LastQueued(), began: v.clock.Now, met: met, then: then}
	if result, over := v.judge(p, v.Confirmed()); over {
		then(result)
	} else {
		v.polls = append(v.polls, p)
	}
}

func (v *Voters) judge(p *poll, confirmed proto.Stamp) (result Result, over bool) {
	now, stored := v.clock.Now, p.stamp <= v.journal.LastStored()
	if stored && p.deadline == 0 {
		p.deadline = now.Mono + proto.RoundTimeout
	}
	switch {
	case !stored && v.journal.Failure != nil:
		return Result{Err: v.journal.Unstored()}, true
	case max(now.Mono-p.began.Mono, now.Wall.Sub(p.began.Wall)) >= longestPoll:
		return Result{}, true
	case p.met == nil && v.Exist() && p.stamp <= confirmed, p.met != nil && p.met(p.stamp):
		return Result{Confirmed: true}, true
	}
	return Result{}, stored && now.Mono >= p.deadline
}

// Advance does what follows from all that has been folded and heard, and ends the polls
// that are confirmed or out of time, in the order in which they began.
func (v *Voters) Advance() {
	v.repeat()
	v.reconsider()
	if len(v.polls) == 0 {
		return
	}
	polls, confirmed := v.polls, v.Confirmed()
	v.polls = nil
	open := slices.DeleteFunc(polls, func(p *poll) bool {
		result, over := v.judge(p, confirmed)
		if over {
			v.rounds.Waited = append(v.rounds.Waited, v.clock.Mono-p.began.Mono)
			p.then(result)
		}
		return over
	})
	v.polls = append(open, v.polls...)
}

// NextCheck returns when to call [Voters.Advance] again at the latest.
func (v *Voters) NextCheck() time.Duration {
	if len(v.polls) == 0 || v.polls[0].deadline == 0 {
		return clock.Never
	}
	return v.polls[0].deadline
}

// Press adds the open polls to the writer's pressure. They count as rounds that wait for
// the quickest majority. Late says how many of our entries a runtime should have acked by now.
func (v *Voters) Press(p *writer.Pressure, late func(runtime string) uint64) {
	if len(v.polls) == 0 {
		return
	}
	p.Rounds += len(v.polls)
	p.RoundWaits = p.RoundWaits || v.polls[len(v.polls)-1].stamp > v.journal.LastStored()
	p.Unacked = max(p.Unacked, v.mostLack(func(runtime string) uint64 { return v.peers.Get(runtime).Behind(v.journal.Head) }))
	p.Late = max(p.Late, v.mostLack(late))
}

// mostLack returns how many entries the quickest majority lacks, given that for each other voter.
func (v *Voters) mostLack(lacks func(runtime string) uint64) uint64 {
	if !v.Exist() || len(v.set.Seats) == 0 {
		return 0
	}
	entries := make([]uint64, len(v.set.Seats))
	for i, seat := range v.set.Seats {
		if v.peers.Get(seat.Runtime) != nil {
			entries[i] = lacks(seat.Runtime)
		}
	}
	slices.Sort(entries)
	return entries[len(entries)/2]
}
