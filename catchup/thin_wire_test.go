package catchup_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/proto"
)

// thinWire joins two trackers by a wire of limited rate, in simulated time. Its
// queues have no bound, and stores and loads take no time.
type thinWire struct {
	t     *testing.T
	now   time.Duration
	bits  int
	delay time.Duration
	// pass may change a frame before it is sent, or lose it.
	pass    func(*proto.Frame) bool
	ends    [2]*thinEnd
	carried int
	// longestWait is the most time that a beat has spent on the wire.
	longestWait time.Duration
}

type thinEnd struct {
	*catchup.Tracker
	journals map[string][]*proto.Sealed
	// sent is on its way to the other end, and has left this one at freeAt.
	sent   []thinFrame
	freeAt time.Duration
}

type thinFrame struct {
	due   time.Duration
	frame *proto.Frame
}

const thinStep = 5 * time.Millisecond

func newThinWire(t *testing.T, bits int, delay time.Duration) *thinWire {
	w := &thinWire{t: t, bits: bits, delay: delay, pass: func(*proto.Frame) bool { return true }}
	for i, name := range []string{"near", "far"} {
		config := catchup.Config{Name: name, Signer: proto.NewSigner([32]byte{byte(i)})}
		w.ends[i] = &thinEnd{Tracker: catchup.New(config, w.clock()), journals: map[string][]*proto.Sealed{}}
		w.ends[i].write(1, 0)
	}
	return w
}

func (w *thinWire) clock() proto.Now {
	return proto.Now{Wall: proto.Micros((time.Hour + w.now).Microseconds()), Mono: w.now}
}

func (w *thinWire) link() {
	greetings := [2]proto.Greeting{w.ends[0].Greeting(), w.ends[1].Greeting()}
	for i, e := range w.ends {
		e.LinkUp(1, proto.LinkDialled, &greetings[1-i])
	}
}

// write commits n entries of about a size, and returns their bytes.
func (e *thinEnd) write(n, size int) (bytes int) {
	for range n {
		own := e.journals[e.Name]
		entry := proto.Entry{Runtime: e.Name, Epoch: 1, Seq: uint64(len(own) + 1), Base: 1}
		if len(own) == 0 {
			entry.Part = &proto.Part{First: 1, Last: true, Header: new(proto.Header)}
		} else {
			entry.Prev = own[len(own)-1].Hash
			entry.Events = proto.List[proto.Event]{{Kind: proto.MessageSent, Stamp: proto.Stamp(entry.Seq), Note: strings.Repeat("x", size)}}
		}
		sealed := proto.Seal(entry, e.Signer)
		e.journals[e.Name], bytes = append(own, sealed), bytes+len(sealed.Raw)
		e.Committed([]*proto.Sealed{sealed}, proto.Header{}, false)
	}
	return bytes
}

func (e *thinEnd) read(load catchup.Load) (run [][]byte) {
	bytes := 0
	for _, entry := range e.journals[load.Runtime][load.After.Seq:] {
		if bytes += len(entry.Raw); bytes > proto.MaxRunBytes || len(run) == proto.MaxRunEntries {
			break
		}
		run = append(run, entry.Raw)
	}
	return run
}

func (w *thinWire) step() {
	w.now += thinStep
	for i, e := range w.ends {
		other := w.ends[1-i]
		e.Advance(w.clock())
		for ; len(other.sent) > 0 && other.sent[0].due <= w.now; other.sent = other.sent[1:] {
			e.Receive(1, other.sent[0].frame)
		}
		out, _ := e.Flush()
		for _, store := range out.Stores {
			e.journals[store.Runtime] = append(e.journals[store.Runtime], e.Stored(store.Runtime).Entries...)
			e.Folded(store.Entries, proto.Header{}, 0)
		}
		for _, load := range out.Loads {
			e.Loaded(load, e.read(load))
		}
		for _, send := range out.Sends {
			w.send(e, send.Frame.Encode())
		}
	}
}

func (w *thinWire) send(from *thinEnd, data []byte) {
	frame, err := proto.DecodeFrame(data)
	if err != nil {
		w.t.Fatal(err)
	}
	w.carried += len(data)
	from.freeAt = max(from.freeAt, w.now) + time.Duration(8*len(data))*time.Second/time.Duration(w.bits)
	if len(frame.Beats) > 0 {
		w.longestWait = max(w.longestWait, from.freeAt+w.delay-w.now)
	}
	if w.pass(frame) {
		from.sent = append(from.sent, thinFrame{from.freeAt + w.delay, frame})
	}
}

// level runs until each end has the other's journal, and fails if that takes over a time.
func (w *thinWire) level(within time.Duration) {
	w.t.Helper()
	near, far := w.ends[0], w.ends[1]
	for end := w.now + within; len(far.journals["near"]) < len(near.journals["near"]) || len(near.journals["far"]) < len(far.journals["far"]); w.step() {
		if w.now > end {
			w.t.Fatalf("after %v far has %d of %d entries", within, len(far.journals["near"]), len(near.journals["near"]))
		}
	}
}

