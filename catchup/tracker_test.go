package catchup

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

const (
	epoch              = 7
	toB   proto.LinkID = 1
)

var testMesh = proto.MeshID{1}

func signerOf(runtime string) proto.Signer { return proto.NewSigner([32]byte{runtime[0]}) }

// journalOf returns the first entries of a journal. Each after the first has one event,
// whose stamp is its sequence.
func journalOf(runtime string, length int, note string) (entries []*proto.Sealed) {
	e := proto.Entry{Mesh: testMesh, Runtime: runtime, Epoch: epoch, Seq: 1, Base: 1, Part: &proto.Part{First: 1, Last: true, Header: &proto.Header{}}}
	for range length {
		entries = append(entries, proto.Seal(e, signerOf(runtime)))
		e.Seq, e.Prev, e.Part = e.Seq+1, entries[len(entries)-1].Hash, nil
		e.Events = proto.List[proto.Event]{{Kind: proto.RuntimeStarted, Stamp: proto.Stamp(e.Seq), Note: note}}
	}
	return entries
}

func at(e *proto.Sealed) *proto.Position { return new(positionOf(e, proto.Header{})) }

// scene is the tracker of a, whose journal has two entries, linked with b.
type scene struct {
	*Tracker
	ours   []*proto.Sealed
	count  uint64
	frames []*proto.Frame
}

func newScene(features proto.Features, marks ...*proto.Position) *scene {
	s := &scene{Tracker: New(Config{Mesh: testMesh, Name: "a", Signer: signerOf("a"), Version: "v2"}, proto.Now{Wall: 1e15}), ours: journalOf("a", 3, "")}
	s.Committed(s.ours[:2], proto.Header{}, false)
	s.LinkUp(toB, proto.LinkDialled, &proto.Greeting{Runtime: "b", Key: signerOf("b").Key(), Marks: marks, Features: features})
	return s
}

// flush carries out the stores, as if our last queued event had some stamp, and keeps the frames.
func (s *scene) flush(queued proto.Stamp) {
	for more := true; more; {
		out, _ := s.Flush()
		for _, send := range out.Sends {
			s.frames = append(s.frames, send.Frame)
		}
		for _, store := range out.Stores {
			s.Folded(s.Stored(store.Runtime).Entries, proto.Header{}, queued)
		}
		more = len(out.Stores) > 0
	}
}

func (s *scene) run(entries ...*proto.Sealed) {
	run := &proto.Run{Runtime: entries[0].Runtime, Rebase: entries[0].Seq == 1}
	for _, e := range entries {
		run.Entries = append(run.Entries, e.Raw)
	}
	s.Receive(toB, &proto.Frame{Run: run})
}

func (s *scene) beat(report proto.Report) {
	s.count++
	s.Receive(toB, &proto.Frame{Beats: proto.List[proto.Beat]{{Runtime: "b", Key: signerOf("b").Key(), Count: s.count, Report: proto.Marshal(&report)}}})
}

