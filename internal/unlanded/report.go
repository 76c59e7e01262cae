package unlanded

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

const (
	// mostCommitsNamed bounds the commits that a report lists.
	mostCommitsNamed = 100
	// trunkWindow is how many of the trunk's latest commits its report covers, besides those that are not pushed.
	trunkWindow = 30
)

// scopes are the paths that a question is about. Without any it is about all.
type scopes []claims.Scope

func parseScopes(field string, paths []string) (s scopes, _ error) {
	for _, text := range paths {
		scope, err := claims.ParseScope(text)
		if err != nil {
			return nil, proto.FieldErrorf(proto.InvalidRequest, field, "%v", err)
		}
		s = append(s, scope)
	}
	return s, nil
}

func (s scopes) touch(name string) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(scope claims.Scope) bool { return scope.Touches(name) })
}

// pick returns the changes in the scopes. It leaves out a path that git could not have written,
// and gives up when ctx ends, since patterns can be slow.
func (s scopes) pick(ctx context.Context, changes []*proto.Change) []*proto.Change {
	return without(changes, func(c *proto.Change) bool {
		name := strings.TrimSuffix(c.Path, "/")
		return ctx.Err() != nil || !s.touch(c.Path) || path.Clean("/"+name) != "/"+name && c.Path != "./" || name == "" || strings.ContainsRune(name, 0)
	})
}

// own returns this runtime's stored report with an id, or an empty one.
func (c *Clone) own(stored Reports, id string) *proto.Work {
	for _, r := range stored.All {
		if r.Runtime == c.runtime && r.ID == id {
			return r.Work
		}
	}
	return &proto.Work{}
}

// describe returns the unlanded work of a source as it is now, in some scopes and with every
// file named. It returns a report without changes if the user has dropped the work.
func (c *Clone) describe(ctx context.Context, s *snapshot, src source, last *proto.Work, in scopes) (*proto.Work, error) {
	w := &proto.Work{ID: src.id, Branch: src.branch, Head: src.head, At: src.at, Pushed: src.pushed, NoWorktree: src.in == nil}
	var err error
	if w.Base, err = c.forkPoint(ctx, src.head, s.trunk.heads()); err != nil {
		return nil, err
	}
	if w.Base == "" && src.head != "" && s.trunk.name != "" {
		w.Notes = append(w.Notes, "it shares no history with the trunk here, so its commits are not reported")
	}
	committed, err := c.changes(ctx, w.Base, w.Head)
	if err != nil {
		return nil, err
	}
	h, err := c.history(ctx, w.Base, w.Head)
	if err != nil {
		return nil, err
	}
	w.Commits = h.commits[:min(len(h.commits), mostCommitsNamed)]
	edits, known := c.editsIn(src.in, last, w)
	all := slices.Concat(committed, edits)
	w.Session = c.sessionOf(s, src, last)
	dropped := &proto.Work{ID: w.ID, Session: w.Session, Branch: w.Branch, Dropped: last.Dropped}
	if src.drop {
		dropped.Dropped = hashOf(all)
	}
	if dropped.Dropped != "" && (!known || dropped.Dropped == hashOf(all)) {
		return dropped, nil
	}
	if w.Changes, err = c.missing(ctx, &s.trunk, s.trunk.heads(), w, in.pick(ctx, all)); err != nil {
		return nil, err
	}
	w.Changes = slices.SortedStableFunc(slices.Values(w.Changes), byPath)
	for _, change := range w.Changes {
		w.At = max(w.At, change.At)
	}
	return w, ctx.Err()
}

