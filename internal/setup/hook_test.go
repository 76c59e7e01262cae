//go:build unix

package setup

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/hosts"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string, mode fs.FileMode) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), mode))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestMain(m *testing.M) {
	for _, pair := range []string{
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
	} {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// listing shows all that an uninstall must put back below dir.
func listing(t *testing.T, dir string) (text string) {
	t.Helper()
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{"objects", "logs", "refs", "worktrees"}, info.Name()):
			return filepath.SkipDir
		case info.Name() == "index", info.Name() == "COMMIT_EDITMSG", strings.HasSuffix(path, ".sample"):
		case info.Mode().IsRegular():
			text += path + " " + info.Mode().String() + "\n" + read(t, path)
		default:
			text += path + " " + info.Mode().String() + "\n"
		}
		return nil
	}))
	return text
}

func shell(dir, script string) (output string, passed bool) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

func run(t *testing.T, dir, script string) {
	t.Helper()
	if out, passed := shell(dir, script); !passed {
		t.Fatalf("%s: %s", script, out)
	}
}

func newRepo(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	run(t, dir, `git init -q "it's a repo"; cd it*; git commit -q --allow-empty -m start`)
	return filepath.Join(dir, "it's a repo")
}

// commit commits a change while meshd answers with a status.
func commit(dir, meshdStatus string) (output string, passed bool) {
	return shell(dir, "echo . >>file; git add file; STATUS="+meshdStatus+" git commit -qm change")
}

func standIn(t *testing.T) CommitGuard {
	t.Helper()
	return CommitGuard{Program: hosts.Program{Path: write(t, filepath.Join(t.TempDir(), "it's $meshd"), "#!/bin/sh\necho \"$@\"\nexit $STATUS\n", 0o755)}}
}

func install(t *testing.T, root string, g CommitGuard) {
	t.Helper()
	_, err := new(Editor).InstallCommitGuard(t.Context(), root, g)
	must(t, err)
}

func checkGuard(t *testing.T, root string) error {
	t.Helper()
	r, err := openRepo(t.Context(), root)
	must(t, err)
	_, err = r.checkCommitGuard(t.Context())
	return err
}

const namedScript = "#!/bin/sh -e\necho \"ran ${0##*/}\"\n"

func TestAnExistingHookKeepsWorkingAndComesBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ prepare, after string }{
		"none":               {"", ""},
		"script":             {"cp ../script .git/hooks/pre-commit", "ran pre-commit\n"},
		"disabled":           {"cp ../script .git/hooks/pre-commit; chmod 600 .git/hooks/pre-commit", ""},
		"link":               {"ln -s ../../../script .git/hooks/pre-commit; ln -s pre-commit .git/hooks/commit-msg", "ran pre-commit\nran commit-msg\n"},
		"linked directory":   {"mkdir ../hooks; cp ../script ../hooks/pre-commit; rm -r .git/hooks; ln -s ../../hooks .git/hooks", "ran pre-commit\n"},
		"relative hooksPath": {"mkdir tools; cp ../script tools/pre-commit; git config core.hooksPath tools", "ran pre-commit\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root, g := newRepo(t), standIn(t)
			write(t, filepath.Join(root, "..", "script"), namedScript, 0o700)
			run(t, root, c.prepare)
			before := listing(t, filepath.Dir(root))
			for _, g.Strict = range []bool{true, false} {
				install(t, root, g)
			}
			must(t, checkGuard(t, root))
			if out, passed := commit(root, "0"); !passed || out != "guard commit\n"+c.after {
				t.Errorf("a free commit: %q, passed %v", out, passed)
			}
			run(t, root, "git worktree add -q --detach ../later")
			for _, dir := range []string{root, filepath.Join(root, "..", "later")} {
				if out, passed := commit(dir, "10"); passed || out != "guard commit\n" {
					t.Errorf("a refused commit in %s: %q, passed %v", dir, out, passed)
				}
			}
			run(t, root, "git worktree remove --force ../later; rm file")
			for _, want := range []bool{true, false} {
				var ed Editor
				if err := ed.UninstallCommitGuard(t.Context(), root); err != nil || len(ed.Changes) > 0 != want {
					t.Fatalf("uninstall: %v, %v; want changes %v", ed.Changes, err, want)
				}
			}
			if after := listing(t, filepath.Dir(root)); after != before {
				t.Errorf("before:\n%s\nafter:\n%s", before, after)
			}
			if checkGuard(t, root) == nil {
				t.Error("the guard's absence is not noticed")
			}
		})
	}
}

