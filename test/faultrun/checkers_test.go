package faultrun

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

// op is an operation of the runtime that has the claim's name.
func op(v verb, claim string, call, answer proto.Micros, result outcome) operation {
	return operation{verb: v, outcome: result, resource: "r", runtime: claim, claim: claim, call: call, answer: answer}
}

func (o operation) lease(fence proto.Stamp, until proto.Micros) operation {
	o.fence, o.until = fence, until
	return o
}

func (o operation) unseen(by ...string) operation {
	o.unseenBy = by
	return o
}

func wantViolations(t *testing.T, name string, want int, got []error) {
	t.Helper()
	if len(got) != want {
		t.Errorf("%s: want %d violations, got %v", name, want, got)
	}
}

func TestCheckLocks(t *testing.T) {
	a := op(acquire, "a", 0, 10, done).lease(5, 100)
	b := func(call, answer proto.Micros) operation { return op(acquire, "b", call, answer, done).lease(6, 300) }
	renewal := func(call proto.Micros) operation { return op(renew, "a", call, call+10, done).lease(5, call+100) }
	for name, c := range map[string]struct {
		history    []operation
		violations int
	}{
		"in turn":                          {[]operation{a, op(release, "a", 20, 30, done), b(40, 50)}, 0},
		"a waiter is answered first":       {[]operation{a, b(15, 25), op(release, "a", 20, 30, done)}, 0},
		"after the expiry":                 {[]operation{a, b(20, 100)}, 0},
		"after an unanswered release":      {[]operation{a, op(release, "a", 20, 90, unanswered), b(30, 40)}, 0},
		"a release that was not applied":   {[]operation{a, op(release, "a", 20, 30, unanswered), renewal(40)}, 0},
		"an unanswered renewal, applied":   {[]operation{a, op(renew, "a", 50, 60, unanswered), renewal(120)}, 0},
		"an unanswered renewal, lost":      {[]operation{a, op(renew, "a", 50, 60, unanswered), b(100, 110)}, 0},
		"an unanswered claim":              {[]operation{op(acquire, "", 0, 5, unanswered), a}, 0},
		"a late renewal is refused":        {[]operation{a, op(renew, "a", 110, 120, ended)}, 0},
		"two holders":                      {[]operation{a, b(20, 99)}, 1},
		"before the release was sent":      {[]operation{a, b(20, 30), op(release, "a", 31, 40, unanswered)}, 1},
		"within a renewed lease":           {[]operation{a, renewal(50), b(110, 120)}, 1},
		"an old release frees nobody else": {[]operation{a, b(90, 110), op(release, "a", 120, 130, done), op(acquire, "c", 140, 150, done).lease(7, 400)}, 1},
		"a fence falls":                    {[]operation{a, op(acquire, "b", 110, 120, done).lease(4, 300)}, 1},
		"a fence repeats":                  {[]operation{a, op(acquire, "b", 110, 120, done).lease(5, 300)}, 1},
		"an expired lease revives":         {[]operation{a, renewal(120)}, 1},
		"a released lease revives":         {[]operation{a, op(release, "a", 20, 30, done), renewal(40)}, 1},
		"a lease ends early":               {[]operation{a, op(renew, "a", 20, 30, ended)}, 1},
	} {
		wantViolations(t, name, c.violations, checkLocks(c.history))
	}
}

// Ten clients queue at all times, which is what makes the search branch.
func TestCheckLocksFindsOneOverlapInALongHistory(t *testing.T) {
	var history []operation
	for i := range proto.Micros(300) {
		claim, at := fmt.Sprint("c", i), 1000+100*i
		history = append(history, op(acquire, claim, at-1000, at, done).lease(proto.Stamp(at), at+5000), op(release, claim, at+50, at+150, done))
	}
	wantViolations(t, "in turn", 0, checkLocks(history))
	history[len(history)-20].answer -= 60
	wantViolations(t, "one early grant", 1, checkLocks(history))
}

