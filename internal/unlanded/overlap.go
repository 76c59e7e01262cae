package unlanded

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/proto"
)

const (
	// mostTold bounds the overlaps of one report that its session is told of.
	mostTold = 64
	// mostPathsTold is how many paths a notice names.
	mostPathsTold = 5
)

// overlaps finds the reports that change the same files.
type overlaps struct {
	*Clone
	snapshot *snapshot
	reports  []Report
	// at has the changes of each path. Below has them for each directory that a report names.
	at, below map[string][]reported
}

// reported is a change, and the index of its report.
type reported struct {
	*proto.Change
	report int
}

func (c *Clone) overlapsAmong(s *snapshot, reports []Report) *overlaps {
	o := &overlaps{Clone: c, snapshot: s, reports: reports, at: map[string][]reported{}, below: map[string][]reported{}}
	for i, r := range reports {
		for _, change := range r.Changes {
			if r.ID != trunkID {
				o.at[change.Path] = append(o.at[change.Path], reported{change, i})
			}
		}
	}
	for name, changes := range o.at {
		for _, dir := range directoriesAbove(name) {
			if o.at[dir] != nil {
				o.below[dir] = append(o.below[dir], changes...)
			}
		}
	}
	return o
}

func directoriesAbove(name string) (dirs []string) {
	if name != "./" {
		dirs = append(dirs, "./")
	}
	for i := range len(name) - 1 {
		if name[i] == '/' {
			dirs = append(dirs, name[:i+1])
		}
	}
	return dirs
}

// overlap is the files that two reports change, each in a way that the other lacks.
type overlap struct {
	with  Report
	paths []string
	// uncommitted says that some of those changes are.
	uncommitted bool
}

// of returns the overlaps of one report with those that want picks.
func (o *overlaps) of(ctx context.Context, index int, want func(Report) bool) (found []overlap, _ error) {
	mine := o.reports[index]
	if mine.ID == trunkID {
		return nil, nil
	}
	pairs := map[int][][2]*proto.Change{}
	for _, change := range mine.Changes {
		meeting := slices.Concat(o.at[change.Path], o.below[change.Path])
		for _, dir := range directoriesAbove(change.Path) {
			meeting = append(meeting, o.at[dir]...)
		}
		for _, other := range meeting {
			if other.report != index {
				pairs[other.report] = append(pairs[other.report], [2]*proto.Change{change, other.Change})
			}
		}
	}
	var paths []string
	for _, i := range slices.Sorted(maps.Keys(pairs)) {
		if !want(o.reports[i]) {
			continue
		}
		next, err := o.between(ctx, mine, o.reports[i], pairs[i])
		if err != nil {
			return nil, err
		}
		found, paths = append(found, next), append(paths, next.paths...)
	}
	exempt, err := o.exempt(ctx, o.snapshot.first(), paths)
	for i := range found {
		found[i].paths = without(found[i].paths, func(path string) bool { return exempt[path] })
	}
	return without(found, func(f overlap) bool { return len(f.paths) == 0 }), err
}

// between weighs the pairs of changes in which two reports meet.
func (o *overlaps) between(ctx context.Context, a, b Report, pairs [][2]*proto.Change) (overlap, error) {
	var ofA, ofB []*proto.Change
	for _, pair := range pairs {
		ofA, ofB = append(ofA, pair[0]), append(ofB, pair[1])
	}
	lackedByB, err := o.lackedBy(ctx, b, a, ofA)
	if err != nil {
		return overlap{}, err
	}
	lackedByA, err := o.lackedBy(ctx, a, b, ofB)
	found := overlap{with: b}
	for _, pair := range pairs {
		if x, y := pair[0], pair[1]; lackedByB[x] && lackedByA[y] {
			found.paths = append(found.paths, slices.MaxFunc([]string{x.Path, y.Path}, func(a, b string) int { return len(a) - len(b) }))
			found.uncommitted = found.uncommitted || isEdit(x) || isEdit(y)
		}
	}
	found.paths = slices.Compact(slices.Sorted(slices.Values(found.paths)))
	return found, err
}