// nextBeat lets a second pass, and returns what a then says.
func (s *scene) nextBeat(t *testing.T) *proto.Report {
	s.frames = nil
	s.Advance(proto.Now{Wall: s.now.Wall.Add(time.Second), Mono: s.now.Mono + time.Second})
	s.flush(0)
	report, err := proto.DecodeReport(s.frames[slices.IndexFunc(s.frames, func(f *proto.Frame) bool { return len(f.Beats) > 0 })].Beats[0].Report)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func markOf(report *proto.Report, runtime string) (seq uint64, named bool) {
	if p := roster.PositionOf(report.Carried(), runtime); p != nil {
		return p.Mark.Seq, true
	}
	return 0, false
}

func TestOnlyARunThatIsOneSignedChainIsStored(t *testing.T) {
	good, other := journalOf("b", 3, ""), journalOf("b", 3, "another history")
	foreign := good[2].Entry
	foreign.Mesh = proto.MeshID{2}
	for want, run := range map[string][]*proto.Sealed{
		"":                   good,
		"does not follow":    {good[0], other[1], good[2]},
		"signature is wrong": {good[0], good[1], proto.Seal(good[2].Entry, forger{signerOf("b")})},
		"another mesh":       {good[0], good[1], proto.Seal(foreign, signerOf("b"))},
	} {
		s := newScene(proto.KnownFeatures, at(good[2]))
		s.run(run...)
		s.flush(0)
		b := s.Member("b")
		if findings := fmt.Sprint(s.Findings(b)); b.Level() != (want == "") || want != "" && (!b.Mark().IsZero() || !strings.Contains(findings, want)) {
			t.Errorf("a run that %q: stored up to %v, with findings %s", want, b.Mark(), findings)
		}
	}
}

// forger signs under a key that it does not have.
type forger struct{ proto.Signer }

func (forger) Sign(message []byte) proto.Signature { return signerOf("x").Sign(message) }

func TestAnAckConfirmsOnlyOnceItsSendersHeadIsFolded(t *testing.T) {
	theirs := journalOf("b", 2, "")
	s := newScene(proto.KnownFeatures, at(theirs[0]))
	s.run(theirs[0])
	s.beat(proto.Report{Marks: proto.List[proto.Position]{at(theirs[1]), at(s.ours[1])}})
	s.flush(0)
	if seen, _ := s.Tally(2); len(seen) > 0 {
		t.Fatal("b counts as having confirmed, though what it did before is not known")
	}
	s.run(theirs[1])
	s.flush(0)
	if seen, _ := s.Tally(2); !slices.Equal(seen, []string{"b"}) {
		t.Errorf("confirmed by %v, want b", seen)
	}
}

func TestAnAckWaitsForTheEventsDecidedWithoutTheEntry(t *testing.T) {
	theirs := journalOf("b", 2, "")
	s := newScene(proto.KnownFeatures, at(theirs[1]))
	s.run(theirs...)
	s.flush(3)
	if seq, _ := markOf(s.nextBeat(t), "b"); seq != 0 || !s.OwesAck(2) {
		t.Fatalf("entry %d is acked while our event 3 is not stored", seq)
	}
	s.Committed(s.ours[2:], proto.Header{}, false)
	if seq, _ := markOf(s.nextBeat(t), "b"); seq != 2 {
		t.Errorf("entry %d is acked, want 2", seq)
	}
}

// A copy of b's directory runs too, and its ack overtakes a beat in which b shows a new epoch.
func TestAnOvertakenBeatStillOffersItsJournal(t *testing.T) {
	old := journalOf("b", 1, "")[0]
	s := newScene(proto.KnownFeatures, at(old))
	s.run(old)
	s.flush(0)
	newer := at(old)
	newer.Mark.Epoch++
	for _, beat := range []proto.Beat{
		{Count: 9, To: "a", Report: proto.Marshal(&proto.Report{Marks: proto.List[proto.Position]{at(old)}})},
		{Count: 8, Report: proto.Marshal(&proto.Report{Marks: proto.List[proto.Position]{newer}})},
	} {
		beat.Runtime, beat.Key = "b", old.Key
		s.Receive(toB, &proto.Frame{Beats: proto.List[proto.Beat]{&beat}})
	}
	if offered := s.links[0].has["b"]; offered != newer.Mark {
		t.Errorf("b's journal is taken to reach %v, want %v", offered, newer.Mark)
	}
}

// A late request makes c push entries that a cannot use, while the source has no more to give.
func TestRunsFromAnotherLinkDoNotKeepAStalledSource(t *testing.T) {
	const toC = toB + 1
	theirs := journalOf("b", 3, "")
	s := newScene(proto.KnownFeatures, at(theirs[0]))
	s.flush(0)
	s.run(theirs[0])
	s.flush(0)
	s.LinkUp(toC, proto.LinkDialled, &proto.Greeting{
		Runtime: "c", Key: signerOf("c").Key(), Marks: []*proto.Position{at(journalOf("c", 1, "")[0])}, Features: proto.KnownFeatures,
	})
	const pause = stallAfter / 2
	for range 12 {
		s.Advance(proto.Now{Wall: s.now.Wall.Add(pause), Mono: s.now.Mono + pause})
		s.Receive(toC, &proto.Frame{Run: &proto.Run{Runtime: "b", Entries: [][]byte{theirs[2].Raw}}})
		s.flush(0)
	}
	if source := s.Member("b").intake.source; source == nil || source.peer != "c" {
		t.Error("b's journal is not asked of c, which alone has more of it")
	}
}

func TestBeatsCarryTheRelease(t *testing.T) {
	head := at(journalOf("b", 1, "")[0])
	s := newScene(proto.KnownFeatures, head)
	s.beat(proto.Report{Marks: proto.List[proto.Position]{head}, Version: "v3"})
	if report := s.nextBeat(t); report.Version != "v2" || report.Features != proto.KnownFeatures || s.Status(s.Member("b")).Version != "v3" {
		t.Errorf("a says %+v, and shows b as %+v", report, s.Status(s.Member("b")))
	}
}

func TestBeatsNameAForgottenRuntimeWhileItsLeasesRun(t *testing.T) {
	dead := journalOf("c", 2, "")
	s := newScene(proto.KnownFeatures, at(journalOf("b", 1, "")[0]), at(dead[1]))
	s.run(dead...)
	s.flush(0)
	s.Depart("c", proto.Departure{Mark: dead[1].Mark(), Forgotten: true})
	for _, running := range []bool{true, false} {
		s.peers.HasLeases = func(string) bool { return running }
		s.peers.ExpireLeases()
		if _, named := markOf(s.nextBeat(t), "c"); named != running {
			t.Errorf("with a lease running: %t, c is named: %t", running, named)
		}
	}
}

func TestAMemberOfTheFirstRelease(t *testing.T) {
	head, dead := at(journalOf("b", 1, "")[0]), journalOf("c", 2, "")
	forgotten := at(dead[1])
	forgotten.Departure = &proto.Departure{Mark: forgotten.Mark, Forgotten: true}
	for _, features := range []proto.Features{0, proto.KnownFeatures} {
		older := features == 0
		s := newScene(features, head)
		s.Receive(toB, &proto.Frame{Departed: proto.List[proto.Position]{forgotten}})
		if waits := slices.Contains(round.Backlog(s.peers, nil), "c"); waits != older {
			t.Errorf("b is older: %t, and a grant waits for every journal that it has forgotten: %t", older, waits)
		}
		s.run(dead...)
		s.flush(0)
		s.peers.HasLeases = func(string) bool { return true }
		refusal := s.peers.Get("c").MayForget()
		if (refusal != nil) != older || older && (refusal.Code != proto.UpgradeNeeded || !strings.Contains(refusal.Message, "upgrade meshd on b")) {
			t.Errorf("b is older: %t, and lacks a holder's journal; forgetting the holder is answered %v", older, refusal)
		}
	}
}

func TestOnlyTheNewestOfTheDepartedAreRemembered(t *testing.T) {
	s := newScene(proto.KnownFeatures, at(journalOf("b", 1, "")[0]))
	for i := range proto.MaxDeparted + 1 {
		s.Depart(fmt.Sprint("job-", i), proto.Departure{Mark: proto.Mark{Epoch: uint64(1 + i), Seq: 1}, Spent: true})
	}
	s.flush(0)
	if s.Member("job-0") != nil || s.Member("job-1") == nil || len(s.Runtimes()) != proto.MaxDeparted+1 {
		t.Errorf("%d runtimes are known, and the oldest is %v", len(s.Runtimes()), s.Member("job-0"))
	}
}

func TestAFullMeshAdmitsAgainOnceAMemberIsForgotten(t *testing.T) {
	s := newScene(proto.KnownFeatures, at(journalOf("b", 1, "")[0]))
	for i := range proto.MaxMembers - 1 {
		s.Expect(fmt.Sprint("job-", i))
	}
	newcomer := &proto.Greeting{Runtime: "new"}
	if refusal := s.Admit(newcomer); refusal == nil || refusal.Code != proto.Overloaded {
		t.Fatalf("a full mesh answers %v", refusal)
	}
	if s.Depart("job-0", proto.Departure{Forgotten: true}); s.Admit(newcomer) != nil {
		t.Error(s.Admit(newcomer))
	}
}

// checkpointed returns b's journal with five entries of history, a second checkpoint, and one more entry.
func checkpointed() []*proto.Sealed {
	entries := journalOf("b", 6, "history")
	e := entries[5].Entry
	e.Seq, e.Base, e.Prev, e.Events, e.Part = 7, 7, entries[5].Hash, nil, &proto.Part{First: 7, Last: true, Header: &proto.Header{}}
	entries = append(entries, proto.Seal(e, signerOf("b")))
	e.Seq, e.Prev, e.Events, e.Part = 8, entries[6].Hash, entries[5].Events, nil
	return append(entries, proto.Seal(e, signerOf("b")))
}

func TestHistoryWaitsAWhileForTheCheckpointThatCoversIt(t *testing.T) {
	theirs := checkpointed()
	send := func(s *scene, entries []*proto.Sealed) []Store {
		run := &proto.Run{Runtime: "b", Base: 7}
		for _, e := range entries {
			run.Entries = append(run.Entries, e.Raw)
		}
		s.Receive(toB, &proto.Frame{Run: run})
		out, _ := s.Flush()
		return out.Stores
	}
	for name, c := range map[string]struct {
		then             func(*scene) []Store
		entries, covered int
	}{
		"the checkpoint arrives": {func(s *scene) []Store { return send(s, theirs[4:]) }, 7, 5},
		"the link is slow": {func(s *scene) []Store {
			s.Advance(proto.Now{Wall: s.now.Wall.Add(holdFor), Mono: s.now.Mono + holdFor})
			return send(s, nil)
		}, 3, 0},
		"the link breaks": {func(s *scene) []Store { s.LinkDown(toB); return send(s, nil) }, 3, 0},
	} {
		s := newScene(proto.KnownFeatures, at(theirs[7]))
		s.run(theirs[0])
		s.flush(0)
		if stores := send(s, theirs[1:4]); len(stores) > 0 {
			t.Fatalf("%s: history is stored at once: %+v", name, stores)
		}
		stores := c.then(s)
		if len(stores) != 1 || stores[0].Op != Append || len(stores[0].Entries) != c.entries || stores[0].Covered != c.covered {
			t.Fatalf("%s: the stores are %+v", name, stores)
		}
		for i, e := range stores[0].Entries {
			if e.Skimmed() != (i < c.covered) {
				t.Errorf("%s: entry %d is skimmed: %t", name, e.Seq, e.Skimmed())
			}
		}
	}
}

func TestAStartDropsAReplicaThatEndsBeforeItsDeletedOne(t *testing.T) {
	theirs := journalOf("b", 3, "")
	for stored, dropped := range map[*proto.Sealed]bool{theirs[0]: true, theirs[1]: false, theirs[2]: false} {
		tracker := New(Config{Mesh: testMesh, Name: "a", Signer: signerOf("a")}, proto.Now{Wall: 1e15})
		tracker.RestoreReplica(stored, proto.Header{})
		tracker.RestoreRoster(&proto.Roster{Runtimes: proto.List[proto.RosterEntry]{{Runtime: "b", Key: stored.Key, Last: new(theirs[1].Mark())}}})
		out, _ := tracker.Flush()
		if got := len(out.Stores) == 1 && out.Stores[0].Op == Drop; got != dropped || tracker.Member("b").Mark().Seq < 2 {
			t.Errorf("with %d entries the stores are %+v, and the mark is %v", stored.Seq, out.Stores, tracker.Member("b").Mark())
		}
	}
}
