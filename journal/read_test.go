package journal

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/history"
	"github.com/meshd/meshd/proto"
)

func TestWhereAFollowerGoesOn(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(self, epoch))
	ordinary(r, w)
	r.add(w.large(3))
	wantRun(t, r.follow(self, w.at(2).Mark()), w.entries[2:])
	wantRun(t, r.follow(self, proto.Mark{}), w.entries[4:])
	wantRun(t, r.follow(self, proto.Mark{Epoch: epoch - 1, Seq: 2}), w.entries[4:])
	wantRun(t, r.follow(self, proto.Mark{Epoch: epoch, Seq: 1<<64 - 1}), nil)
}

func (r *rig) wantFirst(runtime string, want uint64) {
	r.t.Helper()
	st, err := r.stream(runtime)
	must(r.t, err)
	if held, err := r.serverState(r.t.Context(), st); err != nil || held.FirstSeq != want {
		r.t.Fatalf("the stream begins at %d (%v), want %d", held.FirstSeq, err, want)
	}
}

func TestTrimByAge(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, policy).start()
		w := r.begin(newWriter(other, epoch))
		r.add(w.events(2))
		handle, err := r.js.Stream(t.Context(), streamName(other))
		must(t, err)
		boundary := handle.CachedInfo().State.LastTime.Add(1)
		eventually(t, func() bool { return time.Now().After(boundary) })
		r.add(slices.Concat(w.events(2), w.checkpoint(2), w.events(1), w.part(false)))

		must(t, r.Trim(t.Context(), time.Now()))
		r.wantFirst(other, 1)
		must(t, r.Trim(t.Context(), boundary.Add(DefaultRetainAge)))
		r.wantFirst(other, 4)
		wantRun(t, r.follow(other, w.at(3).Mark()), w.entries[3:])
		wantRun(t, r.follow(other, w.at(2).Mark()), w.entries[5:])

		// Neither age nor half a checkpoint takes the last whole one away.
		must(t, r.Trim(t.Context(), time.Now().Add(2*DefaultRetainAge)))
		r.wantFirst(other, 6)
		r.add(w.events(1))
		r = r.kill().start()
		r.wantFirst(other, 6)
		if r.wantReplay(other, w.entries[5:]); r.finding(proto.FindingHistoryDamaged) != nil {
			t.Fatal("trimming was taken for damage")
		}
	}
}

func TestTrimBySize(t *testing.T) {
	r := newRig(t, Buffered)
	r.cfg.Retention.Bytes = 2_500_000
	w := r.start().begin(newWriter(self, epoch))
	r.add(w.large(14))
	must(t, r.Trim(t.Context(), time.Now()))
	r.wantFirst(self, 1)

	r.add(w.checkpoint(1))
	must(t, r.Trim(t.Context(), time.Now()))
	r.wantFirst(self, 14)
	r.add(w.events(1))
	r = r.kill().start()
	r.wantReplay(self, w.entries[15:])
	size := 0
	for _, data := range r.contents() {
		size += len(data)
	}
	if size > 3_000_000 {
		t.Fatalf("%d bytes are left on disk", size)
	}
}

func TestDamagedHistoryIsTrimmedWhenItIsRead(t *testing.T) {
	source := newRig(t, Buffered).start()
	w := source.beginSmall(newWriter(self, epoch))
	source.add(slices.Concat(w.events(3), w.medium(9), w.events(1), w.checkpoint(1), w.events(1)))
	killed := source.copyFor(t)
	source.stop()
	for name, from := range map[string]*rig{"clean": source, "killed": killed} {
		t.Run(name, func(t *testing.T) {
			r := from.copyFor(t)
			r.flip(w.at(3))
			if r.start().finding(proto.FindingHistoryDamaged) != nil {
				t.Fatal("the start read the history")
			}
			// A follower before the damage gets what precedes it, and then the checkpoint.
			run := r.follow(self, w.at(1).Mark())
			wantRun(t, run[len(run)-2:], w.entries[14:])
			wantRun(t, run[:len(run)-2], w.entries[1:len(run)-1])
			if len(run) > 3 || r.finding(proto.FindingHistoryDamaged) == nil {
				t.Fatalf("read %d entries, with findings %+v", len(run), r.Findings())
			}
			wantRun(t, r.follow(self, w.at(13).Mark()), w.entries[13:])
			r.restart().wantReplay(self, w.entries[14:])
		})
	}
}

