package catchup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// A whole report has a mark for every member. A short one has only those that changed
// lately, and a sum of them all. Its reader puts them into the last whole report that it
// has, and uses the result only if the sum agrees. So all other code sees whole reports,
// and a lost, repeated or overtaken frame can delay one but not falsify it.

// repeatFor is how long beats to everyone repeat a change. Whoever misses them all has
// taken the runtime for away, and asks for a whole report.
const repeatFor = proto.AwayAfter

// shortener makes our own reports short.
type shortener struct {
	// marks are those of the last report, less our own, and sum is theirs.
	marks []*proto.Position
	sum   uint64
	// changed holds the runtimes whose marks have changed or gone lately.
	changed map[string]change
	// neighbours are those of the last beat to everyone.
	neighbours        []string
	neighboursChanged change
}

// change is carried by every report until beats to everyone have repeated it for long enough.
type change struct {
	told  bool
	until time.Duration
}

// tell notes a beat to everyone, and reports whether that still has to carry the change.
func (c *change) tell(now time.Duration) bool {
	if !c.told {
		c.told, c.until = true, now+repeatFor
	}
	return now < c.until
}

// shorten takes each of our reports in turn, and returns its short form, or nil if
// that would leave out no mark. Only a beat to everyone has neighbours.
func (s *shortener) shorten(whole *proto.Report, now time.Duration) *proto.Report {
	s.compare(whole.Marks[1:])
	changes := &proto.Changes{Marks: proto.List[proto.Position]{whole.Marks[0]}, Sum: s.sum}
	short := *whole
	short.Marks, short.Changes = proto.List[proto.Position]{}, changes

	toEveryone := len(whole.Neighbours) > 0
	if toEveryone {
		if !slices.Equal(s.neighbours, whole.Neighbours) {
			s.neighbours, s.neighboursChanged = whole.Neighbours, change{}
		}
		if changes.Sum += sumOfNames(whole.Neighbours); !s.neighboursChanged.tell(now) {
			short.Neighbours = nil
		}
	}
	for name, c := range s.changed {
		if toEveryone && !c.tell(now) {
			delete(s.changed, name)
			continue
		}
		s.changed[name] = c
		if at, found := searchMarks(s.marks, name); found {
			changes.Marks = append(changes.Marks, s.marks[at])
		} else {
			changes.Gone = append(changes.Gone, name)
		}
	}
	if len(changes.Marks) == len(whole.Marks) {
		return nil
	}
	slices.SortFunc(changes.Marks[1:], func(a, b *proto.Position) int { return strings.Compare(a.Runtime, b.Runtime) })
	slices.Sort(changes.Gone)
	return &short
}

// compare notes how marks, which are in order of name, differ from those of the last report.
func (s *shortener) compare(marks []*proto.Position) {
	if s.changed == nil {
		s.changed = map[string]change{}
	}
	for old, next := s.marks, marks; len(old)+len(next) > 0; {
		switch {
		case len(old) > 0 && len(next) > 0 && samePosition(*old[0], *next[0]):
			old, next = old[1:], next[1:]
		case len(next) == 0 || len(old) > 0 && old[0].Runtime <= next[0].Runtime:
			s.sum, s.changed[old[0].Runtime] = s.sum-sumOf(old[0]), change{}
			old = old[1:]
		default:
			s.sum, s.changed[next[0].Runtime] = s.sum+sumOf(next[0]), change{}
			next = next[1:]
		}
	}
	s.marks = marks
}

func samePosition(a, b proto.Position) bool {
	if a.Departure != nil && b.Departure != nil && *a.Departure == *b.Departure {
		a.Departure = b.Departure
	}
	return a == b
}

func searchMarks(marks []*proto.Position, runtime string) (at int, found bool) {
	return slices.BinarySearchFunc(marks, runtime, func(p *proto.Position, name string) int { return strings.Compare(p.Runtime, name) })
}

func sumOf(p *proto.Position) uint64 { return hashOf(proto.Marshal(p)) }

