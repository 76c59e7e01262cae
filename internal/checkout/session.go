package checkout

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshd/meshd/proto"
)

const (
	// identityFile is in a worktree's own git directory, which stays through a move
	// and is deleted with the worktree.
	identityFile = "meshd-session"
	// namesDir is in the common directory. It has an empty file for the session of each
	// worktree, which outlives the worktree.
	namesDir = "meshd-worktrees"
)

// identity is what a worktree remembers of itself.
type identity struct {
	Session string `json:"session"`
	// Root is where the worktree was last used.
	Root string `json:"root"`
	// Mark is random. It tells a copy of the worktree from a new one in its old place.
	Mark string `json:"mark"`
}

// Session returns the session for work done in dir: that of its checkout, or else
// one that is named after dir.
func Session(dir string) string {
	if c, ok := Find(dir); ok {
		return c.Session()
	}
	return nameFor(RealPath(dir), 0)
}

// Session returns the worktree's session. It is named after the worktree's path at its
// first use, and is recorded then so that it stays through a move. Where the record
// cannot be written, as in a sandbox, the same name is worked out each time.
func (c *Checkout) Session() string {
	id, known := readIdentity(c.GitDir)
	if known && sameFile(id.Root, c.Root) {
		return id.Session
	}
	if known {
		originalDir, _ := gitDirOf(id.Root)
		if original, ok := readIdentity(originalDir); !ok || original.Mark != id.Mark { // moved
			id.Root = c.Root
			c.record(id)
			return id.Session
		}
		if sameFile(originalDir, c.GitDir) { // a copy that shares the original's record
			return c.freeName()
		}
	}
	id = identity{Session: c.freeName(), Root: c.Root, Mark: rand.Text()}
	c.record(id)
	return id.Session
}

// freeName returns the name for the worktree's path, or another if a worktree that
// has moved away from there has it.
func (c *Checkout) freeName() string {
	var taken []string
	for _, gitDir := range c.GitDirs() {
		if id, ok := readIdentity(gitDir); ok && gitDir != c.GitDir {
			taken = append(taken, id.Session)
		}
	}
	for attempt := 0; ; attempt++ {
		if name := nameFor(c.Root, attempt); !slices.Contains(taken, name) {
			return name
		}
	}
}

func nameFor(root string, attempt int) string {
	const longestStem = 32
	words := strings.FieldsFunc(filepath.Base(root), func(r rune) bool { return r == '-' || !proto.ValidSession(string(r)) })
	name := strings.Join(words, "-")
	name = cmp.Or(strings.TrimRight(name[:min(len(name), longestStem)], "-"), "worktree")
	sum := sha256.Sum256([]byte(root + strings.Repeat("\x00", attempt)))
	return fmt.Sprintf("%s-%x", name, sum[:3])
}

// record writes the identity first, so that Gone never sees a name without it.
func (c *Checkout) record(id identity) {
	if writeRecord(filepath.Join(c.GitDir, identityFile), id) == nil && c.GitDir != c.CommonDir {
		names := filepath.Join(c.CommonDir, namesDir)
		_ = errors.Join(os.MkdirAll(names, 0o777), os.WriteFile(filepath.Join(names, id.Session), nil, 0o666)) // or its claims expire
	}
}

// Gone returns the sessions of the clone's worktrees that have been removed, by git
// or by deleting their directory. A session is listed until it is given to Forget.
func (c *Checkout) Gone() (sessions []string) {
	names, _ := os.ReadDir(filepath.Join(c.CommonDir, namesDir))
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		sessions = append(sessions, name.Name())
	}
	for _, gitDir := range c.GitDirs() {
		id, ok := readIdentity(gitDir)
		if !ok && mayExist(filepath.Join(gitDir, identityFile)) {
			return nil // any of the sessions may be this worktree's
		}
		// Git's own test, for `git worktree prune`; but a worktree that was moved
		// without git still works, and is known by where it was last used.
		if exists(filepath.Join(gitDir, "locked")) || mayExist(filepath.Join(id.Root, ".git")) || mayExist(follow(filepath.Join(gitDir, "gitdir"), "")) {
			sessions = slices.DeleteFunc(sessions, func(name string) bool { return name == id.Session })
		}
	}
	return sessions
}

// Forget takes a session off the list that Gone returns.
func (c *Checkout) Forget(session string) {
	_ = os.Remove(filepath.Join(c.CommonDir, namesDir, session)) // or it is listed again
}

// mayExist is also true of a path that this process may not look at.
func mayExist(name string) bool {
	_, err := os.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist)
}

// GitDirs returns the git directory of each of the clone's worktrees.
func (c *Checkout) GitDirs() []string {
	dirs := []string{c.CommonDir}
	linked, _ := os.ReadDir(filepath.Join(c.CommonDir, "worktrees"))
	for _, entry := range linked {
		dirs = append(dirs, filepath.Join(c.CommonDir, "worktrees", entry.Name()))
	}
	return dirs
}

func readIdentity(gitDir string) (id identity, ok bool) {
	ok = gitDir != "" && readRecord(filepath.Join(gitDir, identityFile), &id)
	return id, ok && proto.ValidSession(id.Session)
}

func readRecord[T any](file string, record *T) bool {
	return json.Unmarshal([]byte(readText(file)), record) == nil
}

// writeRecord replaces a file in one step, since other processes may be reading it.
func writeRecord[T any](file string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	draft := file + "." + rand.Text()
	if err = os.WriteFile(draft, append(data, '\n'), 0o666); err == nil {
		err = os.Rename(draft, file)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}
