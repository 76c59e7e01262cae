// Package voters owns the set of voters, and says when most of them have confirmed
// an event. Voters decide nothing: they store journals and ack, as every member does.
// Two majorities share a voter, so of two runtimes that ask, one sees the other.
//
//   - voters.go says which set is in force, and whose votes count.
//   - poll.go waits for votes.
//   - change.go takes a new set from its proposal until it is in force.
//   - request.go checks what an operator asks for.
//   - report.go says why there is no majority, to requests and to doctor.
//
// It is pure, and knows nothing of claims. docs/LOCKS.md has the argument.
package voters

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// Config is what a runtime is told about voting at its start.
type Config struct {
	// Eligible lets it vote, and change the voters.
	Eligible bool
	// MaxTTL is the longest lease of a lock, and must be the same in the whole mesh.
	// Zero means [proto.MaxLockTTL].
	MaxTTL time.Duration
}

// Voters is one runtime's view of the voters.
type Voters struct {
	Config
	// Changed is called with each set that comes into force here.
	Changed func(*proto.VoterSet)
	// Since is when the last one did.
	Since time.Duration

	clock   *clock.Clock
	journal *writer.Writer
	peers   *roster.Roster
	rounds  *round.Rounds

	// set is the latest settled set in any journal that is stored here, or nil.
	set *proto.VoterSet
	// settled and proposed hold what each replica says, if anything.
	settled  map[string]proto.SetID
	proposed map[string]*proto.VoterSet

	// invited is set unless this runtime began its mesh.
	invited bool

	polls []*poll
	// change is the one that this runtime is making, or nil.
	change *change
}

// New returns the view of a runtime that knows of no voters.
func New(config Config, rounds *round.Rounds) *Voters {
	config.MaxTTL = cmp.Or(config.MaxTTL, proto.MaxLockTTL)
	v := &Voters{
		Config: config, Changed: func(*proto.VoterSet) {}, clock: rounds.Clock, journal: rounds.Journal, peers: rounds.Peers, rounds: rounds,
		settled: map[string]proto.SetID{}, proposed: map[string]*proto.VoterSet{},
	}
	rounds.Voted = v.Confirmed
	return v
}

// Exist reports whether the mesh is known to have voters.
func (v *Voters) Exist() bool { return v.set != nil }

// MayExist reports whether it has voters, or a first set is proposed.
func (v *Voters) MayExist() bool { return v.Exist() || len(v.proposed) > 0 }

// Folded takes the header of a journal, ours too, as it is stored here.
func (v *Voters) Folded(runtime string, header proto.Header) {
	if runtime != v.peers.Self {
		delete(v.settled, runtime)
		delete(v.proposed, runtime)
		if header.Voters != nil {
			v.settled[runtime] = header.Voters.ID()
		}
		if header.Proposal != nil {
			v.proposed[runtime] = header.Proposal
		}
	}
	if header.Voters.ID().After(v.set.ID()) {
		v.set, v.Since = header.Voters, v.clock.Mono
		v.Changed(v.set)
	}
}

// Invited takes the protected scopes of an invite. They hold until the set itself is known.
func (v *Voters) Invited(inviter string, protect []string) {
	v.invited = inviter != ""
	if len(protect) > 0 {
		v.Folded(v.peers.Self, proto.Header{Voters: &proto.VoterSet{Proposed: proto.SetID{Stamp: 1, By: inviter}, Protect: protect}})
	}
}

// repeat writes the set in force into our own journal. It then outlives the journal of
// its proposer, and a newcomer learns it from any member.
func (v *Voters) repeat() {
	if own := v.journal.Queued.Header(); v.set.ID().After(own.Voters.ID()) && !own.Left {
		v.journal.Emit(&proto.Event{Kind: proto.VotersSettled, Voters: v.set})
	}
}

// Needs reports whether a replica says something of the voters that would be lost with it.
func (v *Voters) Needs(runtime string) bool {
	return v.proposed[runtime].ID().After(v.set.ID()) || !v.Superseded(v.settled[runtime])
}

// Superseded reports whether a set that is no earlier than id is stored where it will stay: in our
// own journal, or since a runtime that has left repeats no set, in the replica of a member.
func (v *Voters) Superseded(id proto.SetID) bool {
	own := v.journal.Stored.Header()
	return !id.After(own.Voters.ID()) || own.Left && len(v.peers.Names(func(m *roster.Runtime) bool { return !id.After(v.settled[m.Name]) })) > 0
}

