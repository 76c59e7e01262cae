package unlanded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	gitTimeout    = 30 * time.Second
	mostGitOutput = 64 << 20
	mostGitCalls  = 4
	// mostPathspecs bounds the paths on a command line. Beyond it git is asked about all paths.
	mostPathspecs = 64
)

// git runs the git program for one clone.
type git struct {
	commonDir string
	// slots bounds the calls under way.
	slots chan struct{}
}

// call is one run of git. Without a worktree it reads only objects, refs and settings.
type call struct {
	in    *worktree
	args  []string
	input string
	env   []string
}

func (g *git) output(ctx context.Context, args ...string) (string, error) {
	return g.run(ctx, call{args: args})
}

// run returns git's output, also if it exits with an error.
func (g *git) run(ctx context.Context, c call) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	release, err := acquire(ctx, g.slots)
	if err != nil {
		return "", err
	}
	defer release()

	dir, options := g.commonDir, []string{"--git-dir", g.commonDir}
	if c.in != nil {
		dir, options = c.in.Root, []string{"--git-dir", c.in.GitDir, "--work-tree", c.in.Root}
	}
	cmd := exec.CommandContext(ctx, "git", slices.Concat(options, []string{"-c", "log.showRoot=false"}, c.args)...)
	stdout, stderr := &boundedText{room: mostGitOutput}, &boundedText{room: 64 << 10}
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, append(environment(), c.env...), time.Second
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.input), stdout, stderr
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return "", fmt.Errorf("git %s: %w", c.args[0], ctx.Err())
	case stdout.cut:
		return "", fmt.Errorf("git %s: its output is over %d MiB", c.args[0], mostGitOutput>>20)
	case err != nil:
		if cause, _, _ := strings.Cut(stderr.text.String(), "\n"); cause != "" {
			err = fmt.Errorf("%w: %.200s", err, cause)
		}
		return stdout.text.String(), fmt.Errorf("git %s: %w", c.args[0], err)
	}
	return stdout.text.String(), nil
}

// environment keeps git from taking a lock and from fetching what a partial clone lacks.
// It drops what a sidecar inherits if a git hook started it.
func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return strings.HasSuffix(name, "_PATHSPECS") || slices.Contains([]string{
			"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG_PARAMETERS",
		}, name)
	})
	return append(env, "GIT_OPTIONAL_LOCKS=0", "GIT_LITERAL_PATHSPECS=1", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none")
}

// The statuses with which git answers no, and with which it gives up.
const statusNo, statusFatal = 1, 128

// exitedWith reports whether git ran, and ended with one of some statuses.
func exitedWith(err error, statuses ...int) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && slices.Contains(statuses, exit.ExitCode())
}

// acquire takes a place in a semaphore.
func acquire(ctx context.Context, places chan struct{}) (release func(), err error) {
	select {
	case places <- struct{}{}:
		return func() { <-places }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// boundedText keeps the beginning of what is written to it.
type boundedText struct {
	text bytes.Buffer
	room int
	cut  bool
}

func (b *boundedText) Write(data []byte) (int, error) {
	kept := min(len(data), b.room-b.text.Len())
	b.text.Write(data[:kept])
	b.cut = b.cut || kept < len(data)
	return len(data), nil
}

// records splits the output of a command that was given -z.
func records(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}

// isID reports whether text is an object's id. Nothing else from a report reaches git as a revision.
func isID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}
