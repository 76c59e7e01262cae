//go:build linux || darwin

package test

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/test/harness"
)

const (
	moduleOwner = "github.com/meshd"
	modulePath  = moduleOwner + "/meshd"
)

// runTool runs a program with the user's Go settings, and with no deadline of its
// own: a cold build takes minutes.
func runTool(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	// Under a git hook, these would point at the user's repository.
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GIT_") })
	cmd.Dir, cmd.Env = dir, slices.Concat(inherited, env)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func wantInstalled(t *testing.T, binary, version, readme string) {
	t.Helper()
	harness.Run(t, harness.Command(t.TempDir(), binary, "version")).Want(t, 0, "meshd "+version+" (")
	harness.WalkThrough(t, binary, readme, "Two sidecars")
}

// The two ways run in turn, since the second reuses what the first compiles.
func TestAnInstalledMeshdFollowsTheREADME(t *testing.T) {
	t.Parallel()
	root := harness.Root(t)

	t.Run("from an archive", func(t *testing.T) {
		const version = "v0.0.0-archive"
		dist := t.TempDir()
		runTool(t, root, nil, "go", "run", "./scripts/release", "-version", version, "-target", runtime.GOOS+"/"+runtime.GOARCH, "-out", dist)
		name := fmt.Sprintf("meshd_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
		archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
		if err != nil {
			t.Fatal(err)
		}
		sums, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS"))
		if want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name); err != nil || string(sums) != want {
			t.Errorf("want the checksums %q, got %q and error %v", want, sums, err)
		}

		runTool(t, dist, nil, "tar", "xzf", name+".tar.gz")
		binary := filepath.Join(dist, name, "meshd")
		info, err := buildinfo.ReadFile(binary)
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range []debug.BuildSetting{{Key: "CGO_ENABLED", Value: "0"}, {Key: "-trimpath", Value: "true"}} {
			if !slices.Contains(info.Settings, want) {
				t.Errorf("want %v among %v", want, info.Settings)
			}
		}
		wantInstalled(t, binary, version, filepath.Join(dist, name, "README.md"))
	})

	t.Run("by go install", func(t *testing.T) {
		const version = "v0.0.0-install"
		scratch := t.TempDir()
		origin, config := filepath.Join(scratch, "meshd"), filepath.Join(scratch, "gitconfig")
		settings := fmt.Sprintf(`
[user]
	name = test
	email = test@example.invalid
[protocol]
	allow = never
[protocol "file"]
	allow = always
[url "file://%s"]
	insteadOf = https://%s
`, origin, modulePath)
		if err := os.WriteFile(config, []byte(settings), 0o600); err != nil {
			t.Fatal(err)
		}
		env := []string{"GIT_CONFIG_GLOBAL=" + config, "GIT_CONFIG_NOSYSTEM=1"}

		// The origin holds the files as they are now, committed or not.
		runTool(t, scratch, env, "git", "init", "--quiet", "--bare", origin)
		for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", "Snapshot"}, {"tag", version}} {
			runTool(t, root, env, append([]string{"git", "--git-dir", origin, "--work-tree", root}, args...)...)
		}

		// A module cache of its own keeps this version out of the user's, from which
		// it is filled as far as that goes. What is there was checked on its way in.
		downloads := filepath.Join(runTool(t, root, nil, "go", "env", "GOMODCACHE"), "cache", "download")
		env = append(env, "GOMODCACHE="+filepath.Join(scratch, "modules"), "GOBIN="+filepath.Join(scratch, "bin"),
			"GOPROXY=file://"+downloads+","+runTool(t, root, nil, "go", "env", "GOPROXY"), "GOSUMDB=off", "GOPRIVATE="+moduleOwner, "GONOPROXY="+moduleOwner,
			"GOFLAGS=-modcacherw -trimpath -gcflags=all=-dwarf=false", "CGO_ENABLED=0")
		runTool(t, scratch, env, "go", "install", modulePath+"/cmd/meshd@"+version)
		wantInstalled(t, filepath.Join(scratch, "bin", "meshd"), version, filepath.Join(root, "README.md"))
	})
}