func TestABlockOfHistoryIsDeleted(t *testing.T) {
	r := newRig(t, Buffered).start()
	w := r.beginSmall(newWriter(self, epoch))
	r.add(slices.Concat(w.medium(17), w.checkpoint(1), w.events(1)))
	r.stop()
	r.deleteBlock(w.at(10))
	r.start().wantNewEpoch(false)
	wantRun(t, r.follow(self, w.at(8).Mark()), slices.Concat(w.entries[8:9], w.entries[18:]))
	if r.wantFirst(self, 18); r.finding(proto.FindingHistoryDamaged) == nil {
		t.Fatal("the damage was not reported")
	}
}

func TestDamagedHistoryBesideTheCheckpointIsTrimmedAtTheStart(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.begin(newWriter(self, epoch))
	ordinary(r, w)
	r.stop()
	r.flip(w.at(2))
	r.start().wantFirst(self, 3)
	if r.finding(proto.FindingHistoryDamaged) == nil {
		t.Fatal("the damage was not reported")
	}
	wantRun(t, r.follow(self, w.at(2).Mark()), w.entries[2:])
}

func TestDamageAfterTheCheckpointIsNeverReadPast(t *testing.T) {
	r := newRig(t, Strict).start()
	w := r.beginSmall(newWriter(self, epoch))
	r.add(slices.Concat(w.events(3), w.medium(9)))
	r.restart().flip(w.at(3))
	_, err := r.Read(t.Context(), self, w.at(2).Mark())
	if damage, ok := errors.AsType[*DamageError](err); !ok || damage.Seq != 3 {
		t.Fatalf("got %v, want damage at 3", err)
	}
	if f := r.finding(proto.FindingHistoryDamaged); f == nil || f.Severity != proto.SeverityError {
		t.Fatalf("got finding %+v", f)
	}
}

func (r *rig) page(req proto.EventsRequest) *proto.EventsReply {
	r.t.Helper()
	reply, err := r.Events(r.t.Context(), &req)
	must(r.t, err)
	return reply
}

// pages reads until no more follows, and returns the stamps and the last cursor.
func (r *rig) pages(req proto.EventsRequest) (stamps []proto.Stamp, cursor string, count int) {
	r.t.Helper()
	for {
		reply := r.page(req)
		if req.Limit > 0 && len(reply.Events) > req.Limit || reply.Trimmed != nil {
			r.t.Fatalf("a page has %d events and trimmed %v", len(reply.Events), reply.Trimmed)
		}
		stamps, count = append(stamps, stampsOf(reply)...), count+1
		if req.Cursor = reply.Next; reply.Next == "" {
			return stamps, reply.Cursor, count
		}
	}
}

func stampsOf(reply *proto.EventsReply) (stamps []proto.Stamp) {
	for _, event := range reply.Events {
		stamps = append(stamps, event.Stamp)
	}
	return stamps
}

func sealedStamps(entries ...[]*proto.Sealed) (stamps []proto.Stamp) {
	for _, e := range slices.Concat(entries...) {
		for _, event := range e.Events {
			stamps = append(stamps, event.Stamp)
		}
	}
	slices.Sort(stamps)
	return stamps
}

func wantStamps(t *testing.T, got, want []proto.Stamp) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got stamps %v, want %v", got, want)
	}
}

