package proto

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Limits on locks and their voters.
const (
	// MaxLockTTL is the longest lease of a lock. Replacing lost voters waits it out.
	MaxLockTTL = 15 * time.Minute
	MaxVoters  = 9
	// MaxProtected and MaxProtectedBytes bound the protected scopes and the length of
	// each, so that an invite can carry them.
	MaxProtected      = 16
	MaxProtectedBytes = 200
	// ChangeTimeout is how long a change of voters waits for other runtimes.
	ChangeTimeout = 10 * time.Second
	// SeenByMajority is the `seen` of every lock. It is more than any mesh has runtimes,
	// so a release that knows nothing of locks still yields to one in a contest.
	SeenByMajority = MaxMembers + 2
)

// SetID names a [VoterSet] by the event that proposed it.
type SetID struct {
	Stamp Stamp  `msgpack:"s"`
	By    string `msgpack:"by"`
}

// IsZero reports whether id names no set.
func (id SetID) IsZero() bool { return id == SetID{} }

// After reports whether id names a later set than other.
func (id SetID) After(other SetID) bool {
	return cmp.Or(cmp.Compare(id.Stamp, other.Stamp), cmp.Compare(id.By, other.By)) > 0
}

// VoterSet says who votes on locks, and which paths can only be claimed as locks.
// It is not modified once it is proposed.
type VoterSet struct {
	Proposed SetID `msgpack:"id"`
	// Seats is empty in a set of which only an invite has told.
	Seats   List[Seat] `msgpack:"se,omitempty"`
	Protect []string   `msgpack:"pr,omitempty"`
	// Lost is set if the change is forced, and names the voters that it does without.
	Lost []string `msgpack:"lo,omitempty"`
}

// Seat is a voter's place in a set. It is void once the runtime has another key or
// epoch, because the runtime may then have lost what it voted for.
type Seat struct {
	Runtime string `msgpack:"r"`
	Key     Key    `msgpack:"k"`
	Epoch   uint64 `msgpack:"e"`
}

// ID returns the id of s, which may be nil.
func (s *VoterSet) ID() SetID {
	if s == nil {
		return SetID{}
	}
	return s.Proposed
}

// Names returns the runtimes that have a seat.
func (s *VoterSet) Names() []string {
	names := make([]string, len(s.Seats))
	for i, seat := range s.Seats {
		names[i] = seat.Runtime
	}
	return names
}

func (s *VoterSet) weight() int {
	if s == nil {
		return 0
	}
	return (1+len(s.Seats))*recordOverhead/2 + textWeight(s.Protect) + textWeight(s.Lost)
}

// VotersRequest reads the voters. The reply is a [VotersReply].
type VotersRequest struct{}

// VotersSetRequest changes the voters, and is answered once the change is in force.
// The reply is a [VotersReply].
type VotersSetRequest struct {
	Voters Strings `json:"voters"`
	// Protect replaces the protected scopes. If it is nil they stay, and if it is
	// empty there are none.
	Protect Strings `json:"protect,omitzero"`
}

// VotersForceRequest replaces voters without which there is no majority. It is answered
// once the wait for their locks has begun. The reply is a [VotersReply].
type VotersForceRequest struct {
	Lost Strings `json:"lost"`
}

// VotersReply shows the voters as one runtime knows them.
type VotersReply struct {
	Voters    []Voter  `json:"voters"`
	Protected []string `json:"protected"`
	// Reachable says that enough voters answer for a lock to be granted here.
	Reachable bool `json:"reachable"`
	// Eligible names the runtimes that answer and were started with --voter.
	Eligible []string `json:"eligible"`
	// UnseenBy names the members that are not known to keep to the protected scopes.
	UnseenBy []string `json:"unseen_by"`
	// Changes are those that are proposed, and not yet in force.
	Changes []VotersChange `json:"changes,omitempty"`
	// Warnings say what is unwise or wrong, and what to do about it.
	Warnings []string `json:"warnings,omitempty"`
}

// Voter is one row of [VotersReply.Voters].
type Voter struct {
	Name  string     `json:"name"`
	State VoterState `json:"state"`
}

// VoterState says whether a voter's votes count.
type VoterState string

// The states of a voter.
const (
	Voting    VoterState = "voting"
	VoterAway VoterState = "away"
	// Ineligible: it runs without --voter.
	Ineligible VoterState = "ineligible"
	// Unseated: it has lost stored entries, or its name has a new owner.
	Unseated VoterState = "unseated"
)

// VotersChange is a set of voters that a runtime has proposed.
type VotersChange struct {
	By     string   `json:"by"`
	Voters []string `json:"voters"`
	Lost   []string `json:"lost,omitempty"`
	// InForceAt is when a forced change is due. Only the runtime that makes it knows.
	InForceAt time.Time `json:"in_force_at,omitzero"`
}

func (*VotersReply) isReply() {}

// The Subject and Clean methods of these requests.

func (*VotersRequest) Subject() string      { return SubjectVoters }
func (*VotersSetRequest) Subject() string   { return SubjectVotersSet }
func (*VotersForceRequest) Subject() string { return SubjectVotersForce }

func (*VotersRequest) Clean() *Error { return nil }

func (r *VotersSetRequest) Clean() *Error {
	if len(r.Protect) > MaxProtected {
		return FieldErrorf(TooLarge, "protect", "%d scopes are over the limit of %d; name their directory", len(r.Protect), MaxProtected)
	}
	for _, scope := range r.Protect {
		if err := checkText("protect", scope, MaxProtectedBytes); err != nil {
			return err
		}
	}
	return cleanVoters("voters", &r.Voters)
}

func (r *VotersForceRequest) Clean() *Error { return cleanVoters("lost", &r.Lost) }

// cleanVoters also sorts the names, and drops those that repeat.
func cleanVoters(field string, names *Strings) *Error {
	if len(*names) == 0 {
		return FieldErrorf(InvalidRequest, field, "is missing; give at least one runtime's name, as `meshd voters` lists them")
	}
	cleaned := make(Strings, len(*names))
	for i, name := range *names {
		if cleaned[i] = strings.ToLower(strings.TrimSpace(name)); !ValidRuntime(cleaned[i]) {
			return FieldErrorf(InvalidRequest, field, "%.40q is not a runtime's name; `meshd status` lists them", name)
		}
	}
	slices.Sort(cleaned)
	if *names = slices.Compact(cleaned); len(*names) > MaxVoters {
		return FieldErrorf(TooLarge, field, "%d runtimes are over the limit of %d; three or five voters are usual", len(*names), MaxVoters)
	}
	return nil
}
