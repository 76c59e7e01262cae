package roster

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// Runtime is another runtime that this one knows of. It may have departed.
type Runtime struct {
	Name string
	// Key is zero until one is seen with the name. Only [Runtime.Bind] changes it.
	Key proto.Key
	// NameShared is set if a second live runtime was seen with this name.
	NameShared bool
	// namesakeUntil is until when a newcomer is taken to use the name of this departed runtime.
	namesakeUntil time.Duration

	// These fields give its [Status], and only status.go changes them.
	//
	// Folded is how far its journal is stored and folded here, and is Bare without a
	// replica. Known is the furthest mark that anyone has named.
	Folded    proto.Position
	Known     proto.Mark
	Departure *proto.Departure
	// KnownSince is when Known last moved, and ephemeralAt the furthest mark at which
	// the journal is said to be ephemeral.
	KnownSince  time.Duration
	ephemeralAt proto.Mark
	// deletedElsewhereAt is the furthest mark at which another runtime deleted its replica.
	deletedElsewhereAt proto.Mark
	// retiredAt is how far its replica went when this process deleted that.
	retiredAt proto.Mark
	// departedAt and DepartedSince are when the departure was learned, on either clock.
	departedAt    time.Duration
	DepartedSince proto.Micros
	// leasesOver is set once every lease in its replica is known to be overdue.
	leasesOver bool

	// Forked is set if its journal has been seen to have two histories.
	Forked bool
	// LastHeard is zero until it is heard, and Skew is how far its clock was then ahead.
	LastHeard proto.Micros
	Skew      time.Duration
	// heardAt is when it, or word of it, was last heard, and Skips how many beats it then left out.
	heardAt, awayAt time.Duration
	Skips           int

	// The rest is what its beats say.
	Addresses []string
	Version   string
	Features  proto.Features
	Joining   bool
	Announced Announced
	Acks      Acks

	roster *Roster
}

// Announced is how far a runtime has said that its own journal goes.
type Announced struct {
	// Latest is the head in its last beat to everyone. Those entries may still be on
	// their way on the best of links, so only Due, the head before, counts as late.
	// When the runtime is first heard, both are its head.
	Latest, Due proto.Mark
}

// Acks is how far a runtime has our journal, and everyone else's.
type Acks struct {
	// Mark is how far it has ours, and MovedAt when it was last seen to get more.
	Mark    proto.Mark
	MovedAt time.Duration
	// Confirmed is the last of our events that it has acked in a beat whose own head
	// is folded here. Whatever it did before seeing that event is known.
	Confirmed proto.Stamp
	// Missed is the event of the last round that ended without its ack.
	Missed proto.Stamp
	// Marks are those of its latest beat, and Ahead those that were beyond ours then.
	// Forgotten adds to Ahead for a release whose beats leave out forgotten runtimes.
	Marks            Marks
	Ahead, Forgotten []*proto.Position
	Votes            Votes
}

// Hear takes a sign of life, with the runtime's clock and head.
func (r *Runtime) Hear(clock proto.Micros, head proto.Mark) {
	if !r.Heard() {
		r.Announced = Announced{head, head}
		r.roster.include(r)
	}
	r.HearOf()
	r.LastHeard, r.Skew = r.roster.Now.Wall, clock.Sub(r.roster.Now.Wall)
}

// HearOf takes another's word that r is alive, until its own beat arrives.
func (r *Runtime) HearOf() {
	r.heardAt, r.awayAt = r.roster.Now.Mono, r.roster.Now.Mono+proto.AwayAfter*time.Duration(1+r.Skips)
}

// Heard reports whether r's beats arrive.
func (r *Runtime) Heard() bool {
	return r.LastHeard != 0 && r.roster.Linked && r.roster.Now.Mono < r.awayAt
}

// Away reports whether r has been silent for long enough to go on without it.
func (r *Runtime) Away() bool {
	ro := r.roster
	return (ro.Now.Mono >= ro.graceUntil || ro.Paused) && (!ro.Linked || ro.Now.Mono >= r.awayAt)
}

// Level reports whether all of its journal that anyone has named is folded here.
func (r *Runtime) Level() bool { return !r.Known.After(r.Folded.Mark) }

// Lacks reports whether r is known to run a release without some features.
func (r *Runtime) Lacks(features proto.Features) bool {
	return r.LastHeard != 0 && !r.Features.Has(features)
}

// Behind returns how many of our entries up to head it has not acked.
func (r *Runtime) Behind(head proto.Mark) uint64 { return Distance(r.Acks.Mark, head) }

// Misses reports whether p names entries that are not folded here and can be fetched.
func (ro *Roster) Misses(p *proto.Position) bool {
	r := ro.byName[p.Runtime]
	return r != nil && !p.Bare && p.Key == r.Key && p.Mark.After(r.Folded.Mark) && !r.Forked
}

// LevelWith reports whether all that the named members' marks name is folded here.
func (ro *Roster) LevelWith(names []string) bool {
	beyond := func(p *proto.Position) bool {
		r := ro.byName[p.Runtime]
		return r != nil && p.Key == r.Key && p.Mark.After(r.Folded.Mark)
	}
	return !slices.ContainsFunc(names, func(name string) bool { return slices.ContainsFunc(ro.byName[name].Acks.Marks, beyond) })
}

// Distance counts the entries after from, up to to.
func Distance(from, to proto.Mark) uint64 {
	switch {
	case !to.After(from):
		return 0
	case from.Epoch != to.Epoch:
		return to.Seq
	}
	return to.Seq - from.Seq
}

// PositionOf returns a runtime's position among some, or nil.
func PositionOf(positions []*proto.Position, runtime string) *proto.Position {
	for _, p := range positions {
		if p.Runtime == runtime {
			return p
		}
	}
	return nil
}
