//go:build unix

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/internal/sidecar"
)

func TestMCPOutlivesSidecarsAndTakesPathsFromTheRoot(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root, data := t.TempDir(), t.TempDir()
	check(os.MkdirAll(filepath.Join(root, "src", "api"), 0o750))
	env := append(isolated(t.TempDir()), "PATH="+os.Getenv("PATH"))
	git := exec.CommandContext(ctx, "git", "init", root)
	git.Env = env
	check(git.Run())

	server := exec.CommandContext(ctx, "meshd", "mcp", "--data", data)
	server.Dir, server.Env = filepath.Join(root, "src"), env
	agent, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, &mcp.CommandTransport{Command: server}, nil)
	check(err)
	claim := func(want string, paths ...string) {
		t.Helper()
		result, err := agent.CallTool(ctx, &mcp.CallToolParams{Name: "mesh_claim", Arguments: map[string][]string{"paths": paths}})
		check(err)
		if text := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(text, want) {
			t.Errorf("claiming %q: %s is not in %s", paths, want, text)
		}
	}
	for range 2 {
		claim("meshd serve --detach", "docs")
		s, err := sidecar.Start(ctx, sidecar.Config{Data: data, Listen: "127.0.0.1:0", Token: "only-in-the-data-directory", Log: zerolog.Nop()})
		check(err)
		claim(`"paths":["src/api/","docs"]`, filepath.Join(root, "src", "api"), "docs")
		claim("outside the checkout", data)
		check(s.Close())
		// The first call after a stop may still find the connection up.
		claim(`"code":"unavailable"`, "docs")
	}
	check(agent.Close())
}
