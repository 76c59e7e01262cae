package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

// eventsPerCycle counts claim_acquired, claim_held and claim_released.
const eventsPerCycle = 3

// A sidecar is one runtime. It can be started again after it was shut down.
type sidecar struct {
	*process
	lab      *lab
	runtime  string
	flags    []string
	endpoint endpoint
	// admin is for requests that are not part of a load.
	admin *client
}

type endpoint struct {
	URL, Token, HTTP string
	PID              int
	Advertise        []string
}

func (l *lab) startSidecar(ctx context.Context, runtime string, flags ...string) (*sidecar, error) {
	s := &sidecar{lab: l, runtime: runtime, flags: flags}
	return s, s.start(ctx)
}

// command returns a meshd command on the runtime's data directory.
func (s *sidecar) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, s.lab.programs.meshd, slices.Concat(args, []string{"--data", s.lab.path(s.runtime)})...)
}

// start returns once the sidecar takes requests.
func (s *sidecar) start(ctx context.Context) (err error) {
	args := slices.Concat([]string{"serve", "--name", s.runtime, "--listen", anyPort, "--no-discover"}, s.flags)
	cmd := s.command(context.WithoutCancel(ctx), args...)
	if s.lab.crowded {
		cmd.Env = append(cmd.Environ(), "GOMAXPROCS=1")
	}
	if dir := s.lab.profile; dir != "" {
		cmd.Env = append(cmd.Environ(), "MESHD_PROFILE="+filepath.Join(dir, s.lab.row+"-"+s.runtime+".prof"))
	}
	// A sidecar that is killed writes no profile.
	if s.process, err = s.lab.spawn(s.runtime, cmd, syscall.SIGTERM); err != nil {
		return err
	}
	if err := s.await(ctx, closely, s.readEndpoint); err != nil {
		return err
	}
	s.admin, err = s.connect("admin")
	return err
}

func (s *sidecar) readEndpoint() error {
	text, err := os.ReadFile(filepath.Join(s.lab.path(s.runtime), "endpoint.json"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &s.endpoint); err != nil {
		return err
	}
	if s.endpoint.PID != s.pid() {
		return errors.New("the endpoint is an earlier process's")
	}
	return nil
}

func (s *sidecar) connect(session string) (*client, error) {
	conn, err := nats.Connect(s.endpoint.URL, nats.Token(s.endpoint.Token), nats.NoReconnect(), nats.Timeout(patience))
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", s.runtime, err)
	}
	s.lab.onClear(conn.Close)
	return &client{conn: conn, session: session}, nil
}

// own returns the state of the runtime's own journal.
func (s *sidecar) own() (runtimeState, error) { return s.admin.runtime(s.runtime) }

// A mesh is some sidecars, of which the first invited the others.
type mesh []*sidecar

// startMesh starts n sidecars that are named after prefix, and waits until they
// are level. Each gets the flags for its place, given those that already run.
func (l *lab) startMesh(ctx context.Context, prefix string, n int, flags func(earlier mesh) []string) (mesh, error) {
	var m mesh
	var join []string
	for i := range n {
		s, err := l.startSidecar(ctx, fmt.Sprint(prefix, i), slices.Concat(join, flags(m))...)
		if err != nil {
			return nil, err
		}
		if i == 0 && l.restricted {
			if out, err := s.command(ctx, "restrict").CombinedOutput(); err != nil {
				return nil, fmt.Errorf("meshd restrict: %w: %s", err, out)
			}
		}
		if m = append(m, s); i == 0 && n > 1 {
			invite, err := s.command(ctx, "invite").Output()
			if err != nil {
				return nil, fmt.Errorf("meshd invite: %w", err)
			}
			join = []string{"--join", strings.TrimSpace(string(invite))}
		}
		if l.crowded {
			if err := m.settleNewest(ctx); err != nil {
				return nil, err
			}
		}
	}
	return m, m.awaitLevel(ctx)
}

// fullyLinked has each sidecar dial every earlier one, as etcd's members do.
func fullyLinked(policy string) func(mesh) []string {
	return func(earlier mesh) []string {
		flags := []string{"--write-policy", policy, "--peer-listen", anyPort}
		for _, s := range earlier[min(1, len(earlier)):] {
			flags = append(flags, "--peer", s.endpoint.Advertise[0])
		}
		return flags
	}
}

// aroundFirst gives flags to the first sidecar. The others go where its invite says.
func aroundFirst(flags ...string) func(mesh) []string {
	return func(earlier mesh) []string {
		if len(earlier) > 0 {
			return nil
		}
		return flags
	}
}

// awaitLevel waits until each sidecar hears every other, and all digests agree.
func (m mesh) awaitLevel(ctx context.Context) error {
	return m[0].await(ctx, m.pause(), func() error {
		for _, s := range m {
			state, err := s.admin.state()
			if err != nil {
				return err
			}
			linked := slices.DeleteFunc(state.Runtimes, func(r runtimeState) bool { return r.State != "linked" })
			if len(linked) != len(m)-1 {
				return fmt.Errorf("%s hears %d of %d others", s.runtime, len(linked), len(m)-1)
			}
		}
		return m.agree()
	})
}

func (m mesh) awaitAgreement(ctx context.Context) error { return m[0].await(ctx, m.pause(), m.agree) }

// pause is the time between two looks at every sidecar.
func (m mesh) pause() time.Duration {
	if m[0].lab.crowded {
		return time.Second
	}
	return loosely
}

// agree returns nil if all digests are equal.
func (m mesh) agree() error {
	var first reply
	for i, s := range m {
		state, err := s.admin.state()
		if err != nil {
			return err
		}
		if i == 0 {
			first = state
		} else if state.Digest != first.Digest {
			differing := slices.DeleteFunc(state.Runtimes, func(r runtimeState) bool { return slices.Contains(first.Runtimes, r) })
			return fmt.Errorf("the digests of %s and %s differ; the latter has %+v", m[0].runtime, s.runtime, differing)
		}
	}
	return nil
}

// clients connects n clients, dealt out over the sidecars, with the settings of like.
func (m mesh) clients(n int, like client) ([]*client, error) {
	clients := make([]*client, n)
	for i := range clients {
		c, err := m[i%len(m)].connect(fmt.Sprint("s", i))
		if err != nil {
			return nil, err
		}
		c.wait, c.ttl, c.local = like.wait, like.ttl, like.local
		clients[i] = c
	}
	return clients, nil
}
