package node

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

func (r *rig) wantReports(want ...string) {
	r.t.Helper()
	var got []string
	r.node.Reports(func(_ string, _ bool, work *proto.Work) { got = append(got, work.ID+work.Head) })
	if !slices.Equal(got, want) {
		r.t.Fatalf("the reports are %q, want %q", got, want)
	}
}

func TestOnlyReportsThatDifferAreWritten(t *testing.T) {
	r := newRig(t, 10_000)
	work := func(id, head string) *proto.Work { return &proto.Work{ID: id, Session: "s", Head: head} }
	r.ask(&Report{Work: []*proto.Work{work("a", "1"), work("b", "1"), work("c", "1")}})
	r.ask(&Report{Work: []*proto.Work{work("a", "1"), work("b", "2")}})
	r.wantReports("a1", "b2")
	head := r.heads[self]
	if r.ask(&Report{Work: []*proto.Work{work("a", "1"), work("b", "2")}}); r.heads[self] != head || len(head.Events) != 2 {
		t.Errorf("two changes took %d events, or the same reports were written again", len(head.Events))
	}
	if reply := r.ask(&Report{Work: []*proto.Work{work("a", strings.Repeat("x", proto.MaxWorkBytes))}}); !errors.Is(reply.Err, proto.TooLarge) {
		t.Errorf("a report over the limit is answered %+v", reply)
	}

	// Leaving ends them, and the clone's further work does not bring the runtime back.
	r.ask(&proto.LeaveRequest{})
	r.ask(&Report{Work: []*proto.Work{work("a", "3")}})
	r.wantReports()
}
