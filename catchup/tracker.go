// Package catchup keeps replicas level with their journals. It owns beats, routes
// and acks, what to fetch from whom, and what to push to whom. What it learns of
// other runtimes goes into a roster, which says who is a member.
//
// It reads the stamps of our own events and the headers of checkpoints, and leaves
// what events mean to others. It is pure: time comes in through [Tracker.Advance],
// and what must be stored, read or sent goes out through [Tracker.Flush]. Frames
// may be lost, repeated or reordered.
package catchup

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Config is what a [Tracker] needs to know of its own runtime.
type Config struct {
	Mesh   proto.MeshID
	Name   string
	Signer proto.Signer
	// Addresses is where others may dial this runtime.
	Addresses []string
	// BeatCount is above the count of every beat of an earlier run.
	BeatCount uint64
	// Version is the release of meshd that beats name.
	Version string
	// SkipHistory has each journal fetched from its last checkpoint after a start.
	SkipHistory bool
	// BeatRate is how many beats a second one runtime may hear, and BeatBudget how many
	// changed marks those may bring it. Zero means the default.
	BeatRate, BeatBudget int
}

// Tracker is one runtime's view of the others and of its links to them.
type Tracker struct {
	Config
	// Contradicts, if set, reports whether a later checkpoint cannot have come from the
	// history that is folded here. It is asked when the entries in between are trimmed,
	// so that the hash chain cannot be checked.
	Contradicts func(checkpoint []*proto.Sealed) bool
	// Owes, if set, reports whether a runtime's replica holds a message that a session
	// here has yet to acknowledge. Until then no other key takes that runtime's name.
	Owes func(runtime string) bool
	// Checkpoint, if set, asks for a checkpoint of our own journal, and reports whether
	// one is coming. It is called for a follower that skips history.
	Checkpoint func() bool

	now   proto.Now
	peers *roster.Roster

	own      own
	gathered gathered
	members  map[string]*Member
	// active is the members in order of name, less those that departed, are
	// silent and have nothing left to fetch. Routine work visits only these.
	active []*Member
	links  links
	// direct has the link to each neighbour. Of two it has the newer: the older may be to a process that has gone.
	direct map[string]*link
	// linkChanges counts the links that came and went, and circle is nil after each.
	linkChanges uint64
	circle      *circle
	// listedCircle is the last that another's beat listed.
	listedCircle *circle

	beats     beats
	shortener shortener
	// awaitsAcks is what [Tracker.AwaitAcks] was last told.
	awaitsAcks bool
	tables     tables
	voting     voting
	departed   departedDigest
	// chooseAt is when the sources of the journals are next looked over.
	chooseAt    time.Duration
	rosterDirty bool
	out         Output
}

// link is a ready link.
type link struct {
	id   proto.LinkID
	kind proto.LinkKind
	peer string
	upAt time.Duration
	// readsShort is set if the peer reads short reports.
	readsShort bool
	// has is how far the peer can serve the journals of which it had more than we did.
	has map[string]proto.Mark
	// feeds are the journals that the peer follows over this link.
	feeds map[string]*feed
	pacing
	// outbox is sent at the next flush.
	outbox proto.Frame
	// departedSent is the last list of the departed that the peer was sent.
	departedSent departedSent
}

// links is the ready links, in order of id.
type links []*link

func (ls links) search(id proto.LinkID) (at int, found bool) {
	return slices.BinarySearchFunc(ls, id, func(l *link, id proto.LinkID) int { return cmp.Compare(l.id, id) })
}

func (ls links) get(id proto.LinkID) *link {
	if at, found := ls.search(id); found {
		return ls[at]
	}
	return nil
}

// Output is what a [Tracker] wants done.
type Output struct {
	Stores []Store
	Loads  []Load
	Sends  []Send
	// Roster is set when it has changed. It is saved before a drop among Stores.
	Roster *proto.Roster
	// Skips is the most beats that are left out between two. A link may be silent for as much longer.
	Skips int
}

// StoreOp says what a [Store] does to a stream.
type StoreOp int

// The ways to change a stream.
const (
	// Append adds entries to its end.
	Append StoreOp = iota
	// Replace makes the entries, which begin with a whole checkpoint, all that
	// it holds. It happens entirely or not at all.
	Replace
	// Drop deletes it.
	Drop
)

// Store changes one journal's stream. Each journal has at most one under way,
// and one that failed is repeated unchanged.
type Store struct {
	Runtime string
	Op      StoreOp
	Entries []*proto.Sealed
	// Covered counts the first entries of an Append that are not to be folded, since a whole
	// checkpoint follows them. Only those may be skimmed.
	Covered int
}

// Load reads a run of entries for the follower on a link: those after a mark,
// or, if the stream cannot continue from it, those from the last checkpoint.
type Load struct {
	Link    proto.LinkID
	Runtime string
	After   proto.Mark
}

// Send sends one frame on each of some links.
type Send struct {
	Links []proto.LinkID
	Frame *proto.Frame
}

// New returns the tracker of a runtime that has just started.
func New(config Config, now proto.Now) *Tracker {
	t := &Tracker{Config: config, now: now, peers: roster.New(config.Name, config.Signer.Key(), now), members: map[string]*Member{}, direct: map[string]*link{}}
	t.own.position = proto.Position{Runtime: config.Name, Key: config.Signer.Key()}
	t.beats.count, t.shortener.changed, t.tables.own = config.BeatCount, map[string]change{}, new(table)
	return t
}

