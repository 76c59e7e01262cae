// Package hosts knows the programs that run coding agents: where each keeps its
// settings, what it sends a hook, and what it takes as an answer. No other package
// knows a vendor's formats. This one changes no file and asks no sidecar.
package hosts

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Host is a program that runs a coding agent.
type Host struct {
	// Name is the word after `meshd hook` and `--agent`.
	Name string
	// Title is what its vendor calls it.
	Title string
	// Approve is what the user must do before it runs the hooks. It may be empty.
	Approve string

	programs []string
	// dir returns the directory of the user's settings.
	dir func(home string) string
	// files returns what to install, given the main checkout and the home directory.
	files  func(h *Host, root, home string, program Program) []File
	events []event
	// edits and shells name its tools, and mcp is what it puts before the name of one of meshd's.
	edits, shells []string
	mcp           string
	// answer returns the output of a hook.
	answer func(event string, answer Answer) string
}

// event is an occasion on which a host runs the hook.
type event struct {
	name   string
	moment Moment
	// heard says that text for the model reaches it from this hook.
	heard bool
}

// All returns the hosts that meshd knows.
func All() []*Host { return []*Host{Claude, Codex, Gemini, Copilot, OpenCode, Cursor} }

// Named returns the host of that name.
func Named(name string) (*Host, error) {
	var names []string
	for _, h := range All() {
		if strings.EqualFold(name, h.Name) {
			return h, nil
		}
		names = append(names, h.Name)
	}
	return nil, fmt.Errorf("%q is not an agent that meshd knows; name one of %s", name, strings.Join(names, ", "))
}

// Installed reports whether the host is on PATH, or has settings. An editor's
// extension has only the latter.
func (h *Host) Installed() bool {
	if slices.ContainsFunc(h.programs, func(name string) bool { _, err := exec.LookPath(name); return err == nil }) {
		return true
	}
	home, err := os.UserHomeDir()
	if err == nil {
		_, err = os.Stat(h.dir(home))
	}
	return err == nil
}

// Files returns what gives the host meshd's hooks and MCP server in every worktree,
// present or future, of the repository whose main checkout is root.
func (h *Host) Files(root string, program Program) ([]File, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, fmt.Errorf("the settings of %s cannot be found: %w", h.Title, err)
	}
	return h.FilesIn(home, root, program), nil
}

// FilesIn is [Host.Files] for the user with that home directory.
func (h *Host) FilesIn(home, root string, program Program) []File {
	return h.files(h, root, home, program)
}

// dirFrom returns a Host.dir that is the value of a variable, or else a directory in the home.
func dirFrom(variable, name string) func(string) string {
	return func(home string) string { return cmp.Or(os.Getenv(variable), filepath.Join(home, name)) }
}
