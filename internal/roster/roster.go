// Package roster knows the other runtimes: who is a member, under which key, who
// is heard, and what each has said of the journals.
//
//   - status.go has the states of a runtime, and every move between them.
//   - names.go says when a name is free, and so who is admitted.
//   - retirement.go says when a departed runtime's replica may be deleted.
//   - votes.go says when an ack counts as a vote.
//
// It is pure, sends nothing and reads no events. Package catchup tells it what
// beats say, and asks it whom to follow.
package roster

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// grace is how long after a start or a wake nobody is away, so that links have
// time to come up before anything is decided without them.
const grace = 2 * time.Second

// Roster is one runtime's view of the others.
type Roster struct {
	// Self and Key are those of this runtime, which is not in the roster.
	Self string
	Key  proto.Key
	Now  proto.Now
	// Linked is set while a link is ready, and Paused while links are paused.
	Linked, Paused bool
	// Joining is set until a member has confirmed this runtime, where that is needed.
	Joining bool
	// Skips is the most beats that this runtime, or one that it hears, leaves out between two.
	Skips int

	// HasLeases reports whether a runtime's replica has a claim that is not overdue.
	HasLeases func(runtime string) bool
	// HasLocks reports whether it has a lock that a voter must still show, and
	// ChangesVoters whether it says something of the voters that would be lost with it.
	HasLocks, ChangesVoters func(runtime string) bool
	// Withdrew reports whether it takes back a proposal that another runtime may still count on.
	Withdrew func(runtime string) bool
	// Owed returns the recipient of an unacknowledged message in a runtime's replica,
	// or nil. It looks only at messages to the runtimes that count.
	Owed func(runtime string, counts func(to string) bool) *proto.Address

	graceUntil time.Duration
	byName     map[string]*Runtime
	// present is in order of name, and spares routine work the thousands of runtimes
	// that have departed, are silent and hold nothing.
	present []*Runtime
}

// New returns the roster of a runtime that has just started, and has no replicas.
func New(self string, key proto.Key, now proto.Now) *Roster {
	none := func(string) bool { return false }
	return &Roster{
		Self: self, Key: key, Now: now, graceUntil: now.Mono + grace, byName: map[string]*Runtime{},
		HasLeases: none, HasLocks: none, ChangesVoters: none, Withdrew: none,
		Owed: func(string, func(string) bool) *proto.Address { return nil },
	}
}

// Woke says that the process has not been running, so that the silence of others
// means nothing yet.
func (ro *Roster) Woke() { ro.graceUntil = ro.Now.Mono + grace }

// Stretch lengthens a wait for beats, by as much as the slowest of them come later.
func (ro *Roster) Stretch(wait time.Duration) time.Duration { return wait * time.Duration(1+ro.Skips) }

// Active reports whether a link is ready, and if not, why.
func (ro *Roster) Active() (bool, proto.Inactivity) {
	switch {
	case ro.Linked:
		return true, ""
	case ro.Paused:
		return false, proto.Paused
	case ro.Alone():
		return false, proto.Alone
	}
	return false, proto.NoLink
}

// Get returns the runtime with a name, or nil.
func (ro *Roster) Get(name string) *Runtime { return ro.byName[name] }

// Find returns the runtime that a request names.
func (ro *Roster) Find(name string) (*Runtime, *proto.Error) {
	if r := ro.byName[name]; r != nil {
		return r, nil
	}
	return nil, proto.Errorf(proto.NotFound, "no runtime %s is known here; `meshd status --all` lists them", name)
}

// All returns every runtime that is known, in order of name.
func (ro *Roster) All() []*Runtime {
	return slices.SortedFunc(maps.Values(ro.byName), func(a, b *Runtime) int { return strings.Compare(a.Name, b.Name) })
}

// Present returns the members, and departed runtimes that are heard or may hold leases.
func (ro *Roster) Present() []*Runtime { return ro.present }

// Members yields the runtimes that rounds have to reckon with, in order of name.
func (ro *Roster) Members() iter.Seq[*Runtime] {
	return func(yield func(*Runtime) bool) {
		for _, r := range ro.present {
			if r.IsMember() && !yield(r) {
				return
			}
		}
	}
}

// Names returns the names of the members that match.
func (ro *Roster) Names(match func(*Runtime) bool) []string {
	names := []string{}
	for m := range ro.Members() {
		if match(m) {
			names = append(names, m.Name)
		}
	}
	return names
}

// Alone reports whether there is no other member.
func (ro *Roster) Alone() bool { return !slices.ContainsFunc(ro.present, (*Runtime).IsMember) }

// Full reports whether the mesh has as many members as it may.
func (ro *Roster) Full() bool {
	return len(ro.present) >= proto.MaxMembers && len(ro.Names((*Runtime).IsMember)) >= proto.MaxMembers
}

// Absent reports whether a runtime is away or no member.
func (ro *Roster) Absent(name string) bool {
	r := ro.byName[name]
	return r == nil || !r.IsMember() || r.Away()
}

// Tidy takes the runtimes that need no more attention out of [Roster.Present]. One
// that was heard just now stays even without a link: it is heard again when that returns.
func (ro *Roster) Tidy() {
	ro.present = slices.DeleteFunc(ro.present, func(r *Runtime) bool { return !r.Matters() && ro.Now.Mono >= r.awayAt })
}

func (ro *Roster) include(r *Runtime) {
	at, found := slices.BinarySearchFunc(ro.present, r.Name, func(r *Runtime, name string) int { return strings.Compare(r.Name, name) })
	if !found {
		ro.present = slices.Insert(ro.present, at, r)
	}
}
