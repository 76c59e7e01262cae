package catchup

import (
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// voting is what our beats say that bears on locks.
type voting struct {
	eligible bool
	set      proto.SetID
	// heardOfVoters is set once the mesh is known to have voters.
	heardOfVoters bool
}

// SetVote sets what our beats say from now on: whether this runtime may vote, and
// which set of voters it has in force.
func (t *Tracker) SetVote(eligible bool, set proto.SetID) {
	if v := &t.voting; v.eligible != eligible || v.set != set {
		v.eligible, v.set, v.heardOfVoters = eligible, set, v.heardOfVoters || !set.IsZero()
		t.beatSoon()
	}
}

// voteIn returns a beat's vote without its stamp, for which the marks must be known.
func voteIn(said *statement) roster.Vote {
	return roster.Vote{Epoch: said.head.Mark.Epoch, Eligible: said.report.Voter, Set: said.report.Voters}
}

func (t *Tracker) takeVote(m *Member, said *statement) {
	vote := voteIn(said)
	if ours := said.table.marks.Of(t.Name); ours != nil && ours.Key == t.own.position.Key {
		if entry, ok := t.own.entry(ours.Mark); ok && entry.hash == ours.Mark.Hash {
			vote.Stamp = entry.stamp
		}
	}
	t.voting.heardOfVoters = t.voting.heardOfVoters || !vote.Set.IsZero()
	m.r.HearVote(vote, said.table.marks)
}

// departureStamp returns the stamp that goes wherever word of departures does. Whoever
// learns that a runtime has left may do without its journal, and must still grant locks
// with higher fences than it had. Without voters there is none.
func (t *Tracker) departureStamp() proto.Stamp {
	if !t.voting.heardOfVoters {
		return 0
	}
	return t.beats.stamp
}

func (t *Tracker) takeDepartureStamp(stamp proto.Stamp) {
	t.voting.heardOfVoters = t.voting.heardOfVoters || stamp != 0
	t.Observe(stamp)
}

// describe makes p say what a journal's header does.
func describe(p *proto.Position, header proto.Header) {
	p.Supersedes, p.Heir, p.Locks, p.Proposes = header.Supersedes, header.Heir, header.Locks > 0, header.Proposal != nil
	p.Ephemeral = header.Ephemeral
}
