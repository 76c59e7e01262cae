//go:build unix

package unlanded

import (
	"errors"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

const (
	// twoWorktrees gives the clone a the worktrees one and two, on branches of those names.
	twoWorktrees = "git worktree add -q ../one; git worktree add -q ../two\n"
	// secondClone gives a a remote, and clones that as b.
	secondClone = "git clone -q --bare --template= . ../hub; git remote add origin ../hub; git fetch -q; git clone -q --template= ../hub ../b\n"
)

// Before each way of landing the trunk changes the same file, and afterwards the very same
// lines, so that neither a version nor the last state shows that the work is there.
var landings = map[string]string{
	"merge":       "git merge -q one",
	"squash":      "git merge -q --squash one; git commit -qm squashed",
	"rebase":      "git checkout -q --detach one; git rebase -q main; git checkout -q -B main",
	"cherry-pick": "git cherry-pick main..one",
}

func TestAReportEndsWhenItsWorkLands(t *testing.T) {
	t.Parallel()
	for way, land := range landings {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			a := newWorld(t, twoWorktrees+"cd ../one; save f 3; save f 4; cd ../a; save f 15").start("a")
			a.wantReported("one: f committed")
			a.wantLacks("two", "f trunk main, f committed one")

			a.sh("a", land+"; save f 3 again")
			a.wantLacks("two", "f trunk main")
			a.wantReported("")
			a.follow("two", "f", "git merge main")
		})
	}
}

func TestWorkThatLandsWhileItsReporterIsAwayIsNotMentioned(t *testing.T) {
	t.Parallel()
	for way, land := range landings {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, secondClone+"git worktree add -q ../one; cd ../one; save f 3; save f 4")
			w.start("a").stop()
			b := w.start("b")
			if u := b.only("b", "f"); u.State != proto.Committed || u.Session != "a/"+w.session("one") || u.Command != nil {
				t.Fatalf("an unpushed commit is shown as %+v", u)
			}
			// Unless it is merged, b never gets the branch's commits or blobs.
			w.sh("a", "save f 15; "+land+"; save f 3 again; git push -q origin main")
			b.wantLacks("b", "f committed one")
			w.sh("b", "git fetch -q")
			b.wantLacks("b", "f trunk origin/main")
			b.follow("b", "f", "git merge origin/main")
			if list, _ := b.List(t.Context(), &proto.WorkRequest{Limit: 10}); len(list.Work) > 0 {
				t.Fatalf("the work is still listed: %+v", list.Work)
			}
		})
	}
}

func TestOnlyThePartOfABranchThatHasLandedEnds(t *testing.T) {
	t.Parallel()
	a := newWorld(t, twoWorktrees+"cd ../one; save f 3; save g 3; save g 9").start("a")
	a.sh("a", "git cherry-pick one~2 one~1")
	a.wantReported("one: g committed")
	// The same words at another place are another change.
	a.sh("a", "save g 12 one")
	a.wantReported("one: g committed")
	a.sh("a", "git cherry-pick one")
	a.wantReported("")
}

func TestAReportEndsWhenItsWorkIsGivenUp(t *testing.T) {
	t.Parallel()
	a := newWorld(t, twoWorktrees).start("a")
	for _, giveUp := range []string{"git revert --no-edit HEAD", "git reset -q --hard main", "git checkout -q --detach main; git branch -qD one"} {
		a.sh("one", "save f 3")
		a.wantLacks("two", "f committed one")
		a.sh("one", giveUp)
		a.wantLacks("two", "")
	}
	a.sh("two", "edit g 1")
	a.awaitReported("two: g uncommitted")
	a.sh("two", "git checkout g")
	a.awaitReported("")
}

