package link_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

func startHub(t testing.TB, change func(*server.Options)) *server.Server {
	t.Helper()
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true}
	if change != nil {
		change(options)
	}
	hub, err := server.NewServer(options)
	must(t, err)
	hub.Start()
	t.Cleanup(func() { hub.Shutdown(); hub.WaitForShutdown() })
	if !hub.ReadyForConnections(deadline) {
		t.Fatal("the hub did not start")
	}
	return hub
}

// tap is a client of the hub that sees everything on it.
type tap struct {
	*nats.Conn
	mu   sync.Mutex
	msgs []*nats.Msg
}

func startTap(t *testing.T, hub *server.Server) *tap {
	nc, err := nats.Connect(hub.ClientURL(), nats.NoEcho(), nats.NoReconnect())
	must(t, err)
	t.Cleanup(nc.Close)
	tp := &tap{Conn: nc}
	_, err = nc.Subscribe(">", func(msg *nats.Msg) {
		tp.mu.Lock()
		tp.msgs = append(tp.msgs, msg)
		tp.mu.Unlock()
	})
	must(t, err)
	must(t, nc.Flush())
	return tp
}

func (tp *tap) seen() []*nats.Msg {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	return slices.Clone(tp.msgs)
}

// startAll starts runtimes and waits until each has one link to every other.
func startAll(t *testing.T, names []string, options ...option) (all []*runtime) {
	for _, name := range names {
		all = append(all, start(t, name, options...))
	}
	for i, r := range all {
		r.awaitPeers(slices.Delete(slices.Clone(names), i, i+1)...)
	}
	return all
}

func TestASendToManyIsOnePublishThatOnlyTheyActOn(t *testing.T) {
	hub := startHub(t, nil)
	all := startAll(t, []string{"a", "b", "c", "d"}, onHub(hub.ClientURL()))
	a, b, c, d := all[0], all[1], all[2], all[3]
	tp := startTap(t, hub)
	a.say(strings.Repeat("x", 1000), "b", "c")
	a.say(strings.Repeat("y", 2000))
	b.awaitTexts(strings.Repeat("x", 1000), strings.Repeat("y", 2000))
	c.awaitTexts(strings.Repeat("x", 1000), strings.Repeat("y", 2000))
	d.awaitTexts(strings.Repeat("y", 2000))
	eventually(t, "the tap has the last frame", func() bool {
		return slices.ContainsFunc(tp.seen(), func(m *nats.Msg) bool { return len(m.Data) > 2000 })
	})
	if n := len(tp.seen()); n != 2 {
		t.Fatalf("the hub carried %d messages for two sends", n)
	}
}

func TestALinkedHubCarriesOnlyWhatIsSent(t *testing.T) {
	hub := startHub(t, nil)
	all := startAll(t, []string{"a", "b", "c"}, onHub(hub.ClientURL()), watchful)
	for _, r := range all {
		since := r.beatCount()
		eventually(t, "what was sent while meeting has arrived", func() bool { return r.beatCount() > since+3 })
	}
	// The harness sends each beat to both links, which soon have one id between them.
	want := 41 + 13 + 3 + 8 + len((&proto.Frame{}).Encode())
	early := startTap(t, hub)
	eventually(t, "every beat has one id", func() bool {
		seen := early.seen()
		return len(seen) > 9 && !slices.ContainsFunc(seen[len(seen)-9:], func(m *nats.Msg) bool { return len(m.Data) != want })
	})
	tp := startTap(t, hub)
	eventually(t, "many ticks have passed", func() bool { return len(tp.seen()) > 30 })
	for _, msg := range tp.seen() {
		if len(msg.Data) != want {
			t.Fatalf("the hub carried a message of %d bytes, and a beat has %d", len(msg.Data), want)
		}
	}
	all[0].say("to all")
	for _, r := range all[1:] {
		r.awaitTexts("to all")
		r.wantUps(2)
	}
}