func TestCheckExclusion(t *testing.T) {
	a, b := op(acquire, "a", 0, 10, done).lease(5, 100), op(acquire, "b", 20, 30, done).lease(6, 120)
	wantViolations(t, "out of sight", 0, checkExclusion([]operation{a.unseen("b"), b.unseen("a")}, nil))
	wantViolations(t, "after a release", 0, checkExclusion([]operation{a, b}, map[string]proto.Micros{"a": 25}))
	wantViolations(t, "before a release", 1, checkExclusion([]operation{a, b}, map[string]proto.Micros{"a": 35}))
	wantViolations(t, "the first was seen", 1, checkExclusion([]operation{a, b.unseen("a")}, nil))
	wantViolations(t, "the second was seen", 1, checkExclusion([]operation{a.unseen("b"), b}, nil))
	b = b.unseen("a")
	b.inviter = "host"
	wantViolations(t, "a newcomer whose inviter saw neither", 0, checkExclusion([]operation{a.unseen("host"), b}, nil))
	wantViolations(t, "a newcomer whose inviter saw the first", 1, checkExclusion([]operation{a.unseen("other"), b}, nil))
}

func TestCheckGhosts(t *testing.T) {
	released := []operation{op(release, "a", 20, 30, done).unseen("far")}
	wantViolations(t, "during the release", 0, checkGhosts(released, []conflict{{"near", "a", 25, false}}))
	wantViolations(t, "where it was not seen", 0, checkGhosts(released, []conflict{{"far", "a", 40, false}}))
	wantViolations(t, "where it was seen", 1, checkGhosts(released, []conflict{{"near", "a", 40, false}}))
	wantViolations(t, "on a later newcomer", 0, checkGhosts(released, []conflict{{"job", "a", 40, true}}))
	released = append(released, op(acquire, "job", 0, 10, done))
	wantViolations(t, "on a newcomer that saw it", 1, checkGhosts(released, []conflict{{"job", "a", 40, true}}))
}

func TestCheckRegisters(t *testing.T) {
	turn := func(claim string, fence proto.Stamp, until proto.Micros) (read, write access) {
		read = access{claim: claim, fence: fence, at: 50, until: until}
		write = read
		write.write = true
		return read, write
	}
	staleRead, staleWrite := turn("a", 1, 40)
	liveRead, liveWrite := turn("a", 1, 60)
	read, write := turn("b", 2, 100)
	twinRead, twinWrite := turn("c", 2, 100)

	taken, turnedAway, violations := checkRegisters([]access{staleRead, read, staleWrite, write})
	if taken != 1 || turnedAway != 1 || len(violations) > 0 {
		t.Errorf("a stalled holder: %d taken, %d turned away, %v", taken, turnedAway, violations)
	}
	_, _, violations = checkRegisters([]access{liveRead, read, liveWrite, write})
	wantViolations(t, "a live holder is turned away", 1, violations)
	_, _, violations = checkRegisters([]access{read, twinRead, write, twinWrite})
	wantViolations(t, "two holders share a fence", 1, violations)
}

func TestCheckStored(t *testing.T) {
	operations := []operation{
		op(acquire, "a", 0, 10, done).lease(5, 100), op(renew, "a", 20, 30, done).lease(5, 125),
		op(renew, "a", 40, 50, unanswered), op(release, "a", 60, 70, done),
	}
	events := []proto.LogEvent{
		{Kind: proto.ClaimHeld, Claim: "a", Stamp: 5},
		{Kind: proto.ClaimRenewed, Claim: "a", At: time.UnixMicro(25), TTL: proto.Duration(100 * time.Microsecond)},
		{Kind: proto.ClaimReleased, Claim: "a"},
		{Kind: proto.MessageSent, Message: "m"},
	}
	check := func(events []proto.LogEvent) []error {
		j := newJournals()
		j.add(events...)
		return checkStored(j, operations, []proto.Message{{ID: "m"}})
	}
	wantViolations(t, "all stored", 0, check(events))
	for i, lost := range events {
		wantViolations(t, "without "+string(lost.Kind), 1, check(slices.Concat(events[:i], events[i+1:])))
	}
}

func TestCheckDelivered(t *testing.T) {
	one, two, other := proto.Message{ID: "1", From: "a"}, proto.Message{ID: "2", From: "a"}, proto.Message{ID: "3", From: "b"}
	accepted := []proto.Message{one, two, other}
	wantViolations(t, "repeated and interleaved", 0, checkDelivered(accepted, []proto.Message{other, one, two, one}))
	wantViolations(t, "lost", 1, checkDelivered(accepted, []proto.Message{one, other}))
	wantViolations(t, "overtaken", 1, checkDelivered(accepted, []proto.Message{two, one, other}))
	wantViolations(t, "changed", 1, checkDelivered(accepted, []proto.Message{one, two, {ID: "3", From: "b", Body: "?"}}))
}
