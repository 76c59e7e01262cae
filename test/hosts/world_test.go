//go:build unix

package hosts

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/test/harness"
)

// world is an empty home directory, a repository, and a model.
type world struct {
	t *testing.T
	// top holds the others. The agent works in tree, a worktree of the checkout main.
	top, home, main, tree string
	env                   []string
	url                   string
	requests              <-chan request
}

func newWorld(t *testing.T) *world {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	w := &world{t: t, top: top, home: filepath.Join(top, "home"), main: filepath.Join(top, "shop"), tree: filepath.Join(top, "shop-tidy")}
	w.url, w.requests = serveModel(t)
	// Nothing else is inherited, so that no host finds an account. The proxy, which refuses
	// everything, keeps a host on loopback where there is no network namespace.
	w.env = []string{"HOME=" + w.home, "PATH=" + os.Getenv("PATH"), "SHELL=/bin/sh", "LANG=C.UTF-8",
		"MESHD_LISTEN=127.0.0.1:0", "MESHD_PEER_LISTEN=none",
		"HTTPS_PROXY=" + w.url, "HTTP_PROXY=" + w.url, "NO_PROXY=127.0.0.1,localhost", "npm_config_offline=true"}
	w.put(filepath.Join(w.home, ".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n")
	w.put(filepath.Join(w.main, "README"), "A shop.\n")
	w.run(w.main, "sh", "-c", "git init -q -b main && git add . && git commit -q -m Begin")
	t.Cleanup(func() {
		if endpoint, err := datadir.ReadEndpoint(w.dataDir()); err == nil {
			_ = syscall.Kill(endpoint.PID, syscall.SIGKILL) // It may have ended already.
		}
	})
	return w
}

func (w *world) dataDir() string { return filepath.Join(w.main, ".git", "meshd") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) put(path, text string) {
	w.t.Helper()
	must(w.t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(w.t, os.WriteFile(path, []byte(text), 0o777))
}

func (w *world) command(dir, program string, args ...string) *exec.Cmd {
	cmd := harness.Command(dir, program, args...)
	cmd.Env = slices.Concat(w.env, []string{"PWD=" + dir})
	return cmd
}

func (w *world) run(dir, program string, args ...string) string {
	w.t.Helper()
	return harness.Run(w.t, w.command(dir, program, args...)).Want(w.t, 0).Stdout
}

// meshd runs a command as another worker, in the main checkout.
func (w *world) meshd(args ...string) string {
	w.t.Helper()
	return w.run(w.main, harness.Binary(w.t), args...)
}

func (w *world) addWorktree() { w.run(w.main, "git", "worktree", "add", "-q", w.tree) }

// configure gives the host the settings that its user had before meshd came.
func (w *world) configure(d *driver) {
	for name, text := range d.settings(w.url, w.main, w.tree) {
		w.put(filepath.Join(w.home, name), text)
	}
	w.env = append(w.env, d.env(w.url)...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// agent is a running host, whose model the test plays.
type agent struct {
	*world
	process *harness.Process
	turn    request
}

// start runs the host in dir until it first asks the model.
func (w *world) start(d *driver, dir string) *agent {
	w.t.Helper()
	cmd := w.command(dir, filepath.Join(need(w.t, d.Host), d.Name), d.args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	a := &agent{world: w, process: harness.Spawn(w.t, cmd)}
	w.t.Cleanup(func() {
		_ = syscall.Kill(-a.process.PID(), syscall.SIGKILL) // Most hosts are several processes.
		if w.t.Failed() {
			w.t.Logf("%s printed:\n%s%s", d.Title, a.process.Stdout(), a.process.Stderr())
		}
	})
	a.await()
	return a
}

func (a *agent) await() {
	a.t.Helper()
	for deadline := time.Now().Add(3 * harness.Patience); !a.process.Exited() && time.Now().Before(deadline); {
		select {
		case a.turn = <-a.requests:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
	a.t.Fatal("the host did not ask the model again")
}

// do has the model call a tool, and waits until the host asks it again.
func (a *agent) do(call toolCall) {
	a.t.Helper()
	a.turn.answer <- call
	a.await()
}

// finish has the model say that it is done, and returns all that the user was shown.
func (a *agent) finish() string {
	a.t.Helper()
	a.turn.answer <- toolCall{}
	result := a.process.Wait().Want(a.t, 0)
	return result.Stdout + result.Stderr
}

func (a *agent) sees(text string) bool { return strings.Contains(a.turn.body, text) }

func (a *agent) mustSee(text string) {
	a.t.Helper()
	if !a.sees(text) {
		a.failf("the model was not sent %q", text)
	}
}

// failf ends the test, and saves what the model was last sent.
func (a *agent) failf(format string, args ...any) {
	a.t.Helper()
	path := filepath.Join(a.t.ArtifactDir(), "request.json")
	a.put(path, a.turn.body)
	a.t.Fatalf(format+"; with -artifacts, the model's last request stays in %s", append(args, path)...)
}