// Advance sets the time for the calls that follow.
func (t *Tracker) Advance(now proto.Now) { t.now, t.peers.Now = now, now }

// Roster returns what is known of the other runtimes, for meshd's own packages.
func (t *Tracker) Roster() *roster.Roster { return t.peers }

// Greeting returns what this runtime says of itself at the gate.
func (t *Tracker) Greeting() proto.Greeting {
	return proto.Greeting{
		Runtime: t.Name, Key: t.own.position.Key, Clock: t.now.Wall, Marks: t.ownTable().asSaidBy(t.Name),
		Features: proto.KnownFeatures, Stamp: t.departureStamp(), Skips: t.beats.skips,
	}
}

// LinkUp takes a link that has passed the gate.
func (t *Tracker) LinkUp(id proto.LinkID, kind proto.LinkKind, g *proto.Greeting) {
	l := &link{id: id, kind: kind, peer: g.Runtime, upAt: t.now.Mono, has: map[string]proto.Mark{}, feeds: map[string]*feed{}}
	l.readsShort = g.Features.Has(proto.FeatureShortBeats)
	at, _ := t.links.search(id)
	t.links = slices.Insert(t.links, at, l)
	t.linksChanged(l.peer)

	// The peer may have the name of a departed runtime, and learns that from this
	// list. So the list is made before the greeting gives the name to the peer's key.
	l.outbox.Departed, l.outbox.Stamp = t.departedPositions(), t.departureStamp()
	t.takeDepartureStamp(g.Stamp)
	if head := roster.PositionOf(g.Marks, g.Runtime); g.Runtime == t.Name {
		t.own.compareTwin(g.Marks)
	} else if m := t.identify(g.Runtime, g.Key, head); m != nil {
		m.r.Features = g.Features
		// It may have begun to skip beats, as others have, since it wrote its greeting.
		t.hear(m, g.Clock, max(g.Skips, t.peers.Skips), head)
		t.takeMarks(m, l, t.tables.whole(g.Marks))
	}
	t.introduce(l)
	t.chooseAt = t.now.Mono
}

func (t *Tracker) linksChanged(peer string) {
	t.linkChanges, t.circle, t.peers.Linked = t.linkChanges+1, nil, len(t.links) > 0
	delete(t.direct, peer)
	for _, l := range t.links {
		if l.peer == peer {
			t.direct[peer] = l
		}
	}
}

// Reached returns the members that a link is the way to.
func (t *Tracker) Reached(id proto.LinkID) (reached []*Member) {
	for m := range t.Members() {
		if l := t.toward(m); l != nil && l.id == id {
			reached = append(reached, m)
		}
	}
	return reached
}

// LinkDown forgets a link.
func (t *Tracker) LinkDown(id proto.LinkID) {
	l := t.links.get(id)
	if l == nil {
		return
	}
	t.links = slices.DeleteFunc(t.links, func(other *link) bool { return other == l })
	t.linksChanged(l.peer)
	for _, m := range t.members {
		m.routes = slices.DeleteFunc(m.routes, func(r route) bool { return r.link == l })
		if m.intake.source == l {
			m.intake.source = nil
		}
	}
	t.beatSoon()
	t.chooseAt = t.now.Mono
}

// Receive takes a frame. One from a link that is not ready is ignored.
func (t *Tracker) Receive(id proto.LinkID, f *proto.Frame) {
	l := t.links.get(id)
	if l == nil {
		return
	}
	if len(f.Departed) > 0 {
		t.takeDepartureStamp(f.Stamp)
		t.takeDeparted(l, f.Departed)
	}
	for _, beat := range f.Beats {
		t.takeBeat(l, beat)
	}
	if len(f.Unread) > 0 {
		t.repeatWhole(l, f.Unread)
	}
	for _, follow := range f.Follows {
		t.takeFollow(l, follow)
	}
	if f.Run != nil {
		t.takeRun(l, f.Run)
	}
	if f.Slice != nil {
		t.takeSlice(l, f.Slice)
	}
	t.takePacing(l, f)
}

// Flush returns what has to be done now, and when to call again at the latest.
func (t *Tracker) Flush() (out Output, next time.Duration) {
	if t.now.Mono >= t.chooseAt {
		t.chooseSources()
		t.reviewPace()
	}
	for _, m := range t.active {
		t.storeNext(m)
	}
	t.pushGathered()
	t.sendBeats()
	for _, l := range t.links {
		if f := &l.outbox; len(f.Beats)+len(f.Follows)+len(f.Departed)+len(f.Unread) > 0 || f.Pong != 0 {
			t.out.send(new(*f), l.id)
			l.outbox = proto.Frame{}
		}
		t.sendQueued(l)
	}
	if t.rosterDirty {
		t.out.Roster, t.rosterDirty = t.rosterToSave(), false
	}
	out, t.out = t.out, Output{}
	out.Skips = t.peers.Skips
	return out, t.gathered.next(min(t.chooseAt, t.beats.next()))
}

func (o *Output) send(f *proto.Frame, to ...proto.LinkID) {
	if len(to) > 0 {
		o.Sends = append(o.Sends, Send{Links: to, Frame: f})
	}
}
