package hosts

import (
	"cmp"
	_ "embed" // for the plugin
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Claude is Claude Code. It reads the main checkout's local settings in every
// worktree, and keeps a repository's MCP servers under that checkout's path.
var Claude = &Host{
	Name: "claude", Title: "Claude Code", Approve: "trust the folder when it asks",
	programs: []string{"claude"}, dir: dirFrom("CLAUDE_CONFIG_DIR", ".claude"),
	events: []event{
		{"SessionStart", Start, true}, {"UserPromptSubmit", Prompt, true}, {"PreToolUse", BeforeTool, false},
		{"PostToolUse", AfterTool, true}, {"PostToolUseFailure", AfterTool, true},
		{"SubagentStop", SubagentEnd, false}, {"SessionEnd", End, false},
	},
	edits: []string{"Edit", "MultiEdit", "Write", "NotebookEdit"}, shells: []string{"Bash", "PowerShell"}, mcp: "mcp__meshd__",
	answer: claudeAnswer,
	files: func(h *Host, root, home string, program Program) []File {
		return []File{
			{Path: filepath.Join(root, ".claude", "settings.local.json"), Entries: h.groupedHooks(program, func(Moment) int { return hookSeconds })},
			{Path: filepath.Join(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), home), ".claude.json"),
				Entries: []Entry{program.server().entry("projects", filepath.ToSlash(root))}},
		}
	},
}

// The other hosts read a project's settings only in the worktree that has them, and
// teams commit those files. So meshd goes into the user's own settings.

// Codex is OpenAI's Codex CLI.
var Codex = &Host{
	Name: "codex", Title: "Codex", Approve: "trust meshd's hooks in /hooks; it skips them until then",
	programs: []string{"codex"}, dir: dirFrom("CODEX_HOME", ".codex"),
	events: []event{
		{"SessionStart", Start, true}, {"UserPromptSubmit", Prompt, true}, {"PreToolUse", BeforeTool, false},
		{"PostToolUse", AfterTool, true}, {"SubagentStop", SubagentEnd, false}, {"SessionEnd", End, false},
	},
	edits: []string{"apply_patch"}, shells: []string{"Bash"}, mcp: "mcp__meshd__",
	answer: codexAnswer,
	files: func(h *Host, _, home string, program Program) []File {
		hooks := h.groupedHooks(program, func(moment Moment) int {
			if moment == End {
				return 3 // the most that Codex allows
			}
			return hookSeconds
		})
		// TOML reads these strings and lists as JSON does. Codex passes on only the variables that are named.
		table := fmt.Sprintf("[mcp_servers.meshd]\ncommand = %s\nargs = %s\nenv_vars = %s\n", encode(program.server().Command),
			encode(program.server().Args), encode([]string{"MESHD_SESSION", "MESHD_SERVER", "MESHD_DATA", "MESHD_TOKEN"}))
		return []File{
			{Path: filepath.Join(h.dir(home), "hooks.json"), Global: true, Entries: hooks},
			{Path: filepath.Join(h.dir(home), "config.toml"), Global: true, Format: TOML, Text: table},
		}
	},
}

// Gemini is Google's Gemini CLI.
var Gemini = &Host{
	Name: "gemini", Title: "Gemini CLI", Approve: "trust the folder when it asks",
	programs: []string{"gemini"},
	dir:      func(home string) string { return filepath.Join(cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home), ".gemini") },
	events: []event{
		{"SessionStart", Start, true}, {"BeforeAgent", Prompt, true}, {"BeforeTool", BeforeTool, false},
		{"AfterTool", AfterTool, true}, {"SessionEnd", End, false},
	},
	edits: []string{"write_file", "replace"}, shells: []string{"run_shell_command"}, mcp: "mcp_meshd_",
	answer: geminiAnswer,
	files: func(h *Host, _, home string, program Program) []File {
		hooks := h.groupedHooks(program, func(Moment) int { return hookSeconds * 1000 })
		return []File{{Path: filepath.Join(h.dir(home), "settings.json"), Global: true, Entries: append(hooks, program.server().entry())}}
	},
}

