package access

import (
	"slices"
	"testing"

	"github.com/meshd/meshd/proto"
)

// linked returns m's keeper, which has links 0 and 1 to a and b on a hub, and 2 to c directly.
func (f *fixture) linked() *Keeper {
	k := f.keeper()
	k.LinkUp(0, proto.LinkHub, f.greeting("a"))
	k.LinkUp(1, proto.LinkHub, f.greeting("b"))
	k.LinkUp(2, proto.LinkDialled, f.greeting("c"))
	return k
}

func TestOnlyRoutineNewsFromAHubIsNotRepeatedThere(t *testing.T) {
	f := newFixture(t)
	open, counted, ci := f.invite("a", "open", 0, false), f.invite("a", "counted", 1, false), f.invite("a", "ci", 0, true)
	admission := f.redeem("a", "x", passFor("x", open, "open"), noon)
	for name, c := range map[string]struct {
		note proto.AccessNote
		from proto.LinkID
		told []proto.LinkID
	}{
		"an admission":                 {proto.AccessNote{Certificates: [][]byte{admission}}, 0, []proto.LinkID{2}},
		"an admission from elsewhere":  {proto.AccessNote{Certificates: [][]byte{admission}}, 2, []proto.LinkID{0, 1}},
		"an expulsion":                 {proto.AccessNote{Certificates: [][]byte{admission, f.expel("a", "y")}}, 0, []proto.LinkID{1, 2}},
		"a pass":                       {proto.AccessNote{Passes: [][]byte{passFor("x", open, "open")}}, 0, []proto.LinkID{2}},
		"a pass that its issuer needs": {proto.AccessNote{Passes: [][]byte{passFor("x", counted, "counted")}}, 0, []proto.LinkID{1, 2}},
		"a job's pass":                 {proto.AccessNote{Passes: [][]byte{passFor("x", ci, "ci")}}, 0, []proto.LinkID{1, 2}},
	} {
		k := f.linked()
		grown, _ := f.with(c.note.Certificates)
		c.note.Sum = grown.sum
		k.Receive(c.from, &proto.Frame{Access: &c.note})
		if sends, _ := k.Flush(nil); len(sends) != 1 || !slices.Equal(sends[0].Links, c.told) {
			t.Errorf("%s is passed on as %v, want once to %v", name, sends, c.told)
		}
	}
}

func TestANeighbourIsOfferedOnlyWhatItsSumShowsThatItLacks(t *testing.T) {
	f := newFixture(t)
	k, behind := f.keeper(), f.greeting("b")
	f.invite("a", "new", 0, false)
	k.take(f.ledger, nil)
	apart := f.greeting("c")
	apart.Access.Sum = proto.LedgerSum{1}
	for want, g := range map[int]*proto.Greeting{1: behind, len(f.all): apart} {
		k.LinkUp(proto.LinkID(want), proto.LinkDialled, g)
		sends, _ := k.Flush(nil)
		if len(sends) != 1 || !slices.EqualFunc(sends[0].Frame.Access.Certificates, rawOf(f.all[len(f.all)-want:]), slices.Equal) {
			t.Errorf("%s is not sent just the last %d certificates", g.Runtime, want)
		}
	}
}

func TestANeighbourThatMissedNewsOnAHubIsAnsweredAtOnce(t *testing.T) {
	f := newFixture(t)
	open := f.invite("a", "open", 0, false)
	k, old := f.linked(), f.ledger
	admission := [][]byte{f.redeem("a", "x", passFor("x", open, "open"), noon)}
	f.add(admission...)
	k.Receive(0, &proto.Frame{Access: &proto.AccessNote{Certificates: admission, Sum: f.sum}})
	k.Flush(nil)
	k.Receive(1, &proto.Frame{Access: &proto.AccessNote{Certificates: rawOf(old.all), Sum: old.sum}})
	if sends, _ := k.Flush(nil); len(sends) != 1 || !slices.EqualFunc(sends[0].Frame.Access.Certificates, admission, slices.Equal) {
		t.Errorf("b shows its whole ledger, and is sent %v; want the admission", sends)
	}
}

func TestMembersOnAHubTakeTurnsToAdmit(t *testing.T) {
	f := newFixture(t)
	p, err := f.readPass(passFor("x", f.invite("a", "open", 0, false), "open"))
	if err != nil {
		t.Fatal(err)
	}
	k := f.linked()
	held := k.hold(p, nil)
	// c is before m by name too, but cannot see the newcomer.
	if held.atGate(k, proto.LinkHub); held.dueAt != 2*turn || held.until != held.dueAt+holdFor {
		t.Errorf("m's turn lasts from %v to %v, want a whole one after those of a and b", held.dueAt, held.until)
	}
}

func TestOnlyTheVeryPassOfAnAdmissionIsNotCheckedAgain(t *testing.T) {
	f := newFixture(t)
	raw := passFor("x", f.invite("a", "open", 0, false), "open")
	admission := f.add(f.redeem("a", "x", raw, noon))
	if p, err := f.readPass(raw); err != nil || p != f.byID[admission].pass {
		t.Errorf("the pass is read afresh: %v", err)
	}
	raw[0]++
	if _, err := f.readPass(raw); err == nil {
		t.Error("the same terms under a wrong signature are taken")
	}
}
