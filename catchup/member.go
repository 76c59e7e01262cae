package catchup

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// Member is another runtime that this one knows of. It may have departed.
type Member struct {
	name      string
	key       proto.Key
	addresses []string
	version   string
	features  proto.Features
	announced announced
	// leasesOver is set once every lease in its replica is known to be overdue.
	leasesOver bool
	// contested is set if a second live runtime was seen with this name.
	contested bool

	// folded is how far its journal is stored and folded here, and known the
	// furthest that anyone has named. Without a replica, folded is bare.
	folded proto.Position
	known  proto.Mark
	// buried is the furthest mark at which another runtime has deleted its replica.
	buried proto.Mark
	// acked is the position that our beats carry. It trails folded by owed.
	acked  proto.Position
	owed   []owedAck
	ackDue bool
	intake intake

	departure *proto.Departure
	// departedAt and since are when the departure was learned.
	departedAt time.Duration
	since      proto.Micros

	// It is not away before awayAt. That is also set, without heardWall, when
	// it is first named by a runtime that hears it.
	awayAt    time.Duration
	heardWall proto.Micros
	skew      time.Duration
	pulse     pulse
	routes    []route

	acks acks
}

// Name returns the runtime's name.
func (m *Member) Name() string { return m.name }

// Key returns the key that has the name, which is zero until one is seen.
func (m *Member) Key() proto.Key { return m.key }

// Mark returns how far its journal is stored and folded here.
func (m *Member) Mark() proto.Mark { return m.folded.Mark }

// Known returns the furthest mark of its journal that anyone has named.
func (m *Member) Known() proto.Mark { return m.known }

// Departure says how it departed, or is nil.
func (m *Member) Departure() *proto.Departure { return m.departure }

// Level reports whether all of its journal that anyone has named is folded here.
func (m *Member) Level() bool { return !m.known.After(m.folded.Mark) }

// Member returns the runtime with a name, or nil.
func (t *Tracker) Member(name string) *Member { return t.members[name] }

// Runtimes returns every runtime that is known, in order of name.
func (t *Tracker) Runtimes() []*Member {
	return slices.SortedFunc(maps.Values(t.members), func(a, b *Member) int { return strings.Compare(a.name, b.name) })
}

// Members yields the runtimes that rounds have to reckon with, in order of name.
func (t *Tracker) Members() iter.Seq[*Member] {
	return func(yield func(*Member) bool) {
		for _, m := range t.active {
			if t.IsMember(m) && !yield(m) {
				return
			}
		}
	}
}

// IsMember reports whether m has not departed, or was forgotten and has been
// heard since.
func (t *Tracker) IsMember(m *Member) bool {
	return m.departure == nil || m.departure.Forgotten && t.Heard(m) && m.awayAt-proto.AwayAfter > m.departedAt
}

// Alone reports whether there is no other member.
func (t *Tracker) Alone() bool {
	for range t.Members() {
		return false
	}
	return true
}

// Heard reports whether m's beats arrive.
func (t *Tracker) Heard(m *Member) bool {
	return m.heardWall != 0 && len(t.links) > 0 && t.now.Mono < m.awayAt
}

// Away reports whether m has been silent for long enough to go on without it.
func (t *Tracker) Away(m *Member) bool {
	if t.now.Mono < t.graceUntil && !t.paused {
		return false
	}
	return len(t.links) == 0 || t.now.Mono >= m.awayAt
}

// Expect makes a runtime a member by name alone, as an invite does.
func (t *Tracker) Expect(name string) {
	if name != t.Name && t.members[name] == nil {
		t.add(name)
	}
}

