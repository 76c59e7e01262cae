package unlanded

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"github.com/meshd/meshd/internal/checkout"
)

// watcher has the system announce the changes to files, so that an idle worktree costs nothing.
type watcher struct {
	// events is nil if nothing can be watched, and failure then says why.
	events  *fsnotify.Watcher
	failure error

	mu sync.Mutex
	// dirs has the worktree of each directory that is watched.
	dirs map[string]*edits
}

func newWatcher() *watcher {
	w := &watcher{dirs: map[string]*edits{}}
	// Elsewhere a watch keeps every file open, or keeps directories from being moved.
	if runtime.GOOS != "linux" {
		w.failure = errors.New("that needs Linux; `git config core.fsmonitor true` makes up for it")
	} else if w.events, w.failure = fsnotify.NewWatcher(); w.failure != nil {
		w.failure = fmt.Errorf("%w; raise fs.inotify.max_user_instances, and restart the sidecar", w.failure)
	}
	return w
}

// start passes on the changes until the watcher is closed. Errors have a goroutine of their
// own, since the library holds a lock until one is taken, and passing a change may need that lock.
func (w *watcher) start(running *sync.WaitGroup) {
	if w.events == nil {
		return
	}
	running.Go(func() {
		for event := range w.events.Events {
			w.pass(event)
		}
	})
	running.Go(func() {
		for range w.events.Errors { // changes may have been lost
			w.mu.Lock()
			for dir, e := range w.dirs {
				if dir == e.root {
					e.touch(".")
				}
			}
			w.mu.Unlock()
		}
	})
}

func (w *watcher) close() {
	if w.events != nil {
		_ = w.events.Close() // it has nothing to lose
	}
}

func (w *watcher) pass(event fsnotify.Event) {
	w.mu.Lock()
	e := w.dirs[filepath.Dir(event.Name)]
	_, watched := w.dirs[event.Name]
	if event.Has(fsnotify.Remove) {
		delete(w.dirs, event.Name)
	}
	w.mu.Unlock()
	if watched && event.Has(fsnotify.Rename) {
		// The watches below it would go on under their old names.
		w.remove(func(dir string, _ *edits) bool { return strings.HasPrefix(dir+"/", event.Name+"/") })
	}
	if e != nil && filepath.Base(event.Name) != ".git" {
		name, _ := checkout.Below(e.root, event.Name)
		e.touch(name)
	}
}

// add watches the directories at and below some paths of a worktree, or without any all of
// them. A new one counts as touched, since it may have changed before it was watched.
func (w *watcher) add(e *edits, paths []string, ignored map[string]bool) error {
	if w.events == nil {
		return w.failure
	}
	if len(paths) == 0 {
		paths = []string{"."}
	}
	visit := func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		name, _ := checkout.Below(e.root, dir)
		if ignored[name] || entry.Name() == ".git" || name != "." && exists(dir, ".git") {
			return fs.SkipDir
		}
		isNew, err := w.watch(dir, e)
		if errors.Is(err, syscall.ENOSPC) {
			return errors.New("the system allows no more watches; raise fs.inotify.max_user_watches")
		}
		if isNew && len(paths) == 1 && paths[0] == "." {
			e.touch(".")
		} else if isNew {
			e.touch(name)
		}
		return nil // git cannot see into a directory that is gone or closed either
	}
	for _, path := range paths {
		if err := filepath.WalkDir(filepath.Join(e.root, path), visit); err != nil {
			w.forget(e) // other programs need watches too
			return err
		}
	}
	return nil
}

// watch records dir first, so that no change in it arrives before its worktree is known.
func (w *watcher) watch(dir string, e *edits) (isNew bool, err error) {
	w.mu.Lock()
	isNew, w.dirs[dir] = w.dirs[dir] != e, e
	w.mu.Unlock()
	if err = w.events.Add(dir); err != nil {
		w.mu.Lock()
		delete(w.dirs, dir)
		w.mu.Unlock()
	}
	return isNew && err == nil, err
}

func (w *watcher) forget(e *edits) { w.remove(func(_ string, of *edits) bool { return of == e }) }

func (w *watcher) remove(match func(dir string, of *edits) bool) {
	var dirs []string
	w.mu.Lock()
	for dir, e := range w.dirs {
		if match(dir, e) {
			delete(w.dirs, dir)
			dirs = append(dirs, dir)
		}
	}
	w.mu.Unlock()
	for _, dir := range dirs {
		_ = w.events.Remove(dir) // the system drops the watch of a directory that is gone
	}
}
