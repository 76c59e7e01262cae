package fold

import "github.com/meshd/meshd/proto"

// advanceLock brings the part of a claim that only locks have up to an event. The
// rest of c is already as the event leaves it.
func advanceLock(c *proto.ClaimRecord, e *proto.Event) {
	switch {
	case e.Kind == proto.ClaimHeld && e.Locked != 0:
		c.Reserve, c.Locked = 0, e.Locked
	case e.Attempt:
		c.Reserve = e.Stamp + proto.Stamp(max(0, e.TTL.Microseconds()))
	case e.TTL > 0:
		// Others may take a shorter lease for the latest, whether or not it is confirmed.
		c.Reserve, c.Locked = 0, min(c.Locked, max(1, c.Expires()))
	}
}

// countLocks keeps the header's count true when c takes the place of its earlier record.
func (s *State) countLocks(c *proto.ClaimRecord) {
	if s.header.Locks > 0 {
		if old := s.claims.get(c.ID); old != nil && old.Lock() {
			s.header.Locks--
		}
	}
	if c.End == nil && c.Lock() {
		s.header.Locks++
	}
}

func (s *State) commitVoters(e *proto.Event) {
	h := &s.header
	switch {
	case e.Kind == proto.VotersProposed:
		h.Proposal = e.Voters
	case e.Kind == proto.VotersWithdrawn:
		h.Withdrawn, h.Proposal = h.Proposal.ID(), nil
	case e.Voters.ID() == h.Proposal.ID():
		h.Proposal = nil
	}
	if e.Kind == proto.VotersSettled && e.Voters.ID().After(h.Voters.ID()) {
		h.Voters = e.Voters
	}
}

// DropVoters forgets the voters and any proposal, for a state that moves to another mesh.
// Like [State.Supersede], it is a change that only a new epoch's checkpoint shows.
func (s *State) DropVoters() {
	s.header.Voters, s.header.Proposal, s.header.Withdrawn = nil, nil, proto.SetID{}
}
