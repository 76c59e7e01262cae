//go:build unix

package hosts

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

const (
	rivalNote = "rewriting the prices"
	message   = "STOP, the schema is changing"
)

// initFor runs `meshd init`, then adds the agent's worktree, and has another worker claim held.txt.
func (w *world) initFor(names string) {
	w.t.Helper()
	w.meshd("init", "--agent", names)
	w.addWorktree()
	w.meshd("claim", "--note", rivalNote, "held.txt")
}

// held returns the paths that are claimed in the mesh.
func (w *world) held() (paths []string) {
	w.t.Helper()
	var state proto.StateReply
	must(w.t, json.Unmarshal([]byte(w.meshd("ls", "--json")), &state))
	for _, claim := range state.Claims {
		if claim.State == proto.Held {
			paths = append(paths, claim.Paths...)
		}
	}
	slices.Sort(paths)
	return paths
}

// waitHeld waits until just these paths are claimed. Not every host waits for the hook at an end.
func (w *world) waitHeld(paths ...string) {
	w.t.Helper()
	harness.Eventually(w.t, fmt.Sprintf("just %v are claimed", paths), func() error {
		if held := w.held(); !slices.Equal(held, paths) {
			return fmt.Errorf("%v are", held)
		}
		return nil
	})
}

// mustWrite has the agent write a file, which must not be denied.
func (a *agent) mustWrite(d *driver, path string) {
	a.t.Helper()
	a.do(d.write(path))
	if !exists(path) {
		a.failf("%s was not written", path)
	}
}

// mustBeDenied has the agent try to write held.txt in dir.
func (a *agent) mustBeDenied(d *driver, dir string) {
	a.t.Helper()
	before := strings.Count(a.turn.body, rivalNote)
	a.do(d.write(filepath.Join(dir, "held.txt")))
	if exists(filepath.Join(dir, "held.txt")) || strings.Count(a.turn.body, rivalNote) == before {
		a.failf("the edit of a held file was not denied with its holder's note")
	}
}

func TestAnAgentCoordinatesFromItsStartToItsEnd(t *testing.T) {
	t.Parallel()
	forEachHost(t, liveALife)
}

// With its newer models, Codex offers one tool, which runs a script that calls the others.
func TestCodexCoordinatesFromAScriptToo(t *testing.T) {
	t.Parallel()
	need(t, hosts.Codex)
	script := func(tool string, input any) toolCall {
		return toolCall{name: "exec", text: fmt.Sprintf("text(await tools.%s(%s))", tool, toJSON(input))}
	}
	d := *codex
	d.args = append(slices.Clone(d.args), "--model", "gpt-6-sol")
	d.write = func(path string) toolCall { return script("apply_patch", codex.write(path).text) }
	d.shell = func(command string) toolCall { return script("exec_command", codex.shell(command).args) }
	d.mcp = func(tool string, args object) toolCall { return script("mcp__meshd__"+tool, args) }
	liveALife(t, &d)
}

func liveALife(t *testing.T, d *driver) {
	w := newWorld(t)
	w.configure(d)
	w.initFor(d.Name)

	a := w.start(d, w.tree)
	a.mustSee("held.txt") // in its briefing
	a.mustBeDenied(d, w.tree)
	a.mustWrite(d, filepath.Join(w.tree, "free.txt"))
	w.waitHeld("free.txt", "held.txt")

	w.meshd("send", "--to-holder", "free.txt", message)
	a.do(d.shell("true"))
	a.mustSee(message)

	a.do(d.mcp("mesh_claim", object{"paths": []string{"planned.txt"}}))
	w.waitHeld("free.txt", "held.txt", "planned.txt")
	a.mustWrite(d, filepath.Join(w.tree, "planned.txt"))
	if n := strings.Count(a.turn.body, message); n != 1 {
		a.failf("the model was given the message %d times", n)
	}

	before := strings.Count(a.turn.body, rivalNote)
	a.do(d.shell("echo new > held.txt"))
	if strings.Count(a.turn.body, rivalNote) == before {
		a.failf("the model was not told that its command changed a held file")
	}

	if d.subagent.name != "" {
		a.do(d.subagent)
		a.mustWrite(d, filepath.Join(w.tree, "helped.txt"))
		w.waitHeld("free.txt", "held.txt", "helped.txt", "planned.txt")
		a.do(toolCall{})
		w.waitHeld("free.txt", "held.txt", "planned.txt")
	}

	a.finish()
	w.waitHeld("held.txt")
}

// Claude Code's MCP server stays in the directory where the agent started.
func TestClaudeIsNotDeniedByItsOwnClaimInAnotherWorktree(t *testing.T) {
	t.Parallel()
	need(t, hosts.Claude)
	isolated := toolCall{name: "Agent", args: maps.Clone(claude.subagent.args)}
	isolated.args["isolation"] = "worktree"
	for name, enter := range map[string]toolCall{
		"after EnterWorktree":     {name: "EnterWorktree", args: object{"name": "side"}},
		"in an isolated subagent": isolated,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.configure(claude)
			w.initFor("claude")

			a := w.start(claude, w.tree)
			a.do(enter)
			made, _ := filepath.Glob(filepath.Join(w.top, "*", ".claude", "worktrees", "*"))
			if len(made) != 1 {
				a.failf("Claude Code made the worktrees %v", made)
			}
			a.do(claude.mcp("mesh_claim", object{"paths": []string{"planned.txt"}}))
			w.waitHeld("held.txt", "planned.txt")
			a.mustWrite(claude, filepath.Join(made[0], "planned.txt"))
			a.mustBeDenied(claude, made[0])
			if enter.name == "Agent" {
				a.do(toolCall{})
				w.waitHeld("held.txt")
			}
			a.finish()
			w.waitHeld("held.txt")
		})
	}
}

// Copilot CLI runs Claude Code's hooks beside its own, and with some models edits by patch.
func TestCopilotIsGuardedByClaudesHooksToo(t *testing.T) {
	t.Parallel()
	need(t, hosts.Copilot)
	patching := *copilot
	patching.write = codex.write
	for _, names := range []string{"claude", "claude,copilot"} {
		t.Run(names, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.configure(copilot)
			w.env = append(w.env, "COPILOT_MODEL=gpt-5.5")
			w.meshd("init", "--agent", names)
			w.meshd("claim", "--session", "rival", "--note", rivalNote, "held.txt")

			a := w.start(&patching, w.main)
			a.mustBeDenied(&patching, w.main)
			a.mustWrite(&patching, filepath.Join(w.main, "free.txt"))
			w.waitHeld("free.txt", "held.txt")
			a.finish()
			w.waitHeld("held.txt")
		})
	}
}
