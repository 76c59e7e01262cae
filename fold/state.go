// Package fold turns a journal's events into its writer's state, and that state
// into a checkpoint and back.
//
// A state depends on its own journal and nothing else, so the order in which
// journals arrive cannot matter. The package is pure: it has no clock,
// goroutine, disk or network.
package fold

import (
	"iter"

	"github.com/meshd/meshd/proto"
)

// State is what one runtime's journal says. The records that it returns are
// shared, and must not be modified.
type State struct {
	header    proto.Header
	claims    set[*proto.ClaimRecord]
	ended     endings
	sessions  set[*proto.SessionRecord]
	messages  set[*proto.MessageRecord]
	acks      set[*proto.AckRecord]
	forgotten set[*proto.ForgottenRecord]
	work      set[*proto.Work]
	voids     set[*proto.Void]
}

// NewState returns the state of a journal with no events.
func NewState() *State { return new(State) }

// Clone returns a state that shares memory with s until either changes. Its
// cost does not grow with the state.
func (s *State) Clone() *State {
	return &State{
		header: s.header, claims: s.claims.clone(), ended: s.ended.clone(), sessions: s.sessions.clone(),
		messages: s.messages.clone(), acks: s.acks.clone(), forgotten: s.forgotten.clone(), work: s.work.clone(), voids: s.voids.clone(),
	}
}

// Header returns the part of the state that is not a collection.
func (s *State) Header() proto.Header { return s.header }

// Supersede records that the state goes on in an epoch that replaces another.
// No event makes this change: the new epoch's checkpoint has it.
func (s *State) Supersede(epoch uint64, heir bool) {
	s.header.Supersedes, s.header.Heir = epoch, s.header.Heir || heir
}

// Claim returns a live or recently ended claim, or nil.
func (s *State) Claim(id string) *proto.ClaimRecord {
	if c := s.claims.get(id); c != nil {
		return c
	}
	return s.ended.byID[id]
}

// Claims yields the live claims whose ids are above after, in order of id.
func (s *State) Claims(after string) iter.Seq[*proto.ClaimRecord] { return s.claims.after(after) }

// Ended yields the recently ended claims, oldest first.
func (s *State) Ended() iter.Seq[*proto.ClaimRecord] {
	return func(yield func(*proto.ClaimRecord) bool) {
		for _, ended := range s.ended.order {
			if !yield(ended.record) {
				return
			}
		}
	}
}

// CountClaims returns the number of live claims.
func (s *State) CountClaims() int { return s.claims.len() }

// WeighClaims returns the weight of the live claims.
func (s *State) WeighClaims() int { return s.claims.weight }

// Session returns an open session, or nil.
func (s *State) Session(name string) *proto.SessionRecord { return s.sessions.get(name) }

// Sessions yields the open sessions in order of name.
func (s *State) Sessions() iter.Seq[*proto.SessionRecord] { return s.sessions.after("") }

// CountSessions returns the number of open sessions.
func (s *State) CountSessions() int { return s.sessions.len() }

// Message returns a message that is not yet known to be acknowledged, or nil.
func (s *State) Message(id string) *proto.MessageRecord { return s.messages.get(id) }

// Messages yields those messages in order of id.
func (s *State) Messages() iter.Seq[*proto.MessageRecord] { return s.messages.after("") }

// CountMessages returns the number of those messages.
func (s *State) CountMessages() int { return s.messages.len() }

// Acked reports whether a session of this runtime has acknowledged a message.
func (s *State) Acked(id string) bool { return s.acks.get(id) != nil }

// Acks yields the acknowledgements in order of message id.
func (s *State) Acks() iter.Seq[*proto.AckRecord] { return s.acks.after("") }

// Forgotten yields the runtimes that this one has forgotten, in order of name.
func (s *State) Forgotten() iter.Seq[*proto.ForgottenRecord] { return s.forgotten.after("") }

// Weight is an upper bound on the size of the state's checkpoint, in the
// measure of [proto.Event.Weight].
func (s *State) Weight() int {
	return s.claims.weight + s.ended.weight + s.sessions.weight + s.messages.weight + s.acks.weight + s.forgotten.weight + s.work.weight + s.voids.weight
}
