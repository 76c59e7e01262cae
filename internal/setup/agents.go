package setup

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/internal/hosts"
)

// agentEdits returns what a host needs for the clone whose main checkout is root.
func agentEdits(host *hosts.Host, root string, program hosts.Program) ([]edit, error) {
	files, err := host.Files(root, program)
	edits := make([]edit, len(files))
	for i, f := range files {
		// The user's own settings may come to hold secrets.
		edits[i] = edit{path: f.Path, global: f.Global, mode: fs.FileMode(0o600)}
		if _, inside := checkout.Below(root, f.Path); inside {
			edits[i].mode = textMode
		}
		switch f.Format {
		case hosts.JSON:
			edits[i].part = entries(f.Entries)
		case hosts.TOML:
			edits[i].part = table(f.Text)
		case hosts.Whole:
			edits[i].part = whole(f.Text)
		}
	}
	return edits, err
}

// ClaudeSettings returns the path of a worktree's settings for Claude Code:
// those that are committed, or else the user's own.
func ClaudeSettings(root string, shared bool) string {
	if shared {
		return filepath.Join(root, ".claude", "settings.json")
	}
	return filepath.Join(root, ".claude", "settings.local.json")
}

// editHook is the one hook that `meshd guard install --agent claude` adds.
func editHook(path string, program hosts.Program) []edit {
	// Status 2 blocks the edit, and is also what a crash or an unknown flag gives.
	command := guard.Quote(filepath.ToSlash(cmp.Or(program.Path, "meshd"))) + " guard edit" + flagWords(program) + " || true"
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(command) // a string
	group := `{"matcher":"Edit|MultiEdit|Write|NotebookEdit","hooks":[{"type":"command","command":` + string(bytes.TrimSpace(quoted.Bytes())) + `,"timeout":10}]}`
	return []edit{{path: path, mode: textMode, part: entries{{Kind: hosts.Hook, At: []string{"hooks", "PreToolUse"}, Value: json.RawMessage(group)}}}}
}

// InstallEditHook adds the edit hook to Claude Code's settings at path, in place of an earlier one.
func (ed *Editor) InstallEditHook(path string, program hosts.Program) error {
	return ed.apply(editHook(path, program))
}

// UninstallEditHook undoes [Editor.InstallEditHook].
func (ed *Editor) UninstallEditHook(path string) error {
	changes := len(ed.Changes)
	err := ed.revert(editHook(path, hosts.Program{}))
	if info, _ := os.Lstat(filepath.Dir(path)); len(ed.Changes) > changes && info != nil && info.IsDir() {
		_ = os.Remove(filepath.Dir(path)) // only if it is empty
	}
	return err
}
