package guard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// gitTimeout is how long a hook waits for git to look at a worktree.
const gitTimeout = 10 * time.Second

// git runs git for the repository in dir, even from a git hook of another, and takes
// no lock that could make the user's own git fail.
func git(ctx context.Context, dir string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return name == "GIT_INDEX_FILE" || slices.Contains([]string{"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR"}, name) && !changedAt(filepath.Join(dir, ".git")).IsZero()
	})
	return gitWith(ctx, append(env, "GIT_OPTIONAL_LOCKS=0"), dir, args...)
}

func fields(out string) []string { return strings.FieldsFunc(out, func(r rune) bool { return r == 0 }) }

// gitWith runs git in an environment, or if that is nil in our own.
func gitWith(ctx context.Context, env []string, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Env, cmd.WaitDelay = env, time.Second
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// gitPath asks git where it keeps something, which depends on the worktree and
// on settings such as core.hooksPath.
func gitPath(ctx context.Context, root, name string) (string, error) {
	out, err := gitWith(ctx, nil, root, "rev-parse", "--git-path", name)
	if err != nil {
		return "", err
	}
	path := filepath.FromSlash(strings.TrimSuffix(out, "\n"))
	if !filepath.IsAbs(path) {
		path = filepath.Join(root, path)
	}
	return path, nil
}

// Staged returns the files that the next commit in the worktree at root adds,
// changes or deletes. A rename is a deletion and an addition.
//
// Of a merge, only the files that differ from every parent count: the rest are
// the work of those whose commits it brings in.
func Staged(ctx context.Context, root string) ([]string, error) {
	differing := func(commit ...string) ([]string, error) {
		args := []string{"diff", "--cached", "--name-only", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules=dirty"}
		out, err := gitWith(ctx, nil, root, slices.Concat(args, commit, []string{"--"})...)
		files := fields(out)
		slices.Sort(files)
		return files, err
	}
	files, err := differing()
	if err != nil || len(files) == 0 {
		return nil, err
	}
	mergeHead, err := gitPath(ctx, root, "MERGE_HEAD")
	if err != nil {
		return nil, err
	}
	parents, err := os.ReadFile(mergeHead)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for parent := range strings.FieldsSeq(string(parents)) {
		also, err := differing(parent)
		if err != nil {
			return nil, err
		}
		files = slices.DeleteFunc(files, func(file string) bool {
			_, found := slices.BinarySearch(also, file)
			return !found
		})
	}
	return files, nil
}

// Ignored reports whether git ignores file, which is relative to root.
func Ignored(ctx context.Context, root, file string) bool {
	// Only the index shows that a file is tracked all the same, and a large one is slow to read.
	_, err := git(ctx, root, "check-ignore", "--quiet", "--no-index", "--", "./"+file)
	if err == nil {
		_, err = git(ctx, root, "check-ignore", "--quiet", "--", "./"+file)
	}
	return err == nil
}

// uncommitted returns the files in the repository at root that are changed, staged, deleted or new.
func (g *Guard) uncommitted(ctx context.Context, root string) ([]string, error) {
	if known, ok := g.statuses[root]; ok {
		return known, nil
	}
	out, err := git(ctx, root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
	if err != nil {
		return nil, err
	}
	files := fields(out)
	for i, line := range files {
		files[i] = line[min(len("XY "), len(line)):]
	}
	put(&g.statuses, root, files)
	return files, nil
}

// stashedSince returns the files in the stashes that were made since some time.
func stashedSince(ctx context.Context, root string, since time.Time) (files []string, err error) {
	const mostStashes = "--max-count=20"
	stashes, err := git(ctx, root, "stash", "list", mostStashes, "--format=%H", fmt.Sprintf("--since=@%d", since.Unix()))
	for stash := range strings.FieldsSeq(stashes) {
		out, err := git(ctx, root, "stash", "show", "--include-untracked", "--name-only", "-z", "--no-renames", stash)
		if err != nil {
			return nil, err
		}
		files = append(files, fields(out)...)
	}
	return files, err
}

// HooksAreGlobal reports whether the repository at root runs the hooks that the user or the
// system has set for all.
func HooksAreGlobal(ctx context.Context, root string) bool {
	out, _ := gitWith(ctx, nil, root, "config", "--show-scope", "--get", "core.hooksPath") // it fails if there is none
	return strings.HasPrefix(out, "global") || strings.HasPrefix(out, "system")
}
