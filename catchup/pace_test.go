package catchup

import (
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestNoBeatIsSkippedWhileAMemberOfTheFirstReleaseIsHeard(t *testing.T) {
	ofB, ofC := at(journalOf("b", 1, "")[0]), at(journalOf("c", 1, "")[0])
	s := newScene(proto.KnownFeatures, ofB)
	s.BeatRate = 1
	beatsOfNextSecond := func() []*proto.Report {
		s.frames = nil
		s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Second), Mono: s.now.Mono + time.Second})
		s.beat(proto.Report{Marks: proto.List[proto.Position]{ofB}, Features: proto.KnownFeatures})
		s.flush(0)
		return s.sentBeats(t, "a")
	}
	if sent := beatsOfNextSecond(); len(sent) != 1 || sent[0].Skips != 1 {
		t.Fatalf("with one beat a second to hear, ours are %+v", sent)
	}
	s.LinkUp(toB+1, proto.LinkDialled, &proto.Greeting{Runtime: "c", Key: ofC.Key, Marks: []*proto.Position{ofC}})
	for range 2 {
		if sent := beatsOfNextSecond(); len(sent) == 0 || sent[len(sent)-1].Skips != 0 {
			t.Fatalf("at %v, with c heard, our beats are %+v", s.now.Mono, sent)
		}
	}
}

func TestANewNeighbourMaySkipAsManyBeatsAsOthersDo(t *testing.T) {
	ofB, ofC := at(journalOf("b", 1, "")[0]), at(journalOf("c", 1, "")[0])
	s := newScene(proto.KnownFeatures, ofB)
	s.beat(proto.Report{Marks: proto.List[proto.Position]{ofB}, Features: proto.KnownFeatures, Skips: 7})
	s.flush(0)
	s.LinkUp(toB+1, proto.LinkHub, &proto.Greeting{Runtime: "c", Key: ofC.Key, Marks: []*proto.Position{ofC}, Features: proto.KnownFeatures})
	s.Advance(proto.Now{Wall: s.now.Wall.Add(8 * time.Second), Mono: 8 * time.Second})
	if !s.Member("c").r.Heard() {
		t.Error("c is away before its first beat was due")
	}
}
