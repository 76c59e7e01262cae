package link

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
)

// deaf is a Handler that hears nothing.
type deaf struct{ Handler }

func (deaf) Up(proto.LinkID, proto.LinkKind, *proto.Greeting) {}
func (deaf) Down(proto.LinkID, bool)                          {}

// hubOf returns a carrier on a hub that has just linked with so many peers. Nothing reads or writes for it.
func hubOf(t *testing.T, peers int, k *keys) (c *carrier, ids []proto.LinkID) {
	m, err := Start(Config{Name: "a", Secret: testSecret, Signer: testSigner, Handler: deaf{}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	c = m.newCarrier(t.Context(), proto.LinkHub, new(nats.Conn), nil)
	c.medium = &meeting{carrier: c}
	for i := range peers {
		p := &peer{origin: origin{session: newNonce()}, said: &statement{Request: newRequestID()}}
		p.said.Greeting.Runtime, c.peers[p.origin] = strings.Repeat("r", i+1), p
		c.open(p, k)
		ids = append(ids, p.link.id)
	}
	return c, ids
}

func TestANewLinkOnACrowdedHubMayBeSilentForLonger(t *testing.T) {
	for peers, silences := range map[int]int{2: 1, 16: 1, 64: 4} {
		c, _ := hubOf(t, peers, nil)
		ticks := 0
		for ; len(c.m.ready) == peers && ticks < 100; ticks++ {
			c.tick()
		}
		if ticks != silences*silentTicks {
			t.Errorf("among %d peers a link ends after %d silent ticks, want %d", peers, ticks, silences*silentTicks)
		}
	}
}

func TestAnAckBetweenSkippedBeatsDoesNotGoToEveryone(t *testing.T) {
	c, _ := hubOf(t, 1, nil)
	h, ack := c.medium.(*meeting), parcel{to: origin{session: newNonce()}, message: message{kind: kindFrame}}
	for skips, toEveryone := range map[int]bool{0: true, 15: false} {
		c.m.Allow(skips)
		lastBeat := time.Now().Add(-10 * time.Second)
		h.lastToAll = lastBeat
		if h.publisher(ack); h.lastToAll.After(lastBeat) != toEveryone {
			t.Errorf("with %d beats skipped, it goes to everyone: %t", skips, !toEveryone)
		}
	}
}

func TestAFrameThatGoesApartCountsTowardItsLinksPieceSize(t *testing.T) {
	k, _ := keyedPair(t)
	c, ids := hubOf(t, 3, k)
	c.m.Send(ids, &proto.Frame{})
	if len(c.out.parcels) != len(ids) {
		t.Fatalf("%d parcels are queued, want one for each link", len(c.out.parcels))
	}
	for i, p := range c.out.parcels {
		if len(p.links) != 1 || p.links[0].id != ids[i] {
			t.Errorf("the size of parcel %d is noted for %v", i, p.links)
		}
	}
}
