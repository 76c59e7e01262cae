package refusals

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

var dawn = time.Unix(1_800_000_000, 0)

func refused(session string, paths ...string) *proto.Event {
	holder := proto.Claim{Runtime: "b", Session: "holder", Paths: []string{"src"}}
	return OfClaim(&proto.ClaimRequest{Session: session, Paths: paths}, &proto.Error{Code: proto.ClaimConflict, Conflicts: []proto.Claim{holder, holder}})
}

func TestRepeatsAreMergedForAMinute(t *testing.T) {
	l := New()
	l.Add(refused("s", "./src//a.go"), dawn)
	first, _ := l.Due(dawn)
	if len(first) != 1 || first[0].Refusal.Count != 1 || !slices.Equal(first[0].Terms.Paths, []string{"src/a.go"}) ||
		!slices.Equal(first[0].Refusal.InTheWay, []string{"b/holder"}) {
		t.Fatalf("the first refusal gives %+v", first)
	}
	for i := range 5 {
		l.Add(refused("s", "src/a.go"), dawn.Add(time.Duration(i+1)*time.Second))
	}
	if early, again := l.Due(dawn.Add(mergeFor - 1)); len(early) > 0 || !again {
		t.Fatalf("within the minute there are %d events, and again is %t", len(early), again)
	}
	merged, _ := l.Due(dawn.Add(mergeFor))
	if len(merged) != 1 || merged[0].Refusal.Count != 5 || !merged[0].Refusal.First.Time().Equal(dawn.Add(time.Second)) {
		t.Fatalf("the repeats give %+v", merged)
	}
	if late, again := l.Due(dawn.Add(2 * mergeFor)); len(late) > 0 || again {
		t.Fatalf("with no more repeats there are %d events, and again is %t", len(late), again)
	}
}

func TestAFloodIsBoundedAndEveryRefusalIsCounted(t *testing.T) {
	const seconds, perSecond = 600, 20
	l := New()
	var events []*proto.Event
	for second := range seconds {
		now := dawn.Add(time.Duration(second) * time.Second)
		for i := range perSecond {
			long := fmt.Sprint("src/", second, "/", i, strings.Repeat("x", 900))
			l.Add(refused("s", long, long+"1", long+"2", long+"3"), now)
		}
		due, _ := l.Due(now)
		events = append(events, due...)
	}
	if most := burst + seconds/int(interval.Seconds()); len(events) > most {
		t.Errorf("%d events were written, want at most %d", len(events), most)
	}
	counted := 0
	for _, e := range append(events, l.Rest()...) {
		if counted += e.Refusal.Count; e.Weight() > 4<<10 {
			t.Fatalf("an event weighs %d bytes", e.Weight())
		}
	}
	if counted != seconds*perSecond || len(l.entries) > maxRemembered+1 {
		t.Errorf("%d of %d refusals are counted, and %d are remembered", counted, seconds*perSecond, len(l.entries))
	}
}

func TestALongListKeepsThePathThatWasHeld(t *testing.T) {
	var paths []string
	for i := range proto.MaxPaths - 1 {
		paths = append(paths, fmt.Sprint("docs/a-long-enough-name-", i))
	}
	if got := refused("s", append(paths, "src/a.go")...).Terms.Paths; !slices.Contains(got, "src/a.go") || len(got) == proto.MaxPaths {
		t.Errorf("the event names %d paths, from %s on", len(got), got[0])
	}
}

func TestAMistakeIsNoRefusal(t *testing.T) {
	req := &proto.ClaimRequest{Session: "s", Paths: []string{"src"}}
	for code, recorded := range map[proto.Code]bool{proto.NotActive: true, proto.InvalidRequest: false, proto.Overloaded: false} {
		if got := OfClaim(req, &proto.Error{Code: code}) != nil; got != recorded {
			t.Errorf("%s is recorded: %t", code, got)
		}
	}
}

func TestTheRunsOfOneSessionRepeatEachOther(t *testing.T) {
	l := New()
	for i, session := range []string{"job-run-abcdefgh", "job-run-1", "job-run-2", "other-run-abcdefgh"} {
		if !l.Add(refused(session, "src"), dawn) {
			t.Errorf("refusal %d, of %s, is merged", i, session)
		}
	}
	if l.Add(refused("job-run-234567yz", "src"), dawn) {
		t.Error("a second run is no repeat")
	}
}

func TestEachHookIsOnRecordForItsOwnRefusals(t *testing.T) {
	attempt := &proto.ClaimRequest{Session: "s", Paths: []string{"Makefile"}, Note: proto.EditNote + " on main"}
	if OfClaim(attempt, &proto.Error{Code: proto.ClaimConflict}) != nil {
		t.Error("a claim that the edit hook only tried is recorded")
	}
	l := New()
	for _, via := range []string{"edit hook", "commit hook"} {
		e, err := Reported(&proto.RefusedRequest{Session: "s", Paths: []string{"src"}, Via: via})
		if err != nil || !l.Add(e, dawn) {
			t.Errorf("the %s's refusal gets no event (%v)", via, err)
		}
	}
}
