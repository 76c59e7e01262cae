package roster

import (
	"slices"

	"github.com/meshd/meshd/proto"
)

// maxPendingVotes bounds the votes of one runtime that wait for journals. Beyond it
// the newest replaces the one before, which only delays.
const maxPendingVotes = 64

// Vote is what one beat says that bears on locks.
type Vote struct {
	// Stamp is the last of our events that the beat acks.
	Stamp proto.Stamp
	// Epoch is that of the runtime's own journal, and Eligible says that it may vote.
	Epoch    uint64
	Eligible bool
	// Set is the set of voters that it had in force.
	Set proto.SetID
}

// Votes holds the votes of one runtime.
type Votes struct {
	// Latest is that of its last beat, without a stamp. It is zero until one is heard.
	Latest  Vote
	counted Vote
	pending []pendingVote
}

// pendingVote waits until the journals in missing are folded as far as it names them.
type pendingVote struct {
	Vote
	missing []*proto.Position
}

// HearVoter takes what any beat says of r as a voter, though it may confirm nothing.
func (r *Runtime) HearVoter(vote Vote) { r.Acks.Votes.Latest = vote }

// HearVote takes a beat's vote, and its marks.
func (r *Runtime) HearVote(vote Vote, marks []*proto.Position) {
	v, missing := &r.Acks.Votes, []*proto.Position(nil)
	for _, p := range marks {
		if !r.roster.showsLocks(p) {
			missing = append(missing, p)
		}
	}
	if missing == nil {
		v.counted, v.pending = vote, nil
		return
	}
	r.CountedVote()
	v.pending = append(v.pending[:min(len(v.pending), maxPendingVotes-1)], pendingVote{vote, missing})
}

// CountedVote returns r's latest vote that counts: every lock and proposal that r had
// stored when it voted is known here. A rival's lock is in a third journal, so r's
// own is not enough.
func (r *Runtime) CountedVote() Vote {
	v := &r.Acks.Votes
	for i, pending := range slices.Backward(v.pending) {
		if !slices.ContainsFunc(pending.missing, func(p *proto.Position) bool { return !r.roster.showsLocks(p) }) {
			v.counted, v.pending = pending.Vote, slices.Delete(v.pending, 0, i+1)
			break
		}
	}
	return v.counted
}

// showsLocks reports whether what is folded here shows the locks and the proposal that
// a journal has at p, or what has become of them.
func (ro *Roster) showsLocks(p *proto.Position) bool {
	if !p.Locks && !p.Proposes || p.Runtime == ro.Self && p.Key == ro.Key {
		return true
	}
	r := ro.byName[p.Runtime]
	// Where only the last mark is kept, the locks are over. A proposal may have settled,
	// unless we saw it end before we deleted the replica.
	return r != nil && r.Folded.Key == p.Key && !p.Mark.After(r.Folded.Mark) && (!r.Folded.Bare || !p.Proposes || p.Mark == r.retiredAt)
}

// LockJournals returns how far we have the other journals that hold a lock or a
// proposal, and that our beats name.
func (ro *Roster) LockJournals() (positions []proto.Position) {
	for _, r := range ro.present {
		if (r.Folded.Locks || r.Folded.Proposes) && r.Folded.Key == r.Key && r.Matters() {
			positions = append(positions, r.Folded)
		}
	}
	return positions
}

// Has reports whether r's latest beat says that it has stored a journal up to p.
func (r *Runtime) Has(p proto.Position) bool {
	if p.Runtime == r.Name {
		return p.Key == r.Key
	}
	has := r.Acks.Marks.Of(p.Runtime)
	return has != nil && !has.Bare && has.Key == p.Key && !p.Mark.After(has.Mark)
}

// keepsLocks reports whether replacing r's replica could free a lock or hide a change of voters.
func (r *Runtime) keepsLocks() bool {
	return r.roster.HasLocks(r.Name) || r.roster.ChangesVoters(r.Name)
}
