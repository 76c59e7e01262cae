package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// markBytes is about what a mark takes in a report.
const markBytes = 130

// crowd starts runtimes on a hub, or else around the first, a hundred at a time.
func (s *script) crowd(size int, onHub bool) {
	const together = 100
	if s.lean = true; onHub {
		s.linkKind = proto.LinkHub
	}
	for i := range size {
		name := fmt.Sprintf("r%03d", i)
		h := s.addHost(name, name, when(i > 0, "r000"))
		for j, other := range s.hosts[:i] {
			if onHub || j == 0 {
				s.lay(h, other)
			}
		}
		if s.start(h); (i+1)%together == 0 || i+1 == size {
			s.run(8 * s.beatInterval())
		}
	}
}

// beatInterval is the pause between two beats, once all runtimes hear each other.
func (s *script) beatInterval() time.Duration {
	return time.Duration(1+min((len(s.hosts)-1)/cmp.Or(s.tuning.BeatRate, proto.DefaultBeatRate), proto.MaxSkips)) * proto.BeatInterval
}

// When a hub returns, every mark has changed. Whole beats would bring each runtime 64 times 64 marks a second.
func TestAReturningHubIsNotSwampedWithBeats(t *testing.T) {
	const size = 64
	steadily(t, func(s *script) {
		s.crowd(size, true)
		cut := func(cut bool) {
			for _, x := range s.wires {
				x.cut = [2]bool{cut, cut}
			}
		}
		cut(true)
		for i, h := range s.hosts {
			s.ask(h.process, &proto.ClaimRequest{Session: "s", Paths: []string{fmt.Sprint(i)}, Require: proto.RequireLocal}, ignore)
		}
		s.run(10 * time.Second)
		cut(false)
		beats := 0
		s.meter = func(to *host, f *proto.Frame) {
			for _, b := range f.Beats {
				if to == s.hosts[0] && b.To == "" {
					beats += len(b.Report)
				}
			}
		}
		s.run(10 * time.Second)
		if what := s.disagreement(); what != "" || beats > size*size*markBytes/2 {
			t.Errorf("beats to everyone have brought one runtime %d bytes; %s", beats, what)
		}
	})
}

// Each runtime writes twice a second, so that no two say the same for long.
func TestABusyCrowdConfirmsEveryClaim(t *testing.T) {
	const size = 16
	steadily(t, func(s *script) {
		s.tuning.BeatBudget = size * size / 3
		s.crowd(size, false)
		waiting, confirmed := 0, 0
		s.meter = func(to *host, f *proto.Frame) {
			if to == s.hosts[1] && slices.ContainsFunc(f.Beats, marksWait) {
				waiting++
			}
		}
		for i := range 10 * size {
			s.ask(s.hosts[i%size].process, &proto.ClaimRequest{Session: "s", Paths: []string{fmt.Sprint(i)}, Require: proto.RequireAll}, func(reply node.Reply) {
				if reply.Err == nil {
					confirmed++
				}
			})
			s.run(500 * time.Millisecond / size)
		}
		if s.run(100 * time.Millisecond); waiting == 0 || confirmed != 10*size {
			t.Errorf("%d of %d claims are confirmed, and marks waited in %d frames", confirmed, 10*size, waiting)
		}
	})
}

// keepWriting has each of some hosts write twice a second, at moments of its own.
func (s *script) keepWriting(hosts []*host) {
	for i, h := range hosts {
		var write func()
		write = func() {
			s.ask(h.process, &proto.ClaimRequest{Session: "s", Paths: []string{h.name}, Require: proto.RequireLocal}, ignore)
			s.after(500*time.Millisecond, write)
		}
		s.after(time.Duration(i)*500*time.Millisecond/time.Duration(len(hosts)), write)
	}
}

