package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/guard"
)

// dataDir returns the absolute path of the data directory: --data, else
// MESHD_DATA, else the default for the current directory.
func (a *app) dataDir() (string, error) { return a.dataDirFor(".") }

func (a *app) dataDirFor(workDir string) (string, error) {
	if a.data != "" {
		return filepath.Abs(a.data)
	}
	switch dir, err := readDataPath(os.Getenv("MESHD_DATA")); {
	case err != nil:
		return "", fmt.Errorf("MESHD_DATA: %w", err)
	case dir != "":
		return filepath.Abs(dir)
	}
	return checkout.DataDir(workDir)
}

func (a *app) namedDataDir() string {
	dir, _ := readDataPath(os.Getenv("MESHD_DATA")) // dataDirFor reports it.
	return cmp.Or(a.data, dir)
}

// dataFlag repeats --data for a command that is suggested to the user, which
// would otherwise go to another sidecar.
func (a *app) dataFlag() string {
	if a.data == "" {
		return ""
	}
	return " --data " + safe(guard.Quote(a.data))
}

// namedServer returns the URL that goes before any data directory, if there is one.
func (a *app) namedServer() string {
	if a.server != "" || a.data != "" {
		return a.server
	}
	return variable("MESHD_SERVER")
}

// location is where a sidecar answers.
type location struct {
	url, token string
	// dir is set if the sidecar was found through its data directory.
	dir string
}

// locate finds the sidecar for work done in workDir. Where `meshd init` has run,
// it starts the sidecar if none runs.
func (a *app) locate(workDir string) (location, error) { return a.locateBy(workDir, endpointOnDemand) }

// endpointOnDemand is [datadir.ReadEndpoint], after a start if one is due.
func endpointOnDemand(dir string) (datadir.Endpoint, error) {
	endpoint, err := datadir.ReadEndpoint(dir)
	if errors.Is(err, datadir.ErrNotRunning) && datadir.StartsOnDemand(dir) {
		return startOnDemand(dir)
	}
	return endpoint, err
}

func (a *app) locateBy(workDir string, endpointOf func(dir string) (datadir.Endpoint, error)) (location, error) {
	token := cmp.Or(a.token, variable("MESHD_TOKEN"))
	if server := a.namedServer(); server != "" {
		return location{url: server, token: token}, nil
	}
	dir, err := a.dataDirFor(workDir)
	if err == nil {
		var endpoint datadir.Endpoint
		if endpoint, err = endpointOf(dir); err == nil {
			return location{url: endpoint.URL, token: cmp.Or(token, endpoint.Token), dir: dir}, nil
		}
	}
	if server := variable("NATS_URL"); server != "" && a.namedDataDir() == "" && !datadir.StartsOnDemand(dir) {
		return location{url: server, token: token}, nil
	}
	return location{}, endpointError(dir, err)
}

// endpointError says why dir names no sidecar. Only [client.ErrNoSidecar] leads to
// the advice to start one.
func endpointError(dir string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("this process may not read the sidecar's data directory (%w); if it runs in a sandbox, allow it to read %s; "+
			"or name the sidecar with --server and --token", err, dir)
	case errors.Is(err, datadir.ErrNotRunning) && !datadir.Running(dir):
		return fmt.Errorf("%w for %s", client.ErrNoSidecar, dir)
	}
	return err
}

// connect connects to the sidecar of the current directory. The caller closes
// the client.
func (a *app) connect(options ...client.Option) (*client.Client, error) {
	return a.connectFor(".", options...)
}

// connectFor connects to the sidecar for work done in workDir, which [app.locate]
// may start. The caller closes the client.
func (a *app) connectFor(workDir string, options ...client.Option) (*client.Client, error) {
	at, err := a.locate(workDir)
	if err != nil {
		return nil, err
	}
	return at.connect(options...)
}

// connectIfRunning is [app.connect] for what is not worth a start.
func (a *app) connectIfRunning(options ...client.Option) (*client.Client, error) {
	at, err := a.locateBy(".", datadir.ReadEndpoint)
	if err != nil {
		return nil, err
	}
	return at.connect(options...)
}

func (l location) connect(options ...client.Option) (*client.Client, error) {
	all := append([]client.Option{client.WithName("meshd command"), client.WithToken(l.token)}, options...)
	if l.dir != "" {
		all = append(all, func(o *nats.Options) {
			o.SkipHostLookup = true
			o.CustomDialer = &endpointDialer{dir: l.dir, dialer: net.Dialer{Timeout: o.Timeout}}
		})
	}
	mesh, err := client.Connect(l.url, all...)
	if errors.Is(err, client.ErrNoSidecar) {
		err = l.connectError(err)
	}
	return mesh, err
}

// connectError replaces [client.ErrNoSidecar] where starting a sidecar would not help.
func (l location) connectError(err error) error {
	const remedy = "allow it to connect to that address, or run the command outside the sandbox"
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errors.Is(errno, fs.ErrPermission) {
		return fmt.Errorf("this process may not connect to the sidecar at %s (%w); a sandbox or a firewall forbids it: %s", hostOf(l.url), errno, remedy)
	}
	if l.dir == "" {
		return err
	}
	if endpoint, gone := datadir.ReadEndpoint(l.dir); gone == nil && endpoint.URL == l.url {
		return fmt.Errorf("the sidecar of %s is running (pid %d), but cannot be reached from here (%s); it may be suspended or overloaded. "+
			"If this process has a sandbox with its own network, %s", l.dir, endpoint.PID, err.Error(), remedy)
	}
	return err
}

// endpointDialer asks the data directory where to dial each time. A sidecar may
// restart on another port, and another sidecar may take the one that it had.
type endpointDialer struct {
	dir    string
	dialer net.Dialer
}

func (d *endpointDialer) Dial(network, _ string) (net.Conn, error) {
	endpoint, err := datadir.ReadEndpoint(d.dir)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(endpoint.URL)
	if err != nil {
		return nil, err
	}
	return d.dialer.Dial(network, address.Host)
}