// Copilot is GitHub Copilot CLI. Under these names of events, it gives its input
// and its tools the names that Claude Code does. Its documentation says that it drops
// a hook's output at a prompt, so no message is entrusted to that.
var Copilot = &Host{
	Name: "copilot", Title: "Copilot CLI", Approve: "trust the folder when it asks",
	programs: []string{"copilot"}, dir: dirFrom("COPILOT_HOME", ".copilot"),
	events: []event{
		{"SessionStart", Start, true}, {"UserPromptSubmit", Prompt, false}, {"PreToolUse", BeforeTool, false},
		{"PostToolUse", AfterTool, true}, {"PostToolUseFailure", AfterTool, false},
		{"SubagentStop", SubagentEnd, false}, {"SessionEnd", End, false},
	},
	edits: []string{"Edit", "Write"}, shells: []string{"Bash"}, mcp: "meshd-",
	answer: copilotAnswer,
	files: func(h *Host, _, home string, program Program) []File {
		mcp := program.server()
		mcp.Type, mcp.Tools = "local", []string{"*"}
		return []File{
			{Path: filepath.Join(h.dir(home), "hooks", "meshd.json"), Global: true, Entries: h.flatHooks(program)},
			{Path: filepath.Join(h.dir(home), "mcp-config.json"), Global: true, Entries: []Entry{mcp.entry()}},
		}
	},
}

//go:embed opencode.js
var openCodePlugin string

// OpenCode has plugins in place of hooks. Ours runs the hook, and adds the MCP server.
var OpenCode = &Host{
	Name: "opencode", Title: "OpenCode",
	programs: []string{"opencode"},
	dir: func(home string) string {
		return filepath.Join(dirFrom("XDG_CONFIG_HOME", ".config")(home), "opencode")
	},
	events: []event{
		{"SessionStart", Start, true}, {"UserPromptSubmit", Prompt, true}, {"PreToolUse", BeforeTool, false},
		{"PostToolUse", AfterTool, true}, {"SubagentStop", SubagentEnd, false}, {"SessionEnd", End, false},
	},
	edits: []string{"write", "edit", "multiedit", "apply_patch"}, shells: []string{"bash"}, mcp: "meshd_",
	answer: func(_ string, answer Answer) string { return string(encode(answer)) },
	files: func(h *Host, _, home string, program Program) []File {
		settings := encode(struct {
			Program string   `json:"program"`
			Flags   []string `json:"flags"`
			Checked string   `json:"checked"`
			Seconds int      `json:"seconds"`
			Gone    string   `json:"gone"`
		}{program.server().Command, append([]string{}, program.Flags...), h.matcher(h.event(BeforeTool)), hookSeconds, gone + h.Title + "."})
		return []File{{Path: filepath.Join(h.dir(home), "plugins", "meshd.js"), Global: true, Format: Whole,
			Text: strings.Replace(openCodePlugin, "SETTINGS", string(settings), 1)}}
	},
}

// Cursor is the editor and its command-line agent. This entry follows its documentation, and was not run.
var Cursor = &Host{
	Name: "cursor", Title: "Cursor", Approve: "trust the workspace, and turn the MCP server meshd on if it asks",
	programs: []string{"cursor", "cursor-agent"},
	dir:      func(home string) string { return filepath.Join(home, ".cursor") },
	events: []event{
		{"sessionStart", Start, true}, {"beforeSubmitPrompt", Prompt, false}, {"preToolUse", BeforeTool, false},
		{"postToolUse", AfterTool, true}, {"postToolUseFailure", AfterTool, false},
		{"subagentStop", SubagentEnd, false}, {"sessionEnd", End, false},
	},
	edits: []string{"Write", "Delete"}, shells: []string{"Shell"}, mcp: "MCP:",
	answer: cursorAnswer,
	files: func(h *Host, _, home string, program Program) []File {
		return []File{
			{Path: filepath.Join(h.dir(home), "hooks.json"), Global: true, Entries: h.flatHooks(program)},
			{Path: filepath.Join(h.dir(home), "mcp.json"), Global: true, Entries: []Entry{program.server().entry()}},
		}
	},
}
