package access

import (
	"cmp"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

// expelOnM makes m an admin, has it expel a runtime as a request would, and returns what it signs.
func (f *fixture) expelOnM(name string) *change {
	f.t.Helper()
	f.add(f.signed("a", terms{Kind: appointment, Name: "m", Key: keyOf("m")}))
	k := f.keeper()
	for _, known := range []string{"a", "b", "c"} {
		k.peers.Add(known).Key = keyOf(known)
	}
	c, err := k.asAdmin(roomForCuts)
	if err == nil {
		err = c.expel(name)
	}
	if err != nil {
		f.t.Fatal(err)
	}
	return c
}

func TestTheExpelledDoNotReturnThroughAMemberThatHasNotHeard(t *testing.T) {
	for expelled, stay := range map[string][]string{"b": {"a", "c", "m", "x"}, "x": {"a", "b", "c", "m"}} {
		f := newFixture(t)
		kept := f.invite("b", "kept", 0, false)
		f.add(f.redeem("a", "x", passFor("x", kept, "kept"), noon))
		f.add(f.expelOnM(expelled).raws...)
		f.add(f.redeem("c", "y", passFor("y", kept, "kept"), noon))
		f.wantMembers(stay...)
		if err := f.closed(f.byID[kept], keyOf("y"), noon); err == nil || !strings.Contains(err.Message, "when m expelled "+expelled) {
			t.Errorf("after the expulsion of %s, the invite is closed with %v", expelled, err)
		}
	}
}

func TestAnExpulsionNamesThoseThatWereLetInWithoutAnInvite(t *testing.T) {
	f := newFixture(t)
	f.add(f.signed("b", terms{Kind: admission, Name: "sleeper", Key: keyOf("sleeper")}))
	if c := f.expelOnM("b"); len(c.warnings) != 1 || !strings.Contains(c.warnings[0], "stay so: sleeper;") {
		t.Errorf("the warnings are %q", c.warnings)
	}
}

func TestAnExpulsionSparesAnotherRuntimesKeyUnderTheSameName(t *testing.T) {
	f := newFixture(t)
	kept := f.invite("a", "kept", 0, false)
	f.add(f.redeem("a", "x", passFor("x", kept, "kept"), noon))
	theft := sign(terms{Kind: pass, Under: kept, Name: "x", Key: keyOf("c")}, signerOf("kept"))
	f.add(sign(terms{Kind: admission, Under: f.membership("x", keyOf("x")).id, At: noon, Name: "x", Key: keyOf("c"), Pass: theft}, signerOf("x")))
	f.add(f.expelOnM("x").raws...)
	f.wantMembers("a", "b", "c", "m")
}

func TestAnAdminThatWasNeverAdmittedIsNamedAndCanBeExpelled(t *testing.T) {
	f := newFixture(t)
	f.add(f.signed("b", terms{Kind: appointment, Name: "c", Key: keyOf("hidden")}))
	if c := f.expelOnM("b"); len(c.warnings) != 1 || !strings.Contains(c.warnings[0], "another key under the name c") {
		t.Errorf("the warnings are %q", c.warnings)
	}
	if f.add(f.expelOnM("c").raws...); len(f.offices[keyOf("hidden")]) > 0 {
		t.Error("the hidden key is still in office")
	}
}

func TestAnExpulsionKeepsTheDisputedCutsThatItKnows(t *testing.T) {
	f := newFixture(t)
	dismiss := func(by, of string) []byte {
		return f.signed(by, terms{Kind: dismissal, Name: of, Office: new(f.officeOf[of])})
	}
	f.add(f.signed("a", terms{Kind: admission, Name: "x", Key: keyOf("x")}), f.signed("a", terms{Kind: admission, Name: "y", Key: keyOf("y")}))
	f.add(dismiss("b", "c"), dismiss("c", "b"))
	f.officeOf["x"] = f.add(f.signed("c", terms{Kind: appointment, Name: "x", Key: keyOf("x")}))
	f.add(f.expel("x", "y"))
	f.add(f.expelOnM("c").raws...)
	f.wantMembers("a", "b", "m", "x")

	// The office that was kept for that cut is good for no other.
	f.add(f.expel("x", "b"))
	f.wantMembers("a", "b", "m", "x")
}

// entrench has c sign a chain of offices for itself that have fallen, and still bear a cut.
func (f *fixture) entrench(depth int) {
	f.add(f.signed("b", terms{Kind: dismissal, Name: "c", Office: new(f.officeOf["c"])}), f.signed("c", terms{Kind: dismissal, Name: "b", Office: new(f.officeOf["b"])}))
	for range depth {
		f.officeOf["c"] = f.add(f.signed("c", terms{Kind: appointment, Name: "c", Key: keyOf("c")}))
	}
	f.add(f.expel("c", "y"))
}

func TestAnExpulsionEndsEachFallenOfficeOnce(t *testing.T) {
	f := newFixture(t)
	f.entrench(10)
	if c := f.expelOnM("c"); len(c.raws) != 11 {
		t.Errorf("%d certificates are signed, want the expulsion and 10 dismissals", len(c.raws))
	}
}

func TestAnExpulsionThatDoesNotFitWholeIsRefused(t *testing.T) {
	f := newFixture(t)
	f.entrench(10)
	f.add(f.signed("a", terms{Kind: appointment, Name: "m", Key: keyOf("m")}))
	k := f.keeper()
	c, err := k.asAdmin(roomForCuts)
	if err != nil {
		t.Fatal(err)
	}
	// This leaves room for the expulsion, but not for the dismissals.
	c.before.bytes = maxLedgerBytes - 1500
	if err := cmp.Or(c.expel("c"), c.fits()); err == nil || err.Code != proto.TooLarge {
		t.Errorf("the answer is %v, want %s", err, proto.TooLarge)
	}
}

func TestNewcomersLeaveRoomForAnExpulsion(t *testing.T) {
	f := newFixture(t)
	open := f.invite("a", "open", 0, false)
	if _, err := f.readPass(sign(terms{Kind: pass, Under: open, Name: "x", Key: keyOf("x"), Pass: make([]byte, maxPassBytes)}, signerOf("open"))); err == nil {
		t.Error("a padded pass was taken")
	}

	// One certificate stands for the admissions that leave less room for cuts than one more would take.
	f.add(f.signed("a", terms{Kind: "padding", Pass: make([]byte, roomForCuts-f.bytes-500)}))
	k, g := f.keeper(), f.greeting("x")
	g.Access.Pass = passFor("x", open, "open")
	if err := k.Knock(g, proto.LinkAccepted); err == nil || err.Code != proto.TooLarge {
		t.Errorf("a newcomer is answered %v, want %s", err, proto.TooLarge)
	}
	if k.admit(f.passOf(g), f.byID[f.admissionOf["m"]]); k.upcoming().bytes > roomForCuts {
		t.Error("an admission took the room for cuts")
	}
}