func TestEventsAreMergedAndPaged(t *testing.T) {
	r := newRig(t, Buffered).start()
	a, b := r.begin(newWriter(self, epoch)), r.begin(newWriter(other, epoch))
	a.stride, b.stride = 3, 5
	r.add(slices.Concat(a.write(4, 5, ""), a.checkpoint(3), a.events(9), a.checkpoint(1)))
	r.add(slices.Concat(b.events(6), b.part(false), b.write(2, 7, ""), b.part(true)))
	all := sealedStamps(a.entries, b.entries)

	var end string
	for _, limit := range []int{1, 2, 7, len(all), 1000} {
		got, cursor, count := r.pages(proto.EventsRequest{Limit: limit})
		if wantStamps(t, got, all); count != (len(all)+limit-1)/limit {
			t.Fatalf("limit %d took %d pages", limit, count)
		}
		end = cursor
		got, _, _ = r.pages(proto.EventsRequest{Limit: limit, Runtime: other})
		wantStamps(t, got, sealedStamps(b.entries))
		wantStamps(t, stampsOf(r.page(proto.EventsRequest{Limit: limit, Latest: true})), all[max(len(all)-limit, 0):])
	}

	// Late events come once, even with stamps below those that were read.
	tip := r.page(proto.EventsRequest{Limit: 3, Latest: true}).Cursor
	late := r.begin(newWriter("gamma", epoch)).events(2)
	r.add(late)
	r.add(a.events(1))
	for _, cursor := range []string{end, tip} {
		got, _, _ := r.pages(proto.EventsRequest{Cursor: cursor, Limit: 2})
		wantStamps(t, got, sealedStamps(late, a.tail(1)))
	}
}

func TestEventsSaysWhatWasTrimmed(t *testing.T) {
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	ordinary(r, w)
	behind, inside := r.page(proto.EventsRequest{Limit: 1}).Cursor, r.page(proto.EventsRequest{Limit: 3}).Cursor
	must(t, r.Trim(t.Context(), time.Now().Add(2*DefaultRetainAge)))
	want := func(cursor string, trimmed []string, entries []*proto.Sealed) {
		t.Helper()
		reply := r.page(proto.EventsRequest{Cursor: cursor})
		if wantStamps(t, stampsOf(reply), sealedStamps(entries)); !slices.Equal(reply.Trimmed, trimmed) {
			t.Fatalf("got trimmed %v, want %v", reply.Trimmed, trimmed)
		}
		if next := r.page(proto.EventsRequest{Cursor: reply.Cursor}); len(next.Events)+len(next.Trimmed) > 0 {
			t.Fatalf("the page after the last is %+v", next)
		}
	}
	want(behind, []string{self}, w.entries[4:])
	want(inside, nil, w.entries[4:])
	want("", nil, w.entries[4:])

	w = r.begin(newWriter(self, epoch+1))
	r.add(w.events(2))
	want(inside, []string{self}, w.entries)
}

func TestAPageIsBounded(t *testing.T) {
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	r.add(w.write(3, 10, strings.Repeat("n", 64<<10)))
	got, cursor, count := r.pages(proto.EventsRequest{})
	if wantStamps(t, got, sealedStamps(w.entries)); count != 3 {
		t.Fatalf("2 MB of events took %d pages", count)
	}
	wantStamps(t, stampsOf(r.page(proto.EventsRequest{Latest: true})), got[30-12:])

	// Entries without events spend a page's work too.
	for range history.PageBudget/1_000_000 + 2 {
		w.seal(proto.Entry{Part: &proto.Part{Sessions: proto.List[proto.SessionRecord]{{Name: strings.Repeat("s", 1_000_000)}}}})
		r.add(w.tail(1))
	}
	r.add(w.events(1))
	got, _, count = r.pages(proto.EventsRequest{Cursor: cursor})
	if wantStamps(t, got, sealedStamps(w.tail(1))); count != 2 {
		t.Fatalf("18 MB without events took %d pages", count)
	}
}

func TestEventsRefusesBadRequests(t *testing.T) {
	r := newRig(t, Buffered).start()
	r.add(r.begin(newWriter(self, epoch)).events(2))
	good := r.page(proto.EventsRequest{Limit: 1}).Cursor
	for _, cursor := range []string{"x", "not a cursor", "AAAAAAAA", good[:len(good)-2], good + "AA", "B" + good[1:]} {
		_, err := r.Events(t.Context(), &proto.EventsRequest{Cursor: cursor})
		wantErr(t, err, proto.InvalidRequest)
	}
	_, err := r.Events(t.Context(), &proto.EventsRequest{Runtime: "nobody"})
	wantErr(t, err, proto.NotFound)
}