// editsIn returns the edits of a worktree, and adds its notes to a report. An edit that the last
// report has keeps its time, so that saving a file again, or a restart, writes nothing.
// Until the files have been looked at, the edits are not known, and are taken from that report.
func (c *Clone) editsIn(in *worktree, last, report *proto.Work) (_ []*proto.Change, known bool) {
	if in == nil {
		return nil, true
	}
	report.Notes = append(report.Notes, in.notes...)
	e := c.editsOf(in)
	if e == nil || in.rebasing {
		return nil, true
	}
	if trouble := e.trouble(); trouble != "" {
		report.Notes = append(report.Notes, trouble)
	}
	changes, known := e.current()
	reported := without(last.Changes, func(c *proto.Change) bool { return !isEdit(c) })
	if !known && last.Session == in.session {
		return reported, false
	}
	for _, old := range reported {
		if i, found := slices.BinarySearchFunc(changes, old, byPath); found && changes[i].From == old.From && changes[i].To == old.To {
			changes[i] = old
		}
	}
	return changes, known
}

// sessionOf says whose a source is. A branch that was never seen checked out is the main worktree's.
func (c *Clone) sessionOf(s *snapshot, src source, last *proto.Work) string {
	if src.in != nil {
		return src.in.session
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.sessions[src.branch], last.Session, mainSession(s))
}

func mainSession(s *snapshot) string {
	if w := s.first(); w != nil {
		return w.session
	}
	return "nobody"
}

// hashOf names some changes by what they make of their files.
func hashOf(changes []*proto.Change) string {
	var lines []string
	for _, c := range changes {
		lines = append(lines, fmt.Sprintln(c.Path, c.To))
	}
	slices.Sort(lines)
	return shortHash(strings.Join(slices.Compact(lines), ""))
}

