package proto

import "slices"

// Limits on the reports of unlanded work.
const (
	// MaxWork bounds the reports of one runtime.
	MaxWork = 128
	// MaxWorkChanges bounds the changes in one report, and MaxWorkBytes its weight.
	MaxWorkChanges = 500
	MaxWorkBytes   = 256 << 10
)

// Work is a report: what a worktree or a branch has changed, and others may lack. A journal
// stores it under its ID and reads no meaning into the rest. It is not modified once reported.
type Work struct {
	ID string `msgpack:"id"`
	// Session is that of the worktree in which the work is, or last was.
	Session string `msgpack:"se,omitempty"`
	Branch  string `msgpack:"br,omitempty"`
	// The committed changes lead from the commit Base to Head. Commits are the latest on that way.
	Base    string   `msgpack:"ba,omitempty"`
	Head    string   `msgpack:"he,omitempty"`
	Commits []string `msgpack:"co,omitempty"`
	// At is the time of the last commit or edit.
	At      Micros       `msgpack:"t,omitempty"`
	Changes List[Change] `msgpack:"ch,omitempty"`
	// Notes say why the report has less detail than usual.
	Notes []string `msgpack:"no,omitempty"`

	// NoWorktree says that the branch is not checked out, and Pushed that a remote has Head.
	NoWorktree bool `msgpack:"nw,omitempty"`
	Pushed     bool `msgpack:"pu,omitempty"`
	// Dropped is a hash of the changes, which are then left out, if the user has dropped the report.
	Dropped string `msgpack:"dr,omitempty"`
	// Told names the reports of whose overlap with this one Session has been told.
	Told []string `msgpack:"to,omitempty"`
}

// Change is what was done to one path. A path that ends in a slash stands for changes to
// several files below it, and has no versions.
type Change struct {
	Path  string    `msgpack:"pa"`
	State WorkState `msgpack:"st"`
	From  Version   `msgpack:"fr"`
	To    Version   `msgpack:"to"`
	// Patch is a hash of the difference between the two, or zero if that is not known.
	Patch uint64 `msgpack:"pt,omitempty"`
	// Commit is the one that made To, and At when that was done.
	Commit string `msgpack:"co,omitempty"`
	At     Micros `msgpack:"t,omitempty"`
	// Unpushed is set on a change to a trunk whose remote lacks it.
	Unpushed bool `msgpack:"un,omitempty"`
}

// Version names a file's content. The zero Version is that of a file that does not exist,
// and one with a Mode alone that of a file that was not read.
type Version struct {
	Mode string `msgpack:"mo,omitempty"`
	Blob string `msgpack:"bl,omitempty"`
}

// WorkState says how far a change has come.
type WorkState string

// The states of a change.
const (
	Uncommitted WorkState = "uncommitted"
	Committed   WorkState = "committed"
	OnTrunk     WorkState = "trunk"
)

// Weight is an upper bound on the report's encoded size.
func (w *Work) Weight() int {
	if w == nil {
		return 0
	}
	const changeOverhead = 112
	n := recordOverhead + textWeight([]string{w.ID, w.Session, w.Branch, w.Base, w.Head, w.Dropped}) +
		textWeight(w.Commits) + textWeight(w.Notes) + textWeight(w.Told)
	for _, c := range w.Changes {
		n += changeOverhead + len(c.Path) + len(c.State) + len(c.Commit) + len(c.From.Mode) + len(c.From.Blob) + len(c.To.Mode) + len(c.To.Blob)
	}
	return n
}

// Paths returns those of the changes, which are in order of path, each once.
func (w *Work) Paths() (paths []string) {
	for _, c := range w.Changes {
		paths = append(paths, c.Path)
	}
	return slices.Compact(paths)
}

// Fits reports whether a report keeps to the limits. A journal ignores one that does not.
func (w *Work) Fits() bool {
	return w != nil && w.ID != "" && ValidSession(w.Session) && len(w.Changes) <= MaxWorkChanges && w.Weight() <= MaxWorkBytes
}