func TestABranchOutlivesItsWorktree(t *testing.T) {
	t.Parallel()
	w := newWorld(t, twoWorktrees+`cd ../one; save f 3; cd ../two; GIT_COMMITTER_DATE="$(($(date +%s) - 15*24*3600)) +0000" save g 3`)
	a, session := w.start("a"), "a/"+w.session("one")
	a.wantLacks("a", "f committed one, g committed two")
	w.sh("a", "git worktree remove ../one; git worktree remove ../two")
	a.wantReported("one: f committed") // the other has been idle for too long

	restart := func() { a.stop(); a = w.start("a") }
	if restart(); a.only("a", "f").Session != session {
		t.Errorf("the branch is now %s's, want %s", a.only("a", "f").Session, session)
	}
	if _, err := a.Drop(t.Context(), &proto.WorkDropRequest{Name: "onw"}); !errors.Is(err, proto.NotFound) {
		t.Errorf("dropping a mistyped branch: %v", err)
	}
	if _, err := a.Drop(t.Context(), &proto.WorkDropRequest{Name: "one"}); err != nil {
		t.Fatal(err)
	}
	restart()
	a.wantLacks("a", "")
	w.sh("a", "git switch -q one; save f 9; git switch -q main")
	a.wantLacks("a", "f committed one")
}

func TestAnIdleBranchOfAnAbsentRuntimeEndsToo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, secondClone+"git switch -qc one; save f 3; git switch -q main")
	w.start("a").stop()
	b := w.start("b")
	b.wantLacks("b", "f committed one")
	if _, err := b.Drop(t.Context(), &proto.WorkDropRequest{Name: "one"}); !errors.Is(err, proto.NotOwn) {
		t.Errorf("dropping another runtime's work: %v", err)
	}
	b.stop()
	w.reports[0].At = w.reports[0].At.Add(-idleAfter)
	b.wantLacks("b", "")
}

func TestRenamesDeletionsAndModesAreChanges(t *testing.T) {
	t.Parallel()
	a := newWorld(t, twoWorktrees+"cd ../one; git mv f 'new \"name\"'; git rm -q g; chmod +x lib/h; git commit -qam moved").start("a")
	a.wantLacks("two", `f committed one, g committed one, lib/h committed one, new "name" committed one`)
	a.wantLacks("two", "lib/h committed one", "LIB", "other", "*.go")
	if !a.only("two", "f").Deleted || a.only("two", "new*").Deleted {
		t.Error("the old name is not shown as deleted, or the new one is")
	}
	a.sh("a", "git merge -q --squash one; git commit -qm squashed")
	a.wantReported("")
	if u := a.only("two", "g"); u.State != proto.OnTrunk || !u.Deleted || u.Author != "test" || u.Session != "a/"+a.session("one") {
		t.Errorf("the deletion on the trunk is shown as %+v", u)
	}
}

func TestWhatACheckoutHasIsNotMentioned(t *testing.T) {
	t.Parallel()
	a := newWorld(t, twoWorktrees+"cd ../one; save f 3").start("a")
	a.wantLacks("one", "")
	for _, route := range []string{
		"git merge -q one; save f 3", "save f 15; git cherry-pick one; save f 3", "git checkout -q one f",
		"save f 15; git cherry-pick -n one; edit f 9", "save f 15; git merge -q --no-commit one; edit f 3",
	} {
		a.sh("two", "git reset -q --hard main")
		a.wantLacks("two", "f committed one")
		a.sh("two", route)
		a.wantLacks("two", "")
	}
	// A commit that goes back to an earlier version is news to those who have both.
	a.sh("one", "save f 9; git -C ../two reset -q --hard one; git revert --no-edit HEAD")
	a.wantLacks("two", "f committed one")
}

func TestTwoMachinesKnowEachOthersUnpushedCommits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, secondClone+"save f 3; cd ../b; git switch -qc topic; save g 3")
	a, b := w.start("a"), w.start("b")
	if u := b.only("b", "f"); u.State != proto.OnTrunk || u.Command != nil || u.Session != "a/"+w.session("a") {
		t.Fatalf("an unpushed commit on the trunk is shown as %+v", u)
	}
	a.wantLacks("a", "g committed topic")

	w.sh("a", "git push -q origin main")
	w.sh("b", "git push -q origin topic")
	a.flush()
	b.flush()
	b.follow("b", "f", "git pull --no-rebase origin main")
	b.stop()
	a.follow("a", "g", "git pull --no-rebase origin topic")
}