func (t *Tracker) add(name string) *Member {
	m := &Member{name: name, folded: proto.Position{Runtime: name, Bare: true}}
	m.acked = m.folded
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

func (t *Tracker) hear(m *Member, clock proto.Micros, head proto.Mark) {
	if !t.Heard(m) {
		m.announced = announced{head, head}
		t.activate(m)
		t.steerAt = t.now.Mono
	}
	m.awayAt, m.heardWall, m.skew = t.now.Mono+proto.AwayAfter, t.now.Wall, clock.Sub(t.now.Wall)
}

// identify returns the member that speaks with a name and key, or nil if the
// name is another's.
func (t *Tracker) identify(name string, key proto.Key, marks []*proto.Position) *Member {
	p := find(marks, name)
	if p == nil || p.Key != key || name == t.Name {
		return nil
	}
	return t.takePosition(nil, p)
}

// yieldsNameTo reports whether p's key may take the name over from m.
func (m *Member) yieldsNameTo(p *proto.Position) bool {
	if p.Mark.Epoch == m.known.Epoch {
		// A forgetting names no key, so the heir's epoch may have been taken for m's.
		return p.Heir && (m.folded.Bare || m.folded.Mark.Epoch < p.Mark.Epoch)
	}
	return p.Mark.Epoch > m.known.Epoch && (p.Heir || m.departure != nil)
}

// takeMarks takes what speaker says of every journal. If it is the peer on a
// link, from is that link.
func (t *Tracker) takeMarks(speaker *Member, from *link, marks []*proto.Position) {
	speaker.acks.ahead = speaker.acks.ahead[:0]
	for _, p := range marks {
		if t.takePosition(from, p) != nil && t.misses(p) {
			speaker.acks.ahead = append(speaker.acks.ahead, p)
		}
	}
	speaker.acks.marks = marks
	t.takeAck(speaker, marks)
}

// takePosition learns of a runtime from anyone's position of its journal. It
// returns that runtime, or nil if the position is not about the one known here.
func (t *Tracker) takePosition(from *link, p *proto.Position) *Member {
	if p.Runtime == t.Name {
		t.compareOwn(p)
		return nil
	}
	m := t.members[p.Runtime]
	isNew := m == nil
	if isNew {
		if p.Departure == nil && t.Full() {
			return nil
		}
		m = t.add(p.Runtime)
	}
	if !t.bind(m, p) {
		return nil
	}
	wasDeparted := m.departure != nil
	t.learn(m, p.Mark)
	if p.Bare && p.Mark.After(m.buried) {
		m.buried = p.Mark
	}
	if ours := m.folded.Mark; p.Mark.Epoch == ours.Epoch && p.Mark.Seq == ours.Seq && p.Mark.Hash != ours.Hash {
		t.noteFork(m)
	}
	if p.Departure != nil {
		if from != nil && !t.survives(m, p.Departure.Mark) {
			m.known = p.Departure.Mark
		}
		t.depart(m, *p.Departure)
	} else if !p.Away && (isNew || wasDeparted && m.departure == nil) {
		// Its own beat is on the way. Until then the speaker's word will do.
		m.awayAt = t.now.Mono + proto.AwayAfter
	}
	if from != nil {
		t.offer(from, m, p)
	}
	return m
}

// bind reports whether p is about m, and hands m's name to p's key if it may.
func (t *Tracker) bind(m *Member, p *proto.Position) bool {
	switch {
	case p.Key == m.key || p.Key == proto.Key{}:
		return true
	case m.key == proto.Key{}:
	case m.yieldsNameTo(p):
		if m.intake.store != nil || t.Owes != nil && t.Owes(m.name) {
			return false
		}
		m.pulse, m.routes, m.acks, m.addresses, m.contested = pulse{}, nil, acks{}, nil, false
	default:
		m.contested = m.contested || m.departure == nil && p.Departure == nil && !m.folded.Heir
		return false
	}
	m.key, t.rosterDirty = p.Key, true
	return true
}

// learn records that m's journal reaches mark.
func (t *Tracker) learn(m *Member, mark proto.Mark) {
	if !mark.After(m.known) {
		return
	}
	m.known = mark
	if m.departure != nil {
		m.departure = nil
		t.activate(m)
		t.departuresChanged()
	}
}

// noteFork has our beats say that m's journal has two histories. Its writer may
// never hear of the other from those who hold it.
func (t *Tracker) noteFork(m *Member) {
	if !m.intake.forked {
		m.intake.forked = true
		t.beatSoon()
	}
}

// position returns what our beats say of m.
func (t *Tracker) position(m *Member) *proto.Position {
	p := m.acked
	if p.Key != m.key {
		// Nothing is folded, or only the journal of an earlier owner of the name.
		p = proto.Position{Runtime: m.name, Key: m.key, Bare: true}
	}
	p.Away, p.Forked, p.Departure = !t.Heard(m), m.intake.forked && p.Mark.Epoch == m.folded.Mark.Epoch, m.departure
	return &p
}

// positions returns our own head, and our marks of the members, of any departed
// runtime that is still listening for acks, and of those whose leases a newcomer
// must not overlook.
func (t *Tracker) positions() proto.List[proto.Position] {
	own := t.own.position
	positions := append(make(proto.List[proto.Position], 0, len(t.active)+1), &own)
	for _, m := range t.active {
		if m.departure == nil || t.Heard(m) || m.MayHoldLeases() {
			positions = append(positions, t.position(m))
		}
	}
	return positions
}
