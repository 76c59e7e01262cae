package guard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	preToolUse = "PreToolUse"
	editTools  = "Edit|MultiEdit|Write|NotebookEdit"
	// maxCallBytes is generous, because a call carries the file's new content.
	maxCallBytes = 64 << 20
)

// ToolCall is what matters of a call that Claude Code is about to make.
type ToolCall struct {
	// Dir is the agent's working directory.
	Dir string
	// Path is the file to be edited, and empty if the tool edits none.
	Path string
}

// ReadToolCall reads the input of a PreToolUse hook.
func ReadToolCall(r io.Reader) (ToolCall, error) {
	var input struct {
		Dir   string `json:"cwd"`
		Tool  string `json:"tool_name"`
		Input struct {
			File     string `json:"file_path"`
			Notebook string `json:"notebook_path"`
		} `json:"tool_input"`
	}
	if err := json.NewDecoder(io.LimitReader(r, maxCallBytes)).Decode(&input); err != nil {
		return ToolCall{}, fmt.Errorf("standard input is not the JSON of a %s hook: %w", preToolUse, err)
	}
	if input.Tool == "" {
		return ToolCall{}, fmt.Errorf("standard input has no tool_name, so it is not the JSON of a %s hook", preToolUse)
	}
	call := ToolCall{Dir: cmp.Or(input.Dir, ".")}
	// The tool Read has a file_path too, and comes here if a user widens the matcher.
	if !slices.Contains(strings.Split(editTools, "|"), input.Tool) {
		return call, nil
	}
	call.Path = cmp.Or(input.Input.File, input.Input.Notebook)
	if rest, ok := strings.CutPrefix(call.Path, "~/"); ok {
		home, err := os.UserHomeDir()
		call.Path = filepath.Join(home, rest)
		return call, err
	}
	if call.Path != "" && !filepath.IsAbs(call.Path) {
		call.Path = filepath.Join(call.Dir, call.Path)
	}
	return call, nil
}

// Deny writes the answer that stops a tool call and gives the model the reason.
//
// There is no opposite. "allow" would skip the user's own permission prompt, so
// a hook without an objection writes nothing.
func Deny(w io.Writer, reason string) error {
	return json.NewEncoder(w).Encode(map[string]map[string]string{"hookSpecificOutput": {
		"hookEventName":            preToolUse,
		"permissionDecision":       "deny",
		"permissionDecisionReason": reason,
	}})
}

// Warn writes the answer that shows the user some text and decides nothing.
// Claude Code hides the standard error of a hook that exits with 0.
func Warn(w io.Writer, text string) error {
	return json.NewEncoder(w).Encode(map[string]string{"systemMessage": text})
}
