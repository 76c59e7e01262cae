package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is only ever used up by a test that fails.
const patience = 30 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("no %v came", reflect.TypeFor[T]())
		panic("unreachable")
	}
}

// startServer starts a bare NATS server, on which a test plays the sidecar.
func startServer(t *testing.T, token string) *server.Server {
	t.Helper()
	s := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, Authorization: token}))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the NATS server did not start")
	}
	return s
}

// listen returns the requests that are sent to the server's sidecar.
func listen(t *testing.T, s *server.Server) (*nats.Conn, <-chan *nats.Msg) {
	t.Helper()
	conn := must(nats.Connect(s.ClientURL(), nats.NoReconnect()))
	t.Cleanup(conn.Close)
	requests := make(chan *nats.Msg, 100)
	must(conn.ChanSubscribe("mesh.*", requests))
	check(t, conn.Flush())
	return conn, requests
}

func connect(t *testing.T, url string, options ...client.Option) *client.Client {
	t.Helper()
	c := must(client.Connect(url, options...))
	t.Cleanup(c.Close)
	return c
}

type result struct {
	reply proto.Reply
	raw   []byte
	err   error
}

func begin(ctx context.Context, c *client.Client, req proto.Request) <-chan result {
	done := make(chan result, 1)
	go func() {
		reply, raw, err := c.DoRaw(ctx, req)
		done <- result{reply, raw, err}
	}()
	return done
}

func waitingClaim() *proto.ClaimRequest {
	return &proto.ClaimRequest{Session: "s1", Paths: []string{"a"}, Wait: proto.Duration(time.Hour)}
}

func TestNoSidecarIsToldFromAWrongToken(t *testing.T) {
	s := startServer(t, "secret")
	url := s.ClientURL()
	if _, err := client.Connect(url, client.WithToken("wrong")); !errors.Is(err, proto.Unauthorized) || errors.Is(err, client.ErrNoSidecar) {
		t.Errorf("a wrong token: %v", err)
	}
	if _, err := connect(t, url, client.WithToken("secret")).Doctor(t.Context()); !errors.Is(err, client.ErrNoSidecar) {
		t.Errorf("a NATS server without a sidecar: %v", err)
	}
	s.Shutdown()
	_, err := client.Connect(strings.Replace(url, "//", "//secret@", 1))
	if !errors.Is(err, client.ErrNoSidecar) || strings.Contains(err.Error(), "secret") {
		t.Errorf("a closed port: %v", err)
	}
}

func TestRawRepliesAreUnchanged(t *testing.T) {
	s := startServer(t, "")
	_, requests := listen(t, s)
	c := connect(t, s.ClientURL())

	const reply = `{"free": true, "from_a_newer_release": 1}`
	done := begin(t.Context(), c, &proto.CheckRequest{})
	check(t, receive(t, requests).Respond([]byte(reply)))
	if r := receive(t, done); r.err != nil || string(r.raw) != reply || !r.reply.(*proto.CheckReply).Free {
		t.Errorf("got %+v", r)
	}

	const refusal = `{"error":{"code":"claim_conflict","message":"taken","conflicts":[{"id":"c-1"}]}}`
	done = begin(t.Context(), c, &proto.ClaimRequest{})
	check(t, receive(t, requests).RespondMsg(&nats.Msg{Data: []byte(refusal), Header: nats.Header{"Nats-Service-Error-Code": {"409"}}}))
	r := receive(t, done)
	if err, ok := errors.AsType[*proto.Error](r.err); !ok || !errors.Is(err, proto.ClaimConflict) || err.Conflicts[0].ID != "c-1" || string(r.raw) != refusal {
		t.Errorf("got %+v", r)
	}
}

