package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/meshd/meshd/internal/datadir"
)

// session returns --session, else MESHD_SESSION, else the worktree's session.
func (a *app) session() string { return a.sessionFor(".") }

func (a *app) sessionFor(workDir string) string {
	if name := cmp.Or(a.sessionFlag, variable("MESHD_SESSION")); name != "" {
		return name
	}
	root, ok := datadir.Worktree(workDir)
	if !ok {
		root = realPath(workDir)
	}
	return worktreeSession(root)
}

// worktreeSession names the session of the worktree at root. Commands, hooks
// and MCP all derive it alike, so that none of them blocks another.
func worktreeSession(root string) string {
	const longestStem = 32
	name := strings.Join(regexp.MustCompile(`\w+`).FindAllString(filepath.Base(root), -1), "-")
	name = cmp.Or(strings.TrimRight(name[:min(len(name), longestStem)], "-"), "worktree")
	sum := sha256.Sum256([]byte(root))
	return fmt.Sprintf("%s-%x", name, sum[:3])
}

// fromRoot begins a path that is taken from the checkout's root, as in git.
const fromRoot = ":/"

// scopes turns paths as they were typed in the current directory into scopes.
func scopes(paths []string) ([]string, error) { return scopesFrom(".", paths) }

// scopesFrom is [scopes] for paths that were typed in dir. Outside a checkout
// they are scopes already.
func scopesFrom(dir string, paths []string) ([]string, error) {
	root, inCheckout := datadir.Worktree(dir)
	dir = realPath(dir)
	out := make([]string, len(paths))
	for i, typed := range paths {
		name, err := typedPath(typed)
		if err != nil {
			return nil, err
		}
		base := dir
		if rest, ok := strings.CutPrefix(name, fromRoot); ok {
			name, base = cmp.Or(rest, "."), root
		}
		if !inCheckout || name == "" {
			out[i] = name
			continue
		}
		full := filepath.Join(base, name)
		if filepath.IsAbs(name) || path.IsAbs(name) {
			// A link to the root means the root. Any other link at the end of a
			// path is not followed, since git tracks the link itself.
			if full = realPath(name); full != root {
				full = filepath.Join(realPath(filepath.Dir(filepath.Clean(name))), filepath.Base(filepath.Clean(name)))
			}
		}
		scope, ok := below(root, full)
		if !ok {
			return nil, usagef("%q is outside the checkout %s; give a path inside it", typed, root)
		}
		if info, err := os.Lstat(full); scope != "." && (strings.HasSuffix(name, "/") || err == nil && info.IsDir()) {
			scope += "/"
		}
		out[i] = scope
	}
	return out, nil
}

// below returns full relative to root, with slashes, unless it is outside.
func below(root, full string) (string, bool) {
	rel, err := filepath.Rel(root, full)
	rel = filepath.ToSlash(rel)
	return rel, err == nil && rel != ".." && !strings.HasPrefix(rel, "../")
}

// realPath makes name absolute, and resolves the links in the part that exists.
func realPath(name string) string {
	name, _ = filepath.Abs(name) // without a current directory nothing is in a checkout
	missing := ""
	for ; name != filepath.Dir(name); name = filepath.Dir(name) {
		if resolved, err := filepath.EvalSymlinks(name); err == nil {
			return filepath.Join(resolved, missing)
		}
		missing = filepath.Join(filepath.Base(name), missing)
	}
	return filepath.Join(name, missing)
}
