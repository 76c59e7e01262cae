package roster

import (
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

var (
	key, otherKey = proto.Key{1}, proto.Key{2}
	at, later     = proto.Mark{Epoch: 7, Seq: 5}, proto.Mark{Epoch: 7, Seq: 6}
)

// event is something that happens to a runtime.
type event func(*Runtime)

func unused() bool { return false }

func bind(r *Runtime) { r.Bind(&proto.Position{Key: key}, unused) }

func fold(mark proto.Mark) event {
	return func(r *Runtime) { r.Fold(proto.Position{Key: key, Mark: mark}); r.Learn(mark) }
}

func depart(forgotten bool) event {
	return func(r *Runtime) { r.Learn(at); r.Depart(proto.Departure{Mark: at, Forgotten: forgotten}) }
}

func pass(d time.Duration) event { return func(r *Runtime) { r.roster.Now.Mono += d } }

func hear(r *Runtime)    { pass(time.Millisecond)(r); r.Hear(1, at) }
func learn(r *Runtime)   { r.Learn(later) }
func deleted(r *Runtime) { r.Deleted(at) }
func retire(r *Runtime)  { r.KeepMarkOnly(r.Retire()) }

var leave, forget = depart(false), depart(true)

func after(events ...event) *Runtime {
	ro := New("self", proto.Key{9}, proto.Now{Wall: 1})
	ro.Linked = true
	r := ro.Add("other")
	for _, happen := range events {
		happen(r)
	}
	return r
}

func TestEveryMoveBetweenStatuses(t *testing.T) {
	reach := map[Status][]event{
		Expected:          {},
		Member:            {bind, fold(at)},
		Stale:             {bind, fold(at), deleted},
		Departed:          {bind, fold(at), forget},
		ForgottenButHeard: {bind, fold(at), forget, hear},
		MarkOnly:          {bind, forget},
	}
	for _, move := range []struct {
		from Status
		name string
		by   event
		to   Status
	}{
		{Expected, "a key is seen", bind, Member},
		{Expected, "it is forgotten", forget, MarkOnly},
		{Member, "it leaves", leave, Departed},
		{Member, "it is forgotten", forget, Departed},
		{Member, "it is forgotten at an earlier mark", func(r *Runtime) { learn(r); forget(r) }, Member},
		{Member, "it falls silent", pass(time.Hour), Member},
		{Member, "another deletes its journal", deleted, Stale},
		{Stale, "more is folded", fold(later), Member},
		{Stale, "its replica is retired", retire, Member},
		{Stale, "it leaves", leave, Departed},
		{Departed, "it is heard", hear, ForgottenButHeard},
		{Departed, "it is heard after leaving", func(r *Runtime) { leave(r); hear(r) }, Departed},
		{Departed, "its journal goes on", learn, Member},
		{Departed, "its replica is retired", retire, MarkOnly},
		{ForgottenButHeard, "it falls silent", pass(proto.AwayAfter), Departed},
		{ForgottenButHeard, "its journal goes on", learn, Member},
		{MarkOnly, "its journal is fetched", fold(at), Departed},
		{MarkOnly, "it is heard", hear, ForgottenButHeard},
		{MarkOnly, "its journal goes on", learn, Member},
	} {
		r := after(reach[move.from]...)
		if r.Status() != move.from {
			t.Fatalf("the way to status %d leads to %d", move.from, r.Status())
		}
		r.roster.Tidy()
		move.by(r)
		if r.Status() != move.to || r.roster.Alone() != (move.to >= Departed) {
			t.Errorf("from %d, when %s: status %d, alone %t; want status %d", move.from, move.name, r.Status(), r.roster.Alone(), move.to)
		}
	}
}

func TestWhenANameIsFree(t *testing.T) {
	owes := func(r *Runtime) {
		r.roster.Owed = func(_ string, counts func(string) bool) *proto.Address {
			if counts("self") {
				return &proto.Address{Runtime: "self", Session: "s"}
			}
			return nil
		}
	}
	for name, test := range map[string]struct {
		history []event
		free    bool
	}{
		"known by name alone":        {nil, true},
		"a member has it":            {[]event{bind, fold(at)}, false},
		"its owner is only away":     {[]event{bind, fold(at), pass(time.Hour)}, false},
		"its owner left":             {[]event{bind, fold(at), leave}, true},
		"its owner is forgotten":     {[]event{bind, fold(at), forget}, true},
		"its owner's message is due": {[]event{bind, fold(at), leave, owes}, false},
	} {
		r, head := after(test.history...), &proto.Position{Runtime: "other", Key: otherKey, Mark: proto.Mark{Epoch: 8, Seq: 1}}
		refusal := r.roster.Admit(&proto.Greeting{Runtime: "other", Key: otherKey, Marks: proto.List[proto.Position]{head}})
		if bound := r.Bind(head, unused); bound != test.free || (refusal == nil) != test.free {
			t.Errorf("%s: a new key is bound: %t, and refused at the gate: %v", name, bound, refusal)
		}
	}
}
