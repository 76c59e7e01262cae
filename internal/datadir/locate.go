package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const dirName = "meshd"

// Default returns the data directory for work done in cwd: meshd in the git
// common directory, which all worktrees of a clone share, or else in the user's
// state directory. It reads git's files itself, since running git would take
// longer than the rest of a command.
func Default(cwd string) (string, error) {
	if _, gitDir, ok := findCheckout(cwd); ok {
		if common, ok := follow(filepath.Join(gitDir, "commondir"), ""); ok {
			gitDir = common
		}
		return filepath.Join(gitDir, dirName), nil
	}
	state, err := stateDir()
	if err != nil {
		return "", fmt.Errorf("find a data directory outside a git checkout: %w; name one with --data", err)
	}
	return filepath.Join(state, dirName), nil
}

// Worktree returns the root of the checkout that encloses path, which need not
// exist. The root has no symbolic links, so it is the same however it was reached.
func Worktree(path string) (root string, ok bool) {
	root, _, ok = findCheckout(path)
	return root, ok
}

func findCheckout(path string) (root, gitDir string, ok bool) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", "", false
	}
	for dir := existingAncestor(path); ; dir = filepath.Dir(dir) {
		if gitDir, ok := gitDirOf(dir); ok {
			return dir, gitDir, true
		}
		if dir == filepath.Dir(dir) {
			return "", "", false
		}
	}
}

// existingAncestor returns the real path of the longest part of path that exists.
func existingAncestor(path string) string {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
	}
	return path
}

// gitDirOf returns the git directory of a checkout whose root is dir. In a
// linked worktree or a submodule, .git is a file that names it.
func gitDirOf(dir string) (string, bool) {
	gitDir := filepath.Join(dir, ".git")
	if _, err := os.Lstat(gitDir); err != nil {
		return "", false
	}
	if named, ok := follow(gitDir, "gitdir:"); ok {
		gitDir = named
	}
	_, err := os.Lstat(filepath.Join(gitDir, "HEAD"))
	// A sandbox may forbid the git directory. It is still this checkout's, and
	// looking further up would find another sidecar.
	return gitDir, err == nil || errors.Is(err, fs.ErrPermission)
}

// follow reads a file that holds prefix and a path, which may be relative to it.
func follow(file, prefix string) (string, bool) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	data, err := readFile(file)
	target, ok := strings.CutPrefix(string(data), prefix)
	target = strings.TrimSpace(target)
	if err != nil || !ok || target == "" {
		return "", false
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(file), target)
	}
	return filepath.Clean(target), true
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	switch runtime.GOOS {
	case "windows":
		// This is LocalAppData. A roaming profile would copy the identity.
		return os.UserCacheDir()
	case "darwin":
		return os.UserConfigDir()
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}
