package setup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/meshd/meshd/internal/checkout"
)

// repo is a worktree of a repository, or of a submodule.
type repo struct {
	root string
	// common is the git directory that all its worktrees share.
	common string
}

func openRepo(ctx context.Context, root string) (*repo, error) {
	r := &repo{root: root}
	var err error
	r.common, err = r.gitPath(ctx, "--git-common-dir")
	return r, err
}

func (r *repo) git(ctx context.Context, env []string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr, cmd.Env = r.root, &stderr, env
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// gitPath returns the path that `git rev-parse` prints.
func (r *repo) gitPath(ctx context.Context, args ...string) (string, error) {
	out, err := r.git(ctx, nil, append([]string{"rev-parse"}, args...)...)
	return r.resolve(out), err
}

func (r *repo) resolve(path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(r.root, path)
	}
	return checkout.RealPath(path)
}

// worktrees returns the roots of the worktrees that exist, the main one first.
func (r *repo) worktrees(ctx context.Context) (roots []string, err error) {
	out, err := r.git(ctx, nil, "worktree", "list", "--porcelain")
	for entry := range strings.SplitSeq(out, "\n\n") {
		first, rest, _ := strings.Cut(entry, "\n")
		root := r.resolve(strings.TrimPrefix(first, "worktree "))
		switch {
		case strings.HasPrefix(rest, "bare"), strings.Contains(rest, "\nprunable"):
		case root == r.common: // Git names its own directory if the checkout is elsewhere.
			roots = append(roots, r.root)
		default:
			roots = append(roots, root)
		}
	}
	return roots, err
}

// withSubmodules returns r, and the submodules that are checked out in any of its
// worktrees. Each has hooks of its own.
func (r *repo) withSubmodules(ctx context.Context) ([]*repo, error) {
	repos := []*repo{r}
	worktrees, err := r.worktrees(ctx)
	for _, worktree := range worktrees {
		if !exists(filepath.Join(worktree, ".gitmodules")) {
			continue
		}
		out, listErr := (&repo{root: worktree}).git(ctx, nil, "submodule", "foreach", "--quiet", "--recursive", "git rev-parse --show-toplevel")
		err = errors.Join(err, listErr)
		for root := range strings.Lines(out) {
			sub, err := openRepo(ctx, r.resolve(strings.TrimSuffix(root, "\n")))
			if err != nil {
				return nil, err
			}
			repos = append(repos, sub)
		}
	}
	return repos, err
}

func (r *repo) excludeFile() string { return filepath.Join(r.common, "info", "exclude") }
