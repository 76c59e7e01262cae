package api_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/api"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

// rig is a real sidecar and a client of it.
type rig struct {
	*testing.T
	ctx     context.Context
	sidecar *sidecar.Sidecar
	client  *client.Client
	events  <-chan proto.LogEvent
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	dir := t.TempDir()
	r := &rig{T: t, ctx: ctx}
	r.sidecar = must(sidecar.Start(ctx, sidecar.Config{Data: dir, Name: "alpha", Listen: "127.0.0.1:0", Log: zerolog.Nop()}))
	t.Cleanup(func() { r.check(r.sidecar.Close()) })
	r.client = must(client.Connect(must(datadir.ReadEndpoint(dir)).URL))
	t.Cleanup(r.client.Close)
	r.events = must(r.client.Watch(ctx))
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(kind proto.Kind, session string) proto.LogEvent {
	r.Helper()
	for event := range r.events {
		if event.Kind == kind && event.Session == session {
			return event
		}
	}
	r.Fatalf("no %s of %s came", kind, session)
	panic("unreachable")
}

func (r *rig) get(id string) proto.Claim {
	return must(r.client.Get(r.ctx, proto.GetRequest{Claim: id})).Claim
}

func TestAWaiterWhoseCallerGivesUpIsWithdrawn(t *testing.T) {
	r := newRig(t)
	must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "other", Paths: []string{"src"}}))
	web := must(api.ServeHTTP("127.0.0.1:0", api.HTTPConfig{Backend: r.sidecar}))
	defer web.Close()
	ctx, giveUp := context.WithCancel(r.ctx)
	go func() {
		body := strings.NewReader(`{"session":"script","paths":"src","wait":"1h"}`)
		req := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+web.Addr().String()+"/api/v1/mesh/claims", body))
		if response, err := http.DefaultClient.Do(req); err == nil {
			_ = response.Body.Close()
		}
	}()
	if claim := r.get(r.await(proto.ClaimAcquired, "script").Claim); claim.State != proto.Waiting {
		t.Errorf("before: %+v", claim)
	}
	giveUp()
	if ended := r.await(proto.ClaimReleased, "script"); ended.Reason != proto.ReasonWithdrawn {
		t.Errorf("after: %+v", ended)
	}
}

func TestWaitersOnOneTransportLeaveNoRoomForThoseOnTheOther(t *testing.T) {
	r := newRig(t)
	must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "other", Paths: []string{"src"}}))
	web := must(api.ServeHTTP("127.0.0.1:0", api.HTTPConfig{Backend: r.sidecar}))
	defer web.Close()
	const claim = `{"session":"waiter","paths":"src","wait":"%s"}`
	padding := strings.Repeat(" ", proto.MaxRequestBytes-100)
	post := func() int {
		response, err := http.Post("http://"+web.Addr().String()+"/api/v1/mesh/claims", "", strings.NewReader(fmt.Sprintf(claim, "1ms")+padding))
		r.check(err)
		_ = response.Body.Close()
		return response.StatusCode
	}
	if status := post(); status != http.StatusConflict {
		t.Fatalf("before: %d", status)
	}
	for range 32 { // 16 MiB
		r.check(r.client.Conn().Publish(proto.SubjectClaim, fmt.Appendf(nil, claim+padding, "1h")))
	}
	must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "s1", Paths: []string{"docs"}})) // it is taken after them
	if status := post(); status != http.StatusTooManyRequests {
		t.Fatalf("after: %d", status)
	}
}

func TestEveryRequestOfAFloodIsAnswered(t *testing.T) {
	r := newRig(t)
	holder := must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "holder", Paths: []string{"src"}})).Claim
	conn, inbox := r.client.Conn(), nats.NewInbox()
	replies := must(conn.SubscribeSync(inbox))
	expect := func(n int, codes ...proto.Code) {
		t.Helper()
	next:
		for range n {
			reply := string(must(replies.NextMsgWithContext(r.ctx)).Data)
			for _, code := range codes {
				if strings.Contains(reply, `"code":"`+string(code)) {
					continue next
				}
			}
			t.Fatalf("want one of %s, got %.200s", codes, reply)
		}
	}

	const excess = 100
	for range proto.MaxWaiters + excess {
		r.check(conn.PublishRequest(proto.SubjectClaim, inbox, []byte(`{"session":"waiter","paths":"src","wait":"1h"}`)))
	}
	expect(excess, proto.Overloaded)
	large := []byte(`{"session":"s1","paths":"a","note":"` + strings.Repeat("n", proto.MaxRequestBytes-100) + `"}`)
	for range excess {
		r.check(conn.PublishRequest(proto.SubjectClaim, inbox, large))
	}
	expect(excess, proto.TooLarge, proto.Overloaded)

	must(r.client.Release(r.ctx, proto.ReleaseRequest{Claim: holder.ID}))
	for range proto.MaxWaiters {
		if reply := must(replies.NextMsgWithContext(r.ctx)); !strings.Contains(string(reply.Data), `"state":"held"`) {
			t.Fatalf("a waiter got %.200s", reply.Data)
		}
	}
}
