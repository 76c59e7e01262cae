//go:build unix

// Package hosts runs the real releases of coding agents against a scripted model,
// and replays what they were recorded to send a hook.
package hosts

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/test/harness"
)

// wanted names the hosts to run, with commas between them, or is "all".
var wanted = os.Getenv("MESHD_TEST_HOSTS")

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "hook" {
		if err := recordingHook(os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	if wanted != "" && os.Getenv("MESHD_TEST_ISOLATED") == "" {
		fmt.Fprintln(os.Stderr, "without a network namespace, only their settings keep the hosts on loopback:", isolate())
	}
	harness.Main(m)
}

// isolate runs the tests again in a network namespace that has only loopback. It returns only if it cannot.
func isolate() error {
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	enter := []string{unshare, "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	// The second fetches the modules that meshd is built from, while there is a network.
	for _, args := range [][]string{append(enter, "true"), {"go", "list", "-deps", "../../cmd/meshd"}} {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	return syscall.Exec(unshare, append(enter, os.Args...), append(os.Environ(), "MESHD_TEST_ISOLATED=1"))
}

// forEachHost runs a test on each of the real hosts.
func forEachHost(t *testing.T, test func(*testing.T, *driver)) {
	for name := range strings.SplitSeq(wanted, ",") {
		if name != "" && name != "all" && !slices.ContainsFunc(drivers, func(d *driver) bool { return d.Name == name }) {
			t.Fatalf("MESHD_TEST_HOSTS names %q, which is no host that the tests can run", name)
		}
	}
	for _, d := range drivers {
		t.Run(d.Name, func(t *testing.T) {
			t.Parallel()
			need(t, d.Host)
			test(t, d)
		})
	}
}

// need returns the directory with the host's program. It skips the test unless the host is wanted.
func need(t *testing.T, host *hosts.Host) string {
	t.Helper()
	if wanted != "all" && !slices.Contains(strings.Split(wanted, ","), host.Name) {
		t.Skipf("to run %s:  test/hosts/install %s && MESHD_TEST_HOSTS=%[2]s go test ./test/hosts", host.Title, host.Name)
	}
	dir, err := exec.Command("./install", "--where", host.Name).Output()
	if err != nil {
		t.Fatalf("%s is not installed (%v); run test/hosts/install %s", host.Title, err, host.Name)
	}
	return filepath.Join(strings.TrimSpace(string(dir)), "node_modules", ".bin")
}
