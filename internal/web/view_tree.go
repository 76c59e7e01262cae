package web

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

const (
	// Directories begin open for as long as the tree stays within openRows.
	openRows = 80
	// shownChildren bounds the rows of one directory, and shownRows those of the tree.
	shownChildren = 150
	shownRows     = 600
	// shownMarks bounds the claims, and the changes, that are named on one row.
	shownMarks = 4
)

// treeView is the repository's paths, as the rows of an outline.
type treeView struct {
	Rows []treeRow `json:"rows,omitempty"`
	// Cut says that the tree goes on after its last row.
	Cut   bool     `json:"cut,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

type treeRow struct {
	Path string `json:"path"`
	// Name is the part of Path below the row's directory.
	Name  string `json:"name"`
	Depth int    `json:"depth"`
	// Below counts the marks under a directory. It is nil for a row with nothing under it.
	Below *tally `json:"below,omitempty"`
	Open  bool   `json:"open,omitempty"`
	// Hidden counts the entries of an open directory that have no row.
	Hidden int `json:"hidden,omitempty"`

	Claims  some[claimRow] `json:"claims"`
	Changes some[change]   `json:"changes"`
	// Covering are held claims on a directory or a pattern that takes the path in.
	Covering some[claimRow] `json:"covering"`
}

// change is one session's unlanded change to a path.
type change struct {
	Session string          `json:"session"`
	Branch  string          `json:"branch"`
	State   proto.WorkState `json:"state"`
	// Overlaps says that other work changes the path too.
	Overlaps bool `json:"overlaps,omitempty"`
}

type tally struct {
	Held      int `json:"held,omitempty"`
	Waiting   int `json:"waiting,omitempty"`
	Contested int `json:"contested,omitempty"`
	Changed   int `json:"changed,omitempty"`
	Overlaps  int `json:"overlaps,omitempty"`
}

func (t *tally) add(o tally) {
	*t = tally{t.Held + o.Held, t.Waiting + o.Waiting, t.Contested + o.Contested, t.Changed + o.Changed, t.Overlaps + o.Overlaps}
}

// branch is a node of the tree. The root's path is ".".
type branch struct {
	path     string
	children map[string]*branch
	claims   []*proto.Claim
	changes  []change
	below    tally
	open     bool
}

// mark returns the node of a path, and counts what it is marked with in every directory above.
func (b *branch) mark(scope string, with tally) *branch {
	scope = strings.TrimSuffix(scope, "/")
	if scope == "." {
		return b
	}
	end := -1
	for name := range strings.SplitSeq(scope, "/") {
		b.below.add(with)
		if end += 1 + len(name); b.children[name] == nil {
			if b.children == nil {
				b.children = map[string]*branch{}
			}
			b.children[name] = &branch{path: scope[:end]}
		}
		b = b.children[name]
	}
	return b
}

func (b *branch) marked() bool { return len(b.claims)+len(b.changes) > 0 }

// entries returns what is in a directory, directories first. A directory with one entry
// and no mark of its own shares that entry's row.
func (b *branch) entries() []*branch {
	entries := slices.Collect(maps.Values(b.children))
	for i, entry := range entries {
		for len(entry.children) == 1 && !entry.marked() {
			entry = slices.Collect(maps.Values(entry.children))[0]
		}
		entries[i] = entry
	}
	slices.SortFunc(entries, func(x, y *branch) int {
		return cmp.Or(min(len(y.children), 1)-min(len(x.children), 1), cmp.Compare(x.path, y.path))
	})
	return entries
}

// treeView reads "q", "all" for the files that nobody has touched too, and "open" and
// "shut" for the directories that the user has chosen about.
func (s *snapshot) treeView(query url.Values, files func() ([]string, error)) *treeView {
	view, f := &treeView{Notes: slices.Clip(s.work.notes)}, filterOf(query)
	root := s.markedTree(f)
	if query.Has("all") {
		names, err := files()
		if err != nil {
			view.Notes = append(view.Notes, fmt.Sprintf("Files are missing: %v.", err))
		}
		for _, name := range names {
			if f.matches(name) {
				root.mark(name, tally{})
			}
		}
	}
	unfold(root, query["open"], query["shut"], len(f) > 0)
	if root.marked() {
		view.Rows = append(view.Rows, treeRow{Path: ".", Name: ".", Claims: s.claimRows(root.claims, shownMarks)})
	}
	if hidden := s.addRows(view, root, 0); hidden > 0 {
		view.Cut = true
	}
	return view
}

func (s *snapshot) markedTree(f filter) *branch {
	root := &branch{path: ".", open: true}
	tallies := map[proto.ClaimState]tally{proto.Held: {Held: 1}, proto.Waiting: {Waiting: 1}, proto.Contested: {Contested: 1}}
	for c := range s.claims.all() {
		for _, scope := range c.Paths {
			if len(f) == 0 || f.matches(scope, c.Owner().String(), c.Note, string(c.State)) {
				b := root.mark(scope, tallies[c.State])
				b.claims = append(b.claims, c)
			}
		}
	}
	for _, row := range s.work.rows {
		shared := map[string]bool{}
		for _, other := range row.Overlaps {
			for _, name := range other.Paths {
				shared[name] = true
			}
		}
		for _, p := range row.Paths {
			with := tally{Changed: 1}
			if shared[p.Path] {
				with = tally{Overlaps: 1}
			}
			if f.matches(p.Path, row.Session, row.Branch, string(p.State)) {
				b := root.mark(p.Path, with)
				b.changes = append(b.changes, change{row.Session, row.Branch, p.State, shared[p.Path]})
			}
		}
	}
	return root
}

// unfold opens the directories that the user opened, and level by level those that have
// something to show and still fit.
func unfold(root *branch, open, shut []string, filtered bool) {
	rows := min(len(root.children), shownChildren)
	for queue := root.entries(); len(queue) > 0 && rows < shownRows; queue = queue[1:] {
		b := queue[0]
		fits := rows+len(b.children) <= openRows && (filtered || b.below != tally{})
		if b.open = slices.Contains(open, b.path) || fits && !slices.Contains(shut, b.path); b.open {
			entries, _ := firstOf(b.entries(), shownChildren)
			rows, queue = rows+len(entries), append(queue, entries...)
		}
	}
}

// addRows adds what is in an open directory, and returns how many entries found no room.
func (s *snapshot) addRows(view *treeView, directory *branch, depth int) (hidden int) {
	entries := directory.entries()
	for i, b := range entries {
		if i == shownChildren || len(view.Rows) == shownRows {
			return len(entries) - i
		}
		slices.SortStableFunc(b.claims, func(x, y *proto.Claim) int {
			return cmp.Or(x.WaitingSince.Compare(y.WaitingSince), cmp.Compare(x.Fence, y.Fence))
		})
		row := treeRow{
			Path: b.path, Name: strings.TrimPrefix(b.path, directory.path+"/"), Depth: depth,
			Claims: s.claimRows(b.claims, shownMarks), Changes: someOf(b.changes, shownMarks),
		}
		if len(b.children) > 0 {
			row.Below, row.Open = &b.below, b.open
		} else {
			row.Covering = s.covering(b)
		}
		at := len(view.Rows)
		if view.Rows = append(view.Rows, row); row.Open {
			left := s.addRows(view, b, depth+1)
			view.Rows[at].Hidden = left
		}
	}
	return 0
}

// covering returns the holders of a file whose claims are on other rows.
func (s *snapshot) covering(b *branch) (rows some[claimRow]) {
	scope, err := claims.ParseScope(b.path)
	if err != nil {
		return rows // Git can name a file that no claim can.
	}
	found, _ := s.claims.listing().Overlapping(scope)
	return s.claimRows(slices.DeleteFunc(found, func(c *proto.Claim) bool {
		return c.State == proto.Waiting || slices.ContainsFunc(c.Paths, func(scope string) bool { return path.Clean(scope) == b.path })
	}), shownMarks)
}