func TestTheHubReadsNothing(t *testing.T) {
	hub := startHub(t, nil)
	tp := startTap(t, hub)
	all := startAll(t, []string{"alpha-runtime", "beta-runtime"}, onHub(hub.ClientURL()))
	path := strings.Repeat("src/secret-plan", 100)
	all[0].say(path)
	all[1].awaitTexts(path)
	eventually(t, "the tap has the frame", func() bool {
		return slices.ContainsFunc(tp.seen(), func(m *nats.Msg) bool { return len(m.Data) > len(path) })
	})
	key, mesh := proto.NewSigner(sha256.Sum256([]byte("alpha-runtime"))).Key(), secret.Mesh()
	for _, msg := range tp.seen() {
		for _, private := range []string{"-runtime", "secret-plan", string(key[:]), string(mesh[:]), mesh.String()} {
			if strings.Contains(msg.Subject+string(msg.Data), private) {
				t.Fatalf("%q shows on %s", private, msg.Subject)
			}
		}
	}
}

func TestTheHubCannotForgeRedirectOrReplay(t *testing.T) {
	hub := startHub(t, nil)
	tp := startTap(t, hub)
	all := startAll(t, []string{"a", "b", "c"}, onHub(hub.ClientURL()))
	a, b, c := all[0], all[1], all[2]
	a.say("once")
	c.awaitTexts("once")
	b.awaitTexts("once")
	// Now the record holds hellos, registrations, replies, frames and goodbyes,
	// of sessions that live, of one that paused and of a process that stopped.
	b.Pause()
	a.awaitPeers("c")
	b.Resume()
	// A process that stops during a registration says no goodbye, and only silence ends that link.
	b.awaitPeers("a", "c")
	c.awaitPeers("a", "b")
	c.stop()
	a.awaitPeers("b")
	c = start(t, "c", onHub(hub.ClientURL()))
	a.awaitPeers("b", "c")
	b.awaitPeers("a", "c")
	c.awaitPeers("a", "b")
	marker := strings.Repeat("m", 3000)
	a.say(marker)
	eventually(t, "the tap has it all", func() bool {
		return slices.ContainsFunc(tp.seen(), func(m *nats.Msg) bool { return len(m.Data) > len(marker) })
	})
	ups := []int{a.upCount(), b.upCount(), c.upCount()}

	record, subjects := tp.seen(), map[string]bool{}
	for _, msg := range record {
		subjects[msg.Subject] = true
	}
	for _, msg := range record {
		for subject := range subjects {
			must(t, tp.Publish(subject, msg.Data))
		}
		// A raised counter, a changed body, a cut one and none.
		raised, changed := bytes.Clone(msg.Data), bytes.Clone(msg.Data)
		raised[17] = 0x7f
		changed[len(changed)/2]++
		for _, data := range [][]byte{raised, changed, msg.Data[:30], nil} {
			must(t, tp.Publish(msg.Subject, data))
		}
	}
	must(t, tp.Flush())

	a.say("after")
	b.awaitTexts("once", marker, "after")
	c.awaitTexts(marker, "after")
	b.say("back", "a")
	a.awaitTexts("back")
	for i, r := range []*runtime{a, b, c} {
		r.wantUps(ups[i])
		if rows := r.Links(); len(rows) != 2 || len(r.ids()) != 2 {
			t.Fatalf("%s lists %+v", r.name, rows)
		}
	}
}

func TestTwoMeshesOnOneHubNeverMix(t *testing.T) {
	hub := startHub(t, nil)
	tp := startTap(t, hub)
	ours := startAll(t, []string{"a", "b"}, onHub(hub.ClientURL()))
	theirs := startAll(t, []string{"a", "c"}, onHub(hub.ClientURL()), with(func(c *link.Config) { c.Secret = otherSecret }))
	prefixes := map[string]bool{}
	eventually(t, "each mesh has used its own subjects", func() bool {
		for _, msg := range tp.seen() {
			prefixes[msg.Subject[:strings.LastIndex(msg.Subject, ".")]] = true
		}
		return len(prefixes) == 2
	})
	for _, msg := range tp.seen() {
		for prefix := range prefixes {
			must(t, tp.Publish(prefix+".all", msg.Data))
		}
	}
	must(t, tp.Flush())
	for name, pair := range map[string][]*runtime{"ours": ours, "theirs": theirs} {
		pair[0].say(name)
		pair[1].awaitTexts(name)
		pair[1].wantUps(1)
		pair[1].wantNo(proto.LinkRejected)
	}
}

