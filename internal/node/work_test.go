package node

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func numbered(count int, format string) (paths []string) {
	for i := range count {
		paths = append(paths, fmt.Sprintf(format, i))
	}
	return paths
}

var (
	deepPaths    = numbered(proto.MaxPaths, "d%d"+strings.Repeat("/a", 505)+".go")
	deepPatterns = numbered(proto.MaxPaths, "**"+strings.Repeat("/?", 250)+"/x%d/**/*.go")
	longNames    = numbered(proto.MaxPaths, "%d"+strings.Repeat("a", 1000))
	longPatterns = numbered(proto.MaxPaths, "*"+strings.Repeat("?", 500)+"b%d*")
	absentFiles  = numbered(64, "**/none%d*.go")
	fewPatterns  = []string{"**/none.go", "**/*_gen.go", "**/*.md", "docs/**"}
)

// crowded returns a node whose session "crowd" holds that many files, 100 to a claim.
func crowded(t testing.TB, files int) *rig {
	r := newRig(t, 1<<30)
	r.crowd(files, 100)
	return r
}

func (r *rig) crowd(files, each int) {
	var requests []proto.Request
	for i := 0; i < files; i += each {
		var paths []string
		for file := i; file < i+each; file++ {
			paths = append(paths, fmt.Sprintf("src/pkg%d/file%d.go", file/100, file))
		}
		if requests = append(requests, &proto.ClaimRequest{Session: "crowd", Paths: paths}); len(requests) == 1000 || i+each >= files {
			r.granted(requests...)
			requests = nil
		}
	}
}

func (r *rig) granted(requests ...proto.Request) proto.Claim {
	r.t.Helper()
	reply := r.ask(requests...)
	body, ok := reply.Body.(*proto.ClaimReply)
	if !ok {
		r.t.Fatalf("not granted: %v", reply.Err)
	}
	return body.Claim
}

func codeOf(reply Reply) proto.Code {
	switch {
	case reply.Err != nil:
		return reply.Err.Code
	case reply.Body == nil:
		return "unanswered"
	}
	return ""
}

func TestCostlyRequestsAreRefusedAndWriteNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		holder      string
		held, asked []string
	}{
		"patterns against deep paths":    {"other", deepPaths, deepPatterns},
		"deep paths against patterns":    {"other", deepPatterns, deepPaths},
		"patterns against long names":    {"other", longNames, longPatterns},
		"names against the own patterns": {"s", longPatterns[:32], longNames},
	} {
		r := newRig(t, 1<<30)
		r.granted(&proto.ClaimRequest{Session: c.holder, Paths: c.held})
		head := r.heads[self]
		requests := []proto.Request{&proto.ClaimRequest{Session: "s", Paths: c.asked}}
		if c.holder != "s" {
			requests = append(requests, &proto.CheckRequest{Session: "s", Paths: c.asked})
		}
		if strings.Contains(c.asked[0], "*") {
			requests = append(requests, &proto.StateRequest{Path: c.asked[0]})
		}
		for _, req := range requests {
			r.pass(time.Second)
			if reply := r.ask(req); codeOf(reply) != proto.TooLarge || !strings.Contains(reply.Err.Message, "ask for fewer") {
				t.Errorf("%s: %s is answered %v, want too_large with advice", name, req.Subject(), reply.Err)
			}
		}
		if r.heads[self] != head {
			t.Errorf("%s: a refused request wrote an entry", name)
		}
	}
}

func TestAmongManyClaimsOrdinaryRequestsAreAnswered(t *testing.T) {
	t.Parallel()
	r := crowded(t, 100_000)
	plain := numbered(proto.MaxPaths, "src/pkg%d/internal/deeper/new.go")
	for _, c := range []struct {
		req  proto.Request
		want proto.Code
	}{
		{&proto.CheckRequest{Session: "s", Paths: numbered(proto.MaxPaths, "**/none%d.go")}, proto.TooLarge},
		{&proto.ClaimRequest{Session: "s", Paths: absentFiles}, proto.TooLarge},
		{&proto.CheckRequest{Session: "s", Paths: []string{"**/*.go"}}, ""},
		{&proto.CheckRequest{Session: "crowd", Paths: []string{"**/*.go"}}, ""},
		{&proto.CheckRequest{Session: "crowd", Paths: []string{"."}}, ""},
		{&proto.ClaimRequest{Session: "s", Paths: []string{"**/*.go"}}, proto.ClaimConflict},
		{&proto.StateRequest{Path: "**/*.go"}, ""},
		{&proto.StateRequest{Path: "**/none.go"}, ""},
		{&proto.CheckRequest{Session: "s", Paths: []string{"**/testdata"}}, ""},
		{&proto.ClaimRequest{Session: "s", Paths: fewPatterns}, ""},
		{&proto.ClaimRequest{Session: "s", Paths: plain}, ""},
	} {
		r.pass(time.Second)
		if reply := r.ask(c.req); codeOf(reply) != c.want {
			t.Errorf("%.90s is answered %v, want %q", fmt.Sprint(c.req), reply.Err, c.want)
		}
	}

	// Requests that are each within the limit share it, and plain ones need no share.
	r.pass(time.Second)
	var batch []proto.Request
	for range 128 {
		batch = append(batch, &proto.CheckRequest{Session: "s", Paths: []string{"**/testdata"}})
	}
	first := r.asked + 1
	if reply := r.ask(append(batch, &proto.CheckRequest{Session: "t", Paths: plain})...); reply.Err != nil {
		t.Errorf("plain paths after costly requests: %v", reply.Err)
	}
	if got, later := codeOf(r.replies[first]), codeOf(r.replies[first+8]); got != "" || later != proto.Overloaded {
		t.Errorf("of a batch, the first is answered %q and the ninth %q; want a reply, and overloaded", got, later)
	}
	r.pass(time.Second)
	if reply := r.ask(batch[0]); reply.Err != nil {
		t.Errorf("asked again a second later: %v", reply.Err)
	}
}