// carry demands that so many bytes cross about once, at over half the wire's rate,
// and that beats never wait for as much as half the time after which a member is away.
func (w *thinWire) carry(bytes int) {
	w.t.Helper()
	w.carried = 0
	w.level(2*time.Duration(8*bytes)*time.Second/time.Duration(w.bits) + 20*(w.delay+thinStep))
	if w.carried > bytes*13/10 || w.longestWait > proto.AwayAfter/2 {
		w.t.Fatalf("%d bytes took %d, and a beat %v", bytes, w.carried, w.longestWait)
	}
}

func TestEntriesCrossOnceAndLeaveRoomForBeats(t *testing.T) {
	for name, c := range map[string]struct {
		bits          int
		delay         time.Duration
		entries, size int
	}{
		"thin":                 {256_000, 10 * time.Millisecond, 600, 2000},
		"thin, large entries":  {256_000, 10 * time.Millisecond, 3, 500_000},
		"thin and slow":        {256_000, 400 * time.Millisecond, 300, 2000},
		"8 Mbit at 300 ms":     {8_000_000, 150 * time.Millisecond, 200, 20_000},
		"a gigabit next door":  {1_000_000_000, 0, 200, 20_000},
		"a gigabit across sea": {1_000_000_000, 50 * time.Millisecond, 200, 20_000},
	} {
		t.Run(name, func(t *testing.T) {
			w := newThinWire(t, c.bits, c.delay)
			backlog := w.ends[0].write(c.entries, c.size)
			w.link()
			w.carry(backlog)
			w.carry(w.ends[0].write(c.entries/2, c.size) + w.ends[1].write(c.entries/2, c.size))
		})
	}
}

func TestALinkThatWasFastIsMeasuredAgainAfterARest(t *testing.T) {
	w := newThinWire(t, 1_000_000_000, 0)
	w.link()
	w.carry(w.ends[0].write(8, 500_000))
	for w.bits = 256_000; w.now < 5*time.Second; {
		w.step()
	}
	w.carry(w.ends[0].write(1, 500_000))
}

func TestALinkWhoseWayGrowsLongerKeepsItsRate(t *testing.T) {
	w := newThinWire(t, 8_000_000, 0)
	w.link()
	w.carry(w.ends[0].write(1, 500_000))
	w.delay = 400 * time.Millisecond
	w.carry(w.ends[0].write(8, 500_000))
}

func TestLostSlicesPingsAndPongsAreMadeUpFor(t *testing.T) {
	for seed := range uint64(4) {
		w, random := newThinWire(t, 8_000_000, 10*time.Millisecond), rand.New(rand.NewPCG(seed, 0))
		w.pass = func(*proto.Frame) bool { return random.IntN(5) > 0 }
		w.ends[0].write(20, 40_000)
		w.link()
		w.level(5 * time.Minute)
		w.ends[0].write(1, 40_000)
		w.level(5 * time.Minute)
	}
}

func TestAskingAgainDoesNotRestartWhatIsOnItsWay(t *testing.T) {
	w := newThinWire(t, 256_000, 10*time.Millisecond)
	bytes := w.ends[0].write(1, 200_000)
	w.link()
	for w.now < 4*time.Second {
		w.step()
	}
	again := &proto.Follow{Runtime: "near", After: w.ends[1].journals["near"][0].Mark(), Paced: true, Again: true}
	w.ends[0].Receive(1, &proto.Frame{Follows: proto.List[proto.Follow]{again}})
	if w.level(time.Minute); w.carried > bytes*13/10 {
		t.Fatalf("%d bytes took %d", bytes, w.carried)
	}
}

// A peer of the first release is not paced, so it and we send each other runs whole.
func TestAWholeRunIsNeitherAskedForNorSentAgainWhileItCrosses(t *testing.T) {
	w := newThinWire(t, 256_000, 10*time.Millisecond)
	var asked []*proto.Frame
	w.pass = func(f *proto.Frame) bool {
		for _, follow := range f.Follows {
			if follow.Paced, follow.Again = false, false; follow.Runtime == "near" {
				asked = append(asked, &proto.Frame{Follows: f.Follows})
			}
		}
		if f.Ping != nil || f.Slice != nil {
			t.Fatal("a peer that is not paced was sent a ping or a slice")
		}
		return true
	}
	bytes := w.ends[0].write(10, 40_000)
	w.link()
	for w.now < 3*time.Second {
		w.step()
	}
	w.ends[0].Receive(1, asked[0])
	w.level(time.Minute)
	if len(asked) != 1 || w.carried > bytes*13/10 {
		t.Fatalf("far asked %d times, and %d bytes took %d", len(asked), bytes, w.carried)
	}
}