func shortHash(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// describeTrunk reports the trunk's latest changes, for the clones that have not fetched them or cannot yet.
func (c *Clone) describeTrunk(ctx context.Context, s *snapshot) (*proto.Work, error) {
	t := &s.trunk
	w := &proto.Work{ID: trunkID, Session: mainSession(s), Branch: t.name, Head: t.tips[0].head}
	if i := slices.IndexFunc(s.worktrees, func(w *worktree) bool { return w.branch == t.name }); i >= 0 {
		w.Session = s.worktrees[i].session
	}
	unpushed, err := c.history(ctx, t.pushed, w.Head)
	if err != nil {
		return nil, err
	}
	if w.Base, err = c.windowStart(ctx, w.Head, trunkWindow+len(unpushed.commits)); err != nil {
		return nil, err
	}
	h, err := c.history(ctx, w.Base, w.Head)
	if err != nil {
		return nil, err
	}
	changes, err := c.changes(ctx, w.Base, w.Head)
	if err != nil {
		return nil, err
	}
	undone, err := c.undone(ctx, h, w.Head, changes)
	changes = slices.SortedFunc(slices.Values(slices.Concat(changes, undone)), byPath)
	w.Commits, w.Pushed = h.commits[:min(len(h.commits), mostCommitsNamed)], w.Head == t.pushed
	for _, shared := range changes {
		change := *shared
		change.State, change.Unpushed = proto.OnTrunk, slices.Contains(unpushed.commits, change.Commit)
		// Whoever has a file's last change has the earlier ones.
		if last, ok := h.made(change.Path, change.To); ok {
			change.From = last.from
		}
		w.Changes, w.At = append(w.Changes, &change), max(w.At, change.At)
	}
	return w, err
}

// undone returns the last change to each file that a history has changed and then put back, and
// that its net changes therefore leave out. A clone that stopped in between lacks that change.
func (o *objects) undone(ctx context.Context, h *history, head string, net []*proto.Change) (changes []*proto.Change, _ error) {
	steps := maps.Clone(h.steps)
	for _, c := range net {
		delete(steps, c.Path)
	}
	now, err := o.versions(ctx, head, slices.Collect(maps.Keys(steps)))
	for name, version := range now {
		if s, ok := h.made(name, version); ok {
			changes = append(changes, &proto.Change{Path: name, From: s.from, To: s.to, Commit: s.commit, At: s.at})
		}
	}
	return changes, err
}

// windowStart returns the commit that is n before head, or the first if there are fewer.
func (o *objects) windowStart(ctx context.Context, head string, n int) (string, error) {
	args := []string{"rev-list", "--first-parent", "--max-count=" + strconv.Itoa(n+1), head}
	return o.forks.once(strings.Join(args, " "), func() (string, int, error) {
		out, err := o.output(ctx, args...)
		out = strings.TrimSpace(out)
		return out[strings.LastIndexByte(out, '\n')+1:], 1, err
	})
}

// prepare bounds a report, and gives its changes the patches by which others can know them.
func (c *Clone) prepare(ctx context.Context, w *proto.Work) error {
	const roomForTold = mostTold * 20
	all := w.Changes
	for limit := proto.MaxWorkChanges; limit > 0 && (len(w.Changes) > proto.MaxWorkChanges || w.Weight() > proto.MaxWorkBytes-roomForTold); limit /= 2 {
		w.Changes = rollUp(all, limit)
	}
	if len(w.Changes) < len(all) {
		w.Notes = append(w.Notes, "it changes too many files to name each, so directories stand for some")
	}
	// A commit that is on a remote's trunk is not rewritten, and is known by its id.
	needsPatch := func(c *proto.Change) bool {
		return !isEdit(c) && !isDirectory(c) && (c.State != proto.OnTrunk || !w.Pushed)
	}
	var versions []proto.Version
	for _, change := range w.Changes {
		if needsPatch(change) {
			versions = append(versions, change.From, change.To)
		}
	}
	contents, err := c.read(ctx, versions)
	for i, change := range w.Changes {
		if needsPatch(change) {
			w.Changes[i] = new(*change)
			w.Changes[i].Patch = patchIn(change, contents)
		}
	}
	return err
}

// others returns the reports of other runtimes that still count, with their changes in some scopes.
// A runtime that is away cannot end its own, so the same rules end them here.
func (c *Clone) others(ctx context.Context, s *snapshot, stored Reports, in scopes) (reports []Report, _ error) {
	for _, r := range stored.All {
		if r.Runtime == c.runtime || r.idle() || r.ID == trunkID && r.Branch != s.trunk.name {
			continue
		}
		changes := in.pick(ctx, r.Changes)
		if r.ID == trunkID && s.shallow {
			// Their commits may be beyond this clone's history, and then nothing shows that it has them.
			changes = without(changes, func(c *proto.Change) bool { return !c.Unpushed && c.At <= s.trunk.at })
		}
		changes, err := c.missing(ctx, &s.trunk, s.trunk.heads(), r.Work, changes)
		if err != nil {
			return nil, err
		}
		if len(changes) > 0 {
			r.Work = new(*r.Work)
			r.Changes = changes
			reports = append(reports, r)
		}
	}
	return reports, ctx.Err()
}

func (r Report) idle() bool { return r.NoWorktree && time.Since(r.At.Time()) > idleAfter }

// current returns all work in some scopes that is not on this clone's trunk: that of this clone
// as it is now, but for the worktree skip, and then what others have reported.
func (c *Clone) current(ctx context.Context, s *snapshot, stored Reports, in scopes, skip *worktree) ([]Report, error) {
	brief, cancel := context.WithTimeout(ctx, catchUpFor)
	defer cancel()
	c.catchUp(brief, without(s.worktrees, func(w *worktree) bool { return w == skip }), func(*edits) wanted {
		return func(path string) bool { return path != "." && (in.touch(path) || in.touch(path+"/")) }
	})
	sources := without(s.sources, func(src source) bool { return skip != nil && src.in == skip })
	own, err := c.describeAll(ctx, s, sources, stored, in)
	if err != nil {
		return nil, err
	}
	var reports []Report
	for _, w := range own {
		if len(w.Changes) > 0 {
			reports = append(reports, Report{Work: w, Runtime: c.runtime})
		}
	}
	others, err := c.others(ctx, s, stored, in)
	return append(reports, others...), err
}

func (c *Clone) describeAll(ctx context.Context, s *snapshot, sources []source, stored Reports, in scopes) ([]*proto.Work, error) {
	all := make([]*proto.Work, len(sources))
	var group errgroup.Group
	group.SetLimit(mostLooks)
	for i, src := range sources {
		group.Go(func() (err error) {
			all[i], err = c.describe(ctx, s, src, c.own(stored, src.id), in)
			return err
		})
	}
	return all, group.Wait()
}
