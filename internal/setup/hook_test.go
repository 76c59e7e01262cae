//go:build unix

package setup

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string, mode fs.FileMode) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), mode))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// listing shows all that an uninstall must put back.
func listing(t *testing.T, dir string) (text string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		must(t, err)
		text += entry.Name() + " " + info.Mode().String() + "\n" + read(t, filepath.Join(dir, entry.Name()))
	}
	return text
}

func runHook(t *testing.T, hook, meshdStatus string) (output string, passed bool) {
	t.Helper()
	cmd := exec.Command(hook)
	cmd.Env = []string{"STATUS=" + meshdStatus, "PATH=" + t.TempDir()}
	out, err := cmd.Output()
	return string(out), err == nil
}

func standInProgram(t *testing.T) Program {
	t.Helper()
	return Program{Path: write(t, filepath.Join(t.TempDir(), "it's $meshd"), "#!/bin/sh\necho \"$@\"\nexit $STATUS\n", 0o755)}
}

func TestAnExistingHookKeepsWorkingAndComesBack(t *testing.T) {
	const script = "#!/bin/sh -e\necho \"ran ${0##*/}\"\n"
	for name, c := range map[string]struct {
		prepare func(hook string)
		after   string
	}{
		"none":     {func(string) {}, ""},
		"script":   {func(hook string) { write(t, hook, script, 0o700) }, "ran pre-commit\n"},
		"disabled": {func(hook string) { write(t, hook, script, 0o600) }, ""},
		"link": {func(hook string) {
			write(t, filepath.Join(filepath.Dir(hook), "target"), script, 0o755)
			must(t, os.Symlink("target", hook))
		}, "ran pre-commit.before-meshd\n"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, program := t.TempDir(), standInProgram(t)
			hook := filepath.Join(dir, "pre-commit")
			c.prepare(hook)
			before := listing(t, dir)
			for _, strict := range []bool{true, false} {
				_, err := InstallCommitHook(hook, program, strict)
				must(t, err)
			}
			if out, passed := runHook(t, hook, "0"); !passed || out != "guard commit\n"+c.after {
				t.Errorf("a free commit: %q, passed %v", out, passed)
			}
			if out, passed := runHook(t, hook, "10"); passed || out != "guard commit\n" {
				t.Errorf("a refused commit: %q, passed %v", out, passed)
			}
			for _, want := range []bool{true, false} {
				if removed, err := UninstallCommitHook(hook); err != nil || removed != want {
					t.Fatalf("uninstall: %v, %v; want %v", removed, err, want)
				}
			}
			if after := listing(t, dir); after != before {
				t.Errorf("before:\n%s\nafter:\n%s", before, after)
			}
		})
	}
}

func TestABrokenProgramBlocksOnlyAStrictHook(t *testing.T) {
	for _, strict := range []bool{false, true} {
		hook, program := filepath.Join(t.TempDir(), "pre-commit"), standInProgram(t)
		_, err := InstallCommitHook(hook, program, strict)
		must(t, err)
		_, crashed := runHook(t, hook, "2")
		must(t, os.Remove(program.Path))
		if _, missing := runHook(t, hook, "0"); crashed == strict || missing == strict {
			t.Errorf("strict %v: passed after a crash %v, without the program %v", strict, crashed, missing)
		}
	}
}

func TestUninstallKeepsWhatWasAddedSince(t *testing.T) {
	hook := filepath.Join(t.TempDir(), "pre-commit")
	_, err := InstallCommitHook(hook, standInProgram(t), false)
	must(t, err)
	write(t, hook, read(t, hook)+"echo mine\n", 0o755)
	_, err = UninstallCommitHook(hook)
	must(t, err)
	if out, passed := runHook(t, hook, "10"); !passed || out != "mine\n" {
		t.Errorf("got %q, passed %v", out, passed)
	}
}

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
	must(t, InstallEditHook(path, Program{Path: "/old place/meshd"}))
	must(t, InstallEditHook(path, Program{Flags: []string{"--data", "/a b"}}))
	if got := read(t, path); strings.Contains(got, "old place") || !strings.Contains(got, `"meshd guard edit --data '/a b' || true"`) {
		t.Errorf("installed twice:\n%s", got)
	}
	if removed, err := UninstallEditHook(path); err != nil || !removed || read(t, path) != before {
		t.Errorf("uninstalled: %v, %v\n%s", removed, err, read(t, path))
	}
}

func TestSettingsThatDoNotReadAreLeftAlone(t *testing.T) {
	for _, text := range []string{`{"a":1,}`, `[]`, `{"hooks":[]}`, `{"hooks":{"PreToolUse":{}}}`, `{} {}`} {
		path := write(t, filepath.Join(t.TempDir(), "settings.json"), text, 0o600)
		if err := InstallEditHook(path, Program{}); err == nil || read(t, path) != text {
			t.Errorf("%s: %v, now %s", text, err, read(t, path))
		}
	}
}

func TestTheBlockIsFoundInAHookCheckedOutWithCRLF(t *testing.T) {
	script := strings.ReplaceAll(shebang+block(Program{}, false)+"make lint\n", "\n", "\r\n")
	if before, after, ok := cutBlock(script); !ok || before+after != "#!/bin/sh\r\nmake lint\r\n" {
		t.Errorf("got %q, %q, %v", before, after, ok)
	}
}
