package journal

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

var (
	somePaths = []string{
		"src", "src/api", "SRC/Api/router.go", "docs/a.md", "**/*.md", "lib/" + strings.Repeat("x", 40), "lib/" + strings.Repeat("y", 300), "other",
	}
	someSessions = []string{"s1", "s10", "s2"}
)

// The stamps and times of a story are a second apart, from this one on.
const storyBegins proto.Stamp = 1_800_000_000_000_000

// story writes claims and refusals, with checkpoints whose parts take turns with them. It
// returns each event as it should be shown.
func story(random *rand.Rand, w *writer, entries int) (shown []proto.LogEvent) {
	live := map[string]*proto.Terms{}
	terms := func() *proto.Terms {
		t := &proto.Terms{Session: someSessions[random.IntN(len(someSessions))], Mode: proto.Exclusive}
		for range random.IntN(2) * random.IntN(20) {
			t.Paths = append(t.Paths, "filler")
		}
		t.Paths = append(t.Paths, somePaths[random.IntN(len(somePaths))])
		return t
	}
	var parts []*proto.ClaimRecord
	for range entries {
		if len(parts) == 0 && random.IntN(60) == 0 {
			for _, id := range slices.Sorted(maps.Keys(live)) {
				parts = append(parts, &proto.ClaimRecord{ID: id, Terms: live[id]})
			}
		}
		if len(parts) > 0 {
			n := min(len(parts), 3)
			w.partWith(n == len(parts), parts[:n])
			parts = parts[n:]
		}
		var e proto.Entry
		var about []*proto.Terms
		for range 1 + random.IntN(3) {
			w.stamp += w.stride
			event := &proto.Event{Stamp: w.stamp, At: proto.Micros(w.stamp)}
			t, ids := terms(), slices.Sorted(maps.Keys(live))
			switch choice := random.IntN(10); {
			case choice == 0:
				event.Kind, event.Terms, event.Refusal = proto.ClaimRefused, t, &proto.Refusal{InTheWay: []string{other + "/s2"}, Count: 1, First: event.At}
			case choice < 4 || len(ids) < 8:
				event.Kind, event.ID, event.Terms = proto.ClaimAcquired, fmt.Sprint("c-", w.stamp), t
				live[event.ID] = t
			default:
				// The first few are never released, and so outlive many checkpoints.
				at := random.IntN(len(ids))
				t, event.Kind, event.ID = live[ids[at]], proto.ClaimRenewed, ids[at]
				if event.Session = t.Session; choice > 5 && at > 2 {
					event.Kind = proto.ClaimReleased
					delete(live, event.ID)
				}
			}
			e.Events, about = append(e.Events, event), append(about, t)
		}
		w.seal(e)
		for i, event := range e.Events {
			one := last(w.entries).LogEvent(event)
			one.Paths, one.Mode = about[i].Paths, about[i].Mode
			shown = append(shown, one)
		}
	}
	return shown
}

func TestFiltersAgreeWithALookAtEveryEvent(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	r := newRig(t, Buffered).start()
	var all []proto.LogEvent
	for i, runtime := range []string{self, other} {
		w := r.begin(newWriter(runtime, epoch))
		w.stamp, w.stride = storyBegins+proto.Stamp(i), 1_000_000
		all = append(all, story(random, w, 400)...)
		r.add(w.entries[1:])
	}
	slices.SortFunc(all, func(a, b proto.LogEvent) int { return int(a.Stamp) - int(b.Stamp) })
	scope := func(path string) claims.Scope {
		s, err := claims.ParseScope(path)
		must(t, err)
		return s
	}
	maybe := func(choices ...string) string {
		return append(choices, "")[min(len(choices), random.IntN(2*len(choices)))]
	}
	for range 40 {
		from := random.IntN(len(all) - 1)
		since, until := all[from].At, all[from+1+random.IntN(len(all)-from-1)].At
		req := proto.EventsRequest{
			Path: maybe(append(somePaths, "src/api/new.go", "nowhere.txt")...), Session: maybe("s1", self+"/s2", other+"/s2"),
			Since: maybe(since.Format(time.RFC3339Nano)), Until: maybe(until.Format(time.RFC3339Nano)),
			Kinds: maybe("claim_released", "claim_refused,claim_renewed"), Limit: 40 + random.IntN(300),
		}
		want := slices.DeleteFunc(slices.Clone(all), func(e proto.LogEvent) bool {
			who := append([]string{e.Runtime + "/" + e.Session}, e.InTheWay...)
			return req.Path != "" && !slices.ContainsFunc(e.Paths, func(path string) bool { return scope(path).Overlaps(scope(req.Path)) }) ||
				!slices.ContainsFunc(who, func(address string) bool { return strings.HasSuffix(address, req.Session) }) ||
				req.Since != "" && e.At.Before(since) || req.Until != "" && !e.At.Before(until) ||
				req.Kinds != "" && !strings.Contains(req.Kinds, string(e.Kind))
		})
		got := []proto.LogEvent{}
		for next := req; ; {
			page := r.page(next)
			if got, next.Cursor = append(got, page.Events...), page.Next; page.Next == "" {
				break
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%.300s: the pages have %d events, want %d, with all their fields", fmt.Sprintf("%+v", req), len(got), len(want))
		}
		req.Latest = true
		if page := r.page(req); !reflect.DeepEqual(page.Events, want[max(0, len(want)-req.Limit):]) || page.Incomplete != nil ||
			page.Earlier != (len(want) > req.Limit) {
			t.Fatalf("%.300s: the latest are %d of %d events, and lack %v", fmt.Sprintf("%+v", req), len(page.Events), len(want), page.Incomplete)
		}
	}
}

func TestAnAnswerSaysWhenItReachesPastWhatIsKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	w.stamp, w.stride = storyBegins, 1_000_000
	story(rand.New(rand.NewPCG(1, 3)), w, 10)
	w.checkpoint(1)
	kept := story(rand.New(rand.NewPCG(1, 4)), w, 10)
	r.add(w.entries[1:])
	want := func(req proto.EventsRequest, lacks ...proto.Incomplete) {
		t.Helper()
		if got := r.page(req).Incomplete; !slices.Equal(got, lacks) {
			t.Errorf("%+v lacks %v, want %v", req, got, lacks)
		}
	}
	want(proto.EventsRequest{})
	must(t, r.Trim(t.Context(), time.Now().Add(2*DefaultRetainAge)))
	trimmed := proto.Incomplete{Runtime: self, Before: kept[0].At, Cause: proto.LackTrimmed}
	want(proto.EventsRequest{}, trimmed)
	want(proto.EventsRequest{Latest: true, Path: "nowhere.txt", Limit: 1}, trimmed)
	want(proto.EventsRequest{Latest: true, Until: kept[0].At.Format(time.RFC3339)}, trimmed)
	want(proto.EventsRequest{Latest: true, Limit: 3})
	want(proto.EventsRequest{Since: kept[0].At.Format(time.RFC3339)})

	w = &writer{mesh: mesh, runtime: self, epoch: epoch + 1, base: 1}
	w.seal(proto.Entry{Part: &proto.Part{First: 1, Last: true, Header: &proto.Header{Supersedes: epoch}}})
	r.begin(w)
	want(proto.EventsRequest{Latest: true}, proto.Incomplete{Runtime: self, Cause: proto.LackNewEpoch})
}

