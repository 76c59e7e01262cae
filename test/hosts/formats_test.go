//go:build unix

package hosts

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/test/harness"
)

var record = flag.Bool("record", false, "write what the hosts send to testdata")

// recordingHook stands in for `meshd hook`. It keeps its input, denies an edit of
// held.txt, warns of one of free.txt, and otherwise gives the model a numbered text.
func recordingHook(name string) error {
	host, err := hosts.Named(name)
	if err != nil {
		return err
	}
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	path := os.Getenv("RECORDING")
	earlier, _ := os.ReadFile(path) // There is none at first.
	if err := os.WriteFile(path, fmt.Appendf(earlier, "%s\n", bytes.TrimSpace(input)), 0o666); err != nil {
		return err
	}
	call, err := host.Read(bytes.NewReader(input))
	if err != nil {
		return err
	}
	var answer hosts.Answer
	switch {
	case call.Heard:
		answer.Context = contextText(bytes.Count(earlier, []byte("\n")))
	case call.Moment != hosts.BeforeTool || len(call.Files) == 0:
	case filepath.Base(call.Files[0]) == "held.txt":
		answer.Deny = "the reason for the denial"
	default:
		answer.Warning = "a warning for the user"
	}
	return hosts.Write(os.Stdout, call, answer)
}

func contextText(n int) string { return fmt.Sprintf("the text of hook number %d.", n) }

// installTable puts the host's entries into its settings, in the plainest way.
func (w *world) installTable(host *hosts.Host, program string) {
	files := host.FilesIn(w.home, w.main, hosts.Program{Path: program})
	for _, file := range files {
		old, _ := os.ReadFile(file.Path) // It need not exist.
		if file.Format != hosts.JSON {
			w.put(file.Path, string(old)+"\n"+file.Text)
			continue
		}
		settings := object{}
		_ = json.Unmarshal(old, &settings)
		for _, entry := range file.Entries {
			parent, last := settings, len(entry.At)-1
			for _, name := range entry.At[:last] {
				if parent[name] == nil {
					parent[name] = object{}
				}
				parent = parent[name].(object)
			}
			if parent[entry.At[last]] = entry.Value; entry.Kind == hosts.Hook {
				parent[entry.At[last]] = []json.RawMessage{entry.Value}
			}
		}
		w.put(file.Path, toJSON(settings))
	}
}

// recordedWorld returns a world in which the host's hook is program, which runs [recordingHook].
func recordedWorld(t *testing.T, d *driver) (w *world, program, recording string) {
	w = newWorld(t)
	w.configure(d)
	self, err := os.Executable()
	must(t, err)
	program, recording = filepath.Join(w.top, "it's here", "meshd"), filepath.Join(w.top, "recording")
	w.put(program, fmt.Sprintf("#!/bin/sh\n[ $1 = hook ] && RECORDING='%s' exec '%s' \"$@\"\nexec '%s' \"$@\"\n", recording, self, harness.Binary(t)))
	w.installTable(d.Host, program)
	// Hide a meshd of the user's.
	w.put(filepath.Join(w.top, "bin", "meshd"), "#!/bin/sh\nexit 127\n")
	w.env = append(w.env, "PATH="+filepath.Join(w.top, "bin")+":"+os.Getenv("PATH"))
	w.meshd("serve", "--detach")
	w.addWorktree()
	return w, program, recording
}

// The table in internal/hosts says what each host sends, and which answers have an effect. This holds it to that.
func TestAHostSpeaksAsItsEntrySays(t *testing.T) {
	t.Parallel()
	forEachHost(t, func(t *testing.T, d *driver) {
		w, program, recording := recordedWorld(t, d)
		a := w.start(d, w.tree)
		a.do(d.write(filepath.Join(w.tree, "held.txt")))
		a.mustSee("the reason for the denial")
		a.do(d.write(filepath.Join(w.tree, "free.txt")))
		a.do(d.shell("true"))
		a.do(d.shell("exit 3"))
		a.do(d.mcp("mesh_inbox", object{}))
		must(t, os.Rename(program, program+".gone"))
		a.do(d.write(filepath.Join(w.tree, "unchecked.txt")))
		must(t, os.Rename(program+".gone", program))
		shown := a.finish()

		for name, want := range map[string]bool{"held.txt": false, "free.txt": true, "unchecked.txt": true} {
			if exists(filepath.Join(w.tree, name)) != want {
				t.Errorf("%s was written: %t", name, !want)
			}
		}
		for _, warning := range []string{"a warning for the user", "edits are not checked against claims"} {
			if !strings.Contains(shown, warning) && !a.sees(warning) {
				t.Errorf("neither the user nor the model was shown %q", warning)
			}
		}
		inputs, err := os.ReadFile(recording)
		must(t, err)
		if *record {
			w.put(filepath.Join("testdata", d.Name+".jsonl"), scrub(string(inputs), w.top))
			must(t, os.Chmod(filepath.Join("testdata", d.Name+".jsonl"), 0o644))
		}
		for i, call := range readCalls(t, d.Host, string(inputs), w.tree) {
			if call.Heard {
				a.mustSee(contextText(i))
			}
		}
	})
}

// scrub takes the machine's paths out of a recording.
func scrub(inputs, top string) string {
	inputs = regexp.MustCompile(`("\w*transcript_path"):"[^"]*"`).ReplaceAllString(inputs, `$1:"/top/transcript"`)
	return strings.ReplaceAll(inputs, top, "/top")
}

// readCalls reads a recording of the test above, and checks that it tells that test's story.
func readCalls(t *testing.T, host *hosts.Host, inputs, tree string) (calls []hosts.Call) {
	t.Helper()
	var story []string
	for input := range strings.Lines(inputs) {
		call, err := host.Read(strings.NewReader(input))
		must(t, err)
		calls = append(calls, call)
		if call.Host != host || call.Dir != tree || call.Conversation == "" || call.Conversation != calls[0].Conversation || call.Subagent != "" {
			t.Errorf("%s reads as %+v", input, call)
		}
		what := strings.Join(call.Files, " ") + call.MCPTool + strings.Trim(call.Prompt, `"`)
		if call.Shell {
			what = "shell"
		}
		story = append(story, strings.TrimSpace(string(call.Moment)+" "+strings.TrimPrefix(what, tree+"/")))
	}
	for _, want := range []string{"start", "prompt " + task, "before a tool held.txt", "before a tool free.txt", "after a tool free.txt",
		"after a tool shell", "after a tool shell", "before a tool shell", "before a tool mesh_inbox", "after a tool mesh_inbox", "end"} {
		if i := slices.Index(story, want); i >= 0 {
			story[i] += " (found)"
		} else {
			t.Errorf("no hook ran for %q, only for:\n%s", want, strings.Join(story, "\n"))
		}
	}
	return calls
}
