package catchup

import (
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Member is another runtime that this one knows of, with the state of replicating
// its journal. It may have departed.
type Member struct {
	name string
	r    *roster.Runtime

	// acked is the position that our beats carry. It trails what is folded by the
	// positions in held, and ackDue says that it has moved since we last told m.
	acked  proto.Position
	held   []heldAck
	ackDue bool
	// awaitsAck and wholeAck are what it, and we, need of the next.
	awaitsAck bool
	wholeAck  wholeAck
	// pending are its acks whose heads are not yet folded here, oldest first.
	pending []pendingAck

	// base is where the last whole checkpoint of its replica begins.
	base uint64
	// stamp is that of the last event that was folded in this run.
	stamp proto.Stamp
	// skipsHistory is set, where history is not wanted, until the first entries arrive.
	skipsHistory bool

	intake    intake
	lastBeats lastBeats
	routes    []route
}

// Name returns the runtime's name.
func (m *Member) Name() string { return m.name }

// Member returns the runtime with a name, or nil.
func (t *Tracker) Member(name string) *Member { return t.members[name] }

// Runtimes returns every runtime that is known, in order of name.
func (t *Tracker) Runtimes() (members []*Member) {
	for _, r := range t.peers.All() {
		members = append(members, t.members[r.Name])
	}
	return members
}

// Expect makes a runtime a member by name alone, as an invite does.
func (t *Tracker) Expect(name string) {
	if name != t.Name && t.members[name] == nil {
		t.add(name)
	}
}

func (t *Tracker) add(name string) *Member {
	m := &Member{name: name, r: t.peers.Add(name), skipsHistory: t.SkipHistory}
	m.acked = m.r.Folded
	t.members[name] = m
	t.activate(m)
	t.rosterDirty = true
	return m
}

func (t *Tracker) activate(m *Member) {
	at, found := slices.BinarySearchFunc(t.active, m.name, func(m *Member, name string) int { return strings.Compare(m.name, name) })
	if !found {
		t.active = slices.Insert(t.active, at, m)
	}
}

// hear takes a sign of life of m.
func (t *Tracker) hear(m *Member, clock proto.Micros, skips int, head *proto.Position) {
	if !m.r.Heard() {
		t.activate(m)
		t.chooseAt = t.now.Mono
	}
	m.r.Skips = min(max(skips, 0), proto.MaxSkips)
	m.r.Hear(clock, head.Mark)
}

// identify returns the member that speaks with a name and key, or nil if the
// name is another's.
func (t *Tracker) identify(name string, key proto.Key, head *proto.Position) *Member {
	if head == nil || head.Key != key || name == t.Name {
		return nil
	}
	return t.takePosition(nil, head)
}

// takeMarks takes what speaker says of every journal, which came over a link.
func (t *Tracker) takeMarks(speaker *Member, from *link, tb *table) {
	if from.peer == speaker.name {
		maps.DeleteFunc(from.has, func(runtime string, _ proto.Mark) bool { return tb.marks.Of(runtime) != nil })
	} else {
		from = nil
	}
	news := tb.news
	if !tb.sifted {
		news = tb.marks
	}
	tb.news, tb.sifted = nil, true
	acks := &speaker.r.Acks
	acks.Ahead = nil
	for _, p := range news {
		m := t.takePosition(from, p)
		if m != nil && t.peers.Misses(p) {
			acks.Ahead = append(acks.Ahead, p)
		}
		// A mark that we have said ourselves never tells us anything again.
		if m == nil || !samePosition(*p, m.position()) {
			tb.news = append(tb.news, p)
		}
	}
	acks.Marks, speaker.lastBeats.table = tb.marks, tb
	t.takeAck(speaker, tb.marks)
}

// takePosition learns of a runtime from anyone's position of its journal. It
// returns that runtime, or nil if the position is not about the one known here.
func (t *Tracker) takePosition(from *link, p *proto.Position) *Member {
	if p.Runtime == t.Name {
		t.own.compare(p)
		return nil
	}
	m := t.members[p.Runtime]
	isNew := m == nil
	if isNew {
		if p.Departure == nil && t.peers.Full() {
			return nil
		}
		m = t.add(p.Runtime)
	}
	if !t.bind(m, p) {
		return nil
	}
	wasDeparted := m.r.Departure != nil
	t.learn(m, p.Mark)
	m.r.Describe(p)
	if p.Bare {
		m.r.Deleted(p.Mark)
	}
	if ours := m.r.Folded.Mark; p.Mark.Epoch == ours.Epoch && p.Mark.Seq == ours.Seq && p.Mark.Hash != ours.Hash {
		t.noteFork(m)
	}
	if p.Departure != nil {
		if from != nil && !t.survives(m, p.Departure.Mark) {
			m.r.Unlearn(p.Departure.Mark)
		}
		t.depart(m, *p.Departure)
	} else if !p.Away && (isNew || wasDeparted && m.r.Departure == nil) {
		m.r.HearOf()
	}
	if from != nil {
		t.offer(from, m, p)
	}
	return m
}

// bind reports whether p is about m. If p's key takes m's name over, what was heard
// from the old key is dropped.
func (t *Tracker) bind(m *Member, p *proto.Position) bool {
	old := m.r.Key
	bound := m.r.Bind(p, func() bool { return m.intake.store != nil || t.Owes != nil && t.Owes(m.name) })
	if m.r.Key != old {
		m.lastBeats, m.routes, m.pending, t.rosterDirty = lastBeats{}, nil, nil, true
	}
	if !bound && m.r.Matters() {
		t.activate(m)
	}
	return bound
}

// learn records that m's journal reaches mark.
func (t *Tracker) learn(m *Member, mark proto.Mark) {
	if m.r.Learn(mark) {
		t.activate(m)
		t.departuresChanged()
	}
}

// noteFork has our beats say that m's journal has two histories. Its writer may
// never hear of the other from those who hold it.
func (t *Tracker) noteFork(m *Member) {
	if !m.r.Forked {
		m.r.Forked = true
		t.beatSoon()
	}
}

// position returns what our beats say of m.
func (m *Member) position() proto.Position {
	p := m.acked
	if p.Key != m.r.Key {
		// Nothing is folded, or only the journal of an earlier owner of the name.
		p = proto.Position{Runtime: m.name, Key: m.r.Key, Bare: true}
	}
	p.Away, p.Forked, p.Departure = !m.r.Heard(), m.r.Forked && p.Mark.Epoch == m.r.Folded.Mark.Epoch, m.r.Departure
	return p
}

// positions returns our own head, and our marks of the runtimes that matter.
func (t *Tracker) positions() proto.List[proto.Position] {
	own := t.own.position
	positions := append(make(proto.List[proto.Position], 0, len(t.active)+1), &own)
	for _, m := range t.active {
		if m.r.Matters() {
			positions = append(positions, new(m.position()))
		}
	}
	return positions
}
