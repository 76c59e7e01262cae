package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
)

// shownLogLines bounds what a failed test prints of each run of a sidecar.
const shownLogLines = 60

// Sidecar is one runtime: a data directory, and the process that serves it, if
// one does. Its fields may be changed between runs.
type Sidecar struct {
	Name string
	// Dir is the data directory, which the first start creates.
	Dir string
	// Home is the working and home directory of its processes.
	Home string
	// Flags go to every start of `meshd serve`, after the harness's own.
	Flags []string
	// Env is added to the environment of `meshd serve`.
	Env []string
	// PeerListen is given as --peer-listen unless it is empty.
	PeerListen string
	// Discover leaves out --no-discover. Discovered links bypass the proxies.
	Discover bool

	t      testing.TB
	binary string
	faults string
	runs   []*Process

	mu       sync.Mutex
	running  *Process
	endpoint datadir.Endpoint
	client   *client.Client
}

// New prepares a sidecar, and does not start it.
func New(t testing.TB, name string, flags ...string) *Sidecar {
	t.Helper()
	home := t.TempDir()
	s := &Sidecar{
		Name: name, Dir: filepath.Join(home, "data"), Home: home, Flags: flags, PeerListen: "127.0.0.1:0",
		t: t, binary: Binary(t), faults: t.TempDir(),
	}
	t.Cleanup(s.showLogs)
	return s
}

// Start returns a new sidecar that answers requests.
func Start(t testing.TB, name string, flags ...string) *Sidecar {
	t.Helper()
	s := New(t, name, flags...)
	s.Start()
	return s
}

// Start runs `meshd serve`, with more flags, which the sidecar stores, and waits
// until it answers. Its ports are new each time; proxies follow it.
func (s *Sidecar) Start(flags ...string) {
	s.t.Helper()
	process, endpoint, ready := s.launch(flags)
	if !ready {
		s.t.Fatalf("%s did not start:\n%s", s.Name, process.Wait())
	}
	c, err := client.Connect(endpoint.URL, client.WithToken(endpoint.Token), client.WithDialTimeout(Patience))
	if err != nil {
		s.t.Fatalf("connecting to %s: %v", s.Name, err)
	}
	s.mu.Lock()
	s.running, s.endpoint, s.client = process, endpoint, c
	s.mu.Unlock()
	s.t.Cleanup(func() {
		if s.Process() == process && process.Exited() {
			s.t.Errorf("%s ended by itself, with status %d", s.Name, process.Wait().Status)
		}
		c.Close()
	})
}

// FailToStart runs `meshd serve` as [Sidecar.Start] does, and fails the test
// unless it exits without ever being ready. It leaves a running sidecar alone.
func (s *Sidecar) FailToStart(flags ...string) Result {
	s.t.Helper()
	process, _, ready := s.launch(flags)
	if ready {
		s.t.Fatalf("%s started, and should have refused to", s.Name)
	}
	return process.Wait()
}

// Serve runs `meshd serve` as [Sidecar.Start] does, and does not wait for it.
func (s *Sidecar) Serve(flags ...string) *Process {
	s.t.Helper()
	args := []string{"serve", "--data", s.Dir, "--listen", "127.0.0.1:0"}
	if s.Name != "" {
		args = append(args, "--name", s.Name)
	}
	if s.PeerListen != "" {
		args = append(args, "--peer-listen", s.PeerListen)
	}
	if !s.Discover {
		args = append(args, "--no-discover")
	}
	cmd := Command(s.Home, s.binary, slices.Concat(args, s.Flags, flags)...)
	cmd.Env = slices.Concat(cmd.Env, []string{"MESHD_FAULT_DIR=" + s.faults}, s.Env)
	process := Spawn(s.t, cmd)
	s.runs = append(s.runs, process)
	return process
}

func (s *Sidecar) launch(flags []string) (process *Process, endpoint datadir.Endpoint, ready bool) {
	s.t.Helper()
	process = s.Serve(flags...)
	Eventually(s.t, s.Name+" is ready or has exited", func() (err error) {
		if process.Exited() {
			return nil
		}
		if endpoint, err = datadir.ReadEndpoint(s.Dir); err == nil && endpoint.PID != process.PID() {
			err = fmt.Errorf("process %d holds the directory", endpoint.PID)
		}
		ready = err == nil
		return err
	})
	return process, endpoint, ready
}