// proposals returns the sets that may have come into force without our knowing, in order.
func (v *Voters) proposals() []*proto.VoterSet {
	own := v.journal.Queued.Header()
	later := slices.DeleteFunc(append(slices.Collect(maps.Values(v.proposed)), own.Proposal, own.Voters),
		func(s *proto.VoterSet) bool { return !s.ID().After(v.set.ID()) })
	slices.SortFunc(later, func(a, b *proto.VoterSet) int {
		return cmp.Or(cmp.Compare(a.ID().Stamp, b.ID().Stamp), cmp.Compare(a.ID().By, b.ID().By))
	})
	return later
}

// deciding returns the sets of which a poll needs a majority each: the one in force, and
// every later proposal. So either a poll sees a proposal, or the proposer sees our event.
func (v *Voters) deciding() []*proto.VoterSet {
	if v.set == nil {
		return v.proposals()
	}
	return slices.Insert(v.proposals(), 0, v.set)
}

// Vote returns what our beats say: whether we may vote, and which set we have in force.
// While a new epoch is on its way, they still name the one in which entries were lost.
func (v *Voters) Vote() (eligible bool, set proto.SetID) {
	return v.Eligible && !v.journal.ChangingEpoch(), v.set.ID()
}

// vote returns the counted vote of a seat's runtime, and whether it is one for that seat.
// Our own counts for all that is queued, since our acks wait until that is stored.
func (v *Voters) vote(seat *proto.Seat) (vote roster.Vote, valid bool) {
	switch r := v.peers.Get(seat.Runtime); {
	case seat.Runtime == v.peers.Self && seat.Key == v.peers.Key:
		vote = roster.Vote{Stamp: v.journal.LastQueued(), Epoch: v.journal.Head.Epoch}
		vote.Eligible, vote.Set = v.Vote()
	case r != nil && r.Key == seat.Key:
		vote = r.CountedVote()
	}
	return vote, vote.Eligible && vote.Epoch == seat.Epoch
}

// Confirmed returns the last of our events that most voters of each deciding set have
// voted for. A vote counts only if it was cast under the set that is in force here: an
// earlier one may be from before its voter was given the locks of the set before.
func (v *Voters) Confirmed() proto.Stamp {
	var bySet []proto.Stamp
	for _, set := range v.deciding() {
		stamps := make([]proto.Stamp, max(1, len(set.Seats)))
		for i, seat := range set.Seats {
			if vote, valid := v.vote(seat); valid && vote.Set == v.set.ID() {
				stamps[i] = vote.Stamp
			}
		}
		// Most have voted for the lower of the middle stamps, or for a later one.
		slices.Sort(stamps)
		bySet = append(bySet, stamps[(len(stamps)-1)/2])
	}
	if bySet == nil {
		return 0
	}
	return slices.Min(bySet)
}

// state says whether a seat's votes can be expected. Just after a start or a wake they
// can, as nobody is away yet.
func (v *Voters) state(seat *proto.Seat) proto.VoterState {
	key, latest := v.peers.Key, roster.Vote{Epoch: v.journal.Head.Epoch, Eligible: v.Eligible}
	if seat.Runtime != v.peers.Self {
		r := v.peers.Get(seat.Runtime)
		if r == nil || r.Away() {
			return proto.VoterAway
		}
		if key, latest = r.Key, r.Acks.Votes.Latest; latest.Epoch == 0 {
			return proto.Voting
		}
	}
	switch {
	case key != seat.Key || latest.Epoch != seat.Epoch:
		return proto.Unseated
	case !latest.Eligible:
		return proto.Ineligible
	}
	return proto.Voting
}

func (v *Voters) voting(seat *proto.Seat) bool { return v.state(seat) == proto.Voting }

// spare returns how many of a set's seats that count could be lost with a majority left.
// It is negative if there is none.
func spare(set *proto.VoterSet, counts func(*proto.Seat) bool) int {
	spare := -(len(set.Seats)/2 + 1)
	for _, seat := range set.Seats {
		if counts(seat) {
			spare++
		}
	}
	return spare
}

func most(set *proto.VoterSet, counts func(*proto.Seat) bool) bool { return spare(set, counts) >= 0 }