func TestAWaiterInABusyCrowdIsSentItsLateAcks(t *testing.T) {
	steadily(t, func(s *script) {
		s.tuning.BeatBudget = 4
		s.crowd(16, false)
		s.keepWriting(s.hosts[:8])
		s.run(5 * time.Second)
		waiter, x := s.hosts[10], s.connect(s.hosts[11], s.hosts[0])
		x.cut = [2]bool{true, true}
		var answer *node.Reply
		req := &proto.ClaimRequest{Session: "s", Paths: []string{"wanted"}, Require: proto.RequireAll, Wait: proto.Duration(time.Minute)}
		s.ask(waiter.process, req, func(reply node.Reply) { answer = &reply })
		s.run(8 * time.Second)
		x.cut = [2]bool{}
		if s.run(5 * time.Second); answer == nil || answer.Err != nil {
			t.Errorf("5 s after all are linked again, the claim is answered %+v", answer)
		}
	})
}

// Each ack of a newcomer has a mark for every journal that it has fetched so far.
func TestANewcomerToACrowdSendsNoLongAcksOfOldEntries(t *testing.T) {
	const size = 48
	steadily(t, func(s *script) {
		s.crowd(size, false)
		newcomer, acks, bytes := s.addHost("new", "new", "r000"), 0, 0
		s.meter = func(to *host, f *proto.Frame) {
			for _, b := range f.Beats {
				if b.Runtime == newcomer.name && b.To == to.name {
					acks, bytes = acks+1, bytes+len(b.Report)
				}
			}
		}
		s.lay(newcomer, s.hosts[0])
		s.start(newcomer)
		if s.run(8 * time.Second); acks < size || bytes > 4*size*markBytes {
			t.Errorf("the newcomer has sent %d acks, of %d bytes in all", acks, bytes)
		}
	})
}

// A circle of many is named by its sum. Those who relay still have to learn that it has changed.
func TestTwoOfACrowdWhoLoseTheirLinkOnTheHubAreRelayed(t *testing.T) {
	for _, budget := range []int{0, 4} {
		steadily(t, func(s *script) {
			s.tuning.BeatBudget = budget
			s.crowd(16, true)
			a, b := s.hosts[3], s.hosts[9]
			s.connect(a, b).cut = [2]bool{true, true}
			s.run(20 * time.Second)
			// A newcomer changes every circle.
			newcomer := s.addHost("z", "z", "r000")
			for _, other := range s.hosts[:16] {
				s.lay(newcomer, other)
			}
			for s.start(newcomer); s.now < 45*time.Second; s.run(500 * time.Millisecond) {
				s.look(a.process)
				if row := a.process.view.Runtimes[9]; row.Name != b.name || row.Via != "relay r000" {
					t.Fatalf("with a budget of %d, %s shows %+v at %v", budget, a.name, row, s.now)
				}
			}
		})
	}
}

func TestACrowdSkipsBeatsAndWaitsLongerForThem(t *testing.T) {
	steadily(t, func(s *script) {
		s.tuning.BeatRate = 2
		s.crowd(7, false)
		watcher, other, beats := s.hosts[1], s.hosts[2], 0
		s.meter = func(to *host, f *proto.Frame) {
			if to == watcher && slices.ContainsFunc(f.Beats, func(b *proto.Beat) bool { return b.Runtime == other.name }) {
				beats++
			}
		}
		state := func() proto.RuntimeState {
			s.look(watcher.process)
			return watcher.process.view.Runtimes[2].State
		}
		for range 40 {
			if s.run(500 * time.Millisecond); state() != proto.StateLinked {
				t.Fatalf("at %v a runtime that skips beats is %s", s.now, state())
			}
		}
		if beats != 5 {
			t.Errorf("%d of its beats came in 20 s", beats)
		}
		s.kill(other)
		if s.run(13 * time.Second); state() != proto.StateAway {
			t.Errorf("after three beats a runtime that was killed is %s", state())
		}
	})
}

func marksWait(b *proto.Beat) bool {
	report, err := proto.DecodeReport(b.Report)
	return err == nil && report.Changes != nil && report.Changes.MarksWait
}
