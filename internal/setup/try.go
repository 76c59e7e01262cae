package setup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/internal/hosts"
)

// A Trial runs what was installed against a file that another session holds.
type Trial struct {
	*Clone
	// File is that file, relative to the root, and Holder its session. It need not exist.
	File, Holder string
	// Session is the one that runs into it.
	Session string
}

func (t Trial) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = t.Root(), append(os.Environ(), "MESHD_SESSION="+t.Session)
	return cmd
}

// Commit has the installed guard judge a commit of the file. It stages the file in an
// index of its own, and runs none of the user's hooks, which could change files.
func (t Trial) Commit(ctx context.Context) error {
	if err := t.CheckCommitGuard(ctx); err != nil {
		return err
	}
	path, err := t.repo.checkCommitGuard(ctx)
	if err != nil {
		return err
	}
	script, err := readFile(path)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "meshd-init-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	index := "GIT_INDEX_FILE=" + filepath.Join(dir, "index")
	git := func(args ...string) (string, error) {
		return t.repo.git(ctx, append(os.Environ(), index), append([]string{"-c", "core.splitIndex=false", "-c", "core.hooksPath=" + dir}, args...)...)
	}
	_, _ = git("read-tree", "HEAD") // It fails before the first commit.
	empty, err := git("hash-object", "--stdin")
	if err == nil {
		_, err = git("update-index", "--add", "--info-only", "--cacheinfo", "100644,"+empty+","+t.File)
	}
	if err != nil {
		return err
	}
	// Git runs an alias with the shell that it runs hooks with, also on Windows.
	_, code, _, _ := guardMarkers.cut(script.text)
	hook := t.command(ctx, "git", "-c", "alias.meshd-try=!"+code+":", "meshd-try")
	hook.Env = append(hook.Env, index)
	if out, err := hook.CombinedOutput(); err == nil || !bytes.Contains(out, []byte(t.Holder)) {
		return fmt.Errorf("it did not refuse a commit of a held file: %s", said(out))
	}
	return nil
}

// Edit runs a host's hook as the host would before an edit of the file.
func (t Trial) Edit(ctx context.Context, host *hosts.Host) error {
	if err := t.CheckAgent(host); err != nil {
		return err
	}
	hook := t.command(ctx, "sh", "-c", host.Command(t.program()))
	if runtime.GOOS == "windows" && host != hosts.Claude {
		hook = t.command(ctx, "powershell", "-NoProfile", "-Command", host.Command(t.program()))
	}
	hook.Stdin = bytes.NewReader(host.EditInput(t.Root(), filepath.Join(t.Root(), t.File)))
	if out, err := hook.CombinedOutput(); err != nil || !bytes.Contains(out, []byte(`"deny"`)) {
		return errors.Join(fmt.Errorf("its hook did not deny an edit of a held file: %s", said(out)), err)
	}
	return nil
}

// MCP starts the MCP server as a host would, and asks it who holds the file.
func (t Trial) MCP(ctx context.Context) error {
	server := &mcp.CommandTransport{Command: t.command(ctx, t.Program, "mcp")}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "meshd init"}, nil).Connect(ctx, server, nil)
	if err != nil {
		return fmt.Errorf("`meshd mcp` did not start: %w", err)
	}
	defer func() { _ = session.Close() }()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "mesh_check", Arguments: map[string][]string{"paths": {t.File}}})
	if err != nil {
		return fmt.Errorf("`meshd mcp` did not answer: %w", err)
	}
	var out string
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			out += text.Text
		}
	}
	if !strings.Contains(out, t.Holder) {
		return fmt.Errorf("`meshd mcp` did not name the holder of a held file: %s", said([]byte(out)))
	}
	return nil
}

func said(out []byte) string {
	if out = bytes.TrimSpace(out); len(out) == 0 {
		return "it said nothing"
	}
	return fmt.Sprintf("%.500s", out)
}
