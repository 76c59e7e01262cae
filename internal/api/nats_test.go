package api

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/proto"
)

// natsRig is a service on a real server, and a client of it.
type natsRig struct {
	*testing.T
	service *NATSService
	conn    *nats.Conn
	inbox   string
	replies chan *nats.Msg
}

func newNATSRig(t *testing.T, backend Backend) *natsRig {
	t.Helper()
	s := must(server.NewServer(&server.Options{DontListen: true, NoSigs: true, MaxPayload: proto.MaxReplyBytes}))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the NATS server did not start")
	}
	connect := func() *nats.Conn {
		conn := must(nats.Connect("", nats.InProcessServer(s)))
		t.Cleanup(conn.Close)
		return conn
	}
	r := &natsRig{T: t, conn: connect(), inbox: nats.NewInbox(), replies: make(chan *nats.Msg, 4*proto.MaxInFlight)}
	r.service = must(ServeNATS(connect(), connect(), backend, "v1.2.3"))
	t.Cleanup(r.service.Stop)
	must(r.conn.ChanSubscribe(r.inbox, r.replies))
	return r
}

func (r *natsRig) request(subject, body string) *nats.Msg {
	return must(r.conn.Request(subject, []byte(body), patience))
}

// post sends a request whose reply goes to r.replies.
func (r *natsRig) post(subject, body string) {
	r.Helper()
	if err := r.conn.PublishRequest(subject, r.inbox, []byte(body)); err != nil {
		r.Fatal(err)
	}
}

func (r *natsRig) expect(want proto.Code) {
	r.Helper()
	if reply := receive(r.T, r.replies); codeOf(r.T, reply.Data) != want {
		r.Fatalf("want code %q, got %.200s", want, reply.Data)
	}
}

func TestEveryOperationIsAnEndpoint(t *testing.T) {
	r := newNATSRig(t, emptyBackend)
	ping := parse[micro.Ping](t, r.request("$SRV.PING", "").Data)
	if ping.Name != "meshd" || ping.Version != "1.2.3" || ping.Type != micro.PingResponseType {
		t.Fatalf("ping: %+v", ping)
	}
	info := parse[micro.Info](t, r.request("$SRV.INFO.meshd."+ping.ID, "").Data)
	if len(info.Endpoints) != 40 {
		t.Fatalf("%d endpoints", len(info.Endpoints))
	}
	if got := info.Endpoints[0].Metadata["request"]; got != "session, paths, mode?, ttl?, wait?, require?, note?, request_id?, worktree?, slots?" {
		t.Errorf("mesh.claim takes %q", got)
	}
	for _, e := range info.Endpoints {
		if reply := r.request(e.Subject, ""); len(reply.Header) > 0 || codeOf(t, reply.Data) != "" {
			t.Errorf("%s: %v %s", e.Subject, reply.Header, reply.Data)
		}
	}
}

func TestALateRefusalHasHeadersAndIsCounted(t *testing.T) {
	backend := newHeldBackend()
	r := newNATSRig(t, backend)
	stats := func() *micro.EndpointStats {
		return parse[micro.Stats](t, r.request("$SRV.STATS.meshd", "").Data).Endpoints[0]
	}
	r.post(proto.SubjectClaim, `{}`)
	r.post(proto.SubjectClaim, `{}`)
	first, second := receive(t, backend), receive(t, backend)
	if s := stats(); s.NumErrors != 0 {
		t.Fatalf("before any answer: %+v", s)
	}
	second.done(&proto.ClaimReply{}, nil)
	r.expect("")
	message := "held\r\nInjected: yes\x1b[2J" + strings.Repeat("é", 1000)
	first.done(nil, &proto.Error{Code: proto.ClaimConflict, Message: message})

	reply := receive(t, r.replies)
	text := reply.Header.Get(micro.ErrorHeader)
	if len(reply.Header) != 2 || reply.Header.Get(micro.ErrorCodeHeader) != "409" ||
		!strings.HasPrefix(text, "claim_conflict: held  Injected: yes [2J") || len(text) > longestHeader {
		t.Errorf("headers: %q", reply.Header)
	}
	if got := parse[proto.ErrorReply](t, reply.Data).Error.Message; got != message {
		t.Errorf("the body's message is %q", got)
	}
	if s := stats(); s.NumRequests != 2 || s.NumErrors != 1 || s.LastError != text || s.AverageProcessingTime <= 0 {
		t.Errorf("stats: %+v", s)
	}
}

