package test

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

var pin = flag.String("pin", "", "write a data directory with this release to testdata/`NAME`, for later releases to open")

// pinnedView is what clients read from a pinned directory when it was written.
type pinnedView struct {
	Written time.Time        `json:"written"`
	Mesh    string           `json:"mesh"`
	Members []pinnedMember   `json:"members"`
	Claims  []proto.Claim    `json:"claims"`
	Pending []proto.Message  `json:"pending"`
	Sent    []proto.Message  `json:"sent"`
	Events  []proto.LogEvent `json:"events"`
	Ended   []proto.Claim    `json:"ended"`
}

type pinnedMember struct {
	Name     string `json:"name"`
	Epoch    uint64 `json:"epoch"`
	Departed bool   `json:"departed"`
}

func viewOf(s *harness.Sidecar, ended []proto.Claim) (view pinnedView) {
	state := s.State()
	view.Mesh, view.Claims, view.Events = state.Mesh, state.Claims, s.Events("")
	view.Pending, view.Sent = owedTo(s, "reader"), unacknowledged(s)
	for _, r := range state.Runtimes {
		view.Members = append(view.Members, pinnedMember{r.Name, r.Epoch, r.State == proto.StateLeft || r.State == proto.StateForgotten})
	}
	for _, claim := range ended {
		view.Ended = append(view.Ended, s.Get(claim.ID))
	}
	return view
}

