package proto

import (
	"fmt"
	"slices"
	"time"
)

// LinkVersion is the format of the frames that this release sends, and
// MinLinkVersion the oldest that it reads.
const (
	LinkVersion    = 1
	MinLinkVersion = 1
)

// LinkID names one ready link. A process never uses one twice.
type LinkID uint64

// Frame is what one end of a ready link sends the other. Any frame may be lost,
// repeated or overtaken. A frame is not modified once sent.
type Frame struct {
	Version int          `msgpack:"v"`
	Run     *Run         `msgpack:"ru,omitempty"`
	Beats   List[Beat]   `msgpack:"be,omitempty"`
	Follows List[Follow] `msgpack:"fo,omitempty"`
	// Departed lists the runtimes that left or are forgotten. Beats carry only
	// its digest, and it is sent to a neighbour whose digest differs.
	Departed List[Position] `msgpack:"de,omitempty"`
	// Slice and Ping are sent only to a neighbour whose [Follow] is paced.
	Slice *Slice `msgpack:"sl,omitempty"`
	Ping  *Ping  `msgpack:"pi,omitempty"`
	// Pong answers a ping with its Sent.
	Pong uint64 `msgpack:"po,omitempty"`
	// Stamp goes with Departed in a mesh that has voters, and is as in a [Report].
	Stamp Stamp `msgpack:"s,omitempty"`
	// Unread names the runtimes whose short beats the sender could not complete. It is
	// answered with their latest beats, whole.
	Unread []string `msgpack:"un,omitempty"`
	// Access is set in a restricted mesh.
	Access *AccessNote `msgpack:"ac,omitempty"`
}

// Slice is a part of an entry that would hold up its link for too long if it were
// sent whole. An entry's slices together stand for a [Run] of that entry alone.
type Slice struct {
	Runtime string `msgpack:"r"`
	// ID is the same for all slices of one sending of an entry, and for no others on the link.
	ID uint64 `msgpack:"id"`
	// Bytes begin at Offset in an entry of Size bytes.
	Size   int    `msgpack:"n"`
	Offset int    `msgpack:"o,omitempty"`
	Bytes  []byte `msgpack:"b"`
	// More, Rebase and Base are those of the run.
	More   bool   `msgpack:"mo,omitempty"`
	Rebase bool   `msgpack:"rb,omitempty"`
	Base   uint64 `msgpack:"ba,omitempty"`
}

func (s *Slice) valid() bool {
	return ValidRuntime(s.Runtime) && s.Size > 0 && s.Size <= MaxEntryBytes && s.Offset >= 0 && s.Offset <= s.Size-len(s.Bytes)
}

// Ping asks for a pong, from which its sender learns how fast entries cross the link.
type Ping struct {
	// Sent counts the bytes of entries that were sent on the link before it.
	Sent uint64 `msgpack:"s"`
	// Patience is how long a journal may now have to wait for its turn on the link.
	Patience time.Duration `msgpack:"pa,omitempty"`
}

// Run is consecutive entries of one journal, as stored.
type Run struct {
	Runtime string   `msgpack:"r"`
	Entries [][]byte `msgpack:"en"`
	// More says that the sender has further entries and waits to be asked.
	// Without it, the sender pushes new entries as it stores them.
	More bool `msgpack:"mo,omitempty"`
	// Rebase says that the sender cannot continue from the mark that was asked
	// for, so the entries begin with a checkpoint.
	Rebase bool `msgpack:"rb,omitempty"`
	// Queued says that the next entries only wait for room on the link.
	Queued bool `msgpack:"qu,omitempty"`
	// Base, if set, is where the sender's last whole checkpoint begins.
	Base uint64 `msgpack:"ba,omitempty"`

	opened []*Sealed
}