func TestRequestsAreSubmittedInOrder(t *testing.T) {
	backend := newHeldBackend()
	r := newNATSRig(t, backend)
	const n = 1000
	for i := range n {
		r.post(proto.SubjectSend, fmt.Sprintf(`{"body":"%d"}`, i))
	}
	for i := range n {
		s := receive(t, backend)
		if got := s.req.(*proto.SendRequest).Body; got != strconv.Itoa(i) {
			t.Fatalf("request %s came as number %d", got, i)
		}
		s.done(&proto.SendReply{}, nil)
	}
}

func TestWithoutAReplySubjectOnlyWritesAreCarriedOut(t *testing.T) {
	backend := newHeldBackend()
	r := newNATSRig(t, backend)
	for _, subject := range []string{proto.SubjectRelease, proto.SubjectGet} {
		if err := r.conn.Publish(subject, []byte(`{"claim":"unanswerable"}`)); err != nil {
			t.Fatal(err)
		}
	}
	r.post(proto.SubjectGet, `{"claim":"asked"}`)
	for range 2 {
		s := receive(t, backend)
		if get, ok := s.req.(*proto.GetRequest); ok && get.Claim != "asked" {
			t.Error("a read that nobody can receive was submitted")
		}
		s.done(&proto.GetReply{}, nil)
	}
}

func TestAFloodIsRefusedAndNeverShutsOutARelease(t *testing.T) {
	large := `"note":"` + strings.Repeat("n", proto.MaxRequestBytes-100) + `"`
	for _, c := range []struct {
		name, subject, body string
		room                int
		next                string // a subject that must still be served
	}{
		{"waiters", proto.SubjectClaim, `{"wait":60}`, proto.MaxWaiters, proto.SubjectClaim},
		{"large waiters", proto.SubjectClaim, `{"wait":60,` + large + `}`, 32, proto.SubjectClaim},
		{"pages", proto.SubjectState, `{}`, 262, proto.SubjectClaim},
		{"claims", proto.SubjectClaim, `{}`, proto.MaxInFlight - 1024, proto.SubjectRelease},
	} {
		t.Run(c.name, func(t *testing.T) {
			backend := newHeldBackend()
			r := newNATSRig(t, backend)
			var held []submission
			for range c.room {
				r.post(c.subject, c.body)
				held = append(held, receive(t, backend))
			}
			r.post(c.subject, c.body)
			r.expect(proto.Overloaded)

			for _, subject := range []string{c.next, proto.SubjectRelease} {
				r.post(subject, `{}`)
				receive(t, backend).done(&proto.ClaimReply{}, nil)
				r.expect("")
			}
			for _, s := range held {
				s.done(&proto.ClaimReply{}, nil)
				r.expect("")
			}
			r.post(c.subject, c.body)
			receive(t, backend).done(&proto.ClaimReply{}, nil)
			r.expect("")
		})
	}
}

func TestABacklogIsAnsweredOverloaded(t *testing.T) {
	blocked, unblock := make(chan struct{}), make(chan struct{})
	r := newNATSRig(t, backendFunc(func(req proto.Request, done func(proto.Reply, *proto.Error)) {
		if claim, ok := req.(*proto.ClaimRequest); ok && claim.Note == "block" {
			close(blocked)
			<-unblock
		}
		emptyBackend(req, done)
	}))
	r.post(proto.SubjectClaim, `{"note":"block"}`)
	receive(t, blocked)
	const n = 2*shedBacklogBytes/proto.MaxRequestBytes + 8
	for range n {
		r.post(proto.SubjectClaim, strings.Repeat(" ", proto.MaxRequestBytes))
	}
	r.request(proto.SubjectCheck, "") // it arrives after them all, which upkeep on its own connection need not
	if !r.service.Backlogged(false) || r.service.Backlogged(true) {
		t.Error("want the flooded connection braked, and the reserved one not")
	}
	close(unblock)
	var codes []proto.Code
	for range n + 1 {
		codes = append(codes, codeOf(t, receive(t, r.replies).Data))
	}
	if !slices.Contains(codes, proto.Overloaded) {
		t.Errorf("codes: %q", codes)
	}
	r.post(proto.SubjectClaim, "")
	r.expect("")
}

func TestStopLetsTheLastRepliesOut(t *testing.T) {
	backend := newHeldBackend()
	r := newNATSRig(t, backend)
	r.post(proto.SubjectClaim, `{"wait":60}`)
	waiter := receive(t, backend)
	stopped := make(chan struct{})
	go func() {
		r.service.Stop()
		r.service.conn.Close()
		close(stopped)
	}()
	for _, sub := range r.service.subs {
		receive(t, sub.StatusChanged(nats.SubscriptionClosed))
	}
	if _, err := r.conn.Request(proto.SubjectState, nil, patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Fatalf("a request during the stop: %v", err)
	}
	waiter.done(nil, proto.Stopping())
	r.expect(proto.ShuttingDown)
	receive(t, stopped)
}
