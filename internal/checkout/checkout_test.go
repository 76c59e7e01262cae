//go:build unix

package checkout

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

// sandbox is a directory with a repository, app, in which tests run real git.
type sandbox struct {
	*testing.T
	dir string
}

func newSandbox(t *testing.T, script string) sandbox {
	t.Helper()
	s := sandbox{t, RealPath(t.TempDir())}
	s.sh(`git init -q -b main app; mkdir app/src; touch app/src/a.go; git -C app add .; git -C app commit -qm first`)
	s.sh(script)
	return s
}

func (s sandbox) sh(script string) {
	s.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = s.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@t", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@t"}
	if out, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (s sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s sandbox) find(name string) *Checkout {
	s.Helper()
	c, ok := Find(s.path(name))
	if !ok {
		s.Fatalf("%s is in no checkout", name)
	}
	return c
}

// agree checks that a hook and a command take file alike, and that Scopes does not warn.
func (s sandbox) agree(from, file, root, name, data, branch string) {
	s.Helper()
	f, ok := Locate(s.path(from), file)
	if !ok {
		s.Fatalf("%s is in no checkout", file)
	}
	got, want := []string{f.Root, f.Name, f.DataDir(), f.Branch()}, []string{s.path(root), name, s.path(data), branch}
	if !slices.Equal(got, want) {
		s.Errorf("the hook has %q, want %q", got, want)
	}
	if scopes, warnings, err := Scopes(s.path(from), []string{file}); !slices.Equal(scopes, []string{name}) || len(warnings) > 0 {
		s.Errorf("the command has %q, %q, %v; want %q", scopes, warnings, err, name)
	}
	if dir, _ := DataDir(s.path(from)); dir != f.DataDir() || Session(s.path(from)) != f.Session() {
		s.Errorf("the command has %s and %s, and the hook %s and %s", dir, Session(s.path(from)), f.DataDir(), f.Session())
	}
}

func TestEveryShapeOfCheckout(t *testing.T) {
	const submodule = `git clone -q app lib; git -C app submodule -q add ../lib vendor/lib; git -C app commit -qm lib; `
	for shape, c := range map[string]struct{ script, from, file, root, name, data, branch string }{
		"a clone":           {``, "app/src", "new/b.go", "app", "src/new/b.go", "app/.git/meshd", "main"},
		"a stray .git":      {`mkdir app/src/.git`, "app/src", "a.go", "app", "src/a.go", "app/.git/meshd", "main"},
		"a link to a clone": {`ln -s app/src link`, "link", "a.go", "app", "src/a.go", "app/.git/meshd", "main"},
		"a linked worktree": {`git -C app worktree add -qb fix/x ../wt`, "wt", "src/a.go", "wt", "src/a.go", "app/.git/meshd", "fix/x"},
		"a nested worktree": {`git -C app worktree add -q --detach .claude/wt`, "app/.claude/wt", "src/a.go", "app/.claude/wt", "src/a.go", "app/.git/meshd", ""},
		"relative worktree paths": {`git -C app worktree add -q ../wt; printf 'gitdir: ../app/.git/worktrees/wt\r\n' >wt/.git; echo ../../../../wt/.git >app/.git/worktrees/wt/gitdir`,
			"wt/src", "a.go", "wt", "src/a.go", "app/.git/meshd", "wt"},
		"a bare repository": {`git clone -q --bare app bare.git; git -C bare.git worktree add -q ../wt`, "wt", "src/a.go", "wt", "src/a.go", "bare.git/meshd", "wt"},
		"a bare repository beside its worktrees": {`git clone -q --bare app p/.bare; echo 'gitdir: ./.bare' >p/.git; git -C p worktree add -q main`,
			"p/main", "src/a.go", "p/main", "src/a.go", "p/.bare/meshd", "main"},
		"a separate git directory": {`git clone -q --separate-git-dir store app wt`, "wt", "src/a.go", "wt", "src/a.go", "store/meshd", "main"},
		"a linked git directory":   {`mv app/.git store; ln -s ../store app/.git`, "app", "src/a.go", "app", "src/a.go", "store/meshd", "main"},
		"core.worktree":            {`git -C app config core.worktree ../src`, "app/src", "a.go", "app/src", "a.go", "app/.git/meshd", "main"},
		"a submodule from outside": {submodule, "app", "vendor/lib/src/a.go", "app", "vendor/lib/src/a.go", "app/.git/meshd", "main"},
		"a submodule from inside":  {submodule, "app/vendor/lib", "src/a.go", "app", "vendor/lib/src/a.go", "app/.git/meshd", "main"},
		"a submodule in a submodule": {submodule + `git -C app/vendor/lib submodule -q add "$PWD/lib" deep`,
			"app/vendor/lib/deep", "a", "app", "vendor/lib/deep/a", "app/.git/meshd", "main"},
		"a submodule with its own .git": {`git clone -q app app/lib; git -C app submodule -q add ./lib lib`, "app/lib", "a", "app", "lib/a", "app/.git/meshd", "main"},
		"a submodule in a linked worktree": {submodule + `git -C app worktree add -q ../wt; git -C wt submodule -q update --init`,
			"wt/vendor/lib", "src/a.go", "wt", "vendor/lib/src/a.go", "app/.git/meshd", "wt"},
		"a submodule with its own sidecar": {submodule + `mkdir -p app/.git/modules/vendor/lib/meshd/journal/1`,
			"app/vendor/lib", "src/a.go", "app/vendor/lib", "src/a.go", "app/.git/modules/vendor/lib/meshd", "main"},
		"an unrelated clone inside": {`git clone -q app app/other`, "app/other", "a", "app/other", "a", "app/other/.git/meshd", "main"},
		"a rebase that has stopped": {`cd app; git rebase -q --root --exec false >/dev/null 2>&1 || true`, "app", "a", "app", "a", "app/.git/meshd", "main"},
	} {
		t.Run(shape, func(t *testing.T) {
			t.Parallel()
			newSandbox(t, c.script).agree(c.from, c.file, c.root, c.name, c.data, c.branch)
		})
	}
}

