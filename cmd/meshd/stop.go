package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
)

func init() { register(stopCommand) }

const stopTimeout = time.Minute

type stoppedSidecar struct {
	PID int `json:"stopped"`
	// Unconfirmed is set if no peer is known to have an ephemeral runtime's last entries.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

func stopCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop the sidecar, and wait until it has",
		Long: `Stop the sidecar, and wait until it has.

Its claims stay until they expire; "meshd leave" first releases them. An ephemeral runtime
leaves by itself. It is not an error if no sidecar is running.`,
		GroupID: groupSidecar,
		Example: "  meshd stop",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, endpoint, err := a.localProcess()
			if errors.Is(err, client.ErrNoSidecar) {
				a.warnf("no sidecar is running for %s", safe(dir))
				return nil
			}
			if err != nil {
				return err
			}
			if !endpoint.Restartable {
				_, _ = adoptFlags(dir, endpoint) // If this fails, the next start says that none are stored.
			}
			takenOver, err := a.stopProcess(cmd.Context(), dir, endpoint.PID, terminate)
			if err != nil {
				return err
			}
			stopped := stoppedSidecar{PID: endpoint.PID}
			if endpoint.Ephemeral && !takenOver {
				stopped.Unconfirmed = a.warnIfUnconfirmed(dir)
			}
			if a.json {
				return printValue(a, stopped)
			}
			return a.print(fmt.Sprintf("Stopped the sidecar (pid %d).\n", stopped.PID))
		},
	}
}

// localProcess is [app.localSidecar] for a command that will signal the sidecar.
func (a *app) localProcess() (dir string, endpoint datadir.Endpoint, err error) {
	if dir, endpoint, err = a.localSidecar(); err == nil && !mayHold(endpoint.PID, dir) {
		err = fmt.Errorf("process %d here is not the sidecar of %s, which may run in a container; stop it where it was started", endpoint.PID, dir)
	}
	return dir, endpoint, err
}

// stopProcess signals the sidecar of dir, and waits until it has let go of dir.
func (a *app) stopProcess(ctx context.Context, dir string, pid int, signal func(pid int) error) (takenOver bool, err error) {
	if err := signal(pid); err != nil {
		return false, fmt.Errorf("stopping process %d: %w", pid, err)
	}
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for datadir.Running(dir) {
		if next, err := datadir.ReadEndpoint(dir); err == nil && next.PID != pid {
			a.warnf("another sidecar (pid %d) has taken over; if a service manager starts it, stop it there", next.PID)
			return true, nil
		}
		select {
		case <-ctx.Done():
			return false, fmt.Errorf("the sidecar (pid %d) has not stopped after %s; see its log, or kill it", pid, span(stopTimeout))
		case <-time.After(pollInterval):
		}
	}
	return false, nil
}

// warnIfUnconfirmed says so if no peer has the last entries of the ephemeral
// runtime that has just stopped.
func (a *app) warnIfUnconfirmed(dir string) bool {
	switch id, err := datadir.ReadIdentity(dir); {
	case err != nil:
		a.warnf("it is not known whether a peer has this runtime's last entries: %s", safe(err.Error()))
	case !id.Linked:
		a.warnf("no peer has this runtime's last entries, or any others: %s never linked, so no member saw its claims or got its messages", id.Name)
	case !datadir.Left(dir):
		a.warnf("no peer has this runtime's last entries, so members still wait for it, and its claims look held until they lapse; "+
			"either no link was ready, or a `meshd run` still held a claim (the log says which); "+
			"start and stop it again where it can link, or run `meshd forget %s` on a member", id.Name)
	default:
		return false
	}
	return true
}

// mayHold reports whether process pid has a file in dir open, or that cannot be
// told. A sidecar in another container has a pid that means another process here.
func mayHold(pid int, dir string) bool {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return pid > 0
	}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	dir = checkout.RealPath(dir)
	return slices.ContainsFunc(files, func(file string) bool {
		target, err := os.Readlink(file)
		return err == nil && filepath.Dir(target) == dir
	})
}

func kill(pid int) error {
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	return process.Kill()
}
