package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

const (
	// maxLogBytes is the size beyond which a start sets the log aside.
	maxLogBytes = 8 << 20

	startTimeout = time.Minute
	pollInterval = 10 * time.Millisecond
	// demandTimeout leaves a hook time to warn before its host gives up on it.
	demandTimeout = 8 * time.Second
)

// launched is a sidecar that this process has started in the background.
type launched struct {
	pid    int
	exited chan error
	// Its lines begin at logStart in the file log.
	log      string
	logStart int64
}

// launch runs `meshd serve` in the background, with the given flags over the stored ones.
func launch(dir string, given datadir.Flags) (*launched, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, start, err := openLog(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the sidecar's log: %w; name a writable directory with --data", err)
	}
	defer func() { _ = log.Close() }()
	// The flags go in the environment, where `ps` does not show a token or an invite.
	sidecar := exec.Command(self, "serve", "--data", dir)
	sidecar.Env = environWith(given)
	// It keeps nothing of its caller's in use: no working directory, pipe or lock.
	sidecar.Dir = filepath.VolumeName(dir) + string(filepath.Separator)
	withholdOpenFiles()
	sidecar.Stdout, sidecar.Stderr, sidecar.SysProcAttr = log, log, detached()
	if err := sidecar.Start(); err != nil {
		return nil, fmt.Errorf("starting the sidecar: %w", err)
	}
	l := &launched{pid: sidecar.Process.Pid, exited: make(chan error, 1), log: log.Name(), logStart: start}
	go func() { l.exited <- cmp.Or(sidecar.Wait(), errors.New("it exited")) }()
	return l, nil
}

// failed is the error for a sidecar that exited before it answered.
func (l *launched) failed(exit error) error {
	return fmt.Errorf("the sidecar did not start (%w):\n%s", exit, lastLines(l.log, l.logStart))
}

// startDetached launches a sidecar, and returns once that sidecar answers for
// dir. The caller must not hold dir.
func startDetached(ctx context.Context, dir string, given datadir.Flags) (startedSidecar, error) {
	sidecar, err := launch(dir, given)
	if err != nil {
		return startedSidecar{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if started, ok := answers(ctx, dir, sidecar.pid); ok {
			started.Log = sidecar.log
			return started, nil
		}
		select {
		case err := <-sidecar.exited:
			return startedSidecar{}, sidecar.failed(err)
		case <-ctx.Done():
			_ = terminate(sidecar.pid) // it may just have exited
			return startedSidecar{}, fmt.Errorf("the sidecar did not answer, and was told to stop (%w):\n%s", ctx.Err(), lastLines(sidecar.log, sidecar.logStart))
		case <-time.After(pollInterval):
		}
	}
}

// detach is [startDetached], and says where the sidecar answers.
func (a *app) detach(ctx context.Context, dir string, given datadir.Flags) error {
	started, err := startDetached(ctx, dir, given)
	if err != nil {
		return err
	}
	defer a.warnIfTurnedAway(ctx, dir, given)
	return a.printStarted(started)
}

func (a *app) printStarted(started startedSidecar) error {
	if a.json {
		return printValue(a, started)
	}
	return a.print(started.describe("meshd stop" + a.dataFlag()))
}

// startOnDemand returns the endpoint of dir's sidecar, and starts the sidecar with
// its stored flags if none runs. Of many callers at once, one starts it.
func startOnDemand(dir string) (datadir.Endpoint, error) {
	ctx, cancel := context.WithTimeout(context.Background(), demandTimeout)
	defer cancel()
	unlock, err := datadir.LockStart(ctx, dir)
	if err != nil {
		return datadir.Endpoint{}, fmt.Errorf("no sidecar answers for %s, and none could be started (%s); run `meshd serve --detach`, outside any sandbox", dir, err.Error())
	}
	defer unlock()
	var sidecar *launched
	var exited <-chan error
	for {
		if endpoint, err := datadir.ReadEndpoint(dir); !errors.Is(err, datadir.ErrNotRunning) {
			return endpoint, err
		}
		if sidecar == nil && !datadir.Running(dir) {
			if sidecar, err = launch(dir, nil); err != nil {
				return datadir.Endpoint{}, err
			}
			exited = sidecar.exited
		}
		select {
		case err := <-exited:
			// One that the user started at the same moment serves as well.
			if !datadir.Running(dir) {
				return datadir.Endpoint{}, sidecar.failed(err)
			}
		case <-ctx.Done():
			return datadir.Endpoint{}, fmt.Errorf("the sidecar is still starting after %s; try again, or see %s", span(demandTimeout), filepath.Join(dir, datadir.LogFile))
		case <-time.After(pollInterval):
		}
	}
}

// environWith returns this process's environment, with given as the only flags of serve.
func environWith(given datadir.Flags) []string {
	env := os.Environ()
	serveCommand(new(app)).Flags().VisitAll(func(flag *pflag.Flag) {
		prefix := variableOf(flag.Name) + "="
		env = slices.DeleteFunc(env, func(v string) bool { return strings.HasPrefix(v, prefix) })
		if value, ok := given[flag.Name]; ok {
			env = append(env, prefix+value)
		}
	})
	return env
}

type startedSidecar struct {
	Runtime string `json:"runtime"`
	URL     string `json:"url"`
	HTTP    string `json:"http,omitempty"`
	PID     int    `json:"pid"`
	Log     string `json:"log"`
}

func (s startedSidecar) describe(stop string) string {
	at := s.URL
	if s.HTTP != "" {
		at += " and http://" + s.HTTP
	}
	return fmt.Sprintf("Runtime %s answers at %s (pid %d).\nIt logs to %s. `%s` ends it.\n", s.Runtime, safe(at), s.PID, safe(s.Log), stop)
}

// answers reports whether process pid answers for dir. Another sidecar that
// already holds dir does not count.
func answers(ctx context.Context, dir string, pid int) (startedSidecar, bool) {
	endpoint, err := datadir.ReadEndpoint(dir)
	if err != nil || endpoint.PID != pid {
		return startedSidecar{}, false
	}
	mesh, err := location{url: endpoint.URL, token: endpoint.Token}.connect()
	if err != nil {
		return startedSidecar{}, false
	}
	defer mesh.Close()
	state, err := mesh.State(ctx, proto.StateRequest{Limit: 1})
	if err != nil {
		return startedSidecar{}, false
	}
	return startedSidecar{Runtime: state.Runtime, URL: endpoint.URL, HTTP: endpoint.HTTP, PID: pid}, true
}

// openLog opens the log for appending, and returns where the new lines begin.
func openLog(dir string) (log *os.File, start int64, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, 0, err
	}
	path := filepath.Join(dir, datadir.LogFile)
	if info, err := os.Stat(path); err == nil {
		if start = info.Size(); start > maxLogBytes && !datadir.Running(dir) && os.Rename(path, path+".1") == nil {
			start = 0
		}
	} else if entries, err := os.ReadDir(dir); err == nil && len(entries) == 0 {
		// The sidecar makes an empty directory private, and would find the log in this one.
		_ = os.Chmod(dir, 0o700)
	}
	log, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return log, start, err
}

// lastLines returns the end of what a log has gained since start.
func lastLines(path string, start int64) string {
	const maxLines, maxBytes = 10, 16 << 10
	log, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = log.Close() }()
	end, _ := log.Seek(0, io.SeekEnd)
	data, _ := io.ReadAll(io.NewSectionReader(log, max(start, end-maxBytes), maxBytes))
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return "  " + strings.Join(lines[max(0, len(lines)-maxLines):], "\n  ")
}