func TestAReftableRepositoryHasABranch(t *testing.T) {
	t.Parallel()
	if exec.Command("git", "init", "--ref-format=reftable", t.TempDir()).Run() != nil {
		t.Skip("this git is older than 2.45, and has no reftables")
	}
	s := newSandbox(t, `git clone -q --ref-format=reftable app table; git -C table worktree add -q --relative-paths ../wt 2>/dev/null || git -C table worktree add -q ../wt`)
	s.agree("table", "a", "table", "a", "table/.git/meshd", "main")
	s.agree("wt", "a", "wt", "a", "table/.git/meshd", "wt")
}

func TestTheEnvironmentOfAGitHook(t *testing.T) {
	s := newSandbox(t, `git -C app worktree add -q ../wt; git clone -q --bare app dots.git; mkdir -p home/sub
		git clone -q app far; mv far/.git far.git; git --git-dir far.git config core.worktree "$PWD/far"`)
	if dir, _ := DataDir(s.path("dots.git/refs")); dir != s.path("dots.git/meshd") {
		t.Errorf("in a bare repository the data directory is %s", dir)
	}

	t.Chdir(s.path("wt/src")) // a hook's script may change its directory
	t.Setenv("GIT_DIR", s.path("app/.git/worktrees/wt"))
	s.agree("wt/src", "a.go", "wt", "src/a.go", "app/.git/meshd", "wt")

	t.Chdir(s.path("far/src"))
	t.Setenv("GIT_DIR", s.path("far.git"))
	s.agree("far/src", "a.go", "far", "src/a.go", "far.git/meshd", "main")

	t.Chdir(s.path("home"))
	t.Setenv("GIT_DIR", "../dots.git")
	t.Setenv("GIT_WORK_TREE", ".")
	s.agree("home/sub", "a", "home", "sub/a", "dots.git/meshd", "main")
	s.agree("app", "a", "app", "a", "app/.git/meshd", "main")
}

func TestOutsideACheckoutTheUsersDirectoryIsUsed(t *testing.T) {
	s := newSandbox(t, `mkdir stale; echo 'gitdir: gone' >stale/.git`)
	t.Setenv("XDG_STATE_HOME", s.path("state"))
	if dir, err := DataDir(s.path("stale")); dir != s.path("state/meshd") {
		t.Errorf("got %s, %v", dir, err)
	}
}

func TestNamesInASubmoduleGoBothWays(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, `git clone -q app lib; git -C app submodule -q add ../lib vendor/lib`)
	f, _ := Locate(s.path("app"), "vendor/lib/src/a.go")
	if f.Name != "vendor/lib/src/a.go" || f.Repo != s.path("app/vendor/lib") || f.InRepo() != "src/a.go" || f.FromRepo("src/a.go") != f.Name || f.InGitDir() {
		t.Errorf("%+v is %s in %s", f, f.InRepo(), f.Repo)
	}
	if f, _ := Locate(s.path("app"), ".git/modules/vendor/lib/config"); !f.InGitDir() {
		t.Errorf("%+v is not git's own", f)
	}
}

// releasedName is the name that the first release gives the worktree at root.
func releasedName(stem, root string) string {
	return fmt.Sprintf("%s-%.3x", stem, sha256.Sum256([]byte(root)))
}