// writePinned stores the directory of an inviter whose members advertise
// nothing, so that a sidecar which opens it has nowhere to dial.
func writePinned(t *testing.T, dir string) {
	t.Helper()
	alpha := harness.Start(t, "alpha")
	beta, job := harness.New(t, "beta"), harness.New(t, "job", "--ephemeral")
	beta.PeerListen, job.PeerListen = "", ""
	harness.Connect(t, harness.Star, alpha, beta, job)
	job.Claim("build", "dist")
	job.Stop()
	// Only the roster remembers a runtime whose replica was dropped.
	alpha.Restart("--retain-age", "1ms", "--checkpoint-events", "10")
	harness.Eventually(t, "the job's replica is dropped", func() error { return dropped(alpha, "job") })

	harness.WaitLevel(t, alpha, beta)
	alpha.Do(&proto.RestrictRequest{})

	var ended []proto.Claim
	write := func(when string) {
		harness.WaitLevel(t, alpha, beta)
		granted(alpha, &proto.ClaimRequest{Session: "s1", Paths: []string{when + "/src", when + "/*.md"}, Note: "naïve ✓", RequestID: when})
		granted(beta, &proto.ClaimRequest{Session: "s2", Paths: []string{when + "/docs"}, Mode: proto.Shared})
		ended = append(ended, alpha.Release(alpha.Claim("s1", when+"/done").Claim.ID).Claim)
		mail(alpha, "beta/reader", "sent "+when+" the checkpoint")
		alpha.Do(&proto.AckRequest{Session: "reader", IDs: mail(beta, "alpha/reader", "read", "owed "+when+" the checkpoint")[:1]})
		harness.WaitLevel(t, alpha, beta)
	}
	openAs(alpha, "reader", proto.ManualFlush)
	write("before")
	trimAway(t, alpha)
	alpha.Restart("--retain-age", "none", "--checkpoint-events", "none")
	write("after")
	// The journal ends in an early grant's acquisition, and each start adds the same grant.
	alpha.KillAfterEarlyGrant("early")
	stored := harness.Files(t, alpha.Dir)
	beta.Kill()
	alpha.Start()
	view := viewOf(alpha, ended)
	view.Written = time.Now().UTC()
	acquired := view.Events[slices.IndexFunc(view.Events, func(e proto.LogEvent) bool { return e.Session == "early" })]
	view.Events = slices.DeleteFunc(view.Events, func(e proto.LogEvent) bool { return ownSeq(e) > acquired.Seq })

	expected, err := json.MarshalIndent(view, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"view.json": string(expected) + "\n"}
	for path, data := range stored {
		if filepath.Ext(path) != ".lock" && !slices.Contains([]string{"endpoint.json", "pid", ".gitignore"}, path) {
			files["data/"+path] = data
		}
	}
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	for path, data := range files {
		path = filepath.Join(dir, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(data), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// A release that changes what is on disk pins one more directory, with
//
//	go test ./test -run PinnedDirector -pin v4
//
// and leaves the earlier ones as they are.
func TestPinnedDirectoriesOpenWholeAtAnyDate(t *testing.T) {
	t.Parallel()
	if *pin != "" {
		writePinned(t, filepath.Join("testdata", filepath.Base(*pin)))
	}
	views, _ := filepath.Glob(filepath.Join("testdata", "*", "view.json"))
	if len(views) == 0 {
		t.Fatal("no directory is pinned")
	}
	const decade = 10 * 365 * 24 * time.Hour
	for _, path := range views {
		for when, later := range map[string]time.Duration{"that day": 0, "a decade earlier": -decade, "a decade later": decade} {
			t.Run(filepath.Base(filepath.Dir(path))+" "+when, func(t *testing.T) {
				t.Parallel()
				openPinned(t, filepath.Dir(path), later)
			})
		}
	}
}

func openPinned(t *testing.T, dir string, later time.Duration) {
	t.Helper()
	var want pinnedView
	if err := json.Unmarshal([]byte(harness.Files(t, dir)["view.json"]), &want); err != nil {
		t.Fatal(err)
	}
	want.Events = standingAlone(want.Events, slices.Concat(want.Claims, want.Ended)...)
	// The age of history is read from the real clock.
	alpha := harness.New(t, "alpha", "--retain-age", "36500d")
	alpha.Restore(filepath.Join(dir, "data"))
	alpha.ShiftClock(time.Until(want.Written) + later)
	alpha.Start()
	if later > 0 {
		for _, claim := range want.Claims {
			if claim.Runtime == "alpha" {
				wantReads(t, claim.ID, proto.Released, proto.ReasonExpired, alpha)
			}
		}
		want.Claims = slices.DeleteFunc(want.Claims, func(c proto.Claim) bool { return c.Runtime == "alpha" })
		for i, claim := range want.Claims {
			alpha.WaitClaim(claim.ID, proto.Lapsed)
			want.Claims[i].State = proto.Lapsed
		}
	}
	got := viewOf(alpha, want.Ended)
	got.Written = want.Written
	// This start has added to the own journal.
	last := slices.MaxFunc(want.Events, func(a, b proto.LogEvent) int { return cmp.Compare(ownSeq(a), ownSeq(b)) })
	got.Events = slices.DeleteFunc(got.Events, func(e proto.LogEvent) bool { return ownSeq(e) > last.Seq })
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("the directory reads as\n%+v\nand was written as\n%+v", got, want)
	}
	if finds(alpha, proto.FindingHistoryDamaged) || finds(alpha, proto.FindingNewerFormat) {
		t.Fatalf("doctor finds %+v", alpha.Doctor().Findings)
	}
	// Setting the mode that a session already has writes nothing.
	wantNothingWritten(t, alpha, func() { openAs(alpha, "reader", proto.ManualFlush) })

	// Its key and its secret still work, and a newcomer verifies both journals.
	newcomer := harness.New(t, "newcomer")
	newcomer.ShiftClock(time.Until(want.Written) + later)
	harness.Connect(t, harness.Line, alpha, newcomer)
	if got, want := newcomer.Runtime("beta").Seq, alpha.Runtime("beta").Seq; got != want {
		t.Fatalf("the newcomer has %d entries of the replica, want %d", got, want)
	}
}

func ownSeq(e proto.LogEvent) uint64 {
	if e.Runtime != "alpha" {
		return 0
	}
	return e.Seq
}
