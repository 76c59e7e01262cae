package guard

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// mostRemembered bounds the changed files, and the edits, that the book keeps for one agent.
const mostRemembered = 1000

// changes returns when each file with an uncommitted change was changed, for the repository
// at prefix below root and its submodules. The time of a deleted file is zero.
func (g *Guard) changes(ctx context.Context, root, prefix string) (map[string]time.Time, error) {
	names, err := g.uncommitted(ctx, filepath.Join(root, prefix))
	if err != nil {
		return nil, err
	}
	changes := map[string]time.Time{}
	for _, name := range names {
		if strings.HasSuffix(name, "/") {
			continue // another repository or worktree
		}
		name = path.Join(prefix, name)
		full := filepath.Join(root, name)
		if info, err := os.Lstat(full); err != nil || !info.IsDir() || changedAt(filepath.Join(full, ".git")).IsZero() {
			changes[name] = changedAt(full)
			continue
		}
		inner, err := g.changes(ctx, root, name)
		if err != nil {
			return nil, err
		}
		maps.Copy(changes, inner)
	}
	return changes, nil
}

// newChanges returns the files that were changed since began and are new to the agent.
func (a *agentRecord) newChanges(root string, changes map[string]time.Time, began time.Time) (files []string) {
	seen := a.Changed
	a.Changed = nil
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		at, latest := changes[name], changes[name]
		// A deletion leaves its time only on a directory.
		for dir := name; latest.IsZero() && dir != "."; {
			dir = path.Dir(dir)
			latest = changedAt(filepath.Join(root, dir))
		}
		recent := !latest.Before(began)
		if before, known := seen[name]; recent && (!known || !before.Equal(at)) {
			files = append(files, name)
		}
		if (recent || at.IsZero()) && len(a.Changed) < mostRemembered {
			put(&a.Changed, name, at)
		}
	}
	return files
}
