package client_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

// startSidecar starts a real one. It takes no testing.T, for the examples' sake.
func startSidecar() (url string, stop func()) {
	dir := must(os.MkdirTemp("", "meshd"))
	s := must(sidecar.Start(context.Background(), sidecar.Config{Data: dir, Name: "alpha", Listen: "127.0.0.1:0", Log: zerolog.Nop()}))
	return must(datadir.ReadEndpoint(dir)).URL, func() {
		if err := errors.Join(s.Close(), os.RemoveAll(dir)); err != nil {
			panic(err)
		}
	}
}

func TestEveryMethodAgainstASidecar(t *testing.T) {
	url, stop := startSidecar()
	defer stop()
	c, ctx := connect(t, url), t.Context()
	expect := func(what string, ok bool) {
		t.Helper()
		if !ok {
			t.Errorf("%s gave the wrong answer", what)
		}
	}
	claim := proto.ClaimRequest{Session: "s1", Paths: []string{"a"}}
	first := must(c.Claim(ctx, claim)).Claim
	expect("Renew", must(c.Renew(ctx, proto.RenewRequest{Claim: first.ID})).Claim.ExpiresAt.After(first.ExpiresAt))
	expect("Get", must(c.Get(ctx, proto.GetRequest{Claim: first.ID})).Claim.Fence == first.Fence)
	expect("Check", len(must(c.Check(ctx, proto.CheckRequest{Paths: claim.Paths})).Conflicts) == 1)
	expect("State", len(must(c.State(ctx, proto.StateRequest{})).Claims) == 1)
	expect("Release", must(c.Release(ctx, proto.ReleaseRequest{Claim: first.ID})).Claim.State == proto.Released)
	expect("Events", must(c.Events(ctx, proto.EventsRequest{Latest: true, Limit: 1})).Events[0].Kind == proto.ClaimReleased)
	expect("Doctor", must(c.Doctor(ctx)).OK)

	silent := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	defer func() { check(t, silent.Close()) }()
	address := silent.Addr().String()
	expect("LinkPause", must(c.LinkPause(ctx)).Paused)
	expect("LinkAdd", len(must(c.LinkAdd(ctx, proto.LinkAddRequest{Address: address})).Links) == 1)
	expect("LinkRemove", len(must(c.LinkRemove(ctx, proto.LinkRemoveRequest{Address: address})).Links) == 0)
	expect("LinkResume", !must(c.LinkResume(ctx)).Paused)
	_, err := c.Forget(ctx, proto.ForgetRequest{Runtime: "nobody"})
	expect("Forget", errors.Is(err, proto.NotFound))
	expect("Voters", !must(c.Voters(ctx)).Reachable)
	_, err = c.VotersSet(ctx, proto.VotersSetRequest{Voters: []string{"nobody"}})
	expect("VotersSet", errors.Is(err, proto.InvalidRequest))
	_, err = c.VotersForce(ctx, proto.VotersForceRequest{Lost: []string{"nobody"}})
	expect("VotersForce", errors.Is(err, proto.InvalidRequest))

	sent := must(c.Send(ctx, proto.SendRequest{Session: "s1", To: "s2", Body: "hello"})).Message
	expect("SessionOpen", must(c.SessionOpen(ctx, proto.SessionOpenRequest{Session: "s2", Delivery: proto.ManualFlush})).Pending == 1)
	expect("Pending", must(c.Pending(ctx, proto.PendingRequest{Session: "s2"})).Messages[0].ID == sent.ID)
	expect("Sent", must(c.Sent(ctx, proto.SentRequest{Session: "s1"})).Messages[0].ID == sent.ID)
	must(c.Receive(ctx, "s2", func(context.Context, proto.Message) error { return errors.New("busy") }))
	expect("Flush", must(c.Flush(ctx, proto.FlushRequest{Session: "s2"})).Remaining == 1)
	expect("Ack", must(c.Ack(ctx, proto.AckRequest{Session: "s2", IDs: []string{sent.ID}})).Acked == 1)

	must(c.Claim(ctx, claim))
	expect("SessionClose", must(c.SessionClose(ctx, proto.SessionCloseRequest{Session: "s1"})).Released == 1)
	must(c.Claim(ctx, claim))
	expect("Leave", must(c.Leave(ctx)).Released == 1)
}

func TestACancelledWaiterLeavesTheQueue(t *testing.T) {
	url, stop := startSidecar()
	defer stop()
	c := connect(t, url)
	must(c.Claim(t.Context(), proto.ClaimRequest{Session: "holder", Paths: []string{"a"}}))
	acquired := must(c.Watch(t.Context(), proto.ClaimAcquired))
	ctx, cancel := context.WithCancel(t.Context())
	done := begin(ctx, c, waitingClaim())
	event := receive(t, acquired)
	for event.Session == "holder" {
		event = receive(t, acquired)
	}
	get := func() proto.Claim { return must(c.Get(t.Context(), proto.GetRequest{Claim: event.Claim})).Claim }
	if before := get(); before.State != proto.Waiting {
		t.Fatalf("before: %+v", before)
	}
	cancel()
	if r := receive(t, done); !errors.Is(r.err, context.Canceled) {
		t.Fatalf("got %+v", r)
	}
	if after := get(); after.Reason != proto.ReasonWithdrawn {
		t.Fatalf("after: %+v", after)
	}
}

func TestACancellationEndsOnlyTheWaitThatItsRequestBegan(t *testing.T) {
	url, stop := startSidecar()
	defer stop()
	c := connect(t, url)
	claim := func(session, requestID string) <-chan result {
		req := waitingClaim()
		req.Session, req.RequestID = session, requestID
		return begin(t.Context(), c, req)
	}
	cancel := func(session, requestID string, want proto.ClaimState) {
		t.Helper()
		if got := must(c.Release(t.Context(), proto.ReleaseRequest{Session: session, RequestID: requestID, IfWaiting: true})).Claim; got.State != want {
			t.Fatalf("cancelling %s: %+v", requestID, got)
		}
	}
	written := must(c.Watch(t.Context(), proto.ClaimAcquired, proto.ClaimRenewed))
	check(t, receive(t, claim("holder", "granted")).err)
	for _, id := range []string{"first", "joined"} {
		claim("s1", id)
		for receive(t, written).RequestID != id {
		}
	}
	cancel("holder", "granted", proto.Held)
	cancel("s1", "joined", proto.Waiting)
	cancel("s1", "first", proto.Released)
}
