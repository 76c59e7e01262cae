package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/journal"
)

func init() { register(restartCommand) }

func restartCommand(a *app) *cobra.Command {
	f := newServeFlags()
	cmd := &cobra.Command{
		Use:   "restart",
		Short: "Stop the sidecar, and start it again in the background with its stored flags",
		Long: `Stop the sidecar if one is running, and start this program as the sidecar, in the background.

The runtime keeps its flags, its claims and its place in the mesh, even if it is ephemeral.
Flags and variables are those of serve, and change the stored ones. If the sidecar does not
start with them, it is started as it was.`,
		GroupID: groupSidecar,
		Example: `  meshd restart                             # after an upgrade
  meshd restart --peer-listen 0.0.0.0:7422  # let others dial in
  meshd restart --http none                 # close the HTTP port`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, endpoint, err := a.localProcess()
			running := err == nil
			if !running && !errors.Is(err, client.ErrNoSidecar) {
				return err
			}
			signal := requestRestart
			if running {
				if signal, err = a.restartSignal(dir, endpoint); err != nil {
					return err
				}
			}
			if err := f.resolve(a, cmd); err != nil {
				return err
			}
			f.warn(a)
			if !running {
				return a.detach(cmd.Context(), dir, f.given)
			}
			started, err := a.restart(cmd.Context(), dir, endpoint, signal, f.given)
			if started.PID != 0 {
				err = errors.Join(err, a.printStarted(started))
				a.warnIfTurnedAway(cmd.Context(), dir, f.given)
			}
			return err
		},
	}
	f.addTo(cmd)
	_ = cmd.Flags().MarkHidden("detach") // fails only for an unknown flag
	return cmd
}

// restartSignal returns how to stop a running sidecar so that it keeps its claims and its flags.
func (a *app) restartSignal(dir string, endpoint datadir.Endpoint) (signal func(pid int) error, err error) {
	if endpoint.Restartable {
		return requestRestart, nil
	}
	if signal, err = prepareOldSidecar(dir, endpoint); err != nil {
		return nil, fmt.Errorf("%w; run `meshd stop%s`, and then `meshd serve --detach%[2]s` with all its flags, which are stored from then on", err, a.dataFlag())
	}
	return signal, nil
}

// restartWith gives a running sidecar other flags, and prints nothing.
func (a *app) restartWith(ctx context.Context, dir string, endpoint datadir.Endpoint, given datadir.Flags) error {
	signal, err := a.restartSignal(dir, endpoint)
	if err == nil {
		_, err = a.restart(ctx, dir, endpoint, signal, given)
	}
	return err
}

// restart returns the sidecar that runs afterwards, if any, also with an error.
func (a *app) restart(ctx context.Context, dir string, endpoint datadir.Endpoint, signal func(pid int) error, given datadir.Flags) (started startedSidecar, err error) {
	// A sandbox that forbids the socket would let the sidecar be stopped, and not started.
	if mesh, err := (location{url: endpoint.URL, token: endpoint.Token}).connect(); err == nil {
		mesh.Close()
	} else if errors.Is(err, os.ErrPermission) {
		return started, err
	}
	// Without the lock, a hook could start the sidecar in between, with the old flags.
	waiting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	unlock, err := datadir.LockStart(waiting, dir)
	if err != nil {
		return started, err
	}
	defer unlock()
	switch takenOver, err := a.stopProcess(ctx, dir, endpoint.PID, signal); {
	case err != nil:
		return started, err
	case takenOver:
		return started, errors.New("this command did not start the sidecar, and changed no flag")
	}
	if started, err = startDetached(ctx, dir, given); err == nil || len(given) == 0 {
		return started, err
	}
	started, again := startDetached(ctx, dir, nil)
	if again != nil {
		return started, fmt.Errorf("%w\nNo sidecar is running, since it did not start with its earlier flags either", err)
	}
	return started, fmt.Errorf("%w\nIt runs again with its earlier flags", err)
}

// prepareOldSidecar stores the flags of a sidecar of the first release, and returns
// how to stop it so that it keeps its claims.
func prepareOldSidecar(dir string, endpoint datadir.Endpoint) (signal func(pid int) error, err error) {
	switch cfg, err := adoptFlags(dir, endpoint); {
	case err != nil:
		return nil, fmt.Errorf("the running sidecar is too old to store its flags, and they cannot be taken over here (%w)", err)
	case !cfg.Ephemeral:
		return terminate, nil
	case cfg.Policy == journal.Fast:
		return nil, errors.New("the running sidecar is too old to stop without leaving, and under --write-policy fast killing it would end its claims too")
	}
	// Any clean stop would make it leave. Killing it loses nothing that it has answered.
	return kill, nil
}

// adoptFlags reads the flags of a running sidecar from its command line and its
// environment, and stores them. Only Linux shows those.
func adoptFlags(dir string, endpoint datadir.Endpoint) (*sidecar.Config, error) {
	var lists [2][]string
	for i, name := range []string{"cmdline", "environ"} {
		data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", endpoint.PID, name))
		if err != nil {
			return nil, err
		}
		lists[i] = strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
	}
	f, cmd := newServeFlags(), new(cobra.Command)
	f.addTo(cmd)
	// The others may name paths that mean something else here, and are not needed.
	wanted := new(cobra.Command)
	wanted.FParseErrWhitelist.UnknownFlags = true
	for _, name := range storedFlags {
		wanted.Flags().AddFlag(cmd.Flags().Lookup(name))
	}
	if err := wanted.ParseFlags(lists[0][1:]); err != nil {
		return nil, err
	}
	err := f.readVariables(wanted, func(name string) (string, bool) {
		for _, variable := range lists[1] {
			if value, ok := strings.CutPrefix(variable, name+"="); ok {
				return value, true
			}
		}
		return "", false
	})
	if err != nil {
		return nil, err
	}
	flags := f.over(nil)
	// That release took a token as it came, with any quotes.
	if delete(flags, "token"); endpoint.Token != "" {
		flags["token"] = endpoint.Token
	}
	if len(endpoint.Advertise) > 0 && flags["advertise"] == "" {
		flags.KeepPeerPort(endpoint.Advertise[0])
	}
	return &f.cfg, datadir.AdoptFlags(dir, flags)
}
