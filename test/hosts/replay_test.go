//go:build unix

package hosts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/test/harness"
)

// The inputs in testdata are recorded from the real hosts, but for Cursor's, which follow its documentation.
func TestRecordedInputIsAnswered(t *testing.T) {
	t.Parallel()
	for _, host := range hosts.All() {
		t.Run(host.Name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			recording, err := os.ReadFile(filepath.Join("testdata", host.Name+".jsonl"))
			must(t, err)
			text := strings.ReplaceAll(string(recording), `"/top/`, `"`+w.top+"/")
			text = strings.ReplaceAll(text, "File: /top/", "File: "+w.top+"/")
			calls, inputs := readCalls(t, host, text, w.tree), strings.Split(text, "\n")
			hook := func(input string, args ...string) string {
				cmd := w.command(w.home, harness.Binary(t), args...)
				cmd.Stdin = strings.NewReader(input)
				return harness.Run(t, cmd).Want(t, 0).Stdout
			}

			// All but Claude Code run the hook in each of the user's repositories.
			for _, input := range inputs[:3] {
				if host == hosts.Claude {
					break
				}
				if output := hook(strings.ReplaceAll(input, w.tree, w.main), "hook", host.Name); strings.Trim(output, "{}\n") != "" || exists(w.dataDir()) {
					t.Fatalf("before meshd init, the hook answers %q or makes a data directory", output)
				}
			}

			w.initFor(host.Name)
			delivered := 0
			for i, call := range calls {
				output := hook(inputs[i], "hook", host.Name)
				delivered += strings.Count(output, message)
				if call.Moment != hosts.BeforeTool || len(call.Files) == 0 {
					continue
				}
				if filepath.Base(call.Files[0]) == "free.txt" {
					w.waitHeld("free.txt", "held.txt")
					w.meshd("send", "--to-holder", "free.txt", message)
					continue
				}
				outputs := []string{output}
				if host != hosts.OpenCode { // which has no hooks of Claude Code's kind
					outputs = append(outputs, hook(inputs[i], "guard", "edit"))
				}
				for _, output := range outputs {
					if !strings.Contains(output, `"deny"`) || !strings.Contains(output, rivalNote) {
						t.Errorf("the edit of a held file is answered with %q", output)
					}
				}
			}
			if delivered != 1 {
				t.Errorf("the message was written out %d times", delivered)
			}
			w.waitHeld("held.txt")
		})
	}
}
