package catchup

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// A whole report has a mark for every member. A short one has a sum of them all, and those
// that changed lately. Its reader looks the sum up, or puts the changes into earlier marks
// of the speaker and sees that the sum agrees. So all other code sees whole reports, and a
// lost, repeated or overtaken frame can delay one but not falsify it.
//
// When much changes at once, as when a hub returns, n beats of n marks for n members would
// swamp the links that had just come up. So changes wait until a budget has paid for them.
// Mostly the members have by then come to say the same, and need only the sum.

const (
	// repeatFor is how long reports repeat a change that was told. Whoever misses them all
	// has taken the runtime for away, and asks for a whole report.
	repeatFor = proto.AwayAfter
	// defaultBeatBudget is about 1 Mbit/s. Among up to 32 members no change ever waits.
	defaultBeatBudget = 1024
	// namesPerMark is how many neighbours take the room of a mark. So few are always listed.
	namesPerMark = 8
	// Where all but one in dissenting members say what we do, the rest had better ask.
	dissenting = 8
)

// shortener knows what has changed in our own reports.
type shortener struct {
	// changed holds the runtimes whose marks have changed or gone lately.
	changed map[string]change
	// circle is the sum of our circle in the last beat to everyone.
	circle        uint64
	circleChanged change
	// marksAt and circleAt are when a beat to everyone last had no reason to keep each back.
	marksAt, circleAt time.Duration
}

// change is carried by reports until some time after a beat to everyone has told of it.
type change struct{ until time.Duration }

func (c change) over(now time.Duration) bool { return c.until != 0 && now >= c.until }

// told returns a change that a beat has told of now.
func (t *Tracker) told(c change) change {
	return change{cmp.Or(c.until, t.now.Mono+repeatFor*time.Duration(1+t.beats.skips))}
}

// ownTable returns our marks as they are now.
func (t *Tracker) ownTable() *table {
	t.tables.own = t.tables.own.with(t.positions(), noneStays, func(runtime string) {
		if runtime != t.Name {
			t.shortener.changed[runtime] = change{}
		}
	})
	return t.tables.own
}

// ownCircle returns our circle as it is now.
func (t *Tracker) ownCircle() *circle {
	if t.circle == nil {
		var neighbours []string
		for _, l := range t.links {
			neighbours = append(neighbours, l.peer)
		}
		t.circle = circleOf(t.Name, neighbours)
	}
	return t.circle
}

// shorten returns the short form of one of our reports.
func (t *Tracker) shorten(said *statement) *proto.Report {
	s, short, now := &t.shortener, *said.report, t.now.Mono
	c := &proto.Changes{Marks: proto.List[proto.Position]{said.head}, Sum: said.table.sum}
	short.Marks, short.Changes = proto.List[proto.Position]{}, c
	if said.circle != nil {
		maps.DeleteFunc(s.changed, func(_ string, ch change) bool { return ch.over(now) })
		var told bool
		c.MarksWait, told = t.ration(len(s.changed), &s.marksAt, func(said *statement) bool { return said.sum == c.Sum })
		if told {
			for name, ch := range s.changed {
				s.changed[name] = t.told(ch)
			}
		}
		t.listNeighbours(&short, said.circle)
	}
	if c.MarksWait {
		return &short
	}
	for _, name := range slices.Sorted(maps.Keys(s.changed)) {
		if p := said.table.marks.Of(name); p != nil {
			c.Marks = append(c.Marks, p)
		} else {
			c.Gone = append(c.Gone, name)
		}
	}
	return &short
}

func (t *Tracker) listNeighbours(short *proto.Report, ours *circle) {
	s, c, now := &t.shortener, short.Changes, t.now.Mono
	if len(ours.names) <= namesPerMark {
		short.Neighbours, s.circle, s.circleAt = ours.around(t.Name), ours.sum, now
		return
	}
	if c.Circle = ours.sum; s.circle != ours.sum {
		s.circle, s.circleChanged = ours.sum, change{}
	}
	if s.circleChanged.over(now) {
		s.circleAt = now
		return
	}
	waits, told := t.ration(len(ours.names)/namesPerMark, &s.circleAt, func(said *statement) bool { return said.circle != nil && said.circle.sum == ours.sum })
	if c.NeighboursWait = waits; !waits {
		short.Neighbours = ours.around(t.Name)
	}
	if told {
		s.circleChanged = t.told(s.circleChanged)
	}
}

// ration says whether a beat leaves out a change of so many marks, and whether it tells of the
// change all the same. It carries it once the budget has paid for it, counting from since.
func (t *Tracker) ration(marks int, since *time.Duration, agrees func(*statement) bool) (waits, told bool) {
	if cost := t.cost(marks); cost > t.beats.interval() && !t.hearsFirstRelease() {
		if told = t.mostSay(agrees); told || t.now.Mono-*since < cost {
			return true, told
		}
	}
	*since = t.now.Mono
	return false, true
}

// cost returns how long the budget takes to pay for so many marks from every member.
func (t *Tracker) cost(marks int) time.Duration {
	members := len(t.tables.own.marks)
	return time.Second * time.Duration(min(marks, members)*members) / time.Duration(cmp.Or(t.BeatBudget, defaultBeatBudget))
}

// AwaitAcks says whether something here waits for acks of entries whose round has ended.
func (t *Tracker) AwaitAcks(awaits bool) { t.awaitsAcks = awaits }

// ackWaits reports whether an ack is over the budget, and nothing waits for it. A newcomer
// would else send each of n members an ack of n marks. A round begins only after its sync.
func (t *Tracker) ackWaits(m *Member) bool {
	age := t.now.Wall.Add(m.r.Skew).Sub(proto.Micros(m.stamp))
	needed := age <= 2*proto.RoundTimeout || m.r.Joining || m.awaitsAck || m.wholeAck != wholeAck{}
	return !needed && t.cost(len(t.shortener.changed)) > proto.BeatInterval
}

// wholeAck says that our next ack to a member must be whole, or must ask for a whole one.
type wholeAck struct{ owed, wanted bool }

// askForWholeAck takes such a request from an ack, and makes one if an ack cannot be read, or
// seems lost, while its runtime's marks wait. Otherwise the next beat says all that the ack did.
func (t *Tracker) askForWholeAck(m *Member, said *statement) {
	latest := m.lastBeats.latest
	missed := said.To != "" || t.awaitsAcks && t.now.Mono-m.r.Acks.MovedAt > proto.RoundTimeout
	if missed && said.table == nil && latest != nil && latest.table == nil && m.r.Behind(t.own.position.Mark) > 0 {
		m.ackDue, m.wholeAck.wanted = true, true
	}
	if said.AskWhole {
		m.ackDue, m.wholeAck.owed = true, true
	}
}

// mostSay reports whether the last beats of nearly all the members agree with ours. Those
// members can read it by its sum. One that is away may be about to return, and counts against.
func (t *Tracker) mostSay(agrees func(*statement) bool) bool {
	members, others := 0, 0
	for m := range t.Members() {
		if members++; !m.r.Heard() || m.lastBeats.latest == nil || !agrees(m.lastBeats.latest) {
			others++
		}
	}
	return others*dissenting <= members
}