func TestAHookThatTheFirstReleaseRenamedGetsItsNameBack(t *testing.T) {
	t.Parallel()
	root, g := newRepo(t), standIn(t)
	write(t, filepath.Join(root, "script"), namedScript, 0o700)
	write(t, filepath.Join(root, ".git/hooks/pre-commit"), shebang+g.block().text()+runKept, 0o755)
	run(t, root, "ln -s ../../script .git/hooks/pre-commit.before-meshd")
	install(t, root, g)
	if out, passed := commit(root, "0"); !passed || out != "guard commit\nran pre-commit\n" {
		t.Errorf("got %q, passed %v", out, passed)
	}
}

func TestASubmodulesCommitsAreGuarded(t *testing.T) {
	t.Parallel()
	root := newRepo(t)
	run(t, root, "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ../lib lib")
	run(t, root, "git commit -qm lib; git worktree add -q ../other; git -C ../other -c protocol.file.allow=always submodule -q update --init")
	other := filepath.Join(filepath.Dir(root), "other")
	install(t, root, standIn(t))
	if out, passed := commit(filepath.Join(other, "lib"), "10"); passed {
		t.Errorf("the commit passed in another worktree: %q", out)
	}
	if out, passed := commit(filepath.Join(root, "lib"), "10"); passed {
		t.Errorf("the commit passed: %q", out)
	}
	must(t, new(Editor).UninstallCommitGuard(t.Context(), other))
	if out, passed := commit(filepath.Join(root, "lib"), "10"); !passed {
		t.Errorf("the guard is left after an uninstall from another worktree: %q", out)
	}
}

func TestUndoingInitLeavesTheUsersHookDirectoryAlone(t *testing.T) {
	t.Parallel()
	root, g := newRepo(t), standIn(t)
	script := shebang + g.block().text() + "make lint\n"
	path := write(t, filepath.Join(root, "tools", "pre-commit"), script, 0o755)
	run(t, root, "git config core.hooksPath tools")
	must(t, (&Editor{record: new(record)}).UninstallCommitGuard(t.Context(), root))
	if got := read(t, path); got != script {
		t.Errorf("undoing init left %q", got)
	}
	must(t, new(Editor).UninstallCommitGuard(t.Context(), root))
	if got := read(t, path); got != shebang+"make lint\n" {
		t.Errorf("uninstalling the guard left %q", got)
	}
}

func TestAHookThatAToolPutAmongMeshdsIsKept(t *testing.T) {
	t.Parallel()
	root, g := newRepo(t), standIn(t)
	run(t, root, "git config core.hooksPath tools")
	install(t, root, g)
	path := write(t, filepath.Join(root, ".git", ownDirName, "pre-push"), namedScript, 0o755)
	if _, err := new(Editor).InstallCommitGuard(t.Context(), root, g); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("installing again: %v", err)
	}
	must(t, new(Editor).UninstallCommitGuard(t.Context(), root))
	if got := read(t, path); got != namedScript {
		t.Errorf("the hook became %q", got)
	}
}

func TestABrokenProgramBlocksOnlyAStrictHook(t *testing.T) {
	for _, strict := range []bool{false, true} {
		root, g := newRepo(t), standIn(t)
		g.Strict = strict
		install(t, root, g)
		_, crashed := commit(root, "2")
		must(t, os.Remove(g.Program.Path))
		if _, missing := shell(root, "PATH=/nowhere .git/hooks/pre-commit"); crashed == strict || missing == strict {
			t.Errorf("strict %v: passed after a crash %v, without the program %v", strict, crashed, missing)
		}
	}
}

func TestUninstallKeepsWhatWasAddedSince(t *testing.T) {
	t.Parallel()
	root := newRepo(t)
	install(t, root, standIn(t))
	run(t, root, "echo 'echo mine' >>.git/hooks/pre-commit")
	must(t, new(Editor).UninstallCommitGuard(t.Context(), root))
	if out, passed := commit(root, "10"); !passed || out != "mine\n" {
		t.Errorf("got %q, passed %v", out, passed)
	}
}

func TestTheBlockIsFoundInAHookCheckedOutWithCRLF(t *testing.T) {
	script := strings.ReplaceAll(shebang+CommitGuard{}.block().text()+"make lint\n", "\n", "\r\n")
	if before, _, after, ok := guardMarkers.cut(script); !ok || before+after != "#!/bin/sh\r\nmake lint\r\n" {
		t.Errorf("got %q, %q, %v", before, after, ok)
	}
}
