//go:build unix

package setup

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/hosts"
)

func TestOtherSettingsSurviveInstallAndUninstall(t *testing.T) {
	const before = `{
    "zebra": 12345678901234567890,
    "hooks": {
        "Stop": [],
        "PreToolUse": [
            {
                "matcher": "Bash",
                "hooks": [
                    {
                        "type": "command",
                        "command": "lint && echo meshd guard edit > log"
                    }
                ]
            }
        ]
    },
    "apple": 1.0
}
`
	path := write(t, filepath.Join(t.TempDir(), "settings.json"), before, 0o600)
	must(t, new(Editor).InstallEditHook(path, hosts.Program{Path: "/old place/meshd"}))
	must(t, new(Editor).InstallEditHook(path, hosts.Program{Flags: []string{"--data", "/a b"}}))
	if got := read(t, path); strings.Contains(got, "old place") || !strings.Contains(got, `"meshd guard edit --data '/a b' || true"`) {
		t.Errorf("installed twice:\n%s", got)
	}
	if err := new(Editor).UninstallEditHook(path); err != nil || read(t, path) != before {
		t.Errorf("uninstalled: %v\n%s", err, read(t, path))
	}
}

func TestSettingsThatDoNotReadAreLeftAlone(t *testing.T) {
	for _, text := range []string{`{"a":1,,}`, `[]`, `{"hooks":[]}`, `{"hooks":{"PreToolUse":{}}}`, `{} {}`} {
		path := write(t, filepath.Join(t.TempDir(), "settings.json"), text, 0o600)
		if err := new(Editor).InstallEditHook(path, hosts.Program{}); err == nil || read(t, path) != text {
			t.Errorf("%s: %v, now %s", text, err, read(t, path))
		}
	}
}

func TestUninstallKeepsALinkedFileAndItsTarget(t *testing.T) {
	target, link := write(t, filepath.Join(t.TempDir(), "dotfile.json"), "{}\n", 0o600), filepath.Join(t.TempDir(), "settings.json")
	must(t, os.Symlink(target, link))
	must(t, new(Editor).InstallEditHook(link, hosts.Program{}))
	if !strings.Contains(read(t, target), "guard edit") {
		t.Error("the link was replaced")
	}
	must(t, new(Editor).UninstallEditHook(link))
	if got := read(t, link); got != "{}\n" {
		t.Errorf("got %q", got)
	}
}

var someEntries = entries{
	{Kind: hosts.Hook, At: []string{"hooks", "Start"}, Value: json.RawMessage(`{"command":"meshd hook x"}`)},
	{Kind: hosts.Server, At: []string{"servers", "meshd"}, Value: json.RawMessage(`{"args":["mcp"]}`)},
}

func TestEntriesFollowTheLayoutOfTheFile(t *testing.T) {
	crlf := func(text string) string { return bom + strings.ReplaceAll(text, "\n", "\r\n") }
	for before, want := range map[string]string{
		`{"a":1}`:                       `{"a":1,"hooks":{"Start":[{"command":"meshd hook x"}]}}`,
		crlf("{\n\t\"a\": 1 // why\n}"): crlf("{\n\t\"a\": 1, // why\n\t\"hooks\": {\n\t\t\"Start\": [\n\t\t\t{\n\t\t\t\t\"command\": \"meshd hook x\"\n\t\t\t}\n\t\t]\n\t}\n}"),
	} {
		if got, err := someEntries[:1].add(before); err != nil || got != want {
			t.Errorf("%q became %q, %v; want %q", before, got, err, want)
		}
	}
}

func TestAPartComesOutWithoutATrace(t *testing.T) {
	const server = table("[mcp_servers.meshd]\ncommand = \"meshd\"\n")
	for _, c := range []struct {
		part part
		text string
	}{
		{someEntries, "{}"},
		{someEntries, "{\n  // nothing yet\n}\n"},
		{someEntries, bom + "// mine\r\n{\r\n\t\"a\": [1, 2], /* b */\r\n\t\"c\": 1e3, // trailing\r\n}\r\n"},
		{someEntries, "{\n \"hooks\": {\"Start\": [ ]},\n \"servers\": null\n}"},
		{someEntries, `{"hooks": {"Start": [{"command": "mine"}]}, "servers": {"meshd": {"args": ["own"], "env": {}}}}`},
		{someEntries, "{\"a\": 1 // one line\n}"},
		{server, ""},
		{server, bom + "model = \"x\" # mine\r\n\r\n[mcp_servers.other]\r\ncommand = \"y\"\r\n"},
		{block{initMarkers, "/file\n"}, "*.o\r\n"},
	} {
		added, err := c.part.add(c.text)
		must(t, err)
		if c.part.in(c.text) || !c.part.in(added) {
			t.Errorf("in is wrong about %q or %q", c.text, added)
		}
		if again, err := c.part.add(added); err != nil || again != added {
			t.Errorf("a second add made %q of %q, %v", again, added, err)
		}
		if got, err := c.part.remove(added, c.text); err != nil || got != c.text {
			t.Errorf("%q came back from %q as %q, %v", c.text, added, got, err)
		}
	}
}

func TestATableThatItsHostPutBetweenTheMarkersStays(t *testing.T) {
	const server, trusted = table("[mcp_servers.meshd]\ncommand = \"meshd\"\n"), "\n[projects.\"/a\"]\ntrust_level = \"trusted\"\n"
	text := initMarkers.begin + string(server) + "[mcp_servers.meshd.env]\nA = \"b\"\n" + trusted + initMarkers.end
	if got, err := server.remove(text, ""); err != nil || got != trusted {
		t.Errorf("got %q, %v", got, err)
	}
	const own = "[mcp_servers.\"meshd\"]\ncommand = \"mine\"\n"
	if got, err := server.add(own); err != nil || got != own {
		t.Errorf("the user's own table became %q, %v", got, err)
	}
	if got, err := server.add("mcp_servers = { a = { command = \"b\" } }\n"); err == nil {
		t.Errorf("an inline table was added to: %q", got)
	}
}
