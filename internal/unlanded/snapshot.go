package unlanded

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

const (
	// idleAfter ends the report of a branch that has no worktree.
	idleAfter = 14 * 24 * time.Hour
	// A disk may give one date to two changes that are so far apart. The coarse kind keeps whole seconds.
	fineClock, coarseClock = 30 * time.Millisecond, 2 * time.Second
	// rereadAfter is how late a setting from outside the clone is noticed.
	rereadAfter = 10 * time.Second
)

// snapshot is the clone's refs, worktrees and settings at one moment. It is never modified.
type snapshot struct {
	trunk     trunk
	worktrees []*worktree
	// sources are the worktrees, and then the branches without one, newest first.
	sources []source
	// off says that reporting is switched off.
	off     bool
	shallow bool
	notes   []string
}

type ref struct {
	head, target string
	at           proto.Micros
}

// worktree is one that is checked out on this machine.
type worktree struct {
	checkout.Checkout
	session, branch string
	// head is the branch's, also during a rebase. It is empty before the first commit.
	head string
	// has are the commits whose changes the files have, or are being given.
	has      []string
	rebasing bool
	notes    []string
}

// source is a worktree or a branch that may have unlanded work.
type source struct {
	id, branch, head string
	at               proto.Micros
	pushed           bool
	// in is nil for a branch without a worktree.
	in *worktree
	// drop says that the user has just asked to drop its work.
	drop bool
}

// The id of a report says what it is of.
const trunkID, branchID, worktreeID = "trunk", "branch ", "worktree "

func (s *snapshot) worktreeOf(session string) *worktree {
	if i := slices.IndexFunc(s.worktrees, func(w *worktree) bool { return w.session == session }); i >= 0 {
		return s.worktrees[i]
	}
	return nil
}

// first returns the main worktree, or in a bare clone another. It is nil if there is none.
func (s *snapshot) first() *worktree {
	if len(s.worktrees) == 0 {
		return nil
	}
	return s.worktrees[0]
}

// snapshots keeps the last snapshot for as long as git's directories show that it holds.
type snapshots struct {
	reading chan struct{}
	last    *snapshot
	stamp   string
	// Git was last asked at readAt, and the snapshot was last known to hold at checkedAt.
	readAt, checkedAt time.Time
	// trusted says that any later change gives another stamp.
	trusted bool
}

// snapshot returns the clone as it is at some moment after asked. It runs git only
// after a change, and returns the same snapshot for as long as nothing differs.
func (c *Clone) snapshot(ctx context.Context, asked time.Time) (*snapshot, error) {
	if c.home == nil {
		return nil, errNoClone
	}
	s := &c.snapshots
	release, err := acquire(ctx, s.reading)
	if err != nil {
		return nil, err
	}
	defer release()
	if s.checkedAt.After(asked) {
		return s.last, nil // those who ask together share one look
	}
	now := time.Now()
	stamp, settled := c.stamp(now)
	if s.trusted && stamp == s.stamp && now.Sub(s.readAt) < rereadAfter {
		s.checkedAt = now
		return s.last, nil
	}
	fresh, err := c.readSnapshot(ctx, now)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(fresh, s.last) {
		s.last = fresh
		c.follow(fresh)
	}
	s.stamp, s.trusted, s.readAt, s.checkedAt = stamp, settled, now, now
	return s.last, nil
}

// stamp lists the dates of the directories in which git keeps refs, heads and settings. Git
// replaces such a file by renaming another, which dates the directory. The stamp is settled
// if the dates are so old that the next change must give a later one.
func (c *Clone) stamp(now time.Time) (stamp string, settled bool) {
	var dates strings.Builder
	settled = true
	add := func(path string) {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(&dates, path, info.ModTime().UnixNano())
			age := now.Sub(info.ModTime()).Abs()
			settled = settled && age > fineClock && (age > coarseClock || info.ModTime().Nanosecond() != 0)
		}
	}
	common := c.home.CommonDir
	add(filepath.Join(common, "config"))
	for _, gitDir := range c.home.GitDirs() {
		add(gitDir)
		add(filepath.Join(gitDir, "reftable"))
	}
	for _, refs := range []string{localRefs, remoteRefs} {
		_ = filepath.WalkDir(filepath.Join(common, refs), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				add(path)
			}
			return nil // a directory that has just gone has dated its parent
		})
	}
	if last := c.snapshots.last; last != nil {
		for _, w := range last.worktrees {
			add(filepath.Join(w.Root, ".git"))
		}
	}
	return dates.String(), settled
}

