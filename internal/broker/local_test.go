package broker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// serveSizes answers requests on subject with the size of their body.
func serveSizes(t testing.TB, b *Broker, subject string) *nats.Conn {
	t.Helper()
	service := must(b.Connect(Local))(t)
	must(service.QueueSubscribe(subject, "q", func(msg *nats.Msg) { _ = msg.Respond(fmt.Append(nil, len(msg.Data))) }))(t)
	check(t, service.Flush())
	return service
}

func dialRaw(t *testing.T, address, script string) (net.Conn, *bufio.Reader) {
	t.Helper()
	conn := must(new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(address, "nats://")))(t)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	must(io.WriteString(conn, script))(t)
	return conn, bufio.NewReader(conn)
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", address))(t)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestAnEarlyClientWaitsForTheService(t *testing.T) {
	b := must(Start(testConfig(t)))(t)
	defer b.Close()
	conn, r := dialRaw(t, b.URL(), "CONNECT {\"verbose\":false}\r\nPUB mesh.claim 5\r\nearly\r\nPING\r\n")
	must(r.ReadString('\n'))(t)
	check(t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if line, err := r.ReadString('\n'); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("before OpenLocal the client read %q, %v", line, err)
	}
	requests := subscribe(t, must(b.Connect(Local))(t), proto.SubjectClaim)
	b.OpenLocal()
	wantNext(t, requests, proto.SubjectClaim)
}

func TestCloseTurnsAwayWaitingClientsAndFreesThePorts(t *testing.T) {
	mesh := newAuthority(t)
	b := must(Start(mesh.brokerConfig(t)))(t)
	_, waiting := dialRaw(t, b.URL(), "CONNECT {}\r\nPING\r\n")
	must(waiting.ReadString('\n'))(t)
	dialRaw(t, b.PeerAddr(), "")
	peer, own := mesh.dial(t, b, "beta"), must(b.Connect(Core))(t)

	b.Close()
	b.Close()
	if rest, _ := io.ReadAll(waiting); strings.Contains(string(rest), "PONG") {
		t.Errorf("the waiting client was let in: %q", rest)
	}
	eventually(t, "the peer is cut off", peer.IsClosed)
	if _, err := b.Connect(Core); !own.IsClosed() || !errors.Is(err, nats.ErrConnectionClosed) {
		t.Errorf("after Close: own connection closed = %v, Connect = %v", own.IsClosed(), err)
	}
	listen(t, strings.TrimPrefix(b.URL(), "nats://"))
	listen(t, b.PeerAddr())
}

func TestOnlyTheDefaultPortFallsBack(t *testing.T) {
	taken := listen(t, freePort).Addr().String()
	cfg, lim := testConfig(t), defaults
	cfg.Listen = taken
	if _, err := Start(cfg); !contains(err, "--listen") || !contains(err, taken) {
		t.Errorf("a chosen port that is taken: %v", err)
	}

	cfg.Listen, lim.listen = "", taken
	b := startOpen(t, cfg, lim)
	if !b.FellBack() || b.URL() == "nats://"+taken {
		t.Errorf("FellBack = %v at %s, with %s taken", b.FellBack(), b.URL(), taken)
	}
	must(dial(t, b.URL()))(t)
	b.Close()

	lim.listen = freePort
	if startOpen(t, cfg, lim).FellBack() {
		t.Error("fell back from a free port")
	}
}

func TestAPortBeyondLoopbackNeedsAToken(t *testing.T) {
	for address, loopback := range map[string]bool{
		"127.0.0.1:1": true, "localhost:1": true, "[::1]:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false,
	} {
		if _, err := localAddress(Config{Listen: address}, defaults); contains(err, "--token") == loopback {
			t.Errorf("%s without a token: %v", address, err)
		}
		must(localAddress(Config{Listen: address, Token: "t"}, defaults))(t)
	}
}

func TestTheTokenIsAskedOfLocalClients(t *testing.T) {
	cfg := testConfig(t)
	cfg.Token = "sesame"
	b := startOpen(t, cfg, defaults)
	for _, token := range []string{"", "sesam", "sesame "} {
		if _, err := dial(t, b.URL(), nats.Token(token)); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("token %q: %v", token, err)
		}
	}
	must(dial(t, b.URL(), nats.Token("sesame")))(t)
}

func TestCredentialsNeverLeadFromAPortIntoCore(t *testing.T) {
	mesh := newAuthority(t)
	b := startOpen(t, mesh.brokerConfig(t), defaults)
	asCore := nats.UserInfo(string(Core), b.auth.password)
	core := must(b.Connect(Core))(t)
	seen := subscribe(t, core, "journal.>")
	for _, c := range []client{must(dial(t, b.URL(), asCore))(t), mesh.dial(t, b, "beta", asCore)} {
		check(t, errors.Join(c.Publish(streamSubject, nil), c.Flush()))
	}
	check(t, core.Publish("journal.end", nil))
	wantNext(t, seen, "journal.end")
}

func TestAnOversizedRequestReachesTheService(t *testing.T) {
	b := startOpen(t, testConfig(t), defaults)
	serveSizes(t, b, proto.SubjectClaim)
	reply := must(must(dial(t, b.URL()))(t).Request(proto.SubjectClaim, make([]byte, proto.MaxReplyBytes), patience))(t)
	if string(reply.Data) != fmt.Sprint(proto.MaxReplyBytes) {
		t.Errorf("the service got %s bytes", reply.Data)
	}
}

