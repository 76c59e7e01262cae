package datadir

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshd/meshd/proto"
)

const holdEnv = "DATADIR_TEST_HOLD"

var testEndpoint = Endpoint{URL: "nats://127.0.0.1:1", Token: "t", HTTP: "127.0.0.1:2", PID: 7, Advertise: []string{"a:1"}, Hubs: []string{"h:1"}}

// TestMain lets the test binary stand in for a sidecar that can be killed.
func TestMain(m *testing.M) {
	if path := os.Getenv(holdEnv); path != "" {
		d, err := Open(path)
		if err == nil {
			err = d.SaveEndpoint(testEndpoint)
		}
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		runtime.KeepAlive(d)
		return
	}
	m.Run()
}

// must is called as must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want %q with %q", err, kind, words)
	}
}

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d := must(Open(path))(t)
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

func TestAKilledSidecarLeavesNeitherLockNorEndpoint(t *testing.T) {
	path := t.TempDir()
	sidecar := exec.CommandContext(t.Context(), must(os.Executable())(t))
	sidecar.Env = append(os.Environ(), holdEnv+"="+path)
	must(sidecar.StdinPipe())(t)
	out := must(sidecar.StdoutPipe())(t)
	check(t, sidecar.Start())
	wantEqual(t, must(bufio.NewReader(out).ReadString('\n'))(t), "<nil>\n")

	_, err := Open(path)
	wantError(t, err, errLocked, fmt.Sprintf("(pid %d)", sidecar.Process.Pid))
	wantEqual(t, must(ReadEndpoint(path))(t), testEndpoint)

	check(t, sidecar.Process.Kill())
	_ = sidecar.Wait()
	must(os.Stat(filepath.Join(path, endpointFile)))(t)
	_, err = ReadEndpoint(path)
	wantError(t, err, ErrNotRunning, "meshd serve")

	open(t, path)
	_, err = ReadEndpoint(path)
	wantError(t, err, ErrNotRunning, "starting")
}

func TestACopyDoesNotLeadToTheOriginalsSidecar(t *testing.T) {
	d, duplicate := open(t, t.TempDir()), t.TempDir()
	check(t, d.SaveEndpoint(testEndpoint))
	check(t, os.CopyFS(duplicate, os.DirFS(d.Path())))
	_, err := ReadEndpoint(duplicate)
	wantError(t, err, ErrNotRunning, duplicate)
}

func TestCloseHandsTheDirectoryOn(t *testing.T) {
	path := t.TempDir()
	wantEqual(t, Running(path), false)
	wantEqual(t, len(must(os.ReadDir(path))(t)), 0)
	first := open(t, path)
	check(t, first.SaveEndpoint(testEndpoint))
	wantEqual(t, Running(path), true)
	check(t, first.Close())
	wantEqual(t, Running(path), false)
	_, err := os.Stat(first.file(endpointFile))
	wantError(t, err, fs.ErrNotExist, "")

	check(t, open(t, path).SaveEndpoint(testEndpoint))
	check(t, first.Close())
	wantEqual(t, must(ReadEndpoint(path))(t), testEndpoint)
}

func TestACommandsProbeDoesNotFailAStart(t *testing.T) {
	path := t.TempDir()
	probe := flock.New(filepath.Join(path, runningLock))
	check(t, probe.RLock())
	time.AfterFunc(100*time.Millisecond, func() { _ = probe.Unlock() })
	open(t, path)
	wantEqual(t, Running(path), true)
}

func TestAnUnknownFormatIsRefused(t *testing.T) {
	for format, want := range map[string]error{"4\n": proto.ErrNewerFormat, "": ErrDamaged, "one": ErrDamaged} {
		path := t.TempDir()
		check(t, WriteFile(filepath.Join(path, formatFile), []byte(format)))
		for range 2 { // The first refusal must not keep the lock.
			_, err := Open(path)
			wantError(t, err, want, path)
		}
	}
}

func TestEverythingIsPrivate(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	check(t, os.Mkdir(empty, 0o755))
	for _, path := range []string{empty, filepath.Join(t.TempDir(), "new", "data")} {
		d := open(t, path)
		check(t, errors.Join(d.SaveIdentity(must(NewIdentity(""))(t)), d.SaveEndpoint(testEndpoint)))
		check(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
			if err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %v", name, info.Mode())
			}
			return err
		}))
	}
}

func TestAFailedWriteKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	check(t, os.WriteFile(path+".tmp", []byte("left by a crash"), fileMode))
	check(t, WriteFile(path, []byte("old")))
	failed := errors.New("sync failed")
	wantError(t, replace(path, []byte("new"), func(*os.File) error { return failed }), failed, "")
	wantEqual(t, string(must(os.ReadFile(path))(t)), "old")
	wantEqual(t, len(must(os.ReadDir(dir))(t)), 1)
}
