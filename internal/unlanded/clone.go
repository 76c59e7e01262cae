// Package unlanded finds the work in a clone that is not on its trunk, reports it to the
// mesh, and says which of the mesh's work a worktree lacks.
//
//   - snapshot.go and trunk.go read refs and worktrees; edits.go, status.go and watch.go
//     keep up with uncommitted files.
//   - missing.go decides whether a commit has a change, by ancestry or by content.go.
//   - report.go and publish.go make the reports; lacks.go and overlap.go read them.
//
// It only reads the clone: it takes no lock of git's, and changes no ref, object or tracked
// file. It treats the reports of other runtimes as untrusted text.
package unlanded

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

const (
	// tick is the pause between two looks at the refs.
	tick = 500 * time.Millisecond
	// catchUpFor is how long a question waits for the latest edits. A routine look finds the rest.
	catchUpFor = 2 * time.Second
	// mostLooks bounds the routine looks at worktrees, which leaves calls of git for questions.
	mostLooks = mostGitCalls / 2
)

var errNoClone = errors.New("the sidecar's data directory is in no clone; name one with `meshd restart --clone DIR`")

// Journal is what a clone needs of its runtime.
type Journal interface {
	// Read returns the stored reports.
	Read() Reports
	// Write replaces the runtime's reports, and stores notices for its sessions with them.
	Write(ctx context.Context, work []*proto.Work, notices []proto.Letter) error
}

// Reports is what the journals say at one moment.
type Reports struct {
	// All are those of this runtime and of the other members, in order of runtime and id.
	All []Report
	// Alone says that there is no other member, and Left that this runtime is none.
	Alone, Left bool
}

// Report is one runtime's report.
type Report struct {
	*proto.Work
	Runtime string
	Away    bool
}

func (r Report) address() string {
	return proto.Address{Runtime: r.Runtime, Session: r.Session}.String()
}

// Clone is the clone that a runtime works for. It is safe for concurrent use.
type Clone struct {
	objects
	// home is nil if the runtime has no clone. It then only reads the reports of others.
	home    *checkout.Checkout
	runtime string
	journal Journal

	snapshots snapshots
	watcher   *watcher
	publisher publisher
	// changed says that some worktree's files were looked at since the last report.
	changed atomic.Bool
	// owners has the address of whoever reported a change, for when it is on the trunk.
	owners memo[ownedChange, string]

	mu sync.Mutex
	// edits are by the root of their worktree.
	edits map[string]*edits
	// sessions has the session of the worktree in which each branch was last seen.
	sessions map[string]string
	failure  error
}

// New returns the clone that home is in, which may be nil, as a runtime sees it.
func New(home *checkout.Checkout, runtime string, journal Journal) *Clone {
	c := &Clone{home: home, runtime: runtime, journal: journal, watcher: &watcher{}, edits: map[string]*edits{}}
	c.slots, c.snapshots.reading, c.publisher.writing = make(chan struct{}, mostGitCalls), make(chan struct{}, 1), make(chan struct{}, 1)
	if home != nil {
		c.commonDir, c.watcher = home.CommonDir, newWatcher()
	}
	return c
}

// Run keeps the runtime's reports up to date until ctx ends. It must be called once.
func (c *Clone) Run(ctx context.Context) {
	if c.home == nil {
		_ = c.journal.Write(ctx, nil, nil) // it may have had a clone; doctor reports a journal that fails
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	c.watcher.start(&running)
	defer c.watcher.close()
	looks := make(chan struct{}, mostLooks)
	for ctx.Err() == nil {
		began, pause := time.Now(), tick
		s, err := c.snapshot(ctx, began)
		if err == nil {
			c.startLooks(ctx, s, &running, looks)
			err = c.publish(ctx, began, "")
		}
		if err != nil { // what is slow to fail must not keep a core busy
			pause += min(gitTimeout, 50*time.Since(began))
		}
		c.mu.Lock()
		c.failure = err
		c.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// startLooks looks at each worktree by itself, so that a slow one does not hold up the reports.
func (c *Clone) startLooks(ctx context.Context, s *snapshot, running *sync.WaitGroup, looks chan struct{}) {
	for _, w := range s.worktrees {
		e := c.editsOf(w)
		if e == nil || e.noticeGit(w) == "" || !e.due(time.Now()) || !e.queued.CompareAndSwap(false, true) {
			continue
		}
		running.Go(func() {
			defer e.queued.Store(false)
			if release, err := acquire(ctx, looks); err == nil {
				defer release()
				c.lookInTurn(ctx, w, e, everything)
			}
		})
	}
}

func (c *Clone) lookInTurn(ctx context.Context, w *worktree, e *edits, want wanted) {
	if release, err := acquire(ctx, e.looking); err == nil {
		defer release()
		c.look(ctx, w, e, want)
	}
}

// catchUp looks at once at the touched files that want picks for each worktree.
func (c *Clone) catchUp(ctx context.Context, worktrees []*worktree, want func(*edits) wanted) {
	var looking sync.WaitGroup
	for _, w := range worktrees {
		if e := c.editsOf(w); e != nil && e.noticeGit(w) != "" && e.waiting(want(e)) {
			looking.Go(func() { c.lookInTurn(ctx, w, e, want(e)) })
		}
	}
	looking.Wait()
}

// Flush reports all that is known to have changed. A sidecar calls it before a release, so
// that whoever learns of the release has already learnt of the work.
func (c *Clone) Flush(ctx context.Context) error {
	asked := time.Now()
	s, err := c.snapshot(ctx, asked)
	if err != nil {
		return err
	}
	c.catchUp(ctx, s.worktrees, func(e *edits) wanted {
		announced := e.announced()
		return func(path string) bool { return path != "." || !announced }
	})
	return c.publish(ctx, asked, "")
}

// Failure says why the reports are not up to date, if they are not.
func (c *Clone) Failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// follow begins and ends the records of worktrees, as a new snapshot has them.
func (c *Clone) follow(s *snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, sessions := c.edits, map[string]string{}
	c.edits = map[string]*edits{}
	for _, src := range s.sources {
		if src.in == nil {
			sessions[src.branch] = c.sessions[src.branch]
			continue
		}
		root := src.in.Root
		if sessions[src.branch], c.edits[root] = src.in.session, before[root]; before[root] == nil {
			c.edits[root] = newEdits(root)
		}
		delete(before, root)
	}
	c.sessions = sessions
	for _, e := range before {
		c.watcher.forget(e)
	}
}

// editsOf returns nil for a worktree that is not reported.
func (c *Clone) editsOf(w *worktree) *edits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.edits[w.Root]
}

func (c *Clone) countWorktrees() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.edits)
}
