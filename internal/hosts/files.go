package hosts

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// hookSeconds is when a host gives up on a hook, and goes on. A hook may have to start a sidecar.
const hookSeconds = 30

// Program says how a host calls meshd.
type Program struct {
	// Path is where meshd is. Without one, or once it is gone, a hook relies on PATH.
	Path string
	// Flags follow the command. They do not belong in a file that is [File.Global].
	Flags []string
}

// File is a file of settings, and what meshd needs in it.
type File struct {
	Path   string
	Format Format
	// Global says that the file serves all of the user's repositories. What is put
	// there is the same for each, does nothing where `meshd init` has not run, and
	// must stay for as long as any repository needs it.
	Global bool
	// Entries are for the format JSON, and Text is for the others.
	Entries []Entry
	Text    string
}

// Format says how meshd's part gets into a file.
type Format int

const (
	// JSON is a file that others use too, and that may have comments.
	JSON Format = iota
	// TOML is a file that others use too. Text is a table to append, whose header is its first line.
	TOML
	// Whole is a file of meshd's own, with Text as its content.
	Whole
)

// Entry is a value in a JSON file.
type Entry struct {
	// At names the members that lead to the value, from the top.
	At    []string
	Value json.RawMessage
	Kind  Kind
}

// Kind says how an entry relates to what is there already.
type Kind int

const (
	// Hook is an element of the list at At. It replaces the hooks there whose command [IsHook].
	Hook Kind = iota
	// Server is the value at At, which is meshd's own.
	Server
	// Default is the value at At if there is none yet.
	Default
)

// IsHook reports whether a command in a host's settings is a hook of meshd's, of any version.
func IsHook(command string) bool {
	return regexp.MustCompile(`(?:^|\|\| |& )meshd hook [a-z]+\b|^(?:\S*|'.*)meshd[^/ ]* guard edit\b`).MatchString(command)
}

// Command returns the shell command that the host runs before an edit.
func (h *Host) Command(program Program) string { return h.command(program, h.event(BeforeTool)) }

func (h *Host) event(moment Moment) event {
	return h.events[slices.IndexFunc(h.events, func(e event) bool { return e.moment == moment })]
}

const gone = "meshd: warning: edits are not checked against claims, because meshd is gone or did not run. " +
	"Install it and run meshd init again, or take its hooks out of the settings of "

// command tries the recorded program, then the one on PATH, and then warns. It
// always succeeds, since some hosts take a hook's failure for a denial. It has no
// variables, which Gemini CLI would expand, and fish reads it as sh does.
func (h *Host) command(program Program, on event) string {
	var warning string
	// Cursor shows nothing from before a call that it allows.
	if on.moment == Start || on.moment == BeforeTool || h.Name == "cursor" && on.heard {
		warning = h.answer(on.name, Answer{Warning: gone + h.Title + "."})
	}
	args := append([]string{"hook", h.Name}, program.Flags...)
	calls := [][]string{append([]string{"meshd"}, args...)}
	if program.Path != "" {
		calls = slices.Insert(calls, 0, append([]string{filepath.ToSlash(program.Path)}, args...))
	}
	// On Windows, only Claude Code gives its hooks to a POSIX shell.
	if runtime.GOOS == "windows" && h.Name != "claude" {
		command := words(`''`, warning)
		for _, call := range slices.Backward(calls) {
			command = fmt.Sprintf("try { & %s; if ($LASTEXITCODE) { throw } } catch { %s }", words(`''`, call...), command)
		}
		return command + "; exit 0"
	}
	var command string
	for _, call := range calls {
		command += words(`'\''`, call...) + " || "
	}
	if warning == "" {
		return command + "true"
	}
	return command + "echo " + words(`'\''`, warning)
}

// words quotes a command's words for a shell in which apostrophe is how to write one between two others.
func words(apostrophe string, list ...string) string {
	plain := regexp.MustCompile(`^[\w./:+=-]+$`)
	quoted := slices.Clone(list)
	for i, word := range list {
		if !plain.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", apostrophe) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// matcher returns the pattern for the tools that the hook must see on an event, or nothing for all.
func (h *Host) matcher(on event) string {
	if on.moment != BeforeTool {
		return ""
	}
	return "^(" + strings.Join(slices.Concat(h.edits, h.shells), "|") + "|" + h.mcp + "mesh_.*)$"
}

// handler is one hook in a host's settings.
type handler struct {
	Type    string `json:"type"`
	Matcher string `json:"matcher,omitempty"`
	Command string `json:"command"`
	Timeout int    `json:"timeout"`
}

// groupedHooks returns the hooks in Claude Code's layout, which has a group for each matcher.
func (h *Host) groupedHooks(program Program, timeout func(Moment) int) (entries []Entry) {
	for _, on := range h.events {
		entries = append(entries, Entry{Kind: Hook, At: []string{"hooks", on.name}, Value: encode(struct {
			Matcher string    `json:"matcher,omitempty"`
			Hooks   []handler `json:"hooks"`
		}{h.matcher(on), []handler{{Type: "command", Command: h.command(program, on), Timeout: timeout(on.moment)}}})})
	}
	return entries
}

// flatHooks returns the hooks in the layout of Copilot CLI and Cursor.
func (h *Host) flatHooks(program Program) []Entry {
	entries := []Entry{{Kind: Default, At: []string{"version"}, Value: encode(1)}}
	for _, on := range h.events {
		entries = append(entries, Entry{Kind: Hook, At: []string{"hooks", on.name},
			Value: encode(handler{Type: "command", Matcher: h.matcher(on), Command: h.command(program, on), Timeout: hookSeconds})})
	}
	return entries
}

// server is an MCP server in a host's settings.
type server struct {
	Type    string   `json:"type,omitempty"`
	Command string   `json:"command"`
	Args    []string `json:"args"`
	Tools   []string `json:"tools,omitempty"`
}

func (p Program) server() server {
	return server{Command: cmp.Or(p.Path, "meshd"), Args: append([]string{"mcp"}, p.Flags...)}
}

func (s server) entry(under ...string) Entry {
	return Entry{Kind: Server, At: append(under, "mcpServers", "meshd"), Value: encode(s)}
}

// encode is json.Marshal that leaves & and > in commands readable.
func encode[T any](value T) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // strings and numbers
	return bytes.TrimSpace(out.Bytes())
}