func TestFramesFitASmallMaxPayload(t *testing.T) {
	hub := startHub(t, func(o *server.Options) { o.MaxPayload = 256 })
	all := startAll(t, []string{"a", "b", "c"}, onHub(hub.ClientURL()))
	all[0].say(large("x"))
	all[1].awaitTexts(large("x"))
	all[2].awaitTexts(large("x"))

	tiny := startHub(t, func(o *server.Options) { o.MaxPayload = 64 })
	start(t, "d", onHub(tiny.ClientURL())).awaitRow(proto.LinkRejected, proto.TooLarge)
}

func TestTheGateHoldsOnAHub(t *testing.T) {
	hub := startHub(t, nil)
	quick := with(func(c *link.Config) { c.Timing.Rejected = time.Second })
	a := start(t, "a", onHub(hub.ClientURL()), watchful, quick)
	a.refuse(proto.Errorf(proto.NameTaken, "no"))
	b := start(t, "b", onHub(hub.ClientURL()), watchful, quick)
	a.awaitRow(proto.LinkRejected, proto.NameTaken)
	b.awaitRow(proto.LinkRejected, proto.NameTaken)
	a.wantUps(0)
	a.refuse(nil)
	a.awaitPeers("b")
	b.awaitPeers("a")
	a.wantNo(proto.LinkRejected)
	b.wantNo(proto.LinkRejected)

	start(t, "a", onHub(hub.ClientURL()), watchful).awaitRow(proto.LinkRejected, proto.IdentityConflict)
	a.awaitRow(proto.LinkRejected, proto.IdentityConflict)
}

func TestPairsThatMissedEachOtherStillMeet(t *testing.T) {
	left, right := startHub(t, nil), startHub(t, nil)
	ab := startAll(t, []string{"a", "b"}, onHub(left.ClientURL()), watchful)
	cd := startAll(t, []string{"c", "d"}, onHub(right.ClientURL()), watchful)
	ab[0].wantUps(1)
	// The halves of a cluster find each other again, and no client reconnects.
	leftTap, rightTap := startTap(t, left), startTap(t, right)
	for from, to := range map[*tap]*tap{leftTap: rightTap, rightTap: leftTap} {
		_, err := from.Subscribe(">", func(msg *nats.Msg) { _ = to.Publish(msg.Subject, msg.Data) })
		must(t, err)
	}
	ab[0].awaitPeers("b", "c", "d")
	cd[1].awaitPeers("a", "b", "c")
}

func TestLosingAClusterNode(t *testing.T) {
	var nodes []*server.Server
	var routes []*url.URL
	for i := range 3 {
		node := startHub(t, func(o *server.Options) {
			o.ServerName, o.Routes = fmt.Sprint("node", i), slices.Clone(routes)
			o.Cluster = server.ClusterOpts{Name: "hub", Host: "127.0.0.1", Port: server.RANDOM_PORT, PoolSize: -1}
		})
		nodes, routes = append(nodes, node), append(routes, &url.URL{Scheme: "nats", Host: node.ClusterAddr().String()})
	}
	eventually(t, "the cluster has formed", func() bool {
		return !slices.ContainsFunc(nodes, func(n *server.Server) bool { return n.NumRemotes() != 2 })
	})
	// Each is told of one node, and learns the rest from it.
	a, b, c := start(t, "a", onHub(nodes[0].ClientURL()), watchful), start(t, "b", onHub(nodes[1].ClientURL()), watchful),
		start(t, "c", onHub(nodes[2].ClientURL()), watchful)
	a.awaitPeers("b", "c")
	b.awaitPeers("a", "c")
	c.awaitPeers("a", "b")

	nodes[0].Shutdown()
	eventually(t, "a has registered again", func() bool { return a.upCount() == 4 })
	a.say("moved")
	b.awaitTexts("moved")
	c.awaitTexts("moved")
	b.awaitPeers("a", "c")
	b.wantUps(3)
}

func TestAReconnectReplacesTheOldLinkAtOnce(t *testing.T) {
	hub := startHub(t, nil)
	between := startProxy(t, hub.Addr().String())
	a, b := start(t, "a", onHub(between.address)), start(t, "b", onHub(hub.ClientURL()))
	a.awaitPeers("b")
	b.awaitPeers("a")
	between.cut()
	eventually(t, "b has a new link only", func() bool { return b.upCount() == 2 && len(b.ids()) == 1 })
}
