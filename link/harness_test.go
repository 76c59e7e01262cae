package link_test

import (
	"bytes"
	"crypto/sha256"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	secret      = proto.Secret{1}
	otherSecret = proto.Secret{2}

	// patient never times out within a test, so whatever a test sees had another cause.
	patient = link.Timing{Gate: time.Hour, Silence: time.Hour, Retry: 100 * time.Millisecond, Rejected: time.Hour, Linger: 5 * time.Second}
)

const deadline = 20 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(deadline); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// runtime is a Manager with a Handler that records what it is told, checks its
// order, and beats as the core does.
type runtime struct {
	*link.Manager
	t       testing.TB
	name    string
	address string
	broker  *broker.Broker
	stop    func()
	// muted stops its beats.
	muted atomic.Bool

	mu      sync.Mutex
	links   map[proto.LinkID]peerLink
	ups     int
	downs   []bool // whether each was reconfigured
	texts   []string
	beats   int
	refuses *proto.Error
	log     bytes.Buffer
}

type peerLink struct {
	runtime string
	kind    proto.LinkKind
}

type option func(*link.Config, *broker.Config)

func listening(_ *link.Config, b *broker.Config) { b.PeerListen = "127.0.0.1:0" }

func with(change func(*link.Config)) option {
	return func(c *link.Config, _ *broker.Config) { change(c) }
}

func dialling(addresses ...string) option { return with(func(c *link.Config) { c.Peers = addresses }) }
func onHub(urls ...string) option         { return with(func(c *link.Config) { c.Hubs = urls }) }

func start(t testing.TB, name string, options ...option) *runtime {
	t.Helper()
	r := &runtime{t: t, name: name, links: map[proto.LinkID]peerLink{}}
	cfg := link.Config{
		Secret: secret, Name: name, Signer: proto.NewSigner(sha256.Sum256([]byte(name))),
		Handler: r, Log: zerolog.New(r), Timing: patient,
	}
	var manager atomic.Pointer[link.Manager]
	port := broker.Config{Name: name, Listen: "127.0.0.1:0", OnPeerGone: func(runtime, connection string) {
		if m := manager.Load(); m != nil {
			m.PeerGone(runtime, connection)
		}
	}}
	for _, o := range options {
		o(&cfg, &port)
	}
	var err error
	if port.PeerListen != "" {
		r.broker = startBroker(t, cfg.Secret, port)
		r.address = r.broker.PeerAddr()
		cfg.Accept, err = r.broker.Connect(broker.Peer)
		must(t, err)
	}
	r.Manager, err = link.Start(cfg)
	must(t, err)
	manager.Store(r.Manager)

	var beating sync.WaitGroup
	done := make(chan struct{})
	beating.Go(func() {
		for {
			select {
			case <-time.After(cfg.Timing.Silence / 10):
				if !r.muted.Load() {
					r.Send(r.ids(), &proto.Frame{})
				}
			case <-done:
				return
			}
		}
	})
	r.stop = sync.OnceFunc(func() {
		close(done)
		beating.Wait()
		r.Close()
		if left := r.ids(); len(left) > 0 {
			t.Errorf("%s: links %v outlived Close", name, left)
		}
		if r.broker != nil {
			r.broker.Close()
		}
		if t.Failed() {
			t.Logf("log of %s:\n%s", name, r.logged())
		}
	})
	t.Cleanup(r.stop)
	return r
}

func startBroker(t testing.TB, secret proto.Secret, cfg broker.Config) *broker.Broker {
	t.Helper()
	var err error
	cfg.StoreDir = t.TempDir()
	cfg.PeerTLS, err = link.ServerTLS(secret)
	must(t, err)
	b, err := broker.Start(cfg)
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

func read[T any](r *runtime, field func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return field()
}

func (r *runtime) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *runtime) Greeting() proto.Greeting {
	return proto.Greeting{Clock: 7, Marks: proto.List[proto.Position]{{Runtime: r.name, Mark: proto.Mark{Epoch: 1, Seq: 1}}}}
}

func (r *runtime) Admit(*proto.Greeting) *proto.Error {
	return read(r, func() *proto.Error { return r.refuses })
}

func (r *runtime) Up(id proto.LinkID, kind proto.LinkKind, peer *proto.Greeting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, up := r.links[id]; up {
		r.t.Errorf("%s: link %d came up twice", r.name, id)
	}
	r.links[id] = peerLink{peer.Runtime, kind}
	r.ups++
}

func (r *runtime) Frame(id proto.LinkID, f *proto.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, up := r.links[id]; !up {
		r.t.Errorf("%s: a frame on link %d, which is not up", r.name, id)
	}
	if f.Run == nil {
		r.beats++
		return
	}
	r.texts = append(r.texts, string(f.Run.Entries[0]))
}