// Stop sends SIGTERM, and fails the test unless the sidecar exits with status 0.
func (s *Sidecar) Stop() Result {
	s.t.Helper()
	s.Process().Signal(syscall.SIGTERM)
	return s.WaitExit().Want(s.t, 0)
}

// Kill sends SIGKILL, and waits until the process is gone.
func (s *Sidecar) Kill() {
	s.t.Helper()
	if s.Process().Exited() {
		s.t.Errorf("%s had already ended by itself", s.Name)
	}
	s.Process().Kill()
	s.WaitExit()
}

// WaitExit waits for the sidecar to end. Any end that a test does not wait for
// fails it.
func (s *Sidecar) WaitExit() Result {
	s.t.Helper()
	result := s.Process().Wait()
	s.Client().Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running, s.endpoint = nil, datadir.Endpoint{}
	return result
}

// Restart stops the sidecar cleanly and starts it again.
func (s *Sidecar) Restart(flags ...string) {
	s.t.Helper()
	s.Stop()
	s.Start(flags...)
}

// Process returns the running sidecar's process, or nil.
func (s *Sidecar) Process() *Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running
}

// Endpoint returns where the sidecar answers. It is zero while none runs.
func (s *Sidecar) Endpoint() datadir.Endpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endpoint
}

// PeerAddress returns the address of its peer port, or "" if none is open.
func (s *Sidecar) PeerAddress() string {
	if addresses := s.Endpoint().Advertise; len(addresses) > 0 {
		return addresses[0]
	}
	return ""
}

// Client returns the client of the latest run, which is closed once that ends.
func (s *Sidecar) Client() *client.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.client
}

// NewClient opens one more connection to the running sidecar.
func (s *Sidecar) NewClient() *client.Client {
	s.t.Helper()
	endpoint := s.Endpoint()
	if endpoint.URL == "" {
		s.t.Fatalf("%s is not running", s.Name)
	}
	c, err := client.Connect(endpoint.URL, client.WithToken(endpoint.Token), client.WithDialTimeout(Patience))
	if err != nil {
		s.t.Fatalf("connecting to %s: %v", s.Name, err)
	}
	s.t.Cleanup(c.Close)
	return c
}

// Command prepares a meshd command that finds this sidecar by MESHD_DATA, for
// [Run] or [Spawn].
func (s *Sidecar) Command(args ...string) *exec.Cmd {
	cmd := Command(s.Home, s.binary, args...)
	cmd.Env = append(cmd.Env, "MESHD_DATA="+s.Dir)
	return cmd
}

// CLI runs a meshd command against this sidecar.
func (s *Sidecar) CLI(args ...string) Result {
	s.t.Helper()
	return Run(s.t, s.Command(args...))
}

// ShiftClock moves the wall clock of later runs.
func (s *Sidecar) ShiftClock(by time.Duration) {
	s.Env = append(s.Env, "MESHD_FAULT_CLOCK="+by.String())
}

// FailWrites makes this sidecar's writes to one runtime's journal or replica
// fail, until the returned function is called.
func (s *Sidecar) FailWrites(runtime string) (mend func()) {
	s.t.Helper()
	path := filepath.Join(s.faults, runtime)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		s.t.Fatal(err)
	}
	return func() {
		if err := os.Remove(path); err != nil {
			s.t.Error(err)
		}
	}
}

// Log returns what all its runs have written to standard error.
func (s *Sidecar) Log() string {
	var log strings.Builder
	for _, run := range s.runs {
		log.WriteString(run.Stderr())
	}
	return log.String()
}

func (s *Sidecar) showLogs() {
	if !s.t.Failed() {
		return
	}
	for i, run := range s.runs {
		log, crash, crashed := strings.Cut(run.Stderr(), "panic: ")
		lines := slices.Collect(strings.Lines(log))
		log = strings.Join(lines[max(0, len(lines)-shownLogLines):], "")
		if crashed {
			log += "panic: " + crash
		}
		s.t.Logf("log of %s, run %d:\n%s", s.Name, i+1, log)
	}
}
