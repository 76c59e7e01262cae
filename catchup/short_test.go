package catchup

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// speaker makes the reports of a runtime whose marks and neighbours change by chance.
type speaker struct {
	shortener
	random     *rand.Rand
	now        time.Duration
	marks      [8]*proto.Position
	neighbours string
}

// next returns a beat, short if it can be, and the whole report that it stands for.
func (s *speaker) next() (*proto.Beat, []byte) {
	s.now += time.Duration(s.random.IntN(500)) * time.Millisecond
	switch i := s.random.IntN(len(s.marks)); s.random.IntN(12) {
	case 0:
		s.marks[i] = nil
	case 1, 2:
		// There are few values, so that marks also change back.
		s.marks[i] = &proto.Position{Runtime: fmt.Sprint("r", i), Mark: proto.Mark{Seq: s.random.Uint64N(2)}, Locks: s.random.IntN(2) == 0}
		if s.random.IntN(3) == 0 {
			s.marks[i].Departure = &proto.Departure{Spent: s.random.IntN(2) == 0}
		}
	case 3:
		s.neighbours = fmt.Sprint(i % 2)
	}
	beat, report := &proto.Beat{To: "a"}, &proto.Report{Marks: proto.List[proto.Position]{{Runtime: "z", Mark: proto.Mark{Seq: uint64(s.now)}}}}
	for _, p := range s.marks {
		if p != nil {
			report.Marks = append(report.Marks, p)
		}
	}
	if s.random.IntN(2) == 0 {
		beat.To, report.Neighbours = "", []string{"a", "n" + s.neighbours}
	}
	whole := proto.Marshal(report)
	beat.Report = whole
	if short := s.shorten(report, s.now); short != nil {
		beat.Report = proto.Marshal(short)
	}
	return beat, whole
}

func TestAShortReportIsCompletedExactlyOrNotAtAll(t *testing.T) {
	type sent struct {
		*statement
		at time.Duration
	}
	s, short, refused := &speaker{random: rand.New(rand.NewPCG(1, 2))}, 0, 0
	var earlier []sent
	hashes := markHashes{}
	for range 1000 {
		beat, whole := s.next()
		report, err := proto.DecodeReport(beat.Report)
		if err != nil {
			t.Fatal(err)
		}
		if report.Changes != nil {
			short++
		}
		// A reader may have any earlier beat to everyone as its latest.
		for i, before := range earlier {
			switch said := before.complete(beat, report, hashes); {
			case said != nil && !bytes.Equal(said.whole().Report, whole):
				t.Fatalf("at %v the report is completed from that of %v as %+v", s.now, before.at, said.report)
			case said == nil && (i == len(earlier)-1 || s.now-earlier[i+1].at < repeatFor):
				t.Fatalf("at %v the report cannot be completed from that of %v", s.now, before.at)
			case said == nil:
				refused++
			}
		}
		if beat.To == "" {
			report, _ = proto.DecodeReport(whole)
			earlier = append(earlier[max(0, len(earlier)-20):], sent{&statement{Beat: beat, report: report}, s.now})
		}
	}
	if short < 500 || refused < 500 {
		t.Errorf("only %d reports were short, and %d were refused", short, refused)
	}
}

// Hashing a mark encodes it, so allocations count the marks that are hashed.
func TestAMarkThatManyReportsRepeatIsHashedOnce(t *testing.T) {
	const members = 64
	whole := &proto.Report{Neighbours: []string{"a"}}
	for i := range members {
		whole.Marks = append(whole.Marks, &proto.Position{Runtime: fmt.Sprintf("r%02d", i)})
	}
	short, hashes := shortOf(*whole), markHashes{}
	short.Changes.Marks = whole.Marks[:members-1]
	allocations := testing.AllocsPerRun(10, func() {
		if before := (&statement{report: whole}); before.complete(&proto.Beat{}, &short, hashes) == nil {
			t.Fatal("the report is not completed")
		}
	})
	if allocations > members/4 {
		t.Errorf("a report with no new mark takes %v allocations to complete", allocations)
	}
}

func TestTheHashesOfOldMarksAreForgotten(t *testing.T) {
	head := at(journalOf("b", 1, "")[0])
	s := newScene(proto.KnownFeatures, head)
	for seq := range uint64(100) {
		whole := proto.Report{Marks: proto.List[proto.Position]{head, {Runtime: "c", Mark: proto.Mark{Epoch: 1, Seq: seq}}}, Neighbours: []string{"a"}}
		s.beat(whole)
		s.beat(shortOf(whole))
		if kept := len(s.beats.hashes); kept == 0 || kept > hashesPerMember*len(s.members)+1 {
			t.Fatalf("%d hashes are kept for %d members", kept, len(s.members))
		}
	}
}

func (s *scene) sentBeats(t *testing.T, runtime string) (reports []*proto.Report) {
	for _, f := range s.frames {
		for _, b := range f.Beats {
			report, err := proto.DecodeReport(b.Report)
			if err != nil {
				t.Fatal(err)
			}
			if b.Runtime == runtime {
				reports = append(reports, report)
			}
		}
	}
	return reports
}

