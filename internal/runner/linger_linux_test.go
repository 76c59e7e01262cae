package runner

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/proto"
)

// leaving starts a tool that ignores signals, keeps the pipe $1 open and runs until
// the file $2 exists. The shell then ends as the rest of the script says.
const leaving = `trap "" TERM HUP; exec 3>"$1"
(while [ ! -e "$2" ] && [ -e "$1" ]; do sleep 0.05; done) >/dev/null 2>&1 &
trap - TERM HUP; `

func touch(t *testing.T, path string) {
	t.Helper()
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Error(err)
	}
}

func TestTheClaimIsRenewedUntilTheGroupIsGone(t *testing.T) {
	t.Parallel()
	for ending, status := range map[string]int{"kill -TERM $$": 143, "kill -HUP $$": 129, "exit 0": 0} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			done := filepath.Join(t.TempDir(), "done")
			mesh := &scripted{claim: answer(proto.Held), linger: time.Minute, renew: func(ctx context.Context) (*proto.ClaimReply, error) {
				touch(t, done)
				return answer(proto.Held)(ctx)
			}}
			pipe, gone := lifeline(t)
			result, err := mesh.run(t.Context(), 6*time.Second, leaving+ending, pipe, done)
			if err != nil || result.Status != status || !slices.Contains(mesh.calls, "renew") || mesh.calls[len(mesh.calls)-1] != "release" {
				t.Fatalf("status %d, %v, after %v", result.Status, err, mesh.calls)
			}
			gone()
		})
	}
}

func TestWhatOutlivesTheLingerIsKilledOnlyAfterASignal(t *testing.T) {
	t.Parallel()
	for ending, want := range map[string]string{"kill -TERM $$": "killed", "exit 130": "killed", "exit 1": "go on without the claim"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			mesh := &scripted{claim: answer(proto.Held), linger: 50 * time.Millisecond}
			pipe, gone := lifeline(t)
			done := filepath.Join(t.TempDir(), "done")
			result, err := mesh.run(t.Context(), time.Minute, leaving+ending, pipe, done)
			if err != nil || !strings.Contains(mesh.warnings, want) || result.process.running() == (want == "killed") {
				t.Errorf("%v, running: %v, after %q", err, result.process.running(), mesh.warnings)
			}
			touch(t, done)
			gone()
		})
	}
}

func TestALostClaimStopsWhatOutlivedTheCommand(t *testing.T) {
	t.Parallel()
	mesh := &scripted{claim: answer(proto.Held), renew: answer(proto.Released), linger: time.Minute}
	pipe, gone := lifeline(t)
	if _, err := mesh.run(t.Context(), 3*time.Second, leaving+"exit 0", pipe, "/never"); !errors.Is(err, proto.NotHeld) {
		t.Errorf("got %v", err)
	}
	gone()
}

func TestACopyOfSIGTERMIsNotPassedOn(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sh", "-c", `trap "echo TERM" TERM; trap "over=1" USR2; echo up; until [ "$over" ]; do sleep 0.05; done; echo over`)
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s := &supervisor{process: &process{group: cmd.Process.Pid}}
	defer func() { s.process.signal(syscall.SIGKILL); _ = cmd.Wait() }()
	defer time.AfterFunc(20*time.Second, func() { _ = out.Close() }).Stop()
	lines := bufio.NewScanner(out)
	want := func(line string) {
		t.Helper()
		if lines.Scan(); lines.Text() != line {
			t.Fatalf("got %q, want %q", lines.Text(), line)
		}
	}
	want("up")
	s.forward(syscall.SIGTERM)
	want("TERM")
	s.terminatedAt = time.Now() // however long that took
	s.forward(syscall.SIGTERM)
	s.forward(syscall.SIGUSR2)
	want("over")
}

// The test stands for a container's first process, which reaps nothing.
func TestAGroupOfZombiesIsGone(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sleep", "60")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Wait() }()
	p := &process{group: cmd.Process.Pid}
	if !p.running() {
		t.Error("a process that runs is taken for gone")
	}
	p.signal(syscall.SIGKILL)
	if err := errors.Join(unix.Waitid(unix.P_PID, p.group, nil, unix.WEXITED|unix.WNOWAIT, nil), syscall.Kill(-p.group, 0)); err != nil {
		t.Fatalf("there is no zombie: %v", err)
	}
	if p.running() {
		t.Error("a zombie is taken for running")
	}
}
