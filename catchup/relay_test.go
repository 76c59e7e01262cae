package catchup

import (
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestNoRelayBeginsOnCirclesFromTheTimeOfMeeting(t *testing.T) {
	s := &scene{Tracker: New(Config{Mesh: testMesh, Name: "a", Signer: signerOf("a")}, proto.Now{Wall: 1e15}), ours: journalOf("a", 2, "")}
	s.Committed(s.ours, proto.Header{}, false)
	links := map[string]proto.LinkID{"b": 1, "c": 2}
	for name, id := range links {
		s.LinkUp(id, proto.LinkHub, &proto.Greeting{Runtime: name, Key: signerOf(name).Key(), Features: proto.KnownFeatures})
	}
	// Each reaches only us. It says so, or keeps its neighbours back.
	beats := func(listed bool) {
		for _, name := range []string{"b", "c"} {
			report := shortOf(name, proto.Report{Marks: proto.List[proto.Position]{at(journalOf(name, 1, "")[0])}, Features: proto.KnownFeatures, Skips: 3})
			if s.count++; listed {
				report.Neighbours = []string{"a"}
			} else {
				report.Changes.Circle, report.Changes.NeighboursWait = 1, true
			}
			s.Receive(links[name], &proto.Frame{Beats: proto.List[proto.Beat]{{Runtime: name, Key: signerOf(name).Key(), Count: s.count, Report: proto.Marshal(&report)}}})
		}
	}
	relays := func() bool { return s.needsRelay(s.Member("c"), s.direct["b"]) }

	// With three beats skipped, they have 19 s to meet.
	beats(true)
	for s.now.Mono < 19*time.Second {
		s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Second), Mono: s.now.Mono + time.Second})
		beats(false)
		if s.flush(0); relays() {
			t.Fatalf("at %v we relay, though b and c may long have met", s.now.Mono)
		}
	}
	if beats(true); !relays() {
		t.Error("b and c say again that they have not met, and we do not relay")
	}
}