func (c *Clone) readSnapshot(ctx context.Context, now time.Time) (*snapshot, error) {
	refs, err := c.readRefs(ctx)
	if err != nil {
		return nil, err
	}
	settings, err := c.readSettings(ctx)
	if err != nil {
		return nil, err
	}
	s := &snapshot{shallow: exists(c.home.CommonDir, "shallow")}
	var note string
	if s.trunk, note, err = c.findTrunk(ctx, refs, settings["meshd.trunk"]); err != nil {
		return nil, err
	}
	if note != "" {
		s.notes = append(s.notes, note)
	}
	if value, set := settings["meshd.report"]; set && !slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(strings.TrimSpace(value))) {
		s.off = true
		s.notes = append(s.notes, fmt.Sprintf("meshd.report is %.20q, so the work in this clone is not reported", value))
	}
	if s.shallow {
		s.notes = append(s.notes, "this clone is shallow, so changes from before its history begins are not compared")
	}
	for _, at := range c.home.Worktrees() {
		w, err := c.readWorktree(ctx, at, refs)
		if err != nil {
			return nil, err
		}
		s.worktrees = append(s.worktrees, w)
	}
	if !s.off {
		s.sources = sourcesOf(s, refs, microsOf(now.Add(-idleAfter)))
	}
	return s, nil
}

func (c *Clone) readRefs(ctx context.Context) (map[string]ref, error) {
	out, err := c.output(ctx, "for-each-ref", "--format=%(refname) %(objectname) %(committerdate:unix) %(symref)", localRefs, remoteRefs)
	refs := map[string]ref{}
	for line := range strings.SplitSeq(out, "\n") {
		if words := strings.Split(line, " "); len(words) == 4 {
			refs[words[0]] = ref{head: words[1], at: unixTime(words[2]), target: words[3]}
		}
	}
	return refs, err
}

func (c *Clone) readSettings(ctx context.Context) (map[string]string, error) {
	out, err := c.output(ctx, "config", "-z", "--get-regexp", `^meshd\.`)
	if exitedWith(err, statusNo) {
		return nil, nil
	}
	settings := map[string]string{}
	for _, record := range records(out) {
		name, value, given := strings.Cut(record, "\n")
		if settings[name] = value; !given {
			settings[name] = "true"
		}
	}
	return settings, err
}

func (c *Clone) readWorktree(ctx context.Context, at *checkout.Checkout, refs map[string]ref) (*worktree, error) {
	w := &worktree{Checkout: *at, session: at.Session(), branch: at.Branch(), rebasing: at.Rebasing()}
	w.head = refs[localRefs+w.branch].head
	commitOf := func(name string) (string, error) {
		out, err := c.run(ctx, call{in: w, args: []string{"rev-parse", "--verify", "--quiet", name}})
		if ctx.Err() != nil {
			return "", err
		}
		return strings.TrimSpace(out), nil // a worktree that is being made or removed has none
	}
	var names []string
	if w.branch == "" || w.rebasing {
		names = append(names, "HEAD")
	}
	if exists(w.GitDir, "MERGE_HEAD") {
		names = append(names, "MERGE_HEAD")
	}
	w.has = []string{w.head}
	for _, name := range names {
		commit, err := commitOf(name)
		if err != nil {
			return nil, err
		}
		if w.has = append(w.has, commit); name == "HEAD" {
			w.head = cmp.Or(w.head, commit)
		}
	}
	w.has = without(w.has, func(commit string) bool { return commit == "" })

	switch {
	case w.rebasing:
		w.notes = append(w.notes, "a rebase is under way, so edits are not reported until it ends")
	case w.head == "":
		w.notes = append(w.notes, "there is no commit yet, so only uncommitted files are compared")
	case w.branch == "":
		w.notes = append(w.notes, "HEAD is detached, so the work has no branch, and is reported only while it is checked out")
	}
	if exists(w.GitDir, "info", "sparse-checkout") {
		if out, _ := c.run(ctx, call{in: w, args: []string{"config", "--bool", "core.sparseCheckout"}}); out == "true\n" {
			w.notes = append(w.notes, "the checkout is sparse, so edits are looked for only where it has files")
		}
	}
	return w, nil
}

// sourcesOf leaves out the trunk, and the branches without a worktree whose last commit is before since.
func sourcesOf(s *snapshot, refs map[string]ref, since proto.Micros) (sources []source) {
	of := func(branch string) source {
		r := refs[localRefs+branch]
		return source{
			id: branchID + branch, branch: branch, head: r.head, at: r.at,
			pushed: r.head != "" && refs[remoteRefs+s.trunk.remote+"/"+branch].head == r.head,
		}
	}
	checkedOut := map[string]bool{"": true}
	for _, w := range s.worktrees {
		next := of(w.branch)
		if next.in, next.head = w, w.head; checkedOut[w.branch] {
			next.id = worktreeID + w.session
		}
		sources, checkedOut[w.branch] = append(sources, next), true
	}
	var others []source
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		branch, local := strings.CutPrefix(name, localRefs)
		if local && !checkedOut[branch] && branch != s.trunk.name && refs[name].target == "" && refs[name].at > since {
			others = append(others, of(branch))
		}
	}
	slices.SortStableFunc(others, func(a, b source) int { return cmp.Compare(b.at, a.at) })
	sources = append(sources, others...)
	if most := proto.MaxWork - 1; len(sources) > most { // one report is the trunk's
		s.notes = append(s.notes, fmt.Sprintf("only %d of this clone's %d worktrees and recent branches are looked at; delete some branches", most, len(sources)))
		return sources[:most]
	}
	return sources
}

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}
