package proto

import (
	"cmp"
	"time"
)

// Unlanded is a change to a path that the asker's checkout lacks.
type Unlanded struct {
	// Path ends in a slash if a report names only the directory.
	Path string `json:"path"`
	// Session is the address of whoever has the change. For one on this clone's trunk it is
	// whose work it was, and empty if that is not known.
	Session string    `json:"session"`
	Branch  string    `json:"branch"`
	Commit  string    `json:"commit,omitempty"`
	State   WorkState `json:"state"`
	At      time.Time `json:"at,omitzero"`
	// Author is the commit's, if it is on this clone's trunk.
	Author  string `json:"author,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
	// Command is a program and its arguments that bring the change into the checkout.
	// Without one, Session has yet to commit or push it.
	Command []string `json:"command,omitempty"`
	// Unverified says that git could not tell whether the checkout has the change already.
	Unverified bool `json:"unverified,omitempty"`
}

// WorkRequest reads a page of the unlanded work of the whole mesh. The reply is a [WorkReply].
type WorkRequest struct {
	Path   string `json:"path,omitempty"`
	Limit  int    `json:"limit,omitempty"`
	Cursor string `json:"cursor,omitempty"`
}

// WorkReply answers a [WorkRequest], in order of runtime and branch.
type WorkReply struct {
	Work []WorkRow `json:"work"`
	// Notes say why the list may be incomplete.
	Notes []string `json:"notes,omitempty"`
	Next  string   `json:"next,omitempty"`
}

// WorkRow is the unlanded work of a worktree or a branch, as clients see it.
type WorkRow struct {
	// Session is an address.
	Session string    `json:"session"`
	Branch  string    `json:"branch"`
	Head    string    `json:"head,omitempty"`
	At      time.Time `json:"at,omitzero"`
	// NoWorktree says that the branch is not checked out, and Away that its runtime is away.
	NoWorktree bool       `json:"no_worktree,omitempty"`
	Away       bool       `json:"away,omitempty"`
	Paths      []WorkPath `json:"paths"`
	Overlaps   []Overlap  `json:"overlaps"`
	Notes      []string   `json:"notes,omitempty"`
}

// WorkPath is a path that differs from the trunk.
type WorkPath struct {
	Path  string    `json:"path"`
	State WorkState `json:"state"`
}

// Overlap is other work that changes some of the same paths.
type Overlap struct {
	Session string   `json:"session"`
	Branch  string   `json:"branch"`
	Paths   []string `json:"paths"`
	// Merge is empty unless this clone has both commits, and they settle the matter.
	Merge Merge `json:"merge,omitempty"`
}

// Merge says what git makes of two commits.
type Merge string

// The results of a trial merge.
const (
	WillConflict  Merge = "will conflict"
	MergesCleanly Merge = "merges cleanly"
)

// WorkDropRequest ends a report of this runtime, until the work changes again. The reply
// is a [WorkDropReply].
type WorkDropRequest struct {
	// Name is a branch, or the session of a worktree.
	Name string `json:"name"`
}

// WorkDropReply answers a [WorkDropRequest].
type WorkDropReply struct {
	Session string `json:"session"`
	Branch  string `json:"branch"`
}

func (*WorkRequest) Subject() string     { return SubjectWork }
func (*WorkDropRequest) Subject() string { return SubjectWorkDrop }

func (*WorkReply) isReply()     {}
func (*WorkDropReply) isReply() {}

func (r *WorkRequest) Clean() *Error {
	return cmp.Or(checkText("path", r.Path, MaxPathBytes), cleanLimit(&r.Limit))
}

func (r *WorkDropRequest) Clean() *Error {
	if r.Name == "" {
		return FieldErrorf(InvalidRequest, "name", "is missing; give a branch or a session that `meshd work` lists")
	}
	return checkText("name", r.Name, MaxPathBytes)
}

func checkWorktree(session string) *Error {
	if session != "" && !ValidSession(session) {
		return FieldErrorf(InvalidRequest, "worktree", "%.80q is not a worktree's session; `meshd session name` prints it there", session)
	}
	return nil
}
