// Package harness runs real meshd processes for tests.
//
// It owns building the binary, starting and ending processes, the TCP proxies
// that their links pass through, and waiting for their state. It reaches a
// sidecar only as an operator could, and never touches the default port, the
// user's own directories, or any host but loopback.
//
// A package that uses it calls [Main] from its TestMain. A function here that
// fails ends the test, so call it from the test's own goroutine; others use
// [Sidecar.Client].
package harness

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// minParallel is above the cores of a small machine because tests mostly wait.
const minParallel = 4

var (
	// scratch holds what one run of a test binary builds.
	scratch string

	buildOnce  = sync.OnceValues(build)
	moduleRoot = sync.OnceValues(func() (string, error) {
		gomod, err := goTool(".", "env", "GOMOD")
		return filepath.Dir(gomod), err
	})
)

// Main runs a package's tests, then whatever ends that which they share, and exits.
func Main(m *testing.M, cleanups ...func()) {
	// A -parallel on the command line is parsed later, and so wins.
	err := flag.Set("test.parallel", strconv.Itoa(max(minParallel, runtime.GOMAXPROCS(0))))
	if err == nil {
		scratch, err = os.MkdirTemp("", "meshd-test-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
	status := m.Run()
	for _, cleanup := range cleanups {
		cleanup()
	}
	_ = os.RemoveAll(scratch)
	os.Exit(status)
}

// Root returns the top directory of the module.
func Root(t testing.TB) string {
	t.Helper()
	root, err := moduleRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// Binary returns the path of meshd, built once a run with the faults tag. It has
// the race detector if the tests do, unless MESHD_TEST_RACE is 0.
// MESHD_TEST_BINARY names a binary to use instead.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("MESHD_TEST_BINARY"); path != "" {
		return path
	}
	if scratch == "" {
		t.Fatal("call harness.Main from this package's TestMain")
	}
	path, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func build() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	if err := statSources(root); err != nil {
		return "", err
	}
	if testsHaveRace() && os.Getenv("MESHD_TEST_RACE") != "0" {
		return buildMeshd(root, "meshd", "-race")
	}
	return buildMeshd(root, "meshd")
}

// buildMeshd gives every binary the same flags, so that they share the build cache.
func buildMeshd(source, name string, flags ...string) (string, error) {
	path := filepath.Join(scratch, executable(name))
	args := []string{"build", "-tags", "faults", "-buildvcs=false", "-ldflags=-w", "-o", path}
	_, err := goTool(source, slices.Concat(args, flags, []string{"./cmd/meshd"})...)
	return path, err
}

// statSources makes the result that `go test` caches depend on the product's
// sources. The test binary imports few of them, and the cache knows only of the
// files that the test itself looks at.
func statSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return nil // The build reports what matters of it.
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case slices.Contains([]string{".go", ".mod", ".js", ".css", ".html"}, filepath.Ext(path)):
			_, _ = os.Stat(path)
		}
		return nil
	})
}

func testsHaveRace() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// NATSBinary returns the path of the nats CLI that test/tools pins. The go
// command builds it once and keeps it in its cache.
func NATSBinary(t testing.TB) string {
	t.Helper()
	path, err := natsOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var natsOnce = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	return goTool(filepath.Join(root, "test", "tools"), "tool", "-n", "nats")
})

func goTool(dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(context.Background(), "go", args...)
	cmd.Dir = dir
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func executable(name string) string {
	if runtime.GOOS == "windows" {
		return name + ".exe"
	}
	return name
}
