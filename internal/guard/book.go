package guard

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	// forgetAfter is how long the book keeps an agent that never said that it ended.
	forgetAfter = 24 * time.Hour
	// lockTimeout is longer than anything that is done under the book's lock.
	lockTimeout = 3 * time.Second
)

// Book is what hooks remember between their processes. A sidecar knows only sessions,
// and several agents can share one. If the book is lost, claims last until they expire.
type Book struct{ dir string }

// BookIn returns the book that is kept in a data directory.
func BookIn(dataDir string) Book { return Book{filepath.Join(dataDir, "agents")} }

// AgentID names an agent or a subagent. The empty one is an agent whose end will not be heard of.
type AgentID string

// NewAgentID joins a host's ids. The subagent's is empty for the main agent.
func NewAgentID(conversation, subagent string) AgentID {
	return AgentID(strings.ReplaceAll(conversation, "/", "%2F") + "/" + subagent)
}

// main returns the main agent of id's conversation.
func (id AgentID) main() AgentID { return id[:strings.IndexByte(string(id), '/')+1] }

// within reports whether id is other, or one of its subagents.
func (id AgentID) within(other AgentID) bool { return id == other || id.main() == other }

// pages is the content of a book.
type pages struct {
	Agents map[AgentID]*agentRecord `json:"agents"`
	// Claims are those that agents made, by id.
	Claims map[string]*claimRecord `json:"claims"`
}

type agentRecord struct {
	// Session is that of the directory in which it last worked.
	Session string `json:"session"`
	Task    string `json:"task,omitempty"`
	// Active is the time of its last hook, and Running that of each tool call under way, by id.
	Active  time.Time            `json:"active"`
	Running map[string]time.Time `json:"running,omitempty"`
	// Shown are the messages that it has read and that are still owed.
	Shown []string `json:"shown,omitempty"`
	// Told has the last warning of each kind, which is not given again.
	Told map[string]string `json:"told,omitempty"`
	// Changed has the time of each uncommitted change that has been looked at, by file.
	Changed map[string]time.Time `json:"changed,omitempty"`
	// Edits are the files that it has edited or tried to, by [editKey].
	Edits map[string]editRecord `json:"edits,omitempty"`
	// Stale has the tool call before which it was told of a worker's change to a file.
	Stale map[string]string `json:"stale,omitempty"`
	// Unheard is a warning for the end of its tool call.
	Unheard string `json:"unheard,omitempty"`
}

// editKey names a file under one claim, so that an edit counts only while that claim lasts.
func editKey(claim, file string) string { return claim + " " + file }

type editRecord struct {
	// Stopped says that the edit was not made, since the file was another agent's. Call is its tool call.
	Stopped bool   `json:"stopped,omitempty"`
	Call    string `json:"call,omitempty"`
}

type claimRecord struct {
	Session string    `json:"session"`
	Used    time.Time `json:"used"`
	// Users are the agents that made the claim or edit under it. It ends with the last of them.
	Users []AgentID `json:"users,omitempty"`
	// File is set if the edit hook made the claim.
	File *editedFile `json:"file,omitempty"`
}

func (c *claimRecord) addUser(id AgentID) {
	if id != "" && !slices.Contains(c.Users, id) {
		c.Users = append(c.Users, id)
	}
}

func (b Book) file() string { return filepath.Join(b.dir, "book.json") }

// read needs no lock, since the file is replaced in one step.
func (b Book) read() (p pages, raw []byte, err error) {
	raw, err = os.ReadFile(b.file())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return p, nil, err
	}
	// The file is not synced, so a power cut may leave it empty. Its agents died then too.
	if json.Unmarshal(raw, &p) != nil || p.Agents == nil || p.Claims == nil {
		p = pages{Agents: map[AgentID]*agentRecord{}, Claims: map[string]*claimRecord{}}
	}
	maps.DeleteFunc(p.Agents, func(_ AgentID, a *agentRecord) bool { return a == nil || time.Since(a.Active) > forgetAfter })
	maps.DeleteFunc(p.Claims, func(_ string, c *claimRecord) bool {
		return c == nil || time.Since(c.Used) > forgetAfter && !slices.ContainsFunc(c.Users, func(id AgentID) bool { return p.Agents[id] != nil })
	})
	p.followMoves()
	return p, raw, nil
}

// Knows reports whether an agent has worked in the book's clone, and has not ended.
func (b Book) Knows(id AgentID) bool {
	p, _, _ := b.read() // one that cannot be read knows nobody
	return p.Agents[id.main()] != nil
}

// update changes the book while no other process does. It gives change the time by the
// disk's own clock, which lags the system's, so that it can be compared with a file's.
func (b Book) update(ctx context.Context, change func(p *pages, now time.Time)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("the hooks' records in %s cannot be kept: %w", b.dir, err)
		}
	}()
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(b.dir, "lock"))
	if _, err := lock.TryLockContext(ctx, time.Millisecond); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }() // closing frees the lock, whatever it reports
	p, before, err := b.read()
	if err != nil {
		return err
	}
	draft := b.file() + ".new"
	_ = os.Remove(draft) // a crash left it, with an old time
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	change(&p, changedAt(draft))
	after, err := json.Marshal(p)
	if err != nil || bytes.Equal(before, after) {
		return errors.Join(err, file.Close(), os.Remove(draft))
	}
	_, err = file.Write(after)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(draft, b.file())
}

// Once reports whether an agent has yet to be given a warning. It was given already if it
// is the last one of its kind. An empty warning says that the trouble is over.
func (b Book) Once(ctx context.Context, id AgentID, kind, warning string) bool {
	if p, _, err := b.read(); err == nil && p.Agents[id].told(kind) == warning {
		return false
	}
	_ = b.update(ctx, func(p *pages, now time.Time) { // or it is given again
		if p.Agents[id] == nil {
			p.Agents[id] = &agentRecord{Active: now}
		}
		put(&p.Agents[id].Told, kind, warning)
	})
	return warning != ""
}

func (a *agentRecord) told(kind string) string {
	if a == nil {
		return ""
	}
	return a.Told[kind]
}

// put sets a key of a map that may be nil.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
