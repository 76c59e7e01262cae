package checkout

import (
	"path/filepath"
	"slices"

	"github.com/meshd/meshd/internal/datadir"
)

// CloneOf returns the clone whose default data directory is dir. Only its CommonDir is set.
func CloneOf(dir string) (*Checkout, bool) {
	common := filepath.Dir(RealPath(dir))
	if filepath.Base(dir) != datadir.Name || !exists(filepath.Join(common, "HEAD")) || !exists(filepath.Join(common, "objects")) {
		return nil, false
	}
	return &Checkout{CommonDir: common}, true
}

// Worktrees returns those of the clone's worktrees that are there, the main one first.
func (c *Checkout) Worktrees() (all []*Checkout) {
	for _, gitDir := range c.GitDirs() {
		id, _ := readIdentity(gitDir)
		// Where git says that it is, or else where it was last used.
		roots := []string{filepath.Dir(follow(filepath.Join(gitDir, "gitdir"), "")), id.Root}
		if gitDir == c.CommonDir {
			if root := configuredRoot(gitDir); root != "" {
				all = append(all, at(root, gitDir))
				continue
			}
			roots[0] = filepath.Dir(gitDir)
		}
		for _, root := range roots {
			if named, ok := gitDirOf(root); filepath.IsAbs(root) && ok && sameFile(named, gitDir) {
				all = append(all, at(root, gitDir))
				break
			}
		}
	}
	return all
}

// Rebasing reports whether a rebase, or a `git am`, is under way.
func (c *Checkout) Rebasing() bool { return c.hasAny("rebase-merge", "rebase-apply") }

// Resolving reports whether git has stopped in a merge, a rebase or the like, and waits for a commit.
func (c *Checkout) Resolving() bool {
	return c.Rebasing() || c.hasAny("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
}

// Squashed reports whether a squash was begun since the last commit. It may have been given up.
func (c *Checkout) Squashed() bool { return c.hasAny("SQUASH_MSG") }

func (c *Checkout) hasAny(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(c.GitDir, name)) })
}
