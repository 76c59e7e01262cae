package hosts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxInputBytes is generous, because a call carries a file's new content.
const maxInputBytes = 64 << 20

// Moment is a point in an agent's life.
type Moment string

// The moments at which a hook runs.
const (
	Start       Moment = "start"
	Prompt      Moment = "prompt"
	BeforeTool  Moment = "before a tool"
	AfterTool   Moment = "after a tool" // whether or not it failed
	SubagentEnd Moment = "end of a subagent"
	End         Moment = "end"
)

// Call is what a host tells a hook.
type Call struct {
	// Host sent it. Others run Claude Code's hooks too, so it need not be the host that the hook names.
	Host   *Host
	Moment Moment
	// Heard says that [Answer.Context] reaches the model. Acknowledge no message unless it does.
	Heard bool
	// Dir is the agent's working directory, as an absolute path.
	Dir string
	// Conversation, Subagent and ToolCall are the host's ids. Each is empty if the host gives none,
	// and Subagent also for the main agent.
	Conversation, Subagent, ToolCall string
	// Files are those that the tool edits, as absolute paths. Links in them are not resolved.
	Files []string
	// Shell says that the tool runs a command.
	Shell bool
	// MCPTool is the tool's name, such as mesh_claim, if it is one of meshd's.
	MCPTool string
	// Prompt is what the user typed. It is empty for the prompt that a subagent is given.
	Prompt string

	event string
}

// input has the fields of all hosts, which agree on most.
type input struct {
	Event     string          `json:"hook_event_name"`
	Dir       string          `json:"cwd"`
	Session   string          `json:"session_id"`
	Agent     string          `json:"agent_id,omitempty"`
	Prompt    string          `json:"prompt,omitempty"`
	Tool      string          `json:"tool_name"`
	ToolCall  string          `json:"tool_use_id,omitempty"`
	Arguments json.RawMessage `json:"tool_input"`

	Turn      string          `json:"turn_id,omitempty"`         // Codex
	Timestamp json.RawMessage `json:"timestamp,omitempty"`       // Copilot CLI, and Gemini CLI
	Parent    string          `json:"parent_agent_id,omitempty"` // Copilot CLI, where a subagent has a session_id of its own

	Cursor       string   `json:"cursor_version,omitempty"`
	Conversation string   `json:"conversation_id,omitempty"`
	Roots        []string `json:"workspace_roots,omitempty"`
}

// Read reads the input of one of the host's hooks. For [Claude] it tells from the
// input which host sent it. Even with an error, the call can be given to [Write].
func (h *Host) Read(r io.Reader) (Call, error) {
	call := Call{Host: h}
	// On Windows, Cursor sends up to two byte order marks.
	for range 2 {
		r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	}
	var in input
	if err := json.NewDecoder(io.LimitReader(r, maxInputBytes)).Decode(&in); err != nil {
		return call, fmt.Errorf("standard input is not the JSON of a hook of %s: %w", h.Title, err)
	}
	if h == Claude {
		h = in.sender()
	}
	if in.Event == "" && in.Tool != "" {
		in.Event = h.event(BeforeTool).name // as typed by hand
	}
	call = Call{Host: h, Conversation: cmp.Or(in.Conversation, in.Session), Subagent: in.Agent, ToolCall: in.ToolCall}
	if h == Copilot && in.Agent != "" {
		call.Conversation = cmp.Or(in.Parent, in.Session)
	}
	if in.Agent == "" {
		call.Prompt = in.Prompt
	}
	i := slices.IndexFunc(h.events, func(e event) bool { return strings.EqualFold(e.name, in.Event) })
	switch {
	case in.Event == "":
		return call, fmt.Errorf("standard input has no hook_event_name and no tool_name, so it is not the JSON of a hook of %s", h.Title)
	case i < 0:
		return call, fmt.Errorf("meshd has no hook for the event %q of %s; take it out of the settings", in.Event, h.Title)
	}
	call.event, call.Moment, call.Heard = h.events[i].name, h.events[i].moment, h.events[i].heard
	// Gemini CLI puts what the hook said at the start before the first prompt.
	if _, typed, ok := strings.Cut(in.Prompt, "</hook_context>"); ok && h == Gemini {
		call.Prompt = strings.TrimSpace(typed)
	}
	if in.Dir == "" && len(in.Roots) > 0 {
		in.Dir = in.Roots[0]
	}
	var err error
	if call.Dir, err = filepath.Abs(in.Dir); err != nil || call.Moment != BeforeTool && call.Moment != AfterTool {
		return call, err
	}
	return call, call.readTool(in.Tool, in.Arguments)
}

