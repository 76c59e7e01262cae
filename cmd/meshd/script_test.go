//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/meshd/meshd/internal/datadir"
)

const scriptDeadline = 30 * time.Second

func TestMain(m *testing.M) {
	// A background job ignores SIGINT, which the commands under test would inherit.
	if signal.Ignored(syscall.SIGINT) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
	}
	testscript.Main(m, map[string]func(){"meshd": main})
}

// isolated keeps a test off the user's home, git settings and default port.
func isolated(dir string) []string {
	return []string{
		"HOME=" + dir, "XDG_STATE_HOME=" + filepath.Join(dir, "state"), "MESHD_LISTEN=127.0.0.1:0",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com", "GORACE=atexit_sleep_ms=0",
	}
}

// killSidecars ends those that a test left running on directories below root.
func killSidecars(root string) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		if endpoint, err := datadir.ReadEndpoint(path); err == nil {
			_ = syscall.Kill(endpoint.PID, syscall.SIGKILL)
		}
		return nil
	})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, isolated(env.WorkDir)...)
			env.Defer(func() { killSidecars(env.WorkDir) })
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": scriptExits, "await": scriptAwait, "capture": scriptCapture, "fetch": scriptFetch, "mcp": scriptMCP,
		},
	})
}

// exits STATUS PROGRAM [ARG]... runs a program that must end with that status.
func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	status, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// await PATTERN PROGRAM [ARG]... runs a program until its output matches.
func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(scriptDeadline); time.Now().Before(deadline); time.Sleep(30 * time.Millisecond) {
		if _ = ts.Exec(args[1], args[2:]...); pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("no match for %s within %v", args[0], scriptDeadline)
}

// capture NAME PATTERN sets a variable to the last group of a match in the last output.
func scriptCapture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], match[len(match)-1])
}

// fetch URL prints the body of an answer to GET.
func scriptFetch(ts *testscript.TestScript, _ bool, args []string) {
	response, err := (&http.Client{Timeout: scriptDeadline}).Get(args[0])
	ts.Check(err)
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(err)
}

// mcp PATH claims a path through `meshd mcp`, as an agent in the current directory would.
func scriptMCP(ts *testscript.TestScript, refused bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), scriptDeadline)
	defer cancel()
	server := exec.Command("meshd", "mcp")
	server.Dir, server.Env = ts.MkAbs("."), isolated(ts.Getenv("WORK"))
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, &mcp.CommandTransport{Command: server}, nil)
	ts.Check(err)
	defer func() { ts.Check(session.Close()) }()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "mesh_claim", Arguments: map[string][]string{"paths": args}})
	ts.Check(err)
	if result.IsError != refused {
		ts.Fatalf("mesh_claim %s: refused is %t", strings.Join(args, " "), result.IsError)
	}
}
