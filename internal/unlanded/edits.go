package unlanded

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// Files are looked at once they have been left alone for quietFor, so that a checkout or
	// a removal is not seen half done, or else patienceFor after the first change.
	quietFor, patienceFor = 250 * time.Millisecond, 1500 * time.Millisecond
	// mostTouched bounds the paths that are remembered. Beyond it all files are looked at.
	mostTouched = 1024
	// lockLife is the age at which git's index lock is taken to be left over, or to wait for an editor.
	lockLife = 10 * time.Second
	// promisedDelay is how soon an edit shows, unless a note says otherwise.
	promisedDelay = 5 * time.Second
)

// pace says how often all files are looked at though nothing is known to have changed.
type pace struct {
	least time.Duration
	// share is the part of one core that those looks may take, in all worktrees together.
	share float64
}

// A watch can miss a change, as on a network disk, so even watched files are looked at now and then.
var watchedPace, polledPace = pace{time.Minute, 0.005}, pace{2 * time.Second, 0.05}

// edits keeps up with the uncommitted changes of one worktree.
type edits struct {
	root string
	// looking is held while git looks at the files.
	looking chan struct{}
	// queued says that a routine look is under way, or waits for its turn.
	queued atomic.Bool

	mu sync.Mutex
	// changes is replaced and never modified. It is nil until all files have been looked at.
	changes map[string]*proto.Change
	// touched are the paths that may have changed since, and stale says that any may have.
	touched               map[string]bool
	stale                 bool
	firstTouch, lastTouch time.Time
	// gitState is HEAD and the index as they were last seen.
	gitState string
	// interval is the time between two looks at all files, the last of which was at lookedAt.
	interval time.Duration
	lookedAt time.Time
	// failure is that of the last look, and unwatched says why changes are not announced.
	failure, unwatched error
}

func newEdits(root string) *edits {
	return &edits{root: root, looking: make(chan struct{}, 1), touched: map[string]bool{}, stale: true}
}

// touch notes that some paths may have changed. The path "." stands for all.
func (e *edits) touch(paths ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lastTouch = time.Now(); e.firstTouch.IsZero() {
		e.firstTouch = e.lastTouch
	}
	for _, name := range paths {
		if name == "." || path.Base(name) == ".gitignore" || len(e.touched) == mostTouched {
			e.stale = true
		}
		if name != "." && len(e.touched) < mostTouched {
			e.touched[name] = true
		}
	}
}

// noticeGit touches what a commit, a reset or a change to the index may have changed without
// a write to any file. It returns their state, which is empty while git is at work on them.
func (e *edits) noticeGit(w *worktree) string {
	if lock, err := os.Stat(filepath.Join(w.GitDir, "index.lock")); w.rebasing || err == nil && time.Since(lock.ModTime()) < lockLife {
		return ""
	}
	state := "at " + w.head
	if index, err := os.Stat(filepath.Join(w.GitDir, "index")); err == nil {
		state += fmt.Sprint(" ", index.ModTime().UnixNano(), index.Size())
	} else if w.head != "" {
		return "" // nothing is checked out yet
	}
	e.mu.Lock()
	moved, known := e.gitState != state, e.changes
	e.gitState = state
	e.mu.Unlock()
	if moved {
		e.touch(append(slices.Collect(maps.Keys(known)), ".")...)
	}
	return state
}

// due reports whether the files should be looked at now.
func (e *edits) due(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Sub(e.lookedAt) >= e.interval {
		e.stale = true
	} else if e.failure != nil {
		return false
	}
	return (e.stale || len(e.touched) > 0) && (now.Sub(e.lastTouch) >= quietFor || now.Sub(e.firstTouch) >= patienceFor)
}

// announced reports whether each change to a file is known to come as a touch.
func (e *edits) announced() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.changes != nil && e.unwatched == nil
}

// wanted picks the touched paths that a look is for. The path "." asks for a look at all
// files, if one is needed.
type wanted func(path string) bool

func everything(string) bool { return true }

// waiting reports whether a look would find anything to do.
func (e *edits) waiting(want wanted) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stale && want(".") || slices.ContainsFunc(slices.Collect(maps.Keys(e.touched)), want)
}

// take returns the paths to look at, and no longer counts them as touched.
func (e *edits) take(want wanted) (paths []string, all bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	paths = without(slices.Collect(maps.Keys(e.touched)), func(path string) bool { return !want(path) })
	if all = e.stale && want(".") || len(paths) > mostPathspecs; all {
		paths, e.stale = nil, false
		clear(e.touched)
	}
	for _, path := range paths {
		delete(e.touched, path)
	}
	if len(e.touched) == 0 && !e.stale {
		e.firstTouch = time.Time{}
	}
	return paths, all
}

// look brings the edits of w up to date. The caller holds e.looking.
func (c *Clone) look(ctx context.Context, w *worktree, e *edits, want wanted) {
	state := e.noticeGit(w)
	if state == "" {
		return
	}
	paths, all := e.take(want)
	if !all && len(paths) == 0 {
		return
	}
	began := time.Now()
	found, err := c.status(ctx, w, paths)
	if ctx.Err() != nil || e.noticeGit(w) != state || !exists(w.Root, ".git") && err != nil {
		// What git saw may be a mixture of two states.
		e.touch(append(paths, ".")...)
		return
	}
	var unwatched error
	if err == nil {
		unwatched = c.watcher.add(e, paths, found.ignored)
	}
	took, worktrees := time.Since(began), c.countWorktrees()

	e.mu.Lock()
	defer e.mu.Unlock()
	if all || unwatched != nil {
		e.unwatched = unwatched
	}
	if e.failure = err; all || err != nil || unwatched != nil {
		p := watchedPace
		if e.unwatched != nil || err != nil {
			p = polledPace
		}
		e.lookedAt, e.interval = time.Now(), max(p.least, time.Duration(float64(took)*float64(worktrees)/p.share))
	}
	if err == nil && (all || e.changes != nil) {
		e.record(found.edits, paths)
	}
	c.changed.Store(true)
}

// record replaces what is known of some paths, or without any of all.
func (e *edits) record(found map[string]*proto.Change, paths []string) {
	for name, old := range e.changes {
		below := func(dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }
		if len(paths) > 0 && !slices.ContainsFunc(paths, below) {
			found[name] = old
		}
	}
	e.changes = found
}

// current returns the edits in order of path. They are not known until all files have been looked at once.
func (e *edits) current() (changes []*proto.Change, known bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.changes), byPath), e.changes != nil
}

// trouble says why edits are not known in time, if they are not.
func (e *edits) trouble() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.failure != nil:
		return fmt.Sprintf("its edits cannot be read (%v)", e.failure)
	case e.unwatched != nil && e.interval > promisedDelay-2*tick:
		return fmt.Sprintf("its edits may show late, since its files are many and are not watched (%v)", e.unwatched)
	}
	return ""
}

func byPath(a, b *proto.Change) int { return strings.Compare(a.Path, b.Path) }