func TestAClientCannotAnswerForTheService(t *testing.T) {
	b := startOpen(t, testConfig(t), defaults)
	service := serveSizes(t, b, proto.SubjectClaim)
	c := must(dial(t, b.URL()))(t)

	// The subjects come from the source, so that a new one cannot be forgotten.
	source := must(os.ReadFile(filepath.Join("..", "..", "proto", "subjects.go")))(t)
	subjects := regexp.MustCompile(`\bSubject\w+ += "(.+)"`).FindAllSubmatch(source, -1)
	if len(subjects) != len(serviceSubjects) {
		t.Errorf("the service has %d subjects, and %d are protected", len(subjects), len(serviceSubjects))
	}
	for _, match := range subjects {
		must(c.SubscribeSync(string(match[1])))(t)
		c.wantDenied(t, string(match[1]))
	}

	wildcards := []*nats.Subscription{
		subscribe(t, c.Conn, ">"), subscribe(t, c.Conn, "mesh.>"), must(c.QueueSubscribeSync("mesh.>", "q"))(t),
	}
	check(t, c.Flush())
	caller := must(dial(t, b.URL()))(t)
	answers := subscribe(t, caller.Conn, "answers")
	const requests = 20 // A queue picks its member at random.
	for range requests {
		check(t, caller.PublishRequest(proto.SubjectClaim, "answers", nil))
		wantNext(t, answers, "answers")
	}
	check(t, service.Publish("mesh.watch.end", nil))
	for range requests {
		wantNext(t, wildcards[0], "answers")
	}
	for _, sub := range wildcards {
		wantNext(t, sub, "mesh.watch.end")
	}
}

func TestOnlyTheServiceDeliversAndAClientAcknowledges(t *testing.T) {
	b := startOpen(t, testConfig(t), defaults)
	c := must(dial(t, b.URL()))(t)
	for _, subject := range []string{"mesh.deliver.s1", "mesh.watch.claim_held"} {
		check(t, c.Publish(subject, nil))
		c.wantDenied(t, subject)
	}
	must(c.Subscribe("mesh.deliver.s1", func(msg *nats.Msg) { _ = msg.Respond([]byte("ok")) }))(t)
	check(t, c.Flush())
	if reply := must(must(b.Connect(Local))(t).Request("mesh.deliver.s1", nil, patience))(t); string(reply.Data) != "ok" {
		t.Errorf("the acknowledgement is %q", reply.Data)
	}
}

func TestWatchedFollowsSubscriptions(t *testing.T) {
	b := startOpen(t, testConfig(t), defaults)
	const subject = "mesh.watch.claim_held"
	c := must(dial(t, b.URL()))(t)
	subscribe(t, c.Conn, "mesh.watch.claim_released")
	for _, filter := range []string{subject, "mesh.watch.>", ">"} {
		if b.Watched(subject) {
			t.Fatalf("watched before subscribing to %s", filter)
		}
		sub := subscribe(t, c.Conn, filter)
		if !b.Watched(subject) {
			t.Errorf("not watched by %s", filter)
		}
		check(t, errors.Join(sub.Unsubscribe(), c.Flush()))
	}
}

func TestAClientThatNeverReadsIsDropped(t *testing.T) {
	lim := defaults
	lim.write = time.Second
	b := startOpen(t, testConfig(t), lim)
	const subject = "mesh.watch.flood"
	dialRaw(t, b.URL(), "CONNECT {}\r\nSUB "+subject+" 1\r\n")
	eventually(t, "the client has subscribed", func() bool { return b.Watched(subject) })

	service := serveSizes(t, b, proto.SubjectClaim)
	other := must(dial(t, b.URL()))(t)
	for range 16 {
		check(t, service.Publish(subject, make([]byte, 1<<20)))
		must(other.Request(proto.SubjectClaim, nil, patience))(t)
	}
	eventually(t, "the client is dropped", func() bool { return !b.Watched(subject) })
	must(other.Request(proto.SubjectClaim, nil, patience))(t)
}

func TestTooManyLocalClientsShutOutNoPeer(t *testing.T) {
	mesh, lim := newAuthority(t), defaults
	lim.localConns = 4
	b := startOpen(t, mesh.brokerConfig(t), lim)
	for range lim.localConns - 1 { // The handler of stream requests holds one.
		must(dial(t, b.URL()))(t)
	}
	if _, err := dial(t, b.URL()); !contains(err, "maximum account active connections") {
		t.Errorf("one client too many: %v", err)
	}
	mesh.dial(t, b, "beta")
}

func BenchmarkLocalRequest(b *testing.B) {
	broker := startOpen(b, testConfig(b), defaults)
	serveSizes(b, broker, proto.SubjectCheck)
	c, body := must(dial(b, broker.URL()))(b), make([]byte, 100)
	for b.Loop() {
		must(c.Request(proto.SubjectCheck, body, patience))(b)
	}
}

func BenchmarkStartAndClose(b *testing.B) {
	cfg := testConfig(b)
	for b.Loop() {
		must(Start(cfg))(b).Close()
	}
}
