package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// hookCall is one kind of call to Claude Code's hook.
type hookCall struct {
	work, event, tool string
	// file returns the file that the tool names in a turn.
	file func(turn int) string
	// want is a part of the answer, which must be empty without it.
	want string
	took samples
}

func repoFile(i int) string { return fmt.Sprintf("pkg%d/file%d.go", i/100, i%100) }

// hooksRow follows agents through their lives in a large repository, while another session holds a file.
func hooksRow(ctx context.Context, l *lab) error {
	const turnsPerRun, held = 20, "held.go"
	files, repo := 50_000/l.shrink, l.path("repo")
	run := func(input []byte, program string, args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Stdin = repo, bytes.NewReader(input)
		cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
		out, err := cmd.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s %s: %w: %s", program, args[0], err, out)
		}
		return string(out), nil
	}
	if err := fillRepo(ctx, repo, files, func(args ...string) error { _, err := run(nil, "git", args...); return err }); err != nil {
		return err
	}
	s, err := l.startFilled(ctx, "hooked", fewClaims, "--clone", repo)
	if err != nil {
		return err
	}
	if _, err := s.admin.claim(held); err != nil {
		return err
	}
	calls := []*hookCall{
		{work: "at an agent's start", event: "SessionStart", want: "others work"},
		{work: "at a prompt", event: "UserPromptSubmit"},
		{work: "before the first edit of a file", event: "PreToolUse", tool: "Edit", file: repoFile},
		{work: "after an edit", event: "PostToolUse", tool: "Edit", file: repoFile},
		{work: "before another edit of it", event: "PreToolUse", tool: "Edit", file: repoFile},
		{work: "before an edit that it denies", event: "PreToolUse", tool: "Edit", file: func(int) string { return held }, want: "deny"},
		{work: "after a read", event: "PostToolUse", tool: "Read"},
		{work: "before a shell command", event: "PreToolUse", tool: "Bash"},
		{work: "after a shell command", event: "PostToolUse", tool: "Bash"},
		{work: "at an agent's end", event: "SessionEnd"},
	}
	var version, status samples
	timed := func(into *samples, input []byte, program string, args ...string) (out string, err error) {
		took, err := timeEach(1, func(int) error { out, err = run(input, program, args...); return err })
		*into = append(*into, took...)
		return out, err
	}
	for turn := range l.runs * turnsPerRun {
		for _, call := range calls {
			if _, err := timed(&version, nil, l.programs.meshd, "version"); err != nil {
				return err
			}
			out, err := timed(&call.took, call.input(repo, turn), l.programs.meshd, "hook", "claude", "--data", l.path(s.runtime))
			if err != nil {
				return err
			}
			if !strings.Contains(out, call.want) || call.want == "" && out != "" {
				return fmt.Errorf("the hook %s answered %q", call.work, out)
			}
		}
		if _, err := timed(&status, nil, "git", "status"); err != nil {
			return err
		}
		if err := s.holds(fewClaims + 1); err != nil {
			return err
		}
	}
	for _, call := range calls {
		work := fmt.Sprintf("the hook %s, in %s files", call.work, count(files))
		if call.event == "PostToolUse" && call.tool == "Bash" {
			allowed := samples{3*version.median() + status.median()}
			l.report.compare(work, figure{call.took, inTime, ""}, figure{allowed, inTime, "3 × `meshd version` + `git status`"}, atMost(1))
		} else {
			l.report.compare(work, figure{call.took, inTime, ""}, figure{version, inTime, "`meshd version`"}, atMost(3))
		}
	}
	return nil
}

func (c *hookCall) input(dir string, turn int) []byte {
	arguments := map[string]string{}
	if c.file != nil {
		arguments["file_path"] = c.file(turn)
	}
	input, _ := json.Marshal(map[string]any{ // strings always encode
		"cwd": dir, "session_id": fmt.Sprint("agent", turn), "hook_event_name": c.event,
		"prompt": "Write the new router", "tool_name": c.tool, "tool_input": arguments,
	})
	return input
}

// fillRepo makes a repository with one commit of some files.
func fillRepo(ctx context.Context, dir string, files int, git func(...string) error) error {
	for i := range files {
		path := filepath.Join(dir, repoFile(i))
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte("package pkg\n"), 0o666); err != nil {
			return err
		}
	}
	// Git would read a file again each time if it were as new as the index.
	if err := sleep(ctx, settle); err != nil {
		return err
	}
	author := []string{"-c", "user.name=bench", "-c", "user.email=bench@example.com"}
	for _, args := range [][]string{{"init"}, {"add", "."}, slices.Concat(author, []string{"commit", "-qm", "start"})} {
		if err := git(args...); err != nil {
			return err
		}
	}
	return nil
}
