package link_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

var watchful = with(func(c *link.Config) { c.Timing.Silence = 1200 * time.Millisecond })

// eachWay runs a test on a linked pair: as dialer, as acceptor, and on a hub.
// The proxy stands between a and the rest.
func eachWay(t *testing.T, test func(t *testing.T, a, b *runtime, between *proxy), options ...option) {
	for name, pair := range map[string]func(*testing.T) (a, b *runtime, between *proxy){
		"dialled": func(t *testing.T) (a, b *runtime, between *proxy) {
			b = start(t, "b", append(options, listening)...)
			between = startProxy(t, b.address)
			return start(t, "a", append(options, dialling(between.address))...), b, between
		},
		"accepted": func(t *testing.T) (a, b *runtime, between *proxy) {
			a = start(t, "a", append(options, listening)...)
			between = startProxy(t, a.address)
			return a, start(t, "b", append(options, dialling(between.address))...), between
		},
		"hub": func(t *testing.T) (a, b *runtime, between *proxy) {
			hub := startHub(t, nil).Addr().String()
			between = startProxy(t, hub)
			return start(t, "a", append(options, onHub(between.address))...), start(t, "b", append(options, onHub(hub))...), between
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, between := pair(t)
			a.awaitPeers("b")
			b.awaitPeers("a")
			if !slices.Equal(a.peers(proto.LinkKind(name)), []string{"b"}) {
				t.Fatalf("a has %v, want a link of kind %s", a.current(), name)
			}
			test(t, a, b, between)
		})
	}
}

func large(fill string) string { return strings.Repeat(fill, proto.MaxFrameBytes-100) }

func TestFramesCrossBothWaysInOrder(t *testing.T) {
	eachWay(t, func(_ *testing.T, a, b *runtime, _ *proxy) {
		want := []string{"first", large("x"), "last"}
		for _, s := range want {
			a.say(s)
			b.say(s)
		}
		a.awaitTexts(want...)
		b.awaitTexts(want...)
	})
}

func TestPauseEndsEveryLinkAndResumeRegistersAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *runtime, between *proxy) {
		old := a.ids()
		a.say("before")
		a.Pause()
		a.Send(old, text("during"))
		a.wantNo(proto.LinkReady)
		a.awaitPeers()
		b.awaitPeers()
		if !slices.Equal(a.ended(), []bool{true}) || !slices.Equal(b.ended(), []bool{false}) {
			t.Fatalf("reconfigured is %v at a and %v at b", a.ended(), b.ended())
		}
		if a.address != "" {
			// With the long backoff, b would not come back within the test.
			eventually(t, "b has been refused twice", func() bool { return between.accepted.Load() > 3 })
			b.awaitRow(proto.LinkConnecting, proto.Reconfiguring)
		}
		a.wantUps(1)
		b.wantNo(proto.LinkRejected)

		a.Resume()
		a.awaitPeers("b")
		a.Send(old, text("on the old link"))
		a.say("after")
		b.awaitTexts("before", "after")
	})
}

func TestARuntimeThatStartsPausedLinksOnlyOnResume(t *testing.T) {
	b := start(t, "b", listening)
	a := start(t, "a", listening, dialling(b.address), with(func(c *link.Config) { c.Paused = true }))
	must(t, b.Add(a.address))
	b.awaitRow(proto.LinkConnecting, proto.Reconfiguring)
	a.awaitRow(proto.LinkPaused, "")
	a.wantUps(0)
	a.Resume()
	a.awaitPeers("b", "b")
}

func TestCloseSendsWhatIsQueuedAndAGoodbye(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *runtime, _ *proxy) {
		var want []string
		for i := range 300 {
			want = append(want, strconv.Itoa(i)+strings.Repeat(".", 10_000))
			a.say(want[i])
		}
		a.Close()
		b.awaitTexts(want...)
		b.awaitPeers()
		if err := a.Add("127.0.0.1:1"); !errors.Is(err, proto.ShuttingDown) {
			t.Fatalf("Add after Close: %v", err)
		}
	})
}

func TestABlackHoleIsNoticedByBothSides(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *runtime, between *proxy) {
		eventually(t, "the link outlasts the allowed silence", func() bool { return a.beatCount() > 12 })
		a.wantUps(1)
		between.blackHole()
		for _, r := range []*runtime{a, b} {
			eventually(t, r.name+" has a new link only", func() bool { return len(r.ended()) > 0 && len(r.ids()) == 1 })
		}
		a.say("again")
		b.awaitTexts("again")
	}, watchful)
}

func TestALinkMayBeSilentForTheBeatsThatAreSkipped(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *runtime, _ *proxy) {
		a.Allow(1000)
		b.muted.Store(true)
		since := b.beatCount()
		eventually(t, "twice the usual silence has passed", func() bool { return b.beatCount() > since+20 })
		if ended := a.ended(); len(ended) > 0 {
			t.Fatalf("%d links have ended", len(ended))
		}
		a.Allow(0)
		eventually(t, "the link has ended", func() bool { return len(a.ended()) > 0 })
	}, watchful)
}

