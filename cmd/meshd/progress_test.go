package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestOnlyACatchUpThatLastsIsShown(t *testing.T) {
	state := func(head uint64, other proto.Runtime) *proto.StateReply {
		other.Name = "beta"
		return &proto.StateReply{Runtime: "alpha", Runtimes: []proto.Runtime{{Name: "alpha", State: proto.StateSelf, Seq: head}, other}}
	}
	const linked = proto.StateLinked
	for name, c := range map[string]struct {
		before, now *proto.StateReply
		want        string
	}{
		"a long journal":  {state(1, proto.Runtime{Missing: 100}), state(1, proto.Runtime{State: linked, Seq: 25, Missing: 75}), "catching up on beta: 25 of 100 (25%)"},
		"a forgotten one": {state(1, proto.Runtime{Missing: 100}), state(1, proto.Runtime{State: proto.StateForgotten, Missing: 100}), "perhaps catching up on beta: 0 of 100 (0%)"},
		"our own":         {state(90, proto.Runtime{Behind: 90}), state(91, proto.Runtime{State: linked, Behind: 40}), "beta is catching up: 40 entries to go"},
		"one that left":   {state(1, proto.Runtime{Missing: 100}), state(1, proto.Runtime{State: proto.StateLeft, Missing: 100}), ""},
		"a busy mesh":     {state(10, proto.Runtime{Seq: 5, Missing: 2, Behind: 3}), state(50, proto.Runtime{State: linked, Seq: 40, Missing: 2, Behind: 3}), ""},
	} {
		got, likely := slowJournal(c.before, c.now)
		if got.text != "" && !likely {
			got.text = "perhaps " + got.text
		}
		if got.text != c.want {
			t.Errorf("%s: got %q, want %q", name, got.text, c.want)
		}
	}
}

func TestHalfAnHourOfProgressIsOneLineOnATerminalAndFewInALog(t *testing.T) {
	for width, lines := range map[int]int{0: 10, 40: 2} {
		var out strings.Builder
		w := waitLines{to: &out, width: width}
		for second := range 1800 {
			w.show(obstacle{"beta", fmt.Sprint("entry ", second), true}, time.Unix(int64(second), 0))
		}
		for range 3 {
			w.show(obstacle{id: "c-1", text: "a holder"}, time.Unix(9000, 0))
		}
		got := out.String()
		if strings.Count(got, "\n") != lines || !strings.HasSuffix(got, "\nmeshd: waiting: a holder\n") || strings.Contains(got, "\r") != (width > 0) {
			t.Errorf("width %d: %.400q", width, got)
		}
	}
}

func TestHundredsOfDeadJobsTakeOneLine(t *testing.T) {
	state := &proto.StateReply{Runtime: "alpha", Runtimes: []proto.Runtime{{Name: "alpha", State: proto.StateSelf}}}
	for i := range 300 {
		state.Runtimes = append(state.Runtimes, proto.Runtime{
			Name: fmt.Sprint("job", i), State: []proto.RuntimeState{proto.StateAway, proto.StateLeft, proto.StateForgotten}[i%3],
		})
	}
	const summary = "\nAlso 100 away (job0, job3, job6 and 97 more), 100 left, 100 forgotten; `meshd status --all` lists them.\n"
	if got := describeStatus(state, "s", false); !strings.HasSuffix(got, summary) || strings.Count(got, "job") != 3 {
		t.Errorf("status:\n%s", got)
	}
	if got := describeStatus(state, "s", true); strings.Count(got, "\njob") != 300 {
		t.Errorf("status --all:\n%s", got)
	}
	const answer = "Not yet seen by job0, job3, job6 and 97 more (see `meshd status --all`). So.\n"
	if got := unseen(namesIn(state, proto.StateAway), "So."); got != answer {
		t.Errorf("got %q", got)
	}
}
