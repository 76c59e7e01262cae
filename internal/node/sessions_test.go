package node

import (
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func replyTo[R proto.Reply](r *rig, req proto.Request) R {
	r.t.Helper()
	reply := r.ask(req)
	body, ok := reply.Body.(R)
	if !ok {
		r.t.Fatalf("%s is answered %+v", req.Subject(), reply)
	}
	return body
}

func (r *rig) sessions() []proto.Session {
	var all []proto.Session
	for req := (proto.SessionsRequest{Limit: 1}); ; {
		page := replyTo[*proto.SessionsReply](r, new(req))
		if all, req.Cursor = append(all, page.Sessions...), page.Next; page.Next == "" {
			return all
		}
	}
}

func TestATouchRenewsOnlyItsSessionsClaims(t *testing.T) {
	r := newRig(t, 2)
	ttl := new(proto.Duration(time.Minute))
	claim := func(session, path string) string {
		return replyTo[*proto.ClaimReply](r, &proto.ClaimRequest{Session: session, Paths: []string{path}, TTL: ttl}).Claim.ID
	}
	states := map[string]proto.ClaimState{claim("busy", "a"): proto.Held, claim("busy", "b"): proto.Held, claim("idle", "c"): proto.Released}
	r.ask(&proto.SendRequest{Session: "idle", To: "busy", Body: "stop"})
	r.pass(40 * time.Second)
	if got := replyTo[*proto.TouchReply](r, &proto.TouchRequest{Session: "busy"}); got.Renewed != 2 || got.Pending != 1 {
		t.Errorf("the touch is answered %+v, want 2 renewed and 1 pending", got)
	}
	r.pass(40 * time.Second)
	for id, want := range states {
		if got := replyTo[*proto.GetReply](r, &proto.GetRequest{Claim: id}).Claim; got.State != want {
			t.Errorf("%v is %s, want %s", got.Paths, got.State, want)
		}
	}
}

func TestSessionsShowWhatTouchesSaid(t *testing.T) {
	r := newRig(t, 2)
	r.ask(&proto.TouchRequest{Session: "agent", Host: "codex", Branch: "old", Task: "router"})
	r.pass(time.Second)
	r.ask(&proto.TouchRequest{Session: "agent", Branch: "new"}, &proto.SessionOpenRequest{Session: "agent"},
		&proto.ClaimRequest{Session: "script", Paths: []string{"src"}})
	now := r.clock().Wall.Time()
	want := []proto.Session{
		{Runtime: self, Session: "agent", Open: true, Host: "codex", Branch: "new", Task: "router", LastActive: now},
		{Runtime: self, Session: "script", Claims: 1, LastActive: now},
	}
	if got := r.sessions(); !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	head := r.heads[self]
	if r.ask(&proto.TouchRequest{Session: "agent", Branch: "new"}); r.heads[self] != head {
		t.Error("a touch that says nothing new was written")
	}
}

func TestAnAbandonedSessionIsClosedAfterADay(t *testing.T) {
	r := newRig(t, 10_000)
	r.ask(&proto.TouchRequest{Session: "abandoned"}, &proto.TouchRequest{Session: "holder"}, &proto.SessionOpenRequest{Session: "opened"},
		&proto.ClaimRequest{Session: "holder", Paths: []string{"src"}, TTL: new(proto.Duration(proto.MaxTTL))})
	for _, want := range []int{3, 2} {
		r.now += 13 * time.Hour
		if r.step(); len(r.sessions()) != want {
			t.Errorf("after %v the sessions are %+v, want %d", r.now, r.sessions(), want)
		}
	}
}