func TestAWaiterThatHasBecomeTooCostlyIsWithdrawn(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1<<30)
	gate := r.granted(&proto.ClaimRequest{Session: "gate", Paths: []string{"none0.go"}})
	r.ask(&proto.ClaimRequest{Session: "s", Paths: absentFiles, Wait: proto.Duration(time.Minute)})
	waiter := r.asked
	r.crowd(5000, 100)
	if got := codeOf(r.replies[waiter]); got != "unanswered" {
		t.Fatalf("the waiter is answered %q before its turn", got)
	}
	r.granted(&proto.ReleaseRequest{Claim: gate.ID})
	if reply := r.replies[waiter]; codeOf(reply) != proto.TooLarge || !strings.Contains(reply.Err.Message, "withdrawn") {
		t.Fatalf("the waiter is answered %v, want too_large", reply.Err)
	}
	r.granted(&proto.ClaimRequest{Session: "next", Paths: []string{"none1.go"}})
}

// BenchmarkCostliestRequests shows how long one request can keep the core busy.
func BenchmarkCostliestRequests(b *testing.B) {
	holding := func(paths []string) *rig {
		r := newRig(b, 1<<30)
		r.granted(&proto.ClaimRequest{Session: "other", Paths: paths, TTL: new(proto.Duration(proto.MaxTTL))})
		return r
	}
	crowd := newRig(b, 1<<30)
	crowd.crowd(100_000, 1)
	for _, c := range []struct {
		name  string
		rig   *rig
		paths []string
	}{
		{"patterns against deep paths", holding(deepPaths), deepPatterns},
		{"deep paths against patterns", holding(deepPatterns), deepPaths},
		{"patterns against long names", holding(longNames), longPatterns},
		{"long names against patterns", holding(longPatterns[:32]), longNames},
		{"64 patterns among 100,000", crowd, absentFiles},
		{"256 inner wildcards among 100,000", crowd, numbered(proto.MaxPaths, "src/*/*x%d*")},
		{"256 names among 100,000", crowd, numbered(proto.MaxPaths, "**/none%d.go")},
		{"a directory anywhere among 100,000", crowd, []string{"**/testdata"}},
		{"4 patterns among 100,000", crowd, fewPatterns},
		{"256 plain paths among 100,000", crowd, numbered(proto.MaxPaths, "src/pkg%d/new.go")},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				c.rig.now += 400 * time.Millisecond
				if granted, ok := c.rig.ask(&proto.ClaimRequest{Session: "s", Paths: c.paths}).Body.(*proto.ClaimReply); ok {
					c.rig.ask(&proto.ReleaseRequest{Claim: granted.Claim.ID})
					b.ReportMetric(1, "granted")
				}
			}
		})
	}
}

func TestCostlyWaitersAreReviewedInTurnAndWithinTheLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1<<30)
	gate := r.granted(&proto.ClaimRequest{Session: "gate", Paths: []string{"none0.go"}})
	var waiters []RequestID
	for i := range 3 {
		r.pass(time.Second)
		r.ask(&proto.ClaimRequest{Session: fmt.Sprint("s", i), Paths: absentFiles, Mode: proto.Shared, Wait: proto.Duration(time.Minute)})
		waiters = append(waiters, r.asked)
	}
	r.crowd(5000, 100)
	r.granted(&proto.ReleaseRequest{Claim: gate.ID})
	if first, last := codeOf(r.replies[waiters[0]]), codeOf(r.replies[waiters[2]]); first != proto.TooLarge || last != "unanswered" {
		t.Fatalf("at once, the first waiter is answered %q and the last %q; want only the first", first, last)
	}
	if r.pass(time.Second); codeOf(r.replies[waiters[2]]) != proto.TooLarge {
		t.Fatalf("the last waiter is answered %q", codeOf(r.replies[waiters[2]]))
	}
}

func TestAPeersCostlyClaimIsComparedWithinTheLimit(t *testing.T) {
	t.Parallel()
	r := linkedRig(t)
	r.granted(&proto.ClaimRequest{Session: "s", Paths: deepPaths, Require: proto.RequireLocal})
	const stamp = proto.Stamp(dawn) + 100
	r.step(Received{peerLink, runOf(sealAsPeer(proto.Entry{Events: proto.List[proto.Event]{
		{Kind: proto.ClaimAcquired, Stamp: stamp, At: dawn, ID: "c-1", TTL: time.Hour, Terms: &proto.Terms{Session: "s", Paths: deepPatterns, Mode: proto.Exclusive}},
		{Kind: proto.ClaimHeld, Stamp: stamp + 1, At: dawn, ID: "c-1", Seen: 1},
	}}))})
	if findings := fmt.Sprint(replyTo[*proto.DoctorReply](r, &proto.DoctorRequest{}).Findings); !strings.Contains(findings, "claim c-1 was too costly") {
		t.Errorf("doctor finds %s", findings)
	}
}
