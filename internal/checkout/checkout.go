// Package checkout says what a directory or a path means to meshd: which worktree
// it is in, that worktree's session, branch and data directory, and the scope that
// protects it. Commands, hooks and MCP all ask here, so that they agree.
//
// It reads git's files itself, since running git would take longer than the rest
// of a hook. It runs git only for core.worktree, and for the branch of a reftable
// repository. It never talks to a sidecar.
package checkout

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/datadir"
)

// Checkout is one worktree of a clone, with its submodules. Its paths are
// absolute and have no symbolic links.
type Checkout struct {
	// Root is the directory from which scopes are taken.
	Root string
	// Repo is where to run git for the path that the checkout was found by: the root
	// of the submodule that the path is in, or else Root.
	Repo string
	// GitDir is the worktree's own git directory, and CommonDir the one that all
	// worktrees of the clone share.
	GitDir, CommonDir string
}

// Find returns the checkout that encloses path, which need not exist.
//
// A submodule is a part of its superproject's checkout, unless a sidecar has been
// started for the submodule itself.
func Find(path string) (*Checkout, bool) { return find(RealPath(path)) }

func find(resolved string) (*Checkout, bool) {
	c, ok := innermost(resolved)
	if !ok {
		return nil, false
	}
	for c.Root != filepath.Dir(c.Root) {
		outer, ok := innermost(filepath.Dir(c.Root))
		if !ok || !outer.hasSubmodule(c) || datadir.Used(c.DataDir()) {
			break
		}
		outer.Repo, c = c.Repo, outer
	}
	return c, true
}

// DataDir returns the default data directory for work done in dir: that of its
// checkout or bare repository, or else the user's own.
func DataDir(dir string) (string, error) {
	if c, ok := Find(dir); ok {
		return c.DataDir(), nil
	}
	for at := range upFrom(RealPath(dir)) {
		if exists(filepath.Join(at, "HEAD")) && exists(filepath.Join(at, "objects")) && exists(filepath.Join(at, "refs")) {
			return filepath.Join(at, datadir.Name), nil
		}
	}
	return datadir.OfUser()
}

// DataDir returns the default data directory, which all worktrees of a clone share.
func (c *Checkout) DataDir() string { return filepath.Join(c.CommonDir, datadir.Name) }

// SameClone reports whether c and o are worktrees of one clone.
func (c *Checkout) SameClone(o *Checkout) bool { return sameFile(c.CommonDir, o.CommonDir) }

// Branch returns the branch that is checked out or being rebased. It is empty if
// there is none.
func (c *Checkout) Branch() string {
	for _, file := range []string{"HEAD", "rebase-merge/head-name", "rebase-apply/head-name"} {
		ref := strings.TrimPrefix(readText(filepath.Join(c.GitDir, file)), "ref: ")
		if ref == "refs/heads/.invalid" { // the real HEAD is in a reftable
			ref = askGit(c.GitDir, "symbolic-ref", "--quiet", "HEAD")
		}
		if branch, ok := strings.CutPrefix(ref, "refs/heads/"); ok {
			return branch
		}
	}
	return ""
}

// Commit returns the commit that is checked out. It is empty if there is none.
func (c *Checkout) Commit() string {
	return askGit(c.GitDir, "rev-parse", "--quiet", "--verify", "HEAD")
}

// RootNow returns the root of the worktree that has gitDir and was at root, which
// `git worktree move` may have changed.
func RootNow(gitDir, root string) string {
	if link := follow(filepath.Join(gitDir, "gitdir"), ""); link != "" && exists(link) {
		return filepath.Dir(link)
	}
	return root
}

