package roster

import "github.com/meshd/meshd/proto"

// A name belongs to the first key that is seen with it. It is free once that runtime
// has departed and its journal holds no lock and no message that can still be delivered,
// since the journal of the next owner, its heir, replaces it.

// Admit says why a link with the greeting's runtime must be refused, if it must.
func (ro *Roster) Admit(g *proto.Greeting) *proto.Error {
	r := ro.byName[g.Runtime]
	taken := g.Runtime == ro.Self && g.Key != ro.Key
	if r != nil && r.Key != (proto.Key{}) && r.Key != g.Key && r.Departure == nil {
		p := PositionOf(g.Marks, g.Runtime)
		taken = p == nil || !r.yieldsNameTo(p)
	}
	switch {
	case taken:
		return proto.Errorf(proto.NameTaken, "the name %s belongs to another runtime; start with another --name "+
			"in a new data directory, or, if that runtime is gone for good, run `meshd forget %[1]s` on a member", g.Runtime)
	case r == nil && ro.Full():
		return proto.Errorf(proto.Overloaded, "the mesh has %d members, the most it may have; run `meshd forget` on a member for those that are gone", proto.MaxMembers)
	case r == nil || r.Key == g.Key:
		return nil
	case r.keepsLocks():
		return proto.Errorf(proto.NameTaken, "the runtime that was called %s left a lock or a change of voters behind; the name is free a minute after "+
			"the lock has lapsed, or after the next `meshd voters set`, so wait, or start with another --name in a new data directory", g.Runtime)
	}
	if to := r.owedAnywhere(); to != nil {
		return proto.Errorf(proto.NameTaken, "the runtime that was called %s left a message for %s that is still owed; "+
			"the name is free once that is acknowledged, so wait, or start with another --name in a new data directory", g.Runtime, to)
	}
	return nil
}

// Bind reports whether p is about r, and gives r's name to p's key if it may have it.
// That waits while r's replica is in use.
func (r *Runtime) Bind(p *proto.Position, inUse func() bool) bool {
	switch {
	case p.Key == r.Key || p.Key == proto.Key{}:
		return true
	case r.Key == proto.Key{}:
	case !r.yieldsNameTo(p):
		r.NameShared = r.NameShared || r.Departure == nil && p.Departure == nil && !r.Folded.Heir
		if r.Departure != nil && p.Departure == nil && !p.Away {
			// The newcomer must hear of r, to begin an epoch above it. Its neighbours may never have known r.
			r.namesakeUntil = r.roster.Now.Mono + r.roster.Stretch(proto.AwayAfter)
			r.roster.include(r)
		}
		return false
	case inUse() || r.owedHere() || r.keepsLocks():
		return false
	default:
		r.Acks, r.Addresses, r.NameShared = Acks{}, nil, false
	}
	r.Key = p.Key
	return true
}

// yieldsNameTo reports whether p's key may take the name over from r.
func (r *Runtime) yieldsNameTo(p *proto.Position) bool {
	if p.Mark.Epoch == r.Known.Epoch {
		// A forgetting names no key, so the heir's epoch may have been taken for r's.
		// One that never heard of r does not call itself an heir, but its entries show it.
		older := r.Folded.Mark.Epoch < p.Mark.Epoch
		return p.Heir && (r.Folded.Bare || older) || r.Departure != nil && !p.Bare && !r.Folded.Bare && older
	}
	return p.Mark.Epoch > r.Known.Epoch && (p.Heir || r.Departure != nil)
}

// KnowsHeirOf reports whether r's marks give other's name to a later runtime.
func (r *Runtime) KnowsHeirOf(other *Runtime) bool {
	p := r.Acks.Marks.Of(other.Name)
	return p != nil && p.Key != other.Key && p.Mark.Epoch > other.Known.Epoch
}

// owedHere reports whether a session of this runtime is owed a message in r's replica.
func (r *Runtime) owedHere() bool {
	return r.roster.Owed(r.Name, func(to string) bool { return to == r.roster.Self }) != nil
}

// owedAnywhere returns the recipient of a message in r's replica that can still be
// delivered, or nil. Once any runtime has deleted that journal, only our own sessions
// count: it saw the others acknowledge, and they may have dropped the record since.
func (r *Runtime) owedAnywhere() *proto.Address {
	return r.roster.Owed(r.Name, func(to string) bool {
		other := r.roster.byName[to]
		return to == r.roster.Self || r.Departure != nil && !r.Departure.Spent && other != nil && other.Departure == nil && !other.KnowsHeirOf(r)
	})
}
