package hosts

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// What the real hosts send and obey is tested in test/hosts.

func TestAnEditNamesAllOfItsFiles(t *testing.T) {
	dir := t.TempDir()
	patch := string(encode("*** Begin Patch\r\n*** Update File: b c.go\r\n*** Move to: d/e.go\r\n@@\r\n *** Add File: context\r\n" +
		"+*** Add File: content\r\n*** Delete File: ../up\r\n*** Add File: a.go\r\n  *** Add File: indented\r\n*** Update File: a.go\r\n*** End Patch"))
	patched := []string{"../up", "a.go", "b c.go", "d/e.go", "indented"}
	for _, c := range []struct {
		hook, sender *Host
		fields       string
		files        []string
	}{
		{Claude, Claude, `"tool_name":"NotebookEdit","tool_input":{"notebook_path":"n.ipynb"}`, []string{"n.ipynb"}},
		{Claude, Claude, `"tool_name":"Read","tool_input":{"file_path":"a.go"}`, nil},
		{Claude, Claude, `"tool_name":"Bash","tool_input":{"command":` + patch + `}`, nil},
		{Claude, Codex, `"turn_id":"1","tool_name":"apply_patch","tool_input":{"command":` + patch + `}`, patched},
		{Claude, Copilot, `"timestamp":"x","tool_name":"Edit","tool_input":` + patch, patched},
		{Claude, Copilot, `"timestamp":"x","tool_name":"Edit","tool_input":{"path":"a.go","old_str":"x"}`, []string{"a.go"}},
		{Claude, Cursor, `"cursor_version":"2","tool_name":"Delete","tool_input":{"file_path":"a.go"}`, []string{"a.go"}},
		{Gemini, Gemini, `"tool_name":"replace","tool_input":{"file_path":"a.go"}`, []string{"a.go"}},
		{OpenCode, OpenCode, `"tool_name":"apply_patch","tool_input":{"patchText":` + patch + `}`, patched},
	} {
		call, err := c.hook.Read(strings.NewReader("\ufeff\ufeff{\"cwd\":" + string(encode(dir)) + "," + c.fields + "}"))
		var want []string
		for _, name := range c.files {
			want = append(want, filepath.Join(dir, name))
		}
		slices.Sort(want)
		if err != nil || call.Host != c.sender || call.Moment != BeforeTool || !slices.Equal(call.Files, want) {
			t.Errorf("%s reads as %q from %s, with the error %v", c.fields, call.Files, call.Host.Name, err)
		}
	}
}

func TestInputThatCannotBeReadIsAnErrorThatTheUserCanBeShown(t *testing.T) {
	for _, h := range All() {
		before := h.event(BeforeTool).name
		for _, input := range []string{
			``, `{`, `null`, `[]`, `{}`, `{"hook_event_name":"Lunch"}`, `{"hook_event_name":"` + before + `"}`,
			`{"tool_name":"` + h.edits[0] + `"}`, `{"tool_name":"` + h.edits[0] + `","tool_input":{"file_path":7}}`,
			`{"tool_name":"` + h.edits[0] + `","tool_input":"--- a/x\n+++ b/x"}`,
		} {
			call, err := h.Read(strings.NewReader(input))
			if err == nil {
				t.Errorf("%s: %q reads as %+v", h.Name, input, call)
			}
			var out strings.Builder
			if err := Write(&out, call, Answer{Warning: "unread"}); err != nil || !strings.Contains(out.String(), "unread") {
				t.Errorf("%s: the warning for %q is %q, with the error %v", h.Name, input, &out, err)
			}
		}
	}
}

func TestASubagentBelongsToItsParentsConversation(t *testing.T) {
	call, err := Copilot.Read(strings.NewReader(`{"hook_event_name":"UserPromptSubmit","session_id":"sub","agent_id":"sub","parent_agent_id":"top","prompt":"Help"}`))
	if err != nil || call.Conversation != "top" || call.Subagent != "sub" || call.Prompt != "" {
		t.Errorf("it reads as %+v, with the error %v", call, err)
	}
}

func TestAHookFallsBackOnPATHAndThenWarns(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the hooks are for PowerShell")
	}
	recorded, onPath := filepath.Join(t.TempDir(), "it's $here", "tool"), filepath.Join(t.TempDir(), "meshd")
	put := func(path, script string) {
		t.Helper()
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	check := func(want string) {
		t.Helper()
		for _, h := range All() {
			command := h.Command(Program{Path: recorded})
			cmd := exec.Command("/bin/sh", "-c", command)
			cmd.Env = []string{"PATH=" + filepath.Dir(onPath)}
			if out, err := cmd.Output(); err != nil || !json.Valid(out) || !strings.Contains(string(out), want) || !IsHook(command) {
				t.Errorf("%s printed %q and not %q, with the error %v", command, out, want, err)
			}
		}
	}
	check("edits are not checked")
	put(onPath, "exit 2") // as a version without the command does
	check("edits are not checked")
	put(onPath, `echo '"on PATH"'`)
	check("on PATH")
	put(recorded, `echo '"recorded"'`)
	check("recorded")
}

func TestOnlyMeshdsOwnHooksAreTakenForItsOwn(t *testing.T) {
	for command, want := range map[string]bool{
		"/usr/bin/meshd guard edit || true":                  true,
		"'/my tools/meshd' guard edit --data x || true":      true,
		"meshd hook claude || true":                          true,
		"try { & meshd hook codex; if ($LASTEXITCODE) { thr": true,
		"notify 'meshd hook claude ran'":                     false,
		"./not-meshd hook claude":                            false,
		"meshd send --all hello":                             false,
	} {
		if IsHook(command) != want {
			t.Errorf("%q is taken for meshd's: %t", command, !want)
		}
	}
}
