//go:build unix

package setup

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/guard"
)

// manager returns a line of shell that puts a real hook manager on PATH.
func manager(t *testing.T, name string) string {
	t.Helper()
	dir, err := exec.Command("../../test/hosts/install", "--where", name).Output()
	program := filepath.Join(strings.TrimSpace(string(dir)), "node_modules", ".bin", name)
	// Lefthook's own program starts many times faster than npm's wrapper of it.
	if native, _ := filepath.Glob(filepath.Join(program, "..", "..", name+"-*", "bin", name)); len(native) == 1 {
		program = native[0]
	}
	if err != nil {
		program, err = exec.LookPath(name)
	}
	switch {
	case err != nil && slices.Contains(strings.Fields(os.Getenv("MESHD_TEST_REQUIRE_MANAGERS")), name):
		t.Fatalf("%s is required, and not installed", name)
	case err != nil:
		t.Skipf("%s is not on PATH; test/hosts/install installs husky and lefthook", name)
	}
	return "PATH=" + guard.Quote(filepath.Dir(program)) + ":$PATH; export PRE_COMMIT_HOME=" + guard.Quote(t.TempDir()) + "; "
}

func TestTheGuardOutlastsAManagersReinstall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ file, settings, install string }{
		"husky":    {".husky/pre-commit", "echo the team checks\n", "husky"},
		"lefthook": {"lefthook.yml", "pre-commit:\n  commands:\n    team:\n      run: echo the team checks\n", "lefthook install; lefthook install --force"},
		"pre-commit": {".pre-commit-config.yaml",
			"repos:\n- repo: local\n  hooks:\n  - {id: team, name: the team checks, entry: 'true', language: system}\n", "pre-commit install"},
	} {
		for _, order := range []string{"first", "last"} {
			t.Run(name+" installed "+order, func(t *testing.T) {
				t.Parallel()
				path := manager(t, name)
				root := newRepo(t)
				later := filepath.Join(root, "..", "later")
				write(t, filepath.Join(root, c.file), c.settings, 0o644)
				run(t, root, "git add .; git commit -qm settings")
				if order == "first" {
					run(t, root, path+c.install)
				}
				install(t, root, standIn(t))
				if out, _ := shell(root, "git status --porcelain"); out != "" {
					t.Errorf("git sees changes:\n%s", out)
				}
				expect := func(dir, status string, wantPassed bool, said ...string) {
					t.Helper()
					out, passed := shell(dir, path+"echo . >>file; git add file; STATUS="+status+" git commit -qm change")
					if passed != wantPassed || slices.ContainsFunc(said, func(text string) bool { return !strings.Contains(out, text) }) {
						t.Fatalf("a commit in %s that meshd answers with %s: passed %v\n%s", dir, status, passed, out)
					}
				}
				run(t, root, path+c.install+"; git worktree add -q ../later")
				expect(root, "10", false, "guard commit")
				expect(root, "0", true, "guard commit", "the team checks")
				expect(later, "10", false, "guard commit")
				run(t, later, path+c.install)
				expect(later, "10", false, "guard commit")
				must(t, checkGuard(t, root))

				must(t, new(Editor).UninstallCommitGuard(t.Context(), root))
				expect(later, "10", true, "the team checks")
				if all := listing(t, filepath.Dir(root)); strings.Contains(all, "meshd guard") || strings.Contains(all, ownDirName) {
					t.Errorf("something is left:\n%s", all)
				}
			})
		}
	}
}