func (r *runtime) Down(id proto.LinkID, reconfigured bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, up := r.links[id]; !up {
		r.t.Errorf("%s: link %d went down without being up", r.name, id)
	}
	delete(r.links, id)
	r.downs = append(r.downs, reconfigured)
}

func (r *runtime) refuse(err *proto.Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refuses = err
}

func (r *runtime) logged() string  { return read(r, r.log.String) }
func (r *runtime) upCount() int    { return read(r, func() int { return r.ups }) }
func (r *runtime) beatCount() int  { return read(r, func() int { return r.beats }) }
func (r *runtime) ended() []bool   { return read(r, func() []bool { return slices.Clone(r.downs) }) }
func (r *runtime) heard() []string { return read(r, func() []string { return slices.Clone(r.texts) }) }

func (r *runtime) current() map[proto.LinkID]peerLink {
	return read(r, func() map[proto.LinkID]peerLink { return maps.Clone(r.links) })
}

// ids returns the links to the named runtimes, or all.
func (r *runtime) ids(names ...string) (ids []proto.LinkID) {
	for id, l := range r.current() {
		if len(names) == 0 || slices.Contains(names, l.runtime) {
			ids = append(ids, id)
		}
	}
	return ids
}

// peers returns the other end of each link, of the given kinds or of any.
func (r *runtime) peers(kinds ...proto.LinkKind) (names []string) {
	for _, l := range r.current() {
		if len(kinds) == 0 || slices.Contains(kinds, l.kind) {
			names = append(names, l.runtime)
		}
	}
	slices.Sort(names)
	return names
}

func text(s string) *proto.Frame {
	return &proto.Frame{Run: &proto.Run{Runtime: "writer", Entries: [][]byte{[]byte(s)}}}
}

func (r *runtime) say(s string, to ...string) { r.Send(r.ids(to...), text(s)) }

func (r *runtime) awaitPeers(names ...string) {
	r.t.Helper()
	eventually(r.t, r.name+" has the expected links", func() bool { return slices.Equal(r.peers(), names) })
}

// awaitTexts waits for the last of want, and checks that r heard nothing but want.
func (r *runtime) awaitTexts(want ...string) {
	r.t.Helper()
	eventually(r.t, r.name+" has the last frame", func() bool { return slices.Contains(r.heard(), want[len(want)-1]) })
	if got := r.heard(); !slices.Equal(got, want) {
		r.t.Fatalf("%s heard %.40q, want %.40q", r.name, got, want)
	}
}

func (r *runtime) awaitRow(state proto.LinkState, code proto.Code) (row proto.Link) {
	r.t.Helper()
	eventually(r.t, r.name+" lists a link as "+string(state)+" "+string(code), func() bool {
		return slices.ContainsFunc(r.Links(), func(l proto.Link) bool { row = l; return l.State == state && l.Code == code })
	})
	return row
}

func (r *runtime) wantNo(state proto.LinkState) {
	r.t.Helper()
	if rows := r.Links(); slices.ContainsFunc(rows, func(l proto.Link) bool { return l.State == state }) {
		r.t.Fatalf("%s lists a link as %s: %+v", r.name, state, rows)
	}
}

func (r *runtime) wantUps(want int) {
	r.t.Helper()
	if got := r.upCount(); got != want {
		r.t.Fatalf("%s had %d links come up, want %d", r.name, got, want)
	}
}

// proxy forwards TCP connections, and can fail as networks do.
type proxy struct {
	address  string
	target   atomic.Pointer[string]
	accepted atomic.Int64
	// delay is spent on every 16 KiB.
	delay atomic.Int64

	mu     sync.Mutex
	conns  []net.Conn
	frozen chan struct{} // stalls the connections made before it was closed
}

// startProxy forwards to target. Without one it closes what it accepts.
func startProxy(t testing.TB, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{address: listener.Addr().String(), frozen: make(chan struct{})}
	p.target.Store(&target)
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			p.accepted.Add(1)
			out, err := net.Dial("tcp", *p.target.Load())
			if err != nil {
				_ = in.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, in, out)
			frozen := p.frozen
			p.mu.Unlock()
			copying.Go(func() { p.forward(in, out, frozen) })
			copying.Go(func() { p.forward(out, in, frozen) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.cut()
		copying.Wait()
	})
	return p
}

func (p *proxy) forward(from io.Reader, to io.WriteCloser, frozen <-chan struct{}) {
	buf := make([]byte, 16<<10)
	for {
		n, err := from.Read(buf)
		time.Sleep(time.Duration(p.delay.Load() * int64(n) / int64(len(buf))))
		select {
		case <-frozen:
			return
		default:
		}
		if _, writeErr := to.Write(buf[:n]); err != nil || writeErr != nil {
			_ = to.Close()
			return
		}
	}
}

// blackHole stops the open connections without closing them. New ones work.
func (p *proxy) blackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.frozen)
	p.frozen = make(chan struct{})
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}

func (p *proxy) lead(to string) { p.target.Store(&to) }