// hashesPerMember bounds a [markHashes]. Reports mostly differ over a member's last few marks only.
const hashesPerMember = 8

// markHashes remembers what [sumOf] gave. Every member repeats much the same marks, and hashing
// one costs more than decoding it, so a short report would else cost more to read than a whole one.
type markHashes map[markValue]uint64

// markValue is a position that compares by its departure's content.
type markValue struct {
	position  proto.Position
	departed  bool
	departure proto.Departure
}

func (h markHashes) of(p *proto.Position) uint64 {
	key := markValue{position: *p}
	if p.Departure != nil {
		key.position.Departure, key.departed, key.departure = nil, true, *p.Departure
	}
	hash, known := h[key]
	if !known {
		hash = sumOf(p)
		h[key] = hash
	}
	return hash
}

// hashes returns the hashes for reading one report. It forgets them all when they are too many.
func (t *Tracker) hashes() markHashes {
	if t.beats.hashes == nil || len(t.beats.hashes) > hashesPerMember*len(t.members) {
		t.beats.hashes = markHashes{}
	}
	return t.beats.hashes
}

func sumOfNames(names []string) uint64 { return hashOf([]byte(strings.Join(names, " "))) }

func hashOf(data []byte) uint64 {
	hash := sha256.Sum256(data)
	return binary.BigEndian.Uint64(hash[:])
}

// statement is a beat, which may be short, with its whole report.
type statement struct {
	*proto.Beat
	report *proto.Report
	// encoded is the whole report, and sum that of its marks after the first. Each is
	// worked out when it is first needed.
	encoded []byte
	sum     uint64
}

// whole returns the beat with its whole report.
func (s *statement) whole() *proto.Beat {
	if s.encoded == nil {
		s.encoded = proto.Marshal(s.report)
	}
	beat := *s.Beat
	beat.Report = s.encoded
	return &beat
}

// form returns the beat for a runtime that reads short reports, or for one that may not.
func (s *statement) form(short bool) *proto.Beat {
	if short {
		return s.Beat
	}
	return s.whole()
}

// complete returns what a later beat of the same runtime says, or nil if its report is
// short and does not fit this one. It may be called on nil.
func (s *statement) complete(b *proto.Beat, report *proto.Report, hashes markHashes) *statement {
	changes := report.Changes
	if changes == nil {
		return &statement{Beat: b, report: report, encoded: b.Report}
	}
	if s == nil {
		return nil
	}
	if s.sum == 0 {
		for _, p := range s.report.Marks[1:] {
			s.sum += hashes.of(p)
		}
	}
	whole, sum := *report, s.sum
	whole.Changes, whole.Marks = nil, slices.Clone(s.report.Marks)
	whole.Marks[0] = changes.Marks[0]
	remove := func(runtime string) int {
		at, found := searchMarks(whole.Marks[1:], runtime)
		if at++; found {
			sum -= hashes.of(whole.Marks[at])
			whole.Marks = slices.Delete(whole.Marks, at, at+1)
		}
		return at
	}
	for _, runtime := range changes.Gone {
		remove(runtime)
	}
	for _, p := range changes.Marks[1:] {
		at := remove(p.Runtime)
		whole.Marks, sum = slices.Insert(whole.Marks, at, p), sum+hashes.of(p)
	}
	stated := changes.Sum
	if b.To == "" {
		if len(whole.Neighbours) == 0 {
			whole.Neighbours = s.report.Neighbours
		}
		stated -= sumOfNames(whole.Neighbours)
	}
	if sum != stated {
		return nil
	}
	return &statement{Beat: b, report: &whole, sum: sum}
}

// repeatedBy reports whether b is this beat again, in either form.
func (s *statement) repeatedBy(b *proto.Beat, report *proto.Report, hashes markHashes) bool {
	other := s.complete(b, report, hashes)
	return other != nil && bytes.Equal(other.whole().Report, s.whole().Report)
}