func TestSendNeverBlocksAndCloseIsBounded(t *testing.T) {
	eachWay(t, func(t *testing.T, a, _ *runtime, between *proxy) {
		between.blackHole()
		frame, ids := text(large("x")), a.ids()
		eventually(t, "the queue is full", func() bool {
			a.Send(ids, frame)
			return strings.Contains(a.logged(), "queue is full")
		})
		for range 20 {
			a.Send(ids, frame)
		}
		closed := make(chan struct{})
		go func() { a.Close(); close(closed) }()
		select {
		case <-closed:
		case <-time.After(deadline):
			t.Fatal("Close waits for the black hole")
		}
	}, with(func(c *link.Config) { c.Timing.Linger = 100 * time.Millisecond }))
}

func TestASlowFrameKeepsItsLinkAlive(t *testing.T) {
	b := start(t, "b", listening, watchful)
	between := startProxy(t, b.address)
	a := start(t, "a", dialling(between.address), watchful)
	a.awaitPeers("b")
	between.delay.Store(int64(15 * time.Millisecond)) // Two seconds for the frame.
	a.say(large("x"))
	b.awaitTexts(large("x"))
	b.wantUps(1)
}

func TestAClosedSocketIsNoticedWithoutWaiting(t *testing.T) {
	b := start(t, "b", listening)
	between := startProxy(t, b.address)
	a := start(t, "a", dialling(between.address))
	a.awaitPeers("b")
	between.lead("")
	between.cut()
	a.awaitPeers()
	b.awaitPeers()
	between.lead(b.address)
	a.awaitPeers("b")
	a.wantUps(2)
}

func TestARestartedPeerDoesNotWaitForItsOldLink(t *testing.T) {
	b := start(t, "b", listening)
	between := startProxy(t, b.address)
	start(t, "a", dialling(between.address), with(func(c *link.Config) { c.Timing.Linger = time.Millisecond })).awaitPeers("b")
	b.awaitPeers("a")
	between.blackHole()
	a := start(t, "a", dialling(b.address))
	a.awaitPeers("b")
	b.awaitPeers("a", "a")
	a.say("back")
	b.awaitTexts("back")
}

func TestDiallingARuntimeThatIsStillStarting(t *testing.T) {
	port := startBroker(t, secret, broker.Config{Name: "b", Listen: "127.0.0.1:0", PeerListen: "127.0.0.1:0"})
	between := startProxy(t, port.PeerAddr())
	a := start(t, "a", dialling(between.address))
	eventually(t, "a tries again", func() bool { return between.accepted.Load() > 1 })
	nc, err := port.Connect(broker.Peer)
	must(t, err)
	start(t, "b", with(func(c *link.Config) { c.Accept = nc }))
	a.awaitPeers("b")
}

func TestAnInviteMakesOneLinkAndNoFault(t *testing.T) {
	b := start(t, "b", listening)
	stranger := start(t, "stranger", listening, with(func(c *link.Config) { c.Secret = otherSecret }))
	dead, own, first, second := startProxy(t, ""), startProxy(t, ""), startProxy(t, ""), startProxy(t, "")
	invite := []string{stranger.address, dead.address, own.address, first.address, second.address}
	a := start(t, "a", listening, with(func(c *link.Config) { c.Invite = invite }))
	own.lead(a.address)
	eventually(t, "a drops its own address and tries the rest", func() bool {
		a.wantNo(proto.LinkRejected)
		return len(a.DialledAddresses()) == 4 && second.accepted.Load() > 1
	})
	first.lead(b.address)
	second.lead(b.address)
	a.awaitPeers("b")
	if rows := a.Links(); len(rows) != 1 || rows[0].State != proto.LinkReady || rows[0].Error != "" {
		t.Fatalf("a lists %+v, want one ready link", rows)
	}
	must(t, a.Remove(first.address))
	a.awaitPeers()
	if left := a.DialledAddresses(); len(left) > 0 {
		t.Fatalf("still dialled: %v", left)
	}
}

func TestAddAndRemove(t *testing.T) {
	a, b := start(t, "a"), start(t, "b", listening)
	for _, bad := range []string{"", "host", "host:0", "host:port", "nats://host:1"} {
		if err := a.Add(bad); !errors.Is(err, proto.InvalidRequest) {
			t.Errorf("Add(%q): %v", bad, err)
		}
	}
	if err := a.Remove(b.address); !errors.Is(err, proto.NotFound) {
		t.Fatalf("Remove before Add: %v", err)
	}
	must(t, a.Add(b.address))
	must(t, a.Add(b.address))
	a.awaitPeers("b")
	if want := []proto.Link{{Kind: proto.LinkDialled, Address: b.address, Runtime: "b", State: proto.LinkReady}}; !slices.Equal(a.Links(), want) {
		t.Fatalf("a lists %+v, want %+v", a.Links(), want)
	}
	must(t, a.Remove(b.address))
	a.awaitPeers()
	b.awaitPeers()
	if !slices.Equal(a.ended(), []bool{true}) || len(a.Links()) > 0 {
		t.Fatalf("reconfigured is %v, and a lists %+v", a.ended(), a.Links())
	}
}

func BenchmarkSendOnADirectLink(b *testing.B) {
	to := start(b, "to", listening)
	from := start(b, "from", dialling(to.address))
	from.awaitPeers("to")
	ids, frame, sent := from.ids(), &proto.Frame{}, 0
	for b.Loop() {
		from.Send(ids, frame)
		if sent++; sent%1000 == 0 {
			eventually(b, "the frames arrive", func() bool { return to.beatCount() == sent })
		}
	}
}
