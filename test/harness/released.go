package harness

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var (
	errNoHistory = errors.New("the released commit is not here; use a git clone, and run `git fetch --unshallow` if it is shallow")
	releasedOnce = sync.OnceValues(buildReleased)
)

// ReleasedBinary returns the path of meshd as built from the commit that
// .ci/released names. Without that commit it skips the test, or fails it if
// MESHD_TEST_REQUIRE_RELEASE is 1.
func ReleasedBinary(t testing.TB) string {
	t.Helper()
	path, err := releasedOnce()
	if errors.Is(err, errNoHistory) && os.Getenv("MESHD_TEST_REQUIRE_RELEASE") != "1" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Use makes the sidecar's later runs and commands use a binary. It returns s.
func (s *Sidecar) Use(binary string) *Sidecar {
	s.binary = binary
	return s
}

func buildReleased() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	commit, err := os.ReadFile(filepath.Join(root, ".ci", "released"))
	if err != nil {
		return "", err
	}
	source, archive := filepath.Join(scratch, "released"), filepath.Join(scratch, "released.zip")
	git := exec.CommandContext(context.Background(), "git", "-C", root, "archive", "-o", archive, strings.TrimSpace(string(commit)))
	if out, err := git.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w (git archive: %w: %s)", errNoHistory, err, strings.TrimSpace(string(out)))
	}
	files, err := zip.OpenReader(archive)
	if err != nil {
		return "", err
	}
	if err := errors.Join(os.CopyFS(source, files), files.Close()); err != nil {
		return "", err
	}
	return buildMeshd(source, "meshd-released")
}
