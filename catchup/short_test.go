package catchup

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// speaker is the tracker of z, whose marks and links change by chance.
type speaker struct {
	*Tracker
	random *rand.Rand
}

func newSpeaker() *speaker {
	s := &speaker{New(Config{Name: "z", Signer: signerOf("z")}, proto.Now{}), rand.New(rand.NewPCG(1, 2))}
	for i := range 8 {
		s.Expect(fmt.Sprint("r", i))
	}
	return s
}

func (s *speaker) next() *statement {
	s.Advance(proto.Now{Mono: s.now.Mono + time.Duration(s.random.IntN(500))*time.Millisecond})
	s.own.position.Mark.Seq += s.random.Uint64N(2)
	switch m := s.active[s.random.IntN(len(s.active))]; s.random.IntN(12) {
	case 0:
		m.r.Departure = &proto.Departure{}
	case 1, 2:
		// There are few values, so that marks also change back.
		m.r.Departure, m.acked.Mark.Seq, m.acked.Locks = nil, s.random.Uint64N(2), s.random.IntN(2) == 0
	case 3:
		s.circle = circleOf("z", strings.Fields("a b c d e f g h i j")[s.random.IntN(4):])
	}
	if s.random.IntN(2) == 0 {
		return s.newBeat(&proto.Report{}, s.ownCircle())
	}
	ack := s.newBeat(&proto.Report{}, nil)
	ack.To = "a"
	return ack
}

func TestAShortReportIsCompletedExactlyOrNotAtAll(t *testing.T) {
	type sent struct {
		*statement
		at time.Duration
	}
	s, short, refused := newSpeaker(), 0, 0
	var earlier []sent
	for range 1000 {
		spoken := s.next()
		if len(spoken.Report) < len(spoken.whole().Report) {
			short++
		}
		// A reader may have any earlier beat to everyone as its latest.
		for i, before := range earlier {
			reader := New(Config{Name: "a", Signer: signerOf("a")}, proto.Now{})
			switch said := reader.read(spoken.Beat, lastBeats{latest: before.statement}); {
			case !said.lost && !bytes.Equal(said.whole().Report, spoken.whole().Report):
				t.Fatalf("at %v the report is completed from that of %v as %+v", s.now.Mono, before.at, said)
			case said.lost && (i == len(earlier)-1 || s.now.Mono-earlier[i+1].at < repeatFor):
				t.Fatalf("at %v the report cannot be completed from that of %v", s.now.Mono, before.at)
			case said.lost:
				refused++
			}
		}
		if spoken.To == "" {
			earlier = append(earlier[max(0, len(earlier)-20):], sent{spoken, s.now.Mono})
		}
	}
	if short < 500 || refused < 500 {
		t.Errorf("only %d reports were short, and %d were refused", short, refused)
	}
}

func TestMembersThatSayTheSameShareOneTableWithNoNews(t *testing.T) {
	ofB, ofC := journalOf("b", 1, "")[0], journalOf("c", 1, "")[0]
	s := newScene(proto.KnownFeatures, at(ofB), at(ofC))
	s.run(ofB)
	s.run(ofC)
	s.flush(0)
	s.beat(proto.Report{Marks: proto.List[proto.Position]{at(ofB), at(s.ours[1]), at(ofC)}})
	// This is the first that is heard of c, and it carries no mark but its own.
	report := shortOf("c", proto.Report{Marks: proto.List[proto.Position]{at(ofC), at(s.ours[1]), at(ofB)}})
	s.Receive(toB, &proto.Frame{Beats: proto.List[proto.Beat]{{Runtime: "c", Key: ofC.Key, Count: 1, Report: proto.Marshal(&report)}}})
	if b, c := s.Member("b").lastBeats.table, s.Member("c").lastBeats.table; b != c || len(b.news) != 1 || b.news[0].Runtime != "a" {
		t.Errorf("b says %+v, and c %+v; want one table, of which only our own mark is looked at again", b, c)
	}
}