func TestWhatCannotArriveIntactIsNotSent(t *testing.T) {
	c := connect(t, startServer(t, "").ClientURL())
	for want, req := range map[error]proto.ClaimRequest{
		proto.InvalidRequest: {Paths: []string{"caf\xe9"}},
		proto.TooLarge:       {Note: strings.Repeat("n", 4*proto.MaxRequestBytes)},
		client.ErrNoSidecar:  {Note: `\ufffd` + "\ufffd"}, // both are text, so it is sent
	} {
		if _, err := c.Claim(t.Context(), req); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

// currentServer lets a server restart without its port, which another process
// may have taken meanwhile.
type currentServer struct{ atomic.Pointer[server.Server] }

func (c *currentServer) Dial(network, _ string) (net.Conn, error) {
	if s := c.Load(); s != nil {
		return new(net.Dialer).DialContext(context.Background(), network, s.Addr().String())
	}
	return nil, net.ErrClosed
}

func TestARestartFailsRequestsAtOnceAndReplaysNone(t *testing.T) {
	s := startServer(t, "")
	_, requests := listen(t, s)
	var current currentServer
	current.Store(s)
	c := connect(t, s.ClientURL(), func(o *nats.Options) { o.CustomDialer = &current })
	back := c.Conn().StatusChanged(nats.CONNECTED)
	done := begin(t.Context(), c, waitingClaim())
	receive(t, requests)

	current.Store(nil)
	s.Shutdown()
	s.WaitForShutdown()
	if r := receive(t, done); !errors.Is(r.err, client.ErrConnectionLost) {
		t.Fatalf("in flight: %v", r.err)
	}
	if _, err := c.Leave(t.Context()); !errors.Is(err, client.ErrNoSidecar) {
		t.Fatalf("while it is down: %v", err)
	}
	if err := c.Conn().Publish(proto.SubjectLeave, nil); err == nil {
		t.Fatal("the connection keeps what it cannot send")
	}

	s = startServer(t, "")
	_, requests = listen(t, s)
	current.Store(s)
	receive(t, back)
	done = begin(t.Context(), c, &proto.DoctorRequest{})
	first := receive(t, requests)
	check(t, first.Respond([]byte(`{"ok":true}`)))
	if r := receive(t, done); r.err != nil || first.Subject != proto.SubjectDoctor {
		t.Fatalf("afterwards: %s, %v", first.Subject, r.err)
	}
}

func TestCloseEndsRequestsAndLeavesABorrowedConnection(t *testing.T) {
	conn, requests := listen(t, startServer(t, ""))
	c := client.New(conn)
	done := begin(t.Context(), c, waitingClaim())
	events := must(c.Watch(t.Context()))
	receive(t, requests)
	c.Close()
	if r := receive(t, done); !errors.Is(r.err, client.ErrClosed) {
		t.Errorf("in flight: %v", r.err)
	}
	receive(t, events)
	check(t, conn.Flush())
}

// cancelledClaim is a waiting claim whose context has ended, as its sidecar sees it.
type cancelledClaim struct {
	*testing.T
	requests <-chan *nats.Msg
	claim    *nats.Msg
	id       string
	done     <-chan result
}

func cancelClaim(t *testing.T) cancelledClaim {
	s := startServer(t, "")
	_, requests := listen(t, s)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := begin(ctx, connect(t, s.ClientURL()), waitingClaim())
	claim := receive(t, requests)
	var req proto.ClaimRequest
	if check(t, json.Unmarshal(claim.Data, &req)); req.RequestID == "" {
		t.Fatal("the claim has no request id")
	}
	return cancelledClaim{t, requests, claim, req.RequestID, done}
}

func (c cancelledClaim) expectRelease(ifWaiting bool) *nats.Msg {
	c.Helper()
	msg := receive(c.T, c.requests)
	var got proto.ReleaseRequest
	check(c.T, json.Unmarshal(msg.Data, &got))
	if msg.Subject != proto.SubjectRelease || got != (proto.ReleaseRequest{Session: "s1", RequestID: c.id, Require: proto.RequireLocal, IfWaiting: ifWaiting}) {
		c.Fatalf("got %s %s", msg.Subject, msg.Data)
	}
	return msg
}

func refuse(t *testing.T, msg *nats.Msg, err *proto.Error) {
	check(t, msg.RespondMsg(&nats.Msg{Data: must(json.Marshal(proto.ErrorReply{Error: err})), Header: nats.Header{"Nats-Service-Error-Code": {"400"}}}))
}

func TestACancellationThatOvertakesItsClaimIsRepeated(t *testing.T) {
	c := cancelClaim(t)
	refuse(t, c.expectRelease(true), &proto.Error{Code: proto.NotFound})
	// An earlier claim with the same request id proves nothing about this one.
	check(t, c.expectRelease(true).Respond([]byte(`{"claim":{"state":"released","reason":"withdrawn"}}`)))
	release := c.expectRelease(true)
	refuse(t, c.claim, &proto.Error{Code: proto.NotHeld})
	check(t, release.Respond([]byte(`{"claim":{"state":"released","reason":"withdrawn"}}`)))
	if r := receive(t, c.done); !errors.Is(r.err, context.Canceled) || strings.Contains(r.err.Error(), "may still") {
		t.Fatalf("got %v", r.err)
	}
}

func TestAGrantThatComesBeforeTheCancellationIsReturned(t *testing.T) {
	c := cancelClaim(t)
	release := c.expectRelease(true)
	for _, msg := range []*nats.Msg{c.claim, release} {
		check(t, msg.Respond([]byte(`{"claim":{"id":"c-1","state":"held"}}`)))
	}
	if r := receive(t, c.done); r.err != nil || r.reply.(*proto.ClaimReply).Claim.ID != "c-1" {
		t.Fatalf("got %+v", r)
	}
}

func TestOnAnOlderSidecarOnlyAClaimThatIsSeenWaitingIsReleased(t *testing.T) {
	c := cancelClaim(t)
	for _, shown := range [][]proto.Claim{
		{{Runtime: "alpha", RequestID: c.id, State: proto.Held}, {Runtime: "beta", RequestID: c.id, State: proto.Waiting}},
		{{Runtime: "alpha", RequestID: c.id, State: proto.Waiting}},
	} {
		refuse(t, c.expectRelease(true), &proto.Error{Code: proto.InvalidRequest, Field: "if_waiting"})
		// The claims are on the second page.
		check(t, receive(t, c.requests).Respond([]byte(`{"runtime":"alpha","next":"more"}`)))
		look := receive(t, c.requests)
		if look.Subject != proto.SubjectState || !strings.Contains(string(look.Data), `"cursor":"more"`) {
			t.Fatalf("got %s %s", look.Subject, look.Data)
		}
		check(t, look.Respond(must(json.Marshal(proto.StateReply{Runtime: "alpha", Claims: shown}))))
	}
	check(t, c.expectRelease(false).Respond([]byte(`{}`)))
	if r := receive(t, c.done); !errors.Is(r.err, context.Canceled) {
		t.Fatalf("got %v", r.err)
	}
}

type forbiddenDialer struct{ syscall.Errno }

func (d forbiddenDialer) Dial(network, _ string) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", d.Errno)}
}

func TestAForbiddenSocketIsToldFromAMissingSidecar(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EPERM, syscall.EACCES} {
		_, err := client.Connect("", func(o *nats.Options) { o.CustomDialer = forbiddenDialer{errno} })
		if !errors.Is(err, errno) || !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), "sandbox") {
			t.Errorf("got %v", err)
		}
	}
}

