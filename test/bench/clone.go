package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// A desk runs git and meshd in the lab's directories, without the user's git settings. It keeps
// the first failure, and runs nothing after it.
type desk struct {
	*lab
	ctx context.Context
	// sidecar is the one that meshd's commands ask.
	sidecar *sidecar
	err     error
}

// try returns a program's output, and an error that it does not keep.
func (d *desk) try(dir, program string, args ...string) (string, error) {
	if d.err != nil {
		return "", d.err
	}
	cmd := exec.CommandContext(d.ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = d.path(dir), &stderr
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true", "GIT_LITERAL_PATHSPECS=1",
		"GIT_AUTHOR_NAME=bench", "GIT_AUTHOR_EMAIL=bench@example.com", "GIT_COMMITTER_NAME=bench", "GIT_COMMITTER_EMAIL=bench@example.com")
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %.200q in %s: %w: %s%s", program, args, dir, err, out, &stderr)
	}
	return string(out), err
}

func (d *desk) git(dir string, args ...string) (out string) {
	out, d.err = d.try(dir, "git", args...)
	return out
}

// names runs a git command that lists files with -z.
func (d *desk) names(dir string, args ...string) []string {
	return strings.FieldsFunc(d.git(dir, args...), func(r rune) bool { return r == 0 })
}

func (d *desk) meshd(dir string, args ...string) (out string) {
	if d.err == nil {
		out, d.err = d.try(dir, d.programs.meshd, append([]string{"--data", d.path(d.sidecar.runtime)}, args...)...)
	}
	return out
}

// serve starts the sidecar of the clone in dir.
func (d *desk) serve(dir string) {
	if d.err == nil {
		d.sidecar, d.err = d.startSidecar(d.ctx, "of-"+dir, "--clone", d.path(dir))
	}
}

// unlanded is a change that a checkout lacks.
type unlanded struct {
	Path    string
	Command []string
}

// lacks runs `meshd check` or `meshd claim` on some paths.
func (d *desk) lacks(dir, command string, paths ...string) []unlanded {
	args := []string{command, "--json"}
	for _, path := range paths {
		args = append(args, ":/"+path)
	}
	var reply struct {
		Unlanded []unlanded
		Notes    []string `json:"unlanded_notes"`
	}
	if out := d.meshd(dir, args...); d.err == nil {
		d.err = json.Unmarshal([]byte(out), &reply)
	}
	if d.err == nil && len(reply.Notes) > 0 {
		d.err = fmt.Errorf("meshd %s in %s gives less than the whole answer: %q", command, dir, reply.Notes)
	}
	return reply.Unlanded
}
