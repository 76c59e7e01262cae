package unlanded

import (
	"context"
	"slices"
	"strings"

	"github.com/meshd/meshd/proto"
)

// mostSteps bounds the commits to one file among which a change is looked for.
const mostSteps = 50

// missing returns those of some changes of a report that none of tips has. It is the one
// rule for both questions: whether work has landed on the trunk, and whether a checkout
// lacks it.
func (o *objects) missing(ctx context.Context, t *trunk, tips []string, report *proto.Work, changes []*proto.Change) (_ []*proto.Change, err error) {
	for _, tip := range tips {
		if changes, err = o.missingFrom(ctx, t, tip, report, changes); err != nil {
			return nil, err
		}
	}
	return changes, nil
}

// missingFrom tries the cheap proofs first. A commit has a change if it descends from it,
// has or had the same version of the file, or has made the same edit to another version.
func (o *objects) missingFrom(ctx context.Context, t *trunk, tip string, report *proto.Work, changes []*proto.Change) ([]*proto.Change, error) {
	if len(changes) == 0 || tip == report.Base && !slices.ContainsFunc(changes, isEdit) {
		return changes, nil
	}
	merged, err := o.isAncestor(ctx, report.Head, tip)
	if err != nil {
		return nil, err
	}
	if changes = without(changes, func(c *proto.Change) bool { return merged && !isEdit(c) }); len(changes) == 0 {
		return nil, nil
	}
	now, err := o.versions(ctx, tip, pathsOf(changes))
	if err != nil {
		return nil, err
	}
	if changes = without(changes, func(c *proto.Change) bool { return !isDirectory(c) && now[c.Path] == c.To }); len(changes) == 0 {
		return nil, nil
	}
	h, err := o.historySince(ctx, t, tip, report.Base)
	if err != nil {
		return nil, err
	}
	// The reporter's own commits prove nothing by their content: its change came after them.
	steps := map[string][]step{}
	var compared []proto.Version
	changes = without(changes, func(c *proto.Change) bool {
		others := without(h.steps[c.Path], func(s step) bool { return slices.Contains(report.Commits, s.commit) })
		if slices.Contains(h.commits, c.Commit) || slices.ContainsFunc(others, func(s step) bool { return s.to == c.To }) {
			return true
		}
		steps[c.Path] = others[:min(len(others), mostSteps)]
		for _, s := range steps[c.Path] {
			compared = append(compared, c.From, c.To, now[c.Path], s.from, s.to)
		}
		return false
	})
	contents, err := o.read(ctx, compared)
	return without(changes, func(c *proto.Change) bool { return repeats(steps[c.Path], now[c.Path], c, contents) }), err
}

// historySince reads what tip has gained since base. If it lacks base, that is all that it has
// besides the trunk.
func (o *objects) historySince(ctx context.Context, t *trunk, tip, base string) (*history, error) {
	descends, err := o.isAncestor(ctx, base, tip)
	if err == nil && !descends {
		base, err = o.forkPoint(ctx, tip, t.heads())
	}
	if err != nil {
		return nil, err
	}
	return o.history(ctx, base, tip)
}

// repeats reports whether the steps that led to the version now have made a change too:
// in a run of commits that did just that, or among other edits.
func repeats(steps []step, now proto.Version, c *proto.Change, contents map[proto.Version]content) bool {
	if len(steps) == 0 {
		return false
	}
	if patch := patchIn(c, contents); patch != 0 {
		for i, last := range steps {
			if slices.ContainsFunc(steps[i:], func(first step) bool { return patchOf(contents[first.from], contents[last.to]) == patch }) {
				return true
			}
		}
	}
	return contents[now].includes(contents[c.From], contents[c.To])
}

// patchIn returns a change's patch, which only a published report and an edit carry.
func patchIn(c *proto.Change, contents map[proto.Version]content) uint64 {
	if c.Patch != 0 {
		return c.Patch
	}
	return patchOf(contents[c.From], contents[c.To])
}

// same reports whether two changes of one file are known to be one change.
func same(a, b *proto.Change) bool {
	if isDirectory(a) || isDirectory(b) {
		return a.Commit != "" && a.Commit == b.Commit
	}
	return a.To == b.To && isRead(a.To) || a.Patch != 0 && a.Patch == b.Patch
}

func isRead(v proto.Version) bool { return v.Mode == "" || v.Blob != "" }

func isEdit(c *proto.Change) bool { return c.State == proto.Uncommitted }

func isDirectory(c *proto.Change) bool { return strings.HasSuffix(c.Path, "/") }

func pathsOf(changes []*proto.Change) []string {
	paths := make([]string, len(changes))
	for i, c := range changes {
		paths[i] = c.Path
	}
	return paths
}

// without is [slices.DeleteFunc] for a list that others share.
func without[S ~[]E, E any](list S, drop func(E) bool) (kept S) {
	for _, element := range list {
		if !drop(element) {
			kept = append(kept, element)
		}
	}
	return kept
}
