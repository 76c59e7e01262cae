package test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

var thinFull = flag.Bool("thin.full", false, "run the thin links that docs/NETWORKS.md gives figures for; they take minutes")

// mostOverhead is the most that a link may carry, both ways together, as a multiple
// of the entries that have to cross it.
const mostOverhead = 1.3

// thinLink is a runtime named far that has to get entries over a link of limited rate.
type thinLink struct {
	name string
	bits int
	// delay is half the round trip.
	delay time.Duration
	// Each of so many writers writes messages, with bodies of a size.
	writers, messages, size int
	// hub puts a hub at the other end of the link, in place of the first writer.
	hub bool
	// live has the messages written once far is linked, and not before it joins.
	live bool
	// released names the runtime that runs the first release. Entries then cross once,
	// but beats wait behind them.
	released string
}

// Each of these takes over 4 s to cross, which is longer than a member may be silent.
var thinLinks = []thinLink{
	{name: "large entries", bits: 256_000, writers: 1, messages: 2, size: proto.MaxBodyBytes},
	{name: "large entries pushed through a hub", bits: 256_000, writers: 2, messages: 1, size: proto.MaxBodyBytes, hub: true, live: true},
}

var measuredThinLinks = []thinLink{
	{name: "8 Mbit", bits: 8_000_000, writers: 1, messages: 3450, size: 950},
	{name: "8 Mbit at 300 ms", bits: 8_000_000, delay: 150 * time.Millisecond, writers: 1, messages: 3450, size: 950},
	{name: "1 Mbit", bits: 1_000_000, writers: 1, messages: 3450, size: 950},
	{name: "256 kbit", bits: 256_000, writers: 1, messages: 800, size: 950},
	{name: "256 kbit, large entries", bits: 256_000, writers: 1, messages: 15, size: proto.MaxBodyBytes},
	{name: "256 kbit, pushed", bits: 256_000, writers: 1, messages: 800, size: 950, live: true},
	{name: "256 kbit, four journals", bits: 256_000, writers: 4, messages: 200, size: 950},
	{name: "256 kbit, four journals on a hub", bits: 256_000, writers: 4, messages: 200, size: 950, hub: true},
	{name: "1 Mbit, from the first release", bits: 1_000_000, writers: 1, messages: 1600, size: 950, released: "writer0"},
	{name: "1 Mbit, to the first release", bits: 1_000_000, writers: 1, messages: 1600, size: 950, released: "far"},
}

func TestAThinLinkCarriesEachEntryOnceAndNobodyIsAway(t *testing.T) {
	t.Parallel()
	links := thinLinks
	if *thinFull {
		links = measuredThinLinks
	}
	for _, l := range links {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			l.run(t)
		})
	}
}

func (l thinLink) run(t *testing.T) {
	writers, proxy, flags := l.startWriters(t)
	proxy.Limit(l.bits)
	proxy.Delay(l.delay)
	if !l.live {
		l.write(t, writers)
	}
	far := l.sidecar(t, "far")
	far.Start(flags...)
	began, before, had := time.Now(), int64(0), 0
	for _, w := range writers {
		waitFirstHeard(t, far, w)
		waitFirstHeard(t, w, far)
	}
	if l.live {
		harness.WaitLevel(t, append(writers, far)...)
		began, before, had = time.Now(), proxy.Carried(), journalBytes(t, writers)
		l.write(t, writers)
	}
	harness.Eventually(t, "far has every journal", func() (err error) {
		for _, w := range writers {
			here, there := far.Runtime(w.Name), w.Runtime(far.Name)
			if l.released == "" && (here.State != proto.StateLinked || there.State != proto.StateLinked) {
				t.Fatalf("after %s far has %+v, and %s has %+v", time.Since(began), here, w.Name, there)
			}
			if here.Seq != w.Head() {
				err = fmt.Errorf("it has %+v", here)
			}
		}
		return err
	})
	took, carried := time.Since(began), proxy.Carried()-before
	entries := journalBytes(t, writers) - had
	overhead := float64(carried) / float64(entries)
	t.Logf("%d bytes of entries took %d on the link (%.2f times) and %.1f s", entries, carried, overhead, took.Seconds())
	if overhead > mostOverhead {
		t.Errorf("that is over %.1f times", mostOverhead)
	}
}

func (l thinLink) sidecar(t *testing.T, name string) *harness.Sidecar {
	s := harness.New(t, name)
	if name == l.released {
		s.Use(harness.ReleasedBinary(t))
	}
	return s
}

// startWriters returns them, the link that leads to them, and the flags that join over it.
func (l thinLink) startWriters(t *testing.T) (writers []*harness.Sidecar, proxy *harness.Proxy, flags []string) {
	first := l.sidecar(t, "writer0")
	target := first.PeerAddress
	if l.hub {
		url := harness.StartHub(t, 1, "")[0].URL
		first.Flags, target = []string{"--hub", url}, func() string { return strings.TrimPrefix(url, "nats://") }
	}
	first.Start()
	proxy = harness.NewProxy(t, target)
	invite := first.Invite()
	flags = []string{"--join", first.InviteVia(proxy.Address())}
	if l.hub {
		invite = first.InviteVia()
		flags = []string{"--join", invite, "--hub", proxy.Address()}
	}
	writers = append(writers, first)
	for i := 1; i < l.writers; i++ {
		writers = append(writers, harness.Start(t, fmt.Sprint("writer", i), "--join", invite))
	}
	harness.WaitLevel(t, writers...)
	return writers, proxy, flags
}

func (l thinLink) write(t *testing.T, writers []*harness.Sidecar) {
	const clients = 8
	var sending sync.WaitGroup
	for i, w := range slices.Repeat(writers, clients) {
		sending.Go(func() {
			request := proto.SendRequest{Session: writer, To: w.Name + "/reader", Body: strings.Repeat("x", l.size), Require: proto.RequireLocal}
			for n := i / len(writers); n < l.messages; n += clients {
				if _, err := w.Try(&request); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	sending.Wait()
	harness.WaitLevel(t, writers...)
}

func waitFirstHeard(t *testing.T, here, there *harness.Sidecar) {
	harness.Eventually(t, here.Name+" hears "+there.Name, func() error {
		if row := here.Runtime(there.Name); row.LastHeard.IsZero() {
			return fmt.Errorf("it has %+v", row)
		}
		return nil
	})
}

// journalBytes adds up the entries in the sidecars' own journals.
func journalBytes(t *testing.T, sidecars []*harness.Sidecar) (total int) {
	for _, s := range sidecars {
		conn, err := nats.Connect(s.Endpoint().URL, nats.Token(s.Endpoint().Token), nats.Timeout(harness.Patience))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		js, err := conn.JetStream(nats.MaxWait(harness.Patience))
		if err != nil {
			t.Fatal(err)
		}
		for seq := range s.Head() {
			entry, err := js.GetMsg(proto.StreamPrefix+s.Name, seq+1)
			if err != nil {
				t.Fatal(err)
			}
			total += len(entry.Data)
		}
	}
	return total
}