// innermost returns the worktree or submodule that is nearest above path.
func innermost(path string) (*Checkout, bool) {
	c, ok := discover(path)
	named := os.Getenv("GIT_DIR")
	if named == "" {
		return c, ok
	}
	// Git sets GIT_DIR for its hooks. It matters only for a worktree that has no .git
	// to say the same, and says nothing of paths outside that worktree.
	gitDir := RealPath(named)
	if here, found := discover(RealPath(".")); found && sameFile(here.GitDir, gitDir) || !exists(filepath.Join(gitDir, "HEAD")) {
		return c, ok
	}
	root := RealPath(cmp.Or(os.Getenv("GIT_WORK_TREE"), configuredRoot(gitDir), "."))
	if _, inside := Below(root, path); !inside || ok && len(c.Root) > len(root) {
		return c, ok
	}
	return at(root, gitDir), true
}

func discover(path string) (*Checkout, bool) {
	for dir := range upFrom(path) {
		if gitDir, ok := gitDirOf(dir); ok {
			if gitDir == filepath.Join(dir, ".git") {
				dir = cmp.Or(configuredRoot(gitDir), dir)
			}
			return at(dir, gitDir), true
		}
	}
	return nil, false
}

func at(root, gitDir string) *Checkout {
	return &Checkout{Root: root, Repo: root, GitDir: gitDir, CommonDir: cmp.Or(follow(filepath.Join(gitDir, "commondir"), ""), gitDir)}
}

// gitDirOf returns the git directory of a checkout whose root is dir. In a
// linked worktree or a submodule, .git is a file that names it.
func gitDirOf(dir string) (string, bool) {
	gitDir := filepath.Join(dir, ".git")
	info, err := os.Lstat(gitDir)
	if err != nil {
		return "", false
	}
	if !info.IsDir() {
		gitDir = cmp.Or(follow(gitDir, "gitdir:"), RealPath(gitDir))
	}
	_, err = os.Lstat(filepath.Join(gitDir, "HEAD"))
	// A sandbox may forbid the git directory. It is still this checkout's, and
	// looking further up would find another sidecar.
	return gitDir, err == nil || errors.Is(err, fs.ErrPermission)
}

// configuredRoot returns the directory that core.worktree names, if it is set.
func configuredRoot(gitDir string) string {
	if len(settings(filepath.Join(gitDir, "config"), "worktree")) == 0 {
		return ""
	}
	return resolveFrom(gitDir, askGit(gitDir, "config", "--local", "core.worktree"))
}

// hasSubmodule reports whether inner is a submodule of c. One that was cloned
// before it was added keeps its own .git, and only .gitmodules tells.
func (c *Checkout) hasSubmodule(inner *Checkout) bool {
	name, ok := Below(c.Root, inner.Root)
	if !ok || name == "." {
		return false
	}
	_, absorbed := Below(filepath.Join(c.GitDir, "modules"), inner.GitDir)
	return absorbed && inner.GitDir == inner.CommonDir || slices.Contains(settings(filepath.Join(c.Root, ".gitmodules"), "path"), name)
}

// settings returns the values of key in a git configuration file, in any section.
func settings(file, key string) (values []string) {
	for line := range strings.Lines(readText(file)) {
		if name, value, ok := strings.Cut(line, "="); ok && strings.EqualFold(strings.TrimSpace(name), key) {
			values = append(values, strings.Trim(value, "\" \t\r\n"))
		}
	}
	return values
}

// follow reads a file that holds prefix and a path, which may be relative to it.
// It returns "" for any other file.
func follow(file, prefix string) string {
	target, ok := strings.CutPrefix(readText(file), prefix)
	if !ok {
		return ""
	}
	return resolveFrom(filepath.Dir(file), strings.TrimSpace(target))
}

func resolveFrom(dir, path string) string {
	if path == "" {
		return ""
	}
	return RealPath(join(dir, path))
}

// readText returns a small file's text without the space around it, or "" if it
// cannot be read.
func readText(name string) string {
	const longest = 1 << 20
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return "" // opening a pipe would wait
	}
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, longest))
	return strings.TrimSpace(string(data))
}

// askGit returns git's one line of output, or "" if it has no answer.
func askGit(gitDir string, args ...string) string {
	out, _ := exec.Command("git", append([]string{"--git-dir", gitDir}, args...)...).Output()
	return strings.TrimSpace(string(out))
}
