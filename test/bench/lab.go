package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// patience bounds one request, and one wait for a condition.
	patience = time.Minute
	// The pauses between two looks at a condition that is timed, and at any other.
	closely = time.Millisecond
	loosely = 10 * time.Millisecond

	anyPort = "127.0.0.1:0"
)

// A lab owns the directory, processes and connections of a measurement, and ends them with it.
type lab struct {
	options
	programs programs
	report   *report
	row      string
	// distance, if set, lies between the members that are started from now on.
	distance distance
	// crowded is set where there are many more sidecars than cores.
	crowded bool

	scratch   string
	processes []*process
	closers   []func()
}

// apart runs measure in a new lab with the same settings, and clears that up.
func (l *lab) apart(ctx context.Context, measure func(context.Context, *lab) error) error {
	ctx, cancel := context.WithTimeout(ctx, rowTimeout)
	defer cancel()
	scratch, err := os.MkdirTemp(l.dir, l.row+"-")
	if err != nil {
		return err
	}
	inner := &lab{options: l.options, programs: l.programs, report: l.report, row: l.row, scratch: scratch}
	err = measure(ctx, inner)
	return errors.Join(err, inner.clear())
}

// clear ends everything that was started, and deletes its data.
func (l *lab) clear() error {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
	errs := make([]error, len(l.processes))
	var wg sync.WaitGroup
	for i, p := range l.processes {
		wg.Go(func() { errs[i] = p.stop(p.farewell) })
	}
	wg.Wait()
	return errors.Join(append(errs, os.RemoveAll(l.scratch))...)
}

func (l *lab) onClear(closer func()) { l.closers = append(l.closers, closer) }

func (l *lab) path(name string) string { return filepath.Join(l.scratch, name) }

// A process is a child of this one.
type process struct {
	name, log string
	cmd       *exec.Cmd
	began     time.Time
	exited    chan struct{}
	// farewell ends it when the lab is cleared.
	farewell os.Signal
	stopped  bool
}

func (l *lab) spawn(name string, cmd *exec.Cmd, farewell os.Signal) (*process, error) {
	p := &process{name: name, log: l.path(name + ".log"), cmd: cmd, exited: make(chan struct{}), farewell: farewell}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, endWithParent()
	p.began = time.Now()
	start := (*exec.Cmd).Start
	if l.crowded {
		start = startInCrowd
	}
	if err := start(cmd); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // stop reads the status.
		close(p.exited)
	}()
	l.processes = append(l.processes, p)
	return p, nil
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// died returns an error, with the end of its log, if the process has exited.
func (p *process) died() error {
	select {
	case <-p.exited:
		text, _ := os.ReadFile(p.log)
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		return fmt.Errorf("%s ended with %s:\n%s", p.name, p.cmd.ProcessState, strings.Join(lines[max(0, len(lines)-10):], "\n"))
	default:
		return nil
	}
}

// stop signals the process and waits for it. One that ended by itself is an error.
func (p *process) stop(signal os.Signal) error {
	if p.stopped {
		return nil
	}
	p.stopped = true
	if err := p.died(); err != nil {
		return err
	}
	_ = p.cmd.Process.Signal(signal) // It may just have exited.
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		return errors.Join(fmt.Errorf("%s did not stop, and was killed", p.name), p.cmd.Process.Kill())
	}
}

// shutDown stops the process cleanly.
func (p *process) shutDown() error { return p.stop(syscall.SIGTERM) }

// await calls check until it returns nil. It gives up at once if the process dies.
func (p *process) await(ctx context.Context, pause time.Duration, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		switch {
		case err == nil:
			return nil
		case p.died() != nil:
			return p.died()
		case time.Now().After(deadline):
			return fmt.Errorf("%s, after %s: %w", p.name, patience, err)
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// awaitPort waits until the process listens, which spares a client its backoff.
func (p *process) awaitPort(ctx context.Context, address string) error {
	return p.await(ctx, closely, func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// freeAddresses returns n different loopback addresses that nobody listens on.
func freeAddresses(n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		listener, err := net.Listen("tcp", anyPort)
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}
