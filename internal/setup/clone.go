package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/hosts"
)

// State is what `meshd init` has done in a clone.
type State struct {
	// Program is the meshd that the hooks run.
	Program string `json:"program"`
	// Agents are the names of the hosts that were set up, and Chosen says that the user named them.
	Agents []string `json:"agents"`
	Chosen bool     `json:"chosen,omitempty"`
	// NewRuntime says that init made the runtime, and WasRunning that it found a sidecar.
	NewRuntime bool `json:"new_runtime,omitempty"`
	WasRunning bool `json:"was_running,omitempty"`
	// Flags are those that init added to the sidecar's.
	Flags []string `json:"flags,omitempty"`
}

// Clone is a git clone, seen from one of its worktrees.
type Clone struct {
	State
	// Done says that init has run, so that State was read from Data, the data directory.
	Done bool
	Data string
	// Main is the root of the main checkout.
	Main string

	at   *checkout.Checkout
	repo *repo
}

// Open reads what init has done in the clone of a checkout.
func Open(ctx context.Context, at *checkout.Checkout) (*Clone, error) {
	c := &Clone{Data: at.DataDir(), Main: at.Root, at: at}
	var err error
	if c.repo, err = openRepo(ctx, at.Root); err != nil {
		return nil, err
	}
	roots, err := c.repo.worktrees(ctx)
	if err != nil {
		return nil, err
	}
	if len(roots) > 0 {
		c.Main = roots[0]
	}
	c.Done = exists(c.stateFile())
	return c, readJSON(c.stateFile(), &c.State)
}

func (c *Clone) stateFile() string { return filepath.Join(c.Data, datadir.SetupFile) }

// Root returns the root of the worktree.
func (c *Clone) Root() string { return c.repo.root }

// Save stores the state. From then on the sidecar starts on demand.
func (c *Clone) Save() error {
	if err := os.MkdirAll(c.Data, 0o700); err != nil {
		return err
	}
	return writeJSON(c.stateFile(), c.State)
}

// Forget undoes [Clone.Save].
func (c *Clone) Forget() error { return os.Remove(c.stateFile()) }

// RemoveRuntime deletes the data directory, which no sidecar may hold, and the names of the sessions.
func (c *Clone) RemoveRuntime() error { return errors.Join(os.RemoveAll(c.Data), c.at.RemoveRecords()) }

// Hosts returns the hosts of [State.Agents].
func (c *Clone) Hosts() []*hosts.Host {
	return slices.DeleteFunc(hosts.All(), func(h *hosts.Host) bool { return !slices.Contains(c.Agents, h.Name) })
}

func (c *Clone) program() hosts.Program { return hosts.Program{Path: c.Program} }

// Edit calls do with an editor that records what each file was, and returns its changes.
func (c *Clone) Edit(ctx context.Context, dryRun bool, do func(*Editor) error) ([]Change, error) {
	r, err := openRecord(ctx, dryRun)
	if err != nil {
		return nil, err
	}
	ed := &Editor{DryRun: dryRun, record: r, clone: c.Data, unrecorded: c.Done && !r.knows(c.Data)}
	err = do(ed)
	return ed.Changes, errors.Join(err, r.close())
}

// InstallCommitGuard is [Editor.InstallCommitGuard]. A guard that is strict stays so.
func (c *Clone) InstallCommitGuard(ctx context.Context, ed *Editor) (where string, err error) {
	p, err := c.repo.place(ctx, CommitGuard{})
	if err != nil {
		return "", err
	}
	script, _ := readFile(p.script)
	_, inside, _, _ := guardMarkers.cut(script.text)
	return ed.InstallCommitGuard(ctx, c.Root(), CommitGuard{Program: c.program(), Strict: strings.Contains(inside, " --strict ")})
}

// InstallAgent gives a host meshd's hooks and MCP server, and keeps the files for that out of git.
func (c *Clone) InstallAgent(ed *Editor, host *hosts.Host) error {
	edits, err := agentEdits(host, c.Main, c.program())
	if err != nil {
		return err
	}
	return ed.apply(append(c.exclusion(), edits...))
}

// exclusion has git ignore the files that the hosts need in the checkout.
func (c *Clone) exclusion() []edit {
	var patterns string
	for _, host := range c.Hosts() {
		edits, _ := agentEdits(host, c.Main, c.program()) // Its own install reports this.
		for _, e := range edits {
			if name, inside := checkout.Below(c.Main, e.path); inside {
				patterns += "/" + name + "\n"
			}
		}
	}
	if patterns == "" {
		return nil
	}
	return []edit{{path: c.repo.excludeFile(), part: block{initMarkers, patterns}, mode: textMode}}
}

// Uninstall takes back every edit. A file that nobody has changed since gets all its bytes back.
func (c *Clone) Uninstall(ctx context.Context, ed *Editor) error {
	err := ed.revert(c.exclusion())
	for _, host := range c.Hosts() {
		edits, unknown := agentEdits(host, c.Main, c.program())
		err = errors.Join(err, unknown, ed.revert(edits))
	}
	return errors.Join(err, ed.UninstallCommitGuard(ctx, c.Root()))
}

// CheckCommitGuard returns why a commit in the worktree or a submodule would not be checked, if so.
func (c *Clone) CheckCommitGuard(ctx context.Context) error {
	return eachRepo(ctx, c.Root(), func(r *repo) error {
		_, err := r.checkCommitGuard(ctx)
		return err
	})
}

// CheckAgent returns why a host would not run meshd's hooks or MCP server, if so.
func (c *Clone) CheckAgent(host *hosts.Host) error {
	edits, err := agentEdits(host, c.Main, c.program())
	for _, e := range edits {
		if !e.present() {
			return fmt.Errorf("%s no longer has all of meshd's part, or cannot be read", e.path)
		}
	}
	return err
}

// CheckProgram returns an error if the meshd that init recorded is gone.
func (c *Clone) CheckProgram() error {
	if _, err := exec.LookPath(c.Program); err != nil {
		return fmt.Errorf("the hooks and MCP servers run %s, which is gone", c.Program)
	}
	return nil
}
