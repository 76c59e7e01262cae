//go:build unix

package unlanded

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

func TestAShellsEditsAreReportedUnasked(t *testing.T) {
	t.Parallel()
	a := newWorld(t, "echo 'build/' > .gitignore; git add .; git commit -qm ignore; mkdir empty build").start("a")
	for _, step := range [][2]string{
		{"edit lib/h 1; echo x > build/out", "lib/h"},
		{"mkdir -p new/deep; echo x > new/deep/n; echo x > empty/e", "empty/e lib/h new/deep/n"},
		{"mv new moved; rm empty/e f", "f lib/h moved/deep/n"},
		{"echo x > moved/deep/m; git checkout -q f lib", "moved/deep/m moved/deep/n"},
		{"rm -r moved; : > .gitignore", ".gitignore build/out"},
		{"echo x > build/more", ".gitignore build/more build/out"},
	} {
		a.sh("a", step[0])
		a.awaitReported("main: " + strings.ReplaceAll(step[1], " ", " uncommitted, ") + " uncommitted")
	}
}

func TestEditsAreReportedWhereNothingCanBeWatched(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "edit g 1")
	a := w.startWith("a", func(c *Clone) { c.watcher.close(); c.watcher = &watcher{failure: fmt.Errorf("no watches")} })
	a.wantReported("main: g uncommitted")
	w.sh("a", "edit f 1")
	a.awaitReported("main: f uncommitted, g uncommitted")
}

func TestACommitEndsItsEditsAtOnce(t *testing.T) {
	t.Parallel()
	a := newWorld(t, twoWorktrees+"cd ../one; edit f 3; edit g 3").start("a")
	a.wantLacks("two", "f uncommitted one, g uncommitted one")
	a.sh("one", "git commit -qm part f")
	a.wantLacks("two", "f committed one, g uncommitted one")
}

func TestAnIdleCloneWritesNothingAndIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	// The dates make git want to refresh its index, and the branches need a trial merge.
	w := newWorld(t, twoWorktrees+"save g 1; cd ../one; save f 3; cd ../two; save f 15; edit g 1; rm lib/h; touch -t 202001010000 ../*/f")
	files := func() string {
		return w.sh(".", "find . -type f ! -path '*/meshd-*' -exec cksum {} + | sort")
	}
	before := files()
	a := w.start("a")
	a.wantReported("one: f committed; two: f committed, g uncommitted, lib/h uncommitted")
	if list, err := a.List(t.Context(), &proto.WorkRequest{Limit: 9}); err != nil || list.Work[0].Overlaps[0].Merge != proto.MergesCleanly {
		t.Fatal(list, err)
	}
	a.stop()
	writes := w.writes
	w.sh("two", "touch g")
	a = w.start("a")
	a.wantLacks("a", "f committed one, f committed two, g uncommitted two, lib/h uncommitted two")
	if a.stop(); w.writes != writes {
		t.Errorf("a restart wrote %d times", w.writes-writes)
	}
	if after := files(); after != before {
		t.Errorf("the files were\n%s\nand are\n%s", before, after)
	}
}

func TestReportingCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	w := newWorld(t, secondClone+"save g 1; git switch -qc one; save f 3; cd ../b; git switch -qc two; save lib/h 1")
	a, b := w.start("a"), w.start("b")
	b.wantLacks("b", "f committed one, g trunk main")
	w.sh("a", "git config meshd.report off")
	a.wantReported("")
	b.wantLacks("b", "")
	a.wantLacks("a", "lib/h committed two")
	a.wantNote("a", "is not reported")
}