func TestOldTablesAreForgotten(t *testing.T) {
	head := at(journalOf("b", 1, "")[0])
	s := newScene(proto.KnownFeatures, head)
	for seq := range uint64(100) {
		s.beat(proto.Report{Marks: proto.List[proto.Position]{head, {Runtime: "c", Mark: proto.Mark{Epoch: 1, Seq: seq}}}})
	}
	if kept := len(s.tables.recent); kept != recentTables {
		t.Errorf("%d tables are kept", kept)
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

// shortOf returns a report in its short form, long after the last change.
func shortOf(speaker string, report proto.Report) proto.Report {
	tb := new(table).with(report.Marks, noneStays, nil)
	report.Marks, report.Changes = nil, &proto.Changes{Marks: proto.List[proto.Position]{tb.marks.Of(speaker)}, Sum: tb.sum}
	return report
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
	short := shortOf("b", whole)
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
	s.beat(shortOf("b", proto.Report{Marks: proto.List[proto.Position]{at(theirs[1]), at(s.ours[2])}, Neighbours: []string{"a"}}))
	if !slices.Contains(round.Backlog(s.peers, nil), "b") {
		t.Error("b has announced an entry, and a grant does not wait for it")
	}
}

func TestAnAckThatCannotBeReadWhileMarksWaitIsAskedForWhole(t *testing.T) {
	ofB, ofC := at(journalOf("b", 1, "")[0]), at(journalOf("c", 1, "")[0])
	s := newScene(proto.KnownFeatures, ofB)
	short := shortOf("b", proto.Report{Marks: proto.List[proto.Position]{ofB, at(s.ours[1]), ofC}, Features: proto.KnownFeatures})
	ackFor := func(askWhole bool) *proto.Beat {
		s.frames, s.count = nil, s.count+1
		s.Receive(toB, &proto.Frame{Beats: proto.List[proto.Beat]{{Runtime: "b", Key: ofB.Key, Count: s.count, To: "a", AskWhole: askWhole, Report: proto.Marshal(&short)}}})
		s.flush(0)
		for _, f := range s.frames {
			if len(f.Beats) == 1 && f.Beats[0].To == "b" {
				return f.Beats[0]
			}
		}
		return nil
	}
	if ack := ackFor(false); ack != nil {
		t.Fatalf("the next beat may say it all, and b is sent %+v", ack)
	}
	short.Changes.MarksWait = true
	s.beat(short)
	short.Changes.MarksWait = false
	if ack := ackFor(false); ack == nil || !ack.AskWhole {
		t.Fatalf("b's marks wait, and it is sent %+v", ack)
	}
	if report, err := proto.DecodeReport(ackFor(true).Report); err != nil || report.Changes != nil {
		t.Errorf("b asks for a whole ack, and is sent %+v: %v", report, err)
	}

	// The answer is lost, and something still waits for it.
	s.AwaitAcks(true)
	s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Minute), Mono: time.Minute})
	s.frames, short.Changes.MarksWait = nil, true
	s.beat(short)
	if s.flush(0); !slices.ContainsFunc(s.frames, func(f *proto.Frame) bool { return len(f.Beats) == 1 && f.Beats[0].AskWhole }) {
		t.Error("b is not asked again")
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
			s.beat(shortOf("b", whole))
			s.nextBeat(t)
		}
		s.beat(shortOf("b", whole))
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
		short := shortOf("b", whole)
		short.Clock, s.count, s.frames = skew, 0, nil
		s.beat(short)
		s.flush(0)
		if corrected := len(s.sentBeats(t, "b")) > 0; corrected != (skew != 0) {
			t.Errorf("the beat differs: %t, and b is sent its latest: %t", skew != 0, corrected)
		}
	}
}

func TestABeatThatCannotBeCompletedStillSaysWhetherItsRuntimeVotes(t *testing.T) {
	ofB, ofC := at(journalOf("b", 1, "")[0]), at(journalOf("c", 1, "")[0])
	s := newScene(proto.KnownFeatures, ofB)
	s.beat(shortOf("b", proto.Report{Marks: proto.List[proto.Position]{ofB, at(s.ours[1]), ofC}, Voter: true}))
	if b := s.Member("b").r; !b.Acks.Votes.Latest.Eligible || b.CountedVote().Eligible {
		t.Errorf("b last said %+v, and %+v counts; want a voter whose vote does not count", b.Acks.Votes.Latest, b.CountedVote())
	}
}