// shortOf returns the last of some reports of one runtime in its short form, long after the others.
func shortOf(reports ...proto.Report) proto.Report {
	var s shortener
	var short *proto.Report
	for i, report := range append(reports, reports[len(reports)-1]) {
		short = s.shorten(&report, time.Duration(i)*time.Minute)
	}
	return *short
}

func TestABeatThatCannotBeCompletedConfirmsNothingAndHoldsGrantsBack(t *testing.T) {
	theirs, third := journalOf("b", 2, ""), journalOf("c", 2, "")
	s := newScene(proto.KnownFeatures, at(theirs[0]))
	s.run(theirs[0])
	s.beat(proto.Report{Marks: proto.List[proto.Position]{at(theirs[0]), at(s.ours[1]), at(third[0])}, Neighbours: []string{"a"}})
	s.flush(0)
	s.Committed(s.ours[2:], proto.Header{}, false)
	s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Minute), Mono: time.Minute})

	// The beats that told of c's second entry were lost. This one acks our third.
	whole := proto.Report{Marks: proto.List[proto.Position]{at(theirs[0]), at(s.ours[2]), at(third[1])}, Neighbours: []string{"a"}}
	short := shortOf(whole)
	short.Changes.Marks = append(short.Changes.Marks, at(s.ours[2]))
	s.beat(short)
	s.frames = nil
	s.flush(0)
	if seen, _ := s.Tally(3); len(seen) > 0 {
		t.Fatal("b has confirmed, though we do not know what it has of c")
	}
	if !slices.ContainsFunc(s.frames, func(f *proto.Frame) bool { return slices.Equal(f.Unread, []string{"b"}) }) {
		t.Fatal("b's beat is not asked for whole")
	}
	s.count--
	s.beat(whole)
	if seen, _ := s.Tally(3); !slices.Equal(seen, []string{"b"}) || s.Member("c").Known() != third[1].Mark() {
		t.Fatalf("the whole beat is confirmed by %v, and c's journal is known up to %v", seen, s.Member("c").Known())
	}

	s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Minute), Mono: 2 * time.Minute})
	s.beat(shortOf(proto.Report{Marks: proto.List[proto.Position]{at(theirs[1]), at(s.ours[2])}, Neighbours: []string{"a"}}))
	if !slices.Contains(round.Backlog(s.peers, nil), "b") {
		t.Error("b has announced an entry, and a grant does not wait for it")
	}
}

func TestOnlyANeighbourThatReadsShortBeatsIsSentThem(t *testing.T) {
	const toC = toB + 1
	ofB, ofC := at(journalOf("b", 1, "")[0]), at(journalOf("c", 1, "")[0])
	for _, features := range []proto.Features{0, proto.KnownFeatures} {
		s := newScene(proto.KnownFeatures, ofB)
		s.LinkUp(toC, proto.LinkDialled, &proto.Greeting{Runtime: "c", Key: ofC.Key, Marks: []*proto.Position{ofC}, Features: features})
		whole := proto.Report{Marks: proto.List[proto.Position]{ofB, ofC}, Neighbours: []string{"a"}}
		s.beat(whole)
		for range 10 {
			s.beat(shortOf(whole))
			s.nextBeat(t)
		}
		s.beat(shortOf(whole))
		s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Second), Mono: s.now.Mono + time.Second})
		out, _ := s.Flush()
		s.frames = nil
		for _, send := range out.Sends {
			if slices.Contains(send.Links, toC) {
				s.frames = append(s.frames, send.Frame)
			}
		}
		for _, runtime := range []string{"a", "b"} {
			if sent := s.sentBeats(t, runtime); len(sent) != 1 || (sent[0].Changes != nil) != (features != 0) {
				t.Errorf("with features %b, c is sent of %s: %+v", features, runtime, sent)
			}
		}

		s.frames = nil
		s.Receive(toC, &proto.Frame{Unread: []string{"b", "a", "b", "nobody"}})
		s.flush(0)
		if ours, theirs := s.sentBeats(t, "a"), s.sentBeats(t, "b"); len(ours) != 1 || len(ours[0].Marks) != 3 || len(theirs) != 1 || len(theirs[0].Marks) != 2 {
			t.Errorf("c could not read, and is sent %+v and %+v", ours, theirs)
		}
	}
}

// A relay of the first release passes a beat on whole, and that may overtake its short form.
func TestTheOtherFormOfABeatIsNotTakenForALostCounter(t *testing.T) {
	head := at(journalOf("b", 1, "")[0])
	s := newScene(proto.KnownFeatures, head)
	whole := proto.Report{Marks: proto.List[proto.Position]{head, at(s.ours[1])}, Neighbours: []string{"a"}}
	s.beat(whole)
	for _, skew := range []proto.Micros{0, 1} {
		short := shortOf(whole)
		short.Clock, s.count, s.frames = skew, 0, nil
		s.beat(short)
		s.flush(0)
		if corrected := len(s.sentBeats(t, "b")) > 0; corrected != (skew != 0) {
			t.Errorf("the beat differs: %t, and b is sent its latest: %t", skew != 0, corrected)
		}
	}
}