// lackedBy returns those of one report's changes that the work of another lacks.
func (o *overlaps) lackedBy(ctx context.Context, by, of Report, changes []*proto.Change) (map[*proto.Change]bool, error) {
	changes = without(changes, func(c *proto.Change) bool {
		return slices.Contains(by.Commits, c.Commit) ||
			slices.ContainsFunc(o.at[c.Path], func(other reported) bool { return o.reports[other.report].Work == by.Work && same(c, other.Change) })
	})
	var err error
	if len(changes) > 0 && by.Head != "" && (by.Runtime == o.runtime || o.hasCommit(ctx, by.Head)) {
		changes, err = o.missing(ctx, &o.snapshot.trunk, []string{by.Head}, of.Work, changes)
	}
	lacked := map[*proto.Change]bool{}
	for _, c := range changes {
		lacked[c] = true
	}
	return lacked, err
}

// noticeOverlaps returns a notice for each overlap that is new to a session, and records it in that session's report.
func (c *Clone) noticeOverlaps(ctx context.Context, s *snapshot, stored Reports, work []*proto.Work) (notices []proto.Letter, _ error) {
	var reports []Report
	changed := map[string]bool{}
	for _, w := range work {
		reports = append(reports, Report{Work: w, Runtime: c.runtime})
		for _, change := range w.Changes {
			changed[change.Path] = changed[change.Path] || w.ID != trunkID
		}
	}
	standing := map[string]bool{}
	for _, r := range slices.Concat(reports, stored.All) {
		standing[r.key()] = true
	}
	// Most reports meet none of ours, and then git need not say whether they have landed.
	near := stored
	near.All = without(stored.All, func(r Report) bool { return r.ID == trunkID || !meets(r.Changes, changed) })
	others, err := c.others(ctx, s, near, nil)
	if err != nil {
		return nil, err
	}
	all := c.overlapsAmong(s, append(reports, others...))
	for i, w := range work {
		w.Told = without(c.own(stored, w.ID).Told, func(key string) bool { return !standing[key] })
		if w.NoWorktree {
			continue // nobody is there to read it
		}
		found, err := all.of(ctx, i, func(r Report) bool { return r.address() != reports[i].address() && !slices.Contains(w.Told, r.key()) })
		if err != nil {
			return nil, err
		}
		for _, o := range found[:min(len(found), mostTold-len(w.Told))] {
			w.Told = append(w.Told, o.with.key())
			notices = append(notices, proto.Letter{
				To: proto.Address{Runtime: c.runtime, Session: w.Session}, Body: o.notice(),
				Notice: &proto.Notice{Kind: proto.NoticeWorkOverlaps, Rival: o.with.address()},
			})
		}
	}
	return notices, nil
}

// meets reports whether some changes may concern any of the paths that are set.
func meets(changes []*proto.Change, paths map[string]bool) bool {
	return slices.ContainsFunc(changes, func(c *proto.Change) bool {
		return isDirectory(c) || slices.ContainsFunc(append(directoriesAbove(c.Path), c.Path), func(path string) bool { return paths[path] })
	})
}

func (r Report) key() string { return shortHash(r.Runtime + "/" + r.ID) }

func (o overlap) notice() string {
	paths := fmt.Sprintf("%.200q", o.paths[:min(len(o.paths), mostPathsTold)])
	if paths = strings.Trim(paths, "[]"); len(o.paths) > mostPathsTold {
		paths += fmt.Sprintf(" and %d more", len(o.paths)-mostPathsTold)
	}
	return fmt.Sprintf("%s, on the branch %.200q, has unlanded changes to files that you have changed too: %s. "+
		"Agree on who lands first; `meshd work` says whether the two will conflict.", o.with.address(), cmp.Or(o.with.Branch, "HEAD"), paths)
}