func TestTheTrunkIsTheConfiguredBranchOrTheRemotesDefault(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "git switch -qc develop; save f 3; "+secondClone+"cd ../b; git branch -q main origin/main; git worktree add -q ../old main")
	b := w.start("b")
	b.wantLacks("old", "f trunk develop")
	for _, trunk := range []string{"main", "origin/main", "refs/heads/main"} {
		w.sh("b", "git config meshd.trunk "+trunk)
		b.wantLacks("old", "f committed develop")
	}
	w.sh("b", "git config meshd.trunk mian")
	b.wantLacks("old", "f trunk develop")
	b.wantNote("old", `"mian", which is no branch`)

	w.sh("b", "git config --unset meshd.trunk; git remote remove origin; git branch -m main master")
	b.wantLacks("old", "f committed develop")
	w.sh("b", "git branch -m master other")
	b.wantNote("old", "no trunk")
}

func TestOverlapsAreListedWithAVerdictAndToldOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo 'g -meshd-stale' > .gitattributes; git add .; git commit -qm exempt; "+twoWorktrees+
		"cd ../one; save f 3; save g 3; git worktree add -q ../stacked; cd ../stacked; save f 3; cd ../two; save g 3")
	a := w.start("a")
	overlaps := func(want string) {
		t.Helper()
		var list []string
		for req := (proto.WorkRequest{Limit: 1}); ; {
			page, err := a.List(t.Context(), &req)
			if err != nil || len(page.Notes) > 0 {
				t.Fatal(err, page)
			}
			for _, o := range page.Work[0].Overlaps {
				list = append(list, page.Work[0].Branch+" "+o.Branch+" "+strings.Join(o.Paths, " ")+" "+string(o.Merge))
			}
			if req.Cursor = page.Next; page.Next == "" {
				break
			}
		}
		if got := strings.Join(list, ", "); got != want {
			t.Fatalf("the overlaps are %q, want %q", got, want)
		}
	}
	overlaps("") // one branch builds on the other, and g is exempt
	a.wantLacks("a", "", "g")

	w.sh("a", "git worktree remove ../stacked; git branch -qD stacked; cd ../two; git reset -q --hard main; save f 15")
	overlaps("one two f merges cleanly, two one f merges cleanly")
	a.flush()
	w.sh("two", "edit f 3")
	a.awaitReported("one: f committed, g committed; two: f committed, f uncommitted")
	overlaps("one two f , two one f ")
	w.sh("two", "git commit -qam clash")
	overlaps("one two f will conflict, two one f will conflict")

	a.stop()
	w.start("a").stop()
	if n := w.notices; len(n) != 2 || n[0].To.Session != w.session("one") || n[0].Notice.Rival != "a/"+w.session("two") || n[1].To.Session != w.session("two") {
		t.Errorf("the notices are %+v, want one for each of the two", n)
	}
}

func TestARevertOnAnotherMachinesTrunkIsKnown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "git worktree add -q ../old; save f 3; seq 5 > new; git add new; git commit -qm add; "+secondClone+
		"cd ../b; git worktree add -q --detach ../older HEAD~2; cd ../a; git revert HEAD~; git rm -q new; git commit -qm remove")
	a, b := w.start("a"), w.start("b")
	b.wantLacks("b", "f trunk main, new trunk main")
	a.wantLacks("old", "")

	w.sh("a", "git push -q origin main")
	a.flush()
	b.follow("b", "f", "git pull --no-rebase origin main")
	b.wantLacks("b", "")
	b.wantLacks("older", "")
}

func TestATagWithABranchsNameDoesNotSpoilTheCommand(t *testing.T) {
	t.Parallel()
	w := newWorld(t, twoWorktrees+"git tag one main; git tag main; cd ../one; save f 3; cd ../a; save g 3")
	a := w.start("a")
	a.follow("two", "f", "git merge refs/heads/one")
	a.follow("two", "g", "git merge refs/heads/main")
}