func TestALongSearchThatMeetsDamageSaysSo(t *testing.T) {
	t.Parallel()
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	r.add(slices.Concat(w.events(longRead), w.large(9), w.checkpoint(1)))
	r.stop()
	r.flip(w.at(14))
	if r.start().page(proto.EventsRequest{Limit: 1}).Incomplete != nil {
		t.Fatal("the start read the history")
	}
	page := r.page(proto.EventsRequest{Kinds: string(proto.ClaimRenewed)})
	wantStamps(t, stampsOf(page)[:longRead-1], sealedStamps(w.entries[:13], w.entries[14:longRead+1]))
	if len(page.Incomplete) != 1 || page.Incomplete[0].Cause != proto.LackTrimmed {
		t.Fatalf("the answer lacks %v", page.Incomplete)
	}
}

// told returns a journal with an entry for each event.
func told(t *testing.T, events ...*proto.Event) *rig {
	r := newRig(t, Buffered).start()
	w := r.begin(newWriter(self, epoch))
	for i, event := range events {
		event.Stamp = storyBegins + proto.Stamp(i)
		event.At = proto.Micros(event.Stamp)
		w.seal(proto.Entry{Events: []*proto.Event{event}})
	}
	r.add(w.entries[1:])
	return r
}

func TestASessionsLogSaysWhatBecameOfItsMessages(t *testing.T) {
	t.Parallel()
	sent := func(id, from, to string) *proto.Event {
		return &proto.Event{Kind: proto.MessageSent, ID: id, Letter: &proto.Letter{From: from, To: proto.Address{Runtime: other, Session: to}}}
	}
	r := told(t, sent("m-1", "writer", "reader"), sent("m-2", "stranger", "nobody"), sent("m-3", "writer", "reader"),
		&proto.Event{Kind: proto.MessageDelivered, ID: "m-1"}, &proto.Event{Kind: proto.MessageDelivered, ID: "m-2"},
		&proto.Event{Kind: proto.MessageReturned, ID: "m-3"})
	for _, req := range []proto.EventsRequest{{Session: "writer"}, {Session: other + "/reader", Latest: true}} {
		var got []string
		for _, e := range r.page(req).Events {
			got = append(got, string(e.Kind), e.Message)
		}
		if want := "message_sent m-1 message_sent m-3 message_delivered m-1 message_returned m-3"; strings.Join(got, " ") != want {
			t.Errorf("%s has %q, want %s", req.Session, got, want)
		}
	}
}

func TestAReportIsInTheLogOfItsFilesOnly(t *testing.T) {
	t.Parallel()
	work := &proto.Work{ID: "w", Session: "s", Changes: proto.List[proto.Change]{{Path: "Makefile"}, {Path: "art/Icon\r1"}, {Path: "docs/*"}}}
	r := told(t, &proto.Event{Kind: proto.WorkReported, Work: work})
	for path, want := range map[string]int{"Makefile": 1, "art": 1, "docs": 1, "**/*.go": 0, "src": 0, "docs/a.md": 0} {
		if got := len(r.page(proto.EventsRequest{Path: path}).Events); got != want {
			t.Errorf("%s has %d events, want %d", path, got, want)
		}
	}
}