// sender returns the host that ran a hook of Claude Code's.
func (in *input) sender() *Host {
	switch {
	case in.Cursor != "":
		return Cursor
	case in.Turn != "" || in.Tool == "apply_patch":
		return Codex
	case in.Timestamp != nil && strings.HasSuffix(in.Event, "Tool"):
		return Gemini
	case in.Timestamp != nil:
		return Copilot
	}
	return Claude
}

func (c *Call) readTool(tool string, arguments json.RawMessage) error {
	if tool == "" {
		return fmt.Errorf("standard input has no tool_name, so it is not the JSON of a %s hook", c.event)
	}
	c.Shell = slices.Contains(c.Host.shells, tool)
	if name, ok := strings.CutPrefix(tool, c.Host.mcp); ok && strings.HasPrefix(name, "mesh_") {
		c.MCPTool = name
	}
	if !slices.Contains(c.Host.edits, tool) {
		return nil
	}
	names := editedFiles(arguments)
	if len(names) == 0 && c.Moment == BeforeTool {
		return fmt.Errorf("the input of %s's tool %s names no file in a form that meshd knows", c.Host.Title, tool)
	}
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, "~/"); ok {
			home, err := os.UserHomeDir()
			if err != nil {
				return err
			}
			name = filepath.Join(home, rest)
		} else if !filepath.IsAbs(name) {
			name = filepath.Join(c.Dir, name)
		}
		c.Files = append(c.Files, name)
	}
	slices.Sort(c.Files)
	c.Files = slices.Compact(c.Files)
	return nil
}

// editedFiles returns the files that the arguments of an edit name: one path, or those in a patch.
func editedFiles(arguments json.RawMessage) []string {
	var patch string
	if json.Unmarshal(arguments, &patch) == nil {
		return patchedFiles(patch)
	}
	var args struct {
		File      string `json:"file_path"`
		Notebook  string `json:"notebook_path"`
		Path      string `json:"path"`
		FilePath  string `json:"filePath"`
		Command   string `json:"command"`
		Input     string `json:"input"`
		PatchText string `json:"patchText"`
	}
	_ = json.Unmarshal(arguments, &args) // the caller reports arguments that name no file
	if file := cmp.Or(args.File, args.Notebook, args.Path, args.FilePath); file != "" {
		return []string{file}
	}
	return patchedFiles(cmp.Or(args.PatchText, args.Input, args.Command))
}

// patchedFiles returns the files that a patch for the tool apply_patch adds, changes, deletes or moves.
func patchedFiles(patch string) (files []string) {
	updating := false
	for line := range strings.Lines(patch) {
		// Codex takes an indented line for a header too, except in an update, where it is context.
		if !updating {
			line = strings.TrimSpace(line)
		}
		for _, header := range []string{"*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"} {
			if name, ok := strings.CutPrefix(line, header); ok && strings.TrimSpace(name) != "" {
				files = append(files, strings.TrimSpace(name))
				updating = header == "*** Update File:" || header == "*** Move to:"
			}
		}
	}
	return files
}

// EditInput returns what the host sends before an agent in dir edits file, to try a hook with.
func (h *Host) EditInput(dir, file string) []byte {
	arguments := map[string]string{"file_path": file}
	if h == Codex {
		arguments = map[string]string{"command": "*** Begin Patch\n*** Add File: " + file + "\n+\n*** End Patch\n"}
	}
	return encode(input{Event: h.event(BeforeTool).name, Dir: dir, Session: "meshd-init", Tool: h.edits[0], Arguments: encode(arguments)})
}