// Open decodes the run's entries, as [Open] does one. Those before Base may be
// [Sealed.Skimmed].
func (r *Run) Open() ([]*Sealed, error) {
	if r.opened != nil {
		return r.opened, nil
	}
	if len(r.Entries) > MaxRunEntries {
		return nil, malformed("a run of %d entries is over the limit of %d", len(r.Entries), MaxRunEntries)
	}
	entries := make([]*Sealed, len(r.Entries))
	for i, raw := range r.Entries {
		var err error
		if entries[i], err = open(raw, r.Base); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// OpenAhead does the work of [Run.Open] now, for a run that is not yet shared.
// An error is left for Open to return.
func (r *Run) OpenAhead() { r.opened, _ = r.Open() }

// Follow asks a neighbour for a journal's entries after a mark, or to stop.
type Follow struct {
	Runtime string `msgpack:"r"`
	After   Mark   `msgpack:"af"`
	Stop    bool   `msgpack:"st,omitempty"`
	// Paced says that the follower answers a [Ping] and joins [Slice]s.
	Paced bool `msgpack:"pc,omitempty"`
	// Again says that it asks only because nothing has arrived for a while.
	Again bool `msgpack:"ag,omitempty"`
	// StateOnly says that it can do without the entries before the last checkpoint.
	StateOnly bool `msgpack:"so,omitempty"`
}

// Beat says that a runtime is alive, and carries its [Report].
type Beat struct {
	Runtime string `msgpack:"r"`
	Key     Key    `msgpack:"k"`
	// Count rises with each beat of a runtime, across restarts too.
	Count uint64 `msgpack:"c"`
	// To names the one runtime that an ack is routed to. A beat without it
	// goes to everyone.
	To   string `msgpack:"to,omitempty"`
	Hops int    `msgpack:"h,omitempty"`
	// Urgent asks relays not to hold the beat back for bundling.
	Urgent bool `msgpack:"u,omitempty"`
	// Trip adds up the round trips of the links that it has crossed to the last relay, in milliseconds.
	Trip int `msgpack:"t,omitempty"`
	// AskWhole, in an ack, asks for a whole one in return.
	AskWhole bool `msgpack:"aw,omitempty"`
	// Report stays encoded, so that a relay passes it on untouched.
	Report []byte `msgpack:"re"`
}

// Report is what a runtime says of itself in a beat.
type Report struct {
	// Marks has the runtime's own head, and then its mark of every member in order of name.
	Marks List[Position] `msgpack:"ma"`
	// Departed is the digest of its [Frame.Departed] list.
	Departed   uint64   `msgpack:"de,omitempty"`
	Clock      Micros   `msgpack:"cl"`
	Neighbours []string `msgpack:"ne,omitempty"`
	Addresses  []string `msgpack:"ad,omitempty"`
	// Stamp is the highest that the runtime has issued or seen. It keeps fences
	// rising past those of a journal that a newcomer never fetches.
	Stamp Stamp `msgpack:"s,omitempty"`
	// Version and Features describe its release. Acks leave them out.
	Version  string   `msgpack:"ve,omitempty"`
	Features Features `msgpack:"fe,omitempty"`
	// Joining says that no member has yet confirmed the runtime, so that it may know
	// nothing of the mesh.
	Joining bool `msgpack:"jo,omitempty"`
	// Awaits says that it waits for acks, however old its entries are.
	Awaits bool `msgpack:"aw,omitempty"`
	// Voter says that it may vote, and Voters which set it has in force.
	Voter  bool  `msgpack:"vr,omitempty"`
	Voters SetID `msgpack:"vs,omitempty"`
	// Skips is how many beats it leaves out between two. Only [FeatureShortBeats] allows any.
	Skips int `msgpack:"sk,omitempty"`
	// Changes makes the report short. It then has no Marks, so the first release ignores
	// it, and has Neighbours only if those are few or have changed lately.
	Changes *Changes `msgpack:"ch,omitempty"`
}

// Changes stands for a report's marks, to a runtime with [FeatureShortBeats] that
// has those of a recent beat.
type Changes struct {
	// Marks has the runtime's own head, and then the marks that have changed lately.
	Marks List[Position] `msgpack:"ma"`
	// Gone names the runtimes that it has lately stopped naming, in order.
	Gone []string `msgpack:"go,omitempty"`
	// Sum adds up the hashes of all its marks, as encoded. So a new field of [Position]
	// needs a new feature.
	Sum uint64 `msgpack:"su"`
	// Circle is the hash of its own name and its neighbours', if those are many.
	Circle uint64 `msgpack:"ci,omitempty"`
	// MarksWait and NeighboursWait say that a change of those is left to a later beat.
	MarksWait      bool `msgpack:"mw,omitempty"`
	NeighboursWait bool `msgpack:"nw,omitempty"`
}

// Carried returns the marks that are in the report itself, whether it is whole or short.
func (r *Report) Carried() List[Position] {
	if r.Changes != nil {
		return r.Changes.Marks
	}
	return r.Marks
}

// Position is how far one runtime has another's journal, and what it knows of
// that runtime.
type Position struct {
	Runtime string `msgpack:"r"`
	// Key is zero for a runtime that is known only by name.
	Key  Key  `msgpack:"k"`
	Mark Mark `msgpack:"m"`
	// Supersedes and Heir repeat the journal's [Header].
	Supersedes uint64 `msgpack:"su,omitempty"`
	Heir       bool   `msgpack:"hr,omitempty"`
	// Away says that the speaker does not hear the runtime.
	Away bool `msgpack:"aw,omitempty"`
	// Forked says that the speaker was sent a signed entry which should follow
	// Mark and does not: the journal has two histories.
	Forked bool `msgpack:"fk,omitempty"`
	// Bare says that the speaker has the mark but none of the entries.
	Bare      bool       `msgpack:"ba,omitempty"`
	Departure *Departure `msgpack:"de,omitempty"`
	// Locks and Proposes say that at Mark the journal has a lock or an attempt at one,
	// and a proposal of voters. A vote counts once those journals are folded.
	Locks    bool `msgpack:"lk,omitempty"`
	Proposes bool `msgpack:"pr,omitempty"`
	// Ephemeral repeats the journal's [Header] at Mark.
	Ephemeral bool `msgpack:"ep,omitempty"`
}

// Departure says that nobody waits for a runtime until its journal passes Mark.
type Departure struct {
	Mark Mark `msgpack:"m"`
	// Forgotten is set if another runtime said so; otherwise it left.
	Forgotten bool `msgpack:"fo,omitempty"`
	// Spent says that its journal holds nothing that a newcomer needs.
	Spent bool `msgpack:"sp,omitempty"`
}

// Greeting is what each end of a link learns of the other at the gate.
type Greeting struct {
	Runtime string         `msgpack:"r"`
	Key     Key            `msgpack:"k"`
	Clock   Micros         `msgpack:"cl"`
	Marks   List[Position] `msgpack:"ma"`
	// Features is as in a [Report], and holds until the first beat.
	Features Features `msgpack:"fe,omitempty"`
	// Stamp is set in a mesh that has voters, and is as in a [Report].
	Stamp Stamp `msgpack:"s,omitempty"`
	// Access is set in a restricted mesh.
	Access *Credentials `msgpack:"ac,omitempty"`
	// Skips is as in a [Report].
	Skips int `msgpack:"sk,omitempty"`
}

// Valid reports whether every name in g can name a runtime, and its stamp is in range.
func (g *Greeting) Valid() bool {
	return ValidRuntime(g.Runtime) && validPositions(g.Marks) && g.Stamp <= maxStamp
}

// Encode returns the frame's bytes, in this release's format.
func (f *Frame) Encode() []byte {
	versioned := *f
	versioned.Version = LinkVersion
	return Marshal(&versioned)
}

// DecodeFrame reads a frame from a peer.
func DecodeFrame(data []byte) (*Frame, error) {
	if len(data) > MaxFrameBytes {
		return nil, malformed("a frame of %d bytes is over the limit of %d", len(data), MaxFrameBytes)
	}
	f := new(Frame)
	if _, err := Unmarshal(data, f); err != nil {
		return nil, err
	}
	switch {
	case f.Version > LinkVersion:
		return nil, fmt.Errorf("frame format %d: %w", f.Version, ErrNewerFormat)
	case f.Version < MinLinkVersion:
		return nil, malformed("the frame has no format version")
	}
	valid := validPositions(f.Departed) && f.Stamp <= maxStamp && (f.Run == nil || ValidRuntime(f.Run.Runtime)) && (f.Slice == nil || f.Slice.valid())
	for _, beat := range f.Beats {
		valid = valid && ValidRuntime(beat.Runtime) && beat.Hops >= 0
	}
	for _, follow := range f.Follows {
		valid = valid && ValidRuntime(follow.Runtime)
	}
	if !valid {
		return nil, malformed("the frame names an invalid runtime, or has a slice or stamp that is out of bounds")
	}
	return f, nil
}

// DecodeReport reads the report of a beat.
func DecodeReport(data []byte) (*Report, error) {
	r := new(Report)
	if _, err := Unmarshal(data, r); err != nil {
		return nil, err
	}
	if !validPositions(r.Carried()) {
		return nil, malformed("the report names an invalid runtime")
	}
	if c := r.Changes; c != nil && (len(r.Marks) > 0 || len(c.Marks) == 0 || len(c.Marks)+len(c.Gone) > 2*(MaxMembers+MaxDeparted)) {
		return nil, malformed("the short report also has whole marks, lacks its own, or has too many changes")
	}
	if r.Stamp > maxStamp {
		return nil, malformed("the report's stamp is out of range")
	}
	return r, nil
}

func validPositions(positions List[Position]) bool {
	return !slices.ContainsFunc(positions, func(p *Position) bool { return !ValidRuntime(p.Runtime) })
}