func TestWatchKeepsOrderAndEndsWithItsContext(t *testing.T) {
	s := startServer(t, "")
	conn, _ := listen(t, s)
	c := connect(t, s.ClientURL())
	if _, err := c.Watch(t.Context(), ">"); !errors.Is(err, proto.InvalidRequest) {
		t.Errorf("a wildcard for a kind: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	events := must(c.Watch(ctx, proto.ClaimReleased, proto.ClaimHeld))
	for _, kind := range []proto.Kind{proto.ClaimAcquired, proto.ClaimHeld, proto.ClaimRenewed, proto.ClaimReleased} {
		check(t, conn.Publish(proto.WatchPrefix+string(kind), must(json.Marshal(proto.LogEvent{Kind: kind}))))
	}
	if first, second := receive(t, events), receive(t, events); first.Kind != proto.ClaimHeld || second.Kind != proto.ClaimReleased {
		t.Errorf("got %s and %s", first.Kind, second.Kind)
	}
	cancel()
	if last := receive(t, events); last.Kind != "" {
		t.Errorf("after the end: %+v", last)
	}
}

func TestReceiveAnswersForItsHandler(t *testing.T) {
	s := startServer(t, "")
	conn, _ := listen(t, s)
	c := connect(t, s.ClientURL())
	if _, err := c.Receive(t.Context(), "*", nil); !errors.Is(err, proto.InvalidRequest) {
		t.Errorf("a wildcard for a session: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := must(c.Receive(ctx, "s1", func(_ context.Context, m proto.Message) error {
		if m.Body == "last" {
			cancel()
			return nil
		}
		return errors.New(m.Body)
	}))
	for _, c := range [][3]string{{"no\r\nroom", `no\r\nroom`, "500"}, {"", "", "500"}, {"last", "", ""}} {
		reply := must(conn.Request("mesh.deliver.s1", must(json.Marshal(proto.Message{Body: c[0]})), patience))
		text := reply.Header.Get("Nats-Service-Error")
		if !strings.HasSuffix(text, c[1]) || (text == "") != (c[2] == "") || reply.Header.Get("Nats-Service-Error-Code") != c[2] {
			t.Errorf("%q was answered with %q", c[0], reply.Header)
		}
	}
	receive(t, done)
	if _, err := conn.Request("mesh.deliver.s1", nil, patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("after the end: %v", err)
	}
}