func TestAWorktreeKeepsItsSession(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, `git -C app worktree add -qb one '../my wt.v2'; ln -s 'my wt.v2' link`)
	main, linked := releasedName("app", s.path("app")), releasedName("my-wt-v2", s.path("my wt.v2"))
	is := func(dir, want string) {
		t.Helper()
		if got := Session(s.path(dir)); got != want {
			t.Errorf("%s has the session %s, want %s", dir, got, want)
		}
	}
	is("app/src", main)
	is("link/src", linked)

	s.sh(`git -C app worktree move '../my wt.v2' ../moved; git -C app worktree add -qb two '../my wt.v2'`)
	successor := Session(s.path("my wt.v2"))
	if successor == linked {
		t.Errorf("a new worktree in the old place shares the session %s", linked)
	}
	is("moved", linked)

	s.sh(`cp -R moved twin; cp -R app copy`)
	is("twin", releasedName("twin", s.path("twin")))
	is("copy", releasedName("copy", s.path("copy")))
	is("moved", linked)

	s.sh(`mv app shop; git -C shop worktree repair 2>/dev/null; git init -q app`)
	is("app", main) // another clone, with another sidecar
	is("shop", main)
	is("moved", linked)
	is("my wt.v2", successor)
}

// A disk that ignores case has several names for one directory, as a link gives on any disk.
func TestAnotherSpellingOfTheRootIsTheSameWorktree(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, `ln -s app APP 2>/dev/null || true`)
	c := s.find("app")
	if want, got := c.Session(), at(s.path("APP"), s.path("APP/.git")).Session(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestADamagedRecordIsWrittenAgain(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, `echo '{"session":"no good' >app/.git/`+identityFile)
	want := releasedName("app", s.path("app"))
	got := Session(s.path("app"))
	s.sh(`mv app moved`)
	if moved := Session(s.path("moved")); got != want || moved != want {
		t.Errorf("got %s and then %s, want %s", got, moved, want)
	}
}

func TestEveryWorktreeHasAValidSessionOfItsOwn(t *testing.T) {
	for root, stem := range map[string]string{
		"/": "worktree", "/a/日本": "worktree", "/a/--x__y--z": "x__y-z", "/a/" + strings.Repeat("x", 31) + ".y": strings.Repeat("x", 31),
	} {
		if name := nameFor(root, 0); name != releasedName(stem, root) || !proto.ValidSession(name) {
			t.Errorf("%s: %q", root, name)
		}
	}
}

func TestOnlyRemovedWorktreesAreGone(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, `cd app; for w in removed deleted reused moved renamed unplugged; do git worktree add -q ../$w; done`)
	sessions := map[string]string{}
	for _, name := range []string{"app", "removed", "deleted", "reused", "moved", "renamed", "unplugged"} {
		sessions[name] = Session(s.path(name))
	}
	c := s.find("app")
	if gone := c.Gone(); len(gone) > 0 {
		t.Fatalf("at first: %q", gone)
	}
	s.sh(`cd app; git worktree remove removed; rm -r ../deleted; git worktree move moved ../there; mv ../renamed ../here
		git worktree lock unplugged; rm -r ../unplugged; git worktree remove reused; git worktree add -q --detach ../else/reused`)
	Session(s.path("here"))
	if gone, want := c.Gone(), []string{sessions["deleted"], sessions["removed"], sessions["reused"]}; !slices.Equal(gone, want) {
		t.Errorf("got %q, want %q", gone, want)
	}
	c.Forget(sessions["deleted"])
	c.Forget(sessions["reused"])
	s.sh(`git -C app worktree add -q ../removed`)
	if name := Session(s.path("removed")); name != sessions["removed"] || len(c.Gone()) > 0 {
		t.Errorf("made again, it is %s, and %q are gone", name, c.Gone())
	}
	s.sh(`echo damaged >app/.git/worktrees/moved/` + identityFile)
	if gone := c.Gone(); len(gone) > 0 {
		t.Errorf("with a record that cannot be read: %q", gone)
	}
}

func TestACallerIsTakenOnceFromAnyWorktree(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, `git -C app worktree add -q ../wt`)
	hook, server, want := s.find("wt"), s.find("app"), Caller{Dir: s.path("wt")}
	leave := func(id string) {
		t.Helper()
		if err := hook.LeaveCaller(id, want); err != nil {
			t.Fatal(err)
		}
	}
	leave("denied")
	if err := os.Chtimes(hook.callFile("denied"), time.Time{}, time.Now().Add(-callLife-time.Minute)); err != nil {
		t.Fatal(err)
	}
	leave("toolu/01")
	leave("toolu/02")
	if got, ok := server.TakeCaller("toolu/01"); !ok || got != want {
		t.Errorf("got %+v", got)
	}
	for _, id := range []string{"toolu/01", "denied", "unknown"} {
		if got, ok := server.TakeCaller(id); ok {
			t.Errorf("%s: got %+v", id, got)
		}
	}
}
