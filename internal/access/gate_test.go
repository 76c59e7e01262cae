package access

import (
	"testing"

	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// keeper returns that of m, which has the fixture's certificates.
func (f *fixture) keeper() *Keeper {
	now := proto.Now{Wall: noon}
	rounds := &round.Rounds{Clock: clock.New(now), Peers: roster.New("m", keyOf("m"), now)}
	rounds.Journal = writer.New(writer.Config{Mesh: testMesh, Name: "m", Signer: signerOf("m")}, rounds.Clock)
	k := New(testMesh, signerOf("m"), proto.Access{Certificates: rawOf(f.all)}, rounds)
	k.CloseLink = func(proto.LinkID) {}
	return k
}

func (f *fixture) greeting(name string) *proto.Greeting {
	return &proto.Greeting{Runtime: name, Key: keyOf(name), Features: proto.KnownFeatures, Access: &proto.Credentials{Certificates: rawOf(f.all), Sum: f.sum}}
}

func TestAKeyThatIsShutOutAddsNothingAtTheGate(t *testing.T) {
	f := newFixture(t)
	revenge := f.expel("b", "a")
	f.add(f.expel("a", "b"))
	k := f.keeper()
	f.add(revenge, f.signed("b", terms{Kind: admission, Name: "x", Key: keyOf("x")}))
	for name, code := range map[string]proto.Code{"b": proto.Expelled, "x": proto.NotAdmitted} {
		if err := k.Knock(f.greeting(name), proto.LinkAccepted); err == nil || err.Code != code {
			t.Errorf("%s is answered %v, want %s", name, err, code)
		}
		k.TurnedAway(f.greeting(name), proto.Errorf(proto.Expelled, "you are out"))
	}
	if k.ToSave() != nil || k.Advance() != nil || k.ledger.out(keyOf("a")) {
		t.Error("what they showed or said has had an effect")
	}
}

func TestAMemberIsHeardThoughItsNewsShutsItOutToo(t *testing.T) {
	f := newFixture(t)
	unaware := f.expel("a", "b")
	f.add(f.signed("b", terms{Kind: admission, Name: "x", Key: keyOf("x")}))
	k := f.keeper()
	f.add(unaware)
	if k.TurnedAway(f.greeting("x"), proto.Errorf(proto.Expelled, "you are out")); !k.ledger.out(keyOf("b")) {
		t.Error("the expulsion that x showed is not kept")
	}
}

func TestARefusalShowsWhyAnExpulsionIsNotOverruled(t *testing.T) {
	f := newFixture(t)
	ofC, ofB, ofX := f.expel("b", "c"), f.expel("c", "b"), f.signed("c", terms{Kind: expulsion, Name: "x", Key: keyOf("x")})
	f.add(ofC)
	theirs := f.ledger
	f.add(ofB, ofX)
	if told, err := theirs.with(f.keeper().Credentials(f.greeting("x")).Certificates); err != nil || !told.out(keyOf("x")) {
		t.Errorf("x does not learn that it is out: %v", err)
	}
}

func TestAnExpelledAdminsCutDoesNotBringAnotherKeyBack(t *testing.T) {
	f := newFixture(t)
	revenge := f.expel("b", "a")
	f.add(f.expel("a", "b"))
	// This one keeps b's own expulsion, so it is in no circle.
	second := f.expel("b", "a")
	f.add(f.expel("a", "c"))
	k := f.keeper()
	f.add(revenge, second)
	f.wantMembers("m")
	if err := k.Knock(f.greeting("c"), proto.LinkAccepted); err == nil || err.Code != proto.Expelled || k.ToSave() != nil {
		t.Errorf("c is answered %v, and has had the cut kept", err)
	}
}

func TestAPassThatNamesAMembersKeyDoesNotShutItOut(t *testing.T) {
	f := newFixture(t)
	ci := f.invite("a", "ci", 0, true)
	k := f.keeper()
	p, err := f.readPass(sign(terms{Kind: pass, Under: ci, Name: "job", Key: keyOf("b")}, signerOf("ci")))
	if err != nil {
		t.Fatal(err)
	}
	held := k.hold(p, nil)
	f.add(f.signed("a", terms{Kind: revocation, Key: keyOf("ci")}))
	if k.take(f.ledger, nil); held.status != barred || k.shutOut(keyOf("b")) {
		t.Errorf("the pass has status %d, and b is shut out: %t", held.status, k.shutOut(keyOf("b")))
	}
}

func TestAFrameWaitsForTheCertificatesOfItsSender(t *testing.T) {
	f := newFixture(t)
	k, before := f.keeper(), f.sum
	for id, name := range []string{"a", "b", "c"} {
		k.LinkUp(proto.LinkID(id), proto.LinkAccepted, f.greeting(name))
	}
	cut := f.expel("a", "c")
	f.add(cut)
	frame := func(note proto.AccessNote) *proto.Frame {
		return &proto.Frame{Access: &note, Beats: proto.List[proto.Beat]{{Runtime: "a", Key: keyOf("a")}, {Runtime: "c", Key: keyOf("c")}}}
	}
	if k.Receive(0, frame(proto.AccessNote{Sum: f.sum})) != nil || k.Receive(0, frame(proto.AccessNote{})) != nil || k.Receive(0, &proto.Frame{}) != nil {
		t.Fatal("a frame overtook an expulsion")
	}
	if k.Receive(0, frame(proto.AccessNote{Sum: f.sum, Certificates: [][]byte{cut}})) == nil {
		t.Fatal("a frame was dropped that came with the expulsion")
	}
	if got := k.Receive(1, frame(proto.AccessNote{Sum: before})); got == nil || len(got.Beats) != 1 || got.Beats[0].Runtime != "a" {
		t.Fatalf("of a neighbour that has not heard, %+v is taken; want all but the beat of c", got)
	}
	if _, unlinked := k.Flush(nil); len(unlinked) != 1 || unlinked[0].Link != 2 || k.Receive(2, frame(proto.AccessNote{Sum: before})) != nil {
		t.Fatalf("the links %v were ended, want that with c", unlinked)
	}
}
