package node

import (
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestABrokenClaimEndsWithItsLeaseHoweverItIsRenewed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1<<30)
	held := r.granted(&proto.ClaimRequest{Session: "s", Paths: []string{"src"}, TTL: new(proto.Duration(10 * time.Second))})
	r.ask(&proto.ClaimRequest{Session: "next", Paths: []string{"src"}, Wait: proto.Duration(time.Minute)})
	waiter := r.asked
	// An answer shows only what is stored.
	if broken := r.granted(&proto.BreakRequest{Claim: held.ID, Session: "ops", Reason: "why"}); broken.BrokenBy != self+"/ops" || broken.State != proto.Held {
		t.Fatalf("after the break the claim is %+v", broken)
	}
	r.pass(5 * time.Second)
	for want, req := range map[proto.Code]proto.Request{
		proto.Broken:        &proto.RenewRequest{Claim: held.ID},
		proto.ClaimConflict: &proto.ClaimRequest{Session: "s", Paths: []string{"src/part"}},
	} {
		if got := codeOf(r.ask(req)); got != want {
			t.Errorf("%s is answered %q, want %s", req.Subject(), got, want)
		}
	}
	if touched := replyTo[*proto.TouchReply](r, &proto.TouchRequest{Session: "s"}); touched.Renewed != 0 || codeOf(r.replies[waiter]) != "unanswered" {
		t.Fatalf("a touch renews %d claims, and the waiter is answered %q", touched.Renewed, codeOf(r.replies[waiter]))
	}
	r.pass(5 * time.Second)
	if ended := replyTo[*proto.GetReply](r, &proto.GetRequest{Claim: held.ID}).Claim; ended.Reason != proto.ReasonBroken || codeOf(r.replies[waiter]) != "" {
		t.Fatalf("at the end of its lease the claim is %+v, and the waiter is answered %q", ended, codeOf(r.replies[waiter]))
	}
}