func TestOddCheckoutsGiveLessDetailAndSaySo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, clone, asker, lacks, note string }{
		"unborn":   {"git init -q --template= ../b; cd ../b; echo x > n", "b", "b", "f committed one", "no commit yet"},
		"shallow":  {"save g 1; save g 2; git clone -q --template= --depth 1 file://$PWD ../b", "b", "b", "f committed one", "shallow"},
		"partial":  {"git config uploadpack.allowFilter true; save g 1; git clone -q --template= --filter=blob:none file://$PWD ../b", "b", "b", "f committed one", ""},
		"sparse":   {"cd ../two; git sparse-checkout set --no-cone /g", "a", "two", "f committed one", "sparse"},
		"detached": {"cd ../one; git switch -q --detach; git branch -qD one; cd ../two; git switch -q --detach", "a", "two", "f committed HEAD", "detached"},
		"rebasing": {"save f 3; cd ../one; git rebase -q main || true", "a", "two", "f trunk main, f committed one", "a rebase is under way"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, twoWorktrees+"cd ../one; save f 3; cd ../a; "+c.script)
			m := w.start("a")
			if c.clone != "a" {
				m = w.start(c.clone)
			}
			m.wantLacks(c.asker, c.lacks)
			m.wantNote(c.asker, c.note)
		})
	}
}

func TestWithoutGitTheReportsAreShownUnverified(t *testing.T) {
	w := newWorld(t, secondClone+"git switch -qc one; save f 3")
	w.start("a").stop()
	t.Setenv("PATH", t.TempDir())
	home, _ := checkout.Find(filepath.Join(w.dir, "b"))
	b := &machine{world: w}
	b.Clone = New(home, "b", b)
	defer b.watcher.close()
	if !b.only("b", "f").Unverified {
		t.Error("the change is shown as verified")
	}
	b.wantNote("b", `"git": executable file not found`)
	if list, err := b.List(t.Context(), &proto.WorkRequest{Limit: 9}); err != nil || len(list.Work) != 1 || len(list.Notes) != 1 {
		t.Errorf("the list is %+v: %v", list, err)
	}
}

func TestAPeersTextReachesGitOnlyAsAPath(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "save g 1")
	option := "--output=" + filepath.Join(w.dir, "written")
	work := &proto.Work{ID: "x", Session: "s", Branch: "--upload-pack=x", Base: option, Head: option, Pushed: true, At: 1 << 62}
	for _, path := range []string{"", "../out", "/abs", "a\x00b", ":(glob)*", "g"} {
		work.Changes = append(work.Changes, &proto.Change{Path: path, State: proto.Committed, Commit: option, To: proto.Version{Mode: modeFile, Blob: option}})
	}
	w.reports = []Report{{Work: work, Runtime: "z"}}
	a := w.start("a")
	a.wantLacks("a", ":(glob)* committed --upload-pack=x, g committed --upload-pack=x")
	if u := a.only("a", "g"); u.Command != nil || u.Commit != "" || !u.At.IsZero() || exists(w.dir, "written") {
		t.Errorf("the change is shown as %+v", u)
	}
}

func TestALargeChangeIsReportedByItsDirectory(t *testing.T) {
	t.Parallel()
	w := newWorld(t, secondClone+twoWorktrees+fmt.Sprintf(
		"cd ../one; mkdir -p lib/gen; (cd lib/gen; seq %d | xargs touch); edit f 1; edit lib/h 1; git add .; git commit -qm many", proto.MaxWorkChanges))
	a := w.start("a")
	a.wantReported("one: f committed, lib/gen/ committed, lib/h committed")
	a.wantLacks("two", "lib/gen/7 committed one", "lib/gen/7", "lib/gen/other") // its own clone knows each file
	w.start("b").wantLacks("b", "lib/gen/ committed one", "lib/gen/7", "g")
}

func TestRollingUpKeepsEveryPathCovered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var changes []*proto.Change
		for _, path := range rapid.SliceOfDistinct(rapid.StringMatching(`([ab]-?/){0,3}[x-z]`), rapid.ID).Draw(t, "paths") {
			changes = append(changes, &proto.Change{Path: path})
		}
		slices.SortFunc(changes, byPath)
		limit := rapid.IntRange(1, 12).Draw(t, "limit")
		rolled := pathsOf(rollUp(changes, limit))
		if len(rolled) > limit || len(changes) <= limit && len(rolled) != len(changes) {
			t.Fatalf("%d paths became %q", len(changes), rolled)
		}
		for _, c := range changes {
			if !slices.ContainsFunc(append(directoriesAbove(c.Path), c.Path), func(path string) bool { return slices.Contains(rolled, path) }) {
				t.Fatalf("%q does not cover %s", rolled, c.Path)
			}
		}
	})
}
