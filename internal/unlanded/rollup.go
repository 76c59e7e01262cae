package unlanded

import (
	"cmp"
	"slices"
	"strings"

	"github.com/meshd/meshd/proto"
)

// rollUp shortens changes, which are in order of path, to about limit. It puts directories in
// the place of their files, and takes the fewest and deepest that it can.
func rollUp(changes []*proto.Change, limit int) []*proto.Change {
	return rollUpIn("", changes, len(changes)-limit)
}

// rollUpIn makes the changes below dir fewer by excess.
func rollUpIn(dir string, changes []*proto.Change, excess int) (out []*proto.Change) {
	type child struct {
		dir     string
		changes []*proto.Change
	}
	var children []*child
	for _, c := range changes {
		name, _, nested := strings.Cut(strings.TrimPrefix(c.Path, dir), "/")
		if !nested {
			out = append(out, c)
			continue
		}
		if len(children) == 0 || children[len(children)-1].dir != dir+name+"/" {
			children = append(children, &child{dir: dir + name + "/"})
		}
		last := children[len(children)-1]
		last.changes = append(last.changes, c)
	}
	slices.SortStableFunc(children, func(a, b *child) int { return cmp.Compare(len(b.changes), len(a.changes)) })
	for _, c := range children {
		kept := c.changes
		switch {
		case excess <= 0 || len(kept) == 1:
		case excess < len(kept)-1:
			kept = rollUpIn(c.dir, kept, excess)
		default:
			kept = asDirectory(c.dir, kept)
		}
		out, excess = append(out, kept...), excess-(len(c.changes)-len(kept))
	}
	if excess > 0 {
		return asDirectory(cmp.Or(dir, "./"), changes)
	}
	slices.SortStableFunc(out, byPath)
	return out
}

// asDirectory returns one change for each state that some changes have, with their latest commit.
func asDirectory(dir string, changes []*proto.Change) (out []*proto.Change) {
	for _, c := range changes {
		i := slices.IndexFunc(out, func(d *proto.Change) bool { return d.State == c.State })
		if i < 0 {
			i, out = len(out), append(out, &proto.Change{Path: dir, State: c.State})
		}
		// Deleted files have no time of their own, and a directory of them must not seem to change.
		if d := out[i]; c.At >= d.At && (c.To.Mode != "" || !isEdit(c)) {
			d.Commit, d.At, d.Unpushed = c.Commit, c.At, c.Unpushed
		}
	}
	return out
}
