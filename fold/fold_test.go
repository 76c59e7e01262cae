package fold

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func digest(s *State) string { return Digest(maps.All(map[string]*State{"a": s})) }

// contents returns all that a state can be asked for.
func contents(s *State) string {
	header := s.Header()
	return string(proto.Marshal(&proto.Part{
		Header: &header, Claims: slices.Collect(s.Claims("")), Ended: slices.Collect(s.Ended()), Sessions: slices.Collect(s.Sessions()),
		Messages: slices.Collect(s.Messages()), Acks: slices.Collect(s.Acks()), Forgotten: slices.Collect(s.Forgotten()),
		Work: slices.Collect(s.AllWork()),
	}))
}

// randomEvent returns an event about one of a few things, which may not fit the state.
func randomEvent(r *rand.Rand, stamp proto.Stamp) *proto.Event {
	kinds := []proto.Kind{
		proto.ClaimAcquired, proto.ClaimAcquired, proto.ClaimRenewed, proto.ClaimHeld, proto.ClaimReleased, proto.SessionOpened,
		proto.SessionClosed, proto.MessageSent, proto.MessageAcked, proto.MessageDelivered, proto.AckDropped,
		proto.RuntimeStarted, proto.RuntimeLeft, proto.RuntimeForgotten, proto.WorkReported, proto.WorkReported, proto.WorkEnded, "from_the_future",
	}
	name := "n" + strconv.Itoa(r.IntN(12))
	return &proto.Event{
		Kind: kinds[r.IntN(len(kinds))], Stamp: stamp, At: proto.Micros(stamp), ID: name, Session: name, Runtime: name,
		Terms: &proto.Terms{Session: name, Paths: []string{name}, Mode: proto.Shared}, TTL: time.Duration(r.IntN(3)) * time.Second,
		RequestID: "r" + strconv.Itoa(r.IntN(3)), Seen: r.IntN(3), Reason: proto.ReasonReleased, Delivery: proto.ManualFlush,
		Letter: &proto.Letter{From: name, Body: name}, Mark: &proto.Mark{Epoch: uint64(r.IntN(2)), Seq: 1},
		Work: &proto.Work{ID: name, Session: name, Changes: []*proto.Change{{Path: strconv.Itoa(r.IntN(3))}}},
	}
}

// overTheWire returns the entry as another runtime would read it.
func overTheWire(t *testing.T, e proto.Entry) *proto.Entry {
	t.Helper()
	out := new(proto.Entry)
	if _, err := proto.Unmarshal(proto.Marshal(&e), out); err != nil {
		t.Fatal(err)
	}
	return out
}

func TestACheckpointWithEventsBetweenItsPartsEqualsTheWholeHistory(t *testing.T) {
	for seed := range uint64(100) {
		r, state, stamp := rand.New(rand.NewPCG(seed, 0)), NewState(), proto.Stamp(0)
		write := func() *proto.Event {
			stamp++
			e := randomEvent(r, stamp)
			state.Apply(e)
			return e
		}
		for range r.IntN(150) {
			write()
		}
		var builder Builder
		seq, weight := uint64(7), 1+r.IntN(3000)
		for checkpoint, whole := state.Checkpoint(seq), false; !whole; seq += 2 {
			if builder.State() != nil {
				t.Fatalf("seed %d: half a checkpoint gave a state", seed)
			}
			part := checkpoint.Next(weight)
			whole = part.Last
			builder.Add(overTheWire(t, proto.Entry{Epoch: 1, Seq: seq, Part: part}))
			builder.Add(overTheWire(t, proto.Entry{Epoch: 1, Seq: seq + 1, Events: []*proto.Event{write()}}))
		}
		if got := builder.State(); contents(got) != contents(state) || digest(got) != digest(state) || got.Weight() != state.Weight() {
			t.Fatalf("seed %d: the checkpoint gives another state than the events", seed)
		}
	}
}

func TestAPartOfAnotherEpochCompletesNothing(t *testing.T) {
	state := NewState()
	state.Apply(&proto.Event{Kind: proto.SessionOpened, Stamp: 1, Session: "s1"})
	checkpoint := state.Checkpoint(1)
	first, last := checkpoint.Next(1), checkpoint.Next(1)

	var builder Builder
	builder.Add(&proto.Entry{Epoch: 1, Seq: 1, Part: first})
	if builder.Add(&proto.Entry{Epoch: 2, Seq: 2, Part: last}); builder.State() != nil {
		t.Fatal("the parts of two epochs made a state")
	}
	if builder.Add(&proto.Entry{Epoch: 1, Seq: 2, Part: last}); builder.State() == nil {
		t.Fatal("the parts of one epoch made none")
	}
}

func TestTheDigestChangesExactlyWithTheState(t *testing.T) {
	r, state := rand.New(rand.NewPCG(1, 0)), NewState()
	for range 500 {
		before := state.Clone()
		was := contents(before)
		// One stamp for all, so that the header alone does not change the digest.
		state.Apply(randomEvent(r, 1))
		if contents(before) != was {
			t.Fatal("an event changed a clone")
		}
		// Reports do not count: the first release lacks them, and must come to the same digest.
		butForReports := before.Clone()
		butForReports.work = state.work
		if same := contents(state) == contents(butForReports); same != (digest(state) == digest(before)) {
			t.Fatalf("the state is unchanged: %v, but the digest says otherwise", same)
		}
	}
}

func TestOnlyTheLatestEndedClaimsAreKept(t *testing.T) {
	state := NewState()
	var evicted []string
	for i := range proto.MaxEndedClaims + 2 {
		id := strconv.Itoa(i)
		state.Apply(&proto.Event{Kind: proto.ClaimAcquired, ID: id, Terms: &proto.Terms{}})
		if old := state.Apply(&proto.Event{Kind: proto.ClaimReleased, ID: id}).Evicted; old != nil {
			evicted = append(evicted, old.ID)
		}
	}
	if !reflect.DeepEqual(evicted, []string{"0", "1"}) || state.Claim("1") != nil || state.Claim("2") == nil {
		t.Errorf("evicted %v, want the two oldest", evicted)
	}
}
