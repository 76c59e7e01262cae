//go:build unix

package runner

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"
)

var (
	// endingSignals ask a process to end. Before the command starts, they end the
	// wait for the claim.
	endingSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	// otherSignals matter only once the command runs.
	otherSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT}
)

// process is a command that leads a process group of its own.
type process struct {
	group    int
	terminal *terminal
	// exited is closed once status is set.
	exited chan struct{}
	status syscall.WaitStatus
	// paused carries each signal that suspends the command.
	paused chan os.Signal
	// dismiss ends the shell that [watchOver] started.
	dismiss func()
	// keyboardInterrupt is set if Ctrl-C ended the command while only its group had
	// the terminal.
	keyboardInterrupt bool
}

func start(cmd *exec.Cmd) (*process, error) {
	tty := openTerminal()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if tty.wanted && tty.ours() {
		tty.lent = true
		cmd.SysProcAttr.Foreground, cmd.SysProcAttr.Ctty = true, tty.fd
	}
	err := cmd.Start()
	if tty.fd >= 0 {
		// Taking the terminal back would suspend us otherwise. The command must
		// not inherit this, so it comes after the start.
		signal.Ignore(syscall.SIGTTOU)
	}
	if err != nil {
		tty.close()
		return nil, err
	}
	p := &process{group: cmd.Process.Pid, terminal: tty, exited: make(chan struct{}), paused: make(chan os.Signal, 1)}
	p.dismiss = watchOver(p.group)
	go p.wait(cmd.Process)
	return p, nil
}

// wait stands in for [exec.Cmd.Wait], which does not report suspensions.
func (p *process) wait(handle *os.Process) {
	defer close(p.exited)
	defer func() { _ = handle.Release() }()
	for {
		_, err := syscall.Wait4(p.group, &p.status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil || p.status.Exited() || p.status.Signaled():
			return
		case p.status.Stopped():
			select {
			case p.paused <- p.status.StopSignal():
			default:
			}
		}
	}
}

// watchOver starts a shell that kills the group if this process dies, as by
// SIGKILL, after which nobody would renew the claim. A system without a shell
// goes without.
func watchOver(group int) (dismiss func()) {
	watcher := exec.Command("/bin/sh", "-c", `read -r _ || kill -s KILL -- "-$1"`, "meshd-run", strconv.Itoa(group))
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	alive, err := watcher.StdinPipe()
	if err != nil || watcher.Start() != nil {
		return func() {}
	}
	return func() {
		_, _ = io.WriteString(alive, "\n")
		_ = watcher.Wait()
	}
}

// signal sends sig to whatever is left of the group.
func (p *process) signal(sig syscall.Signal) { _ = syscall.Kill(-p.group, sig) }

// running reports whether any process of the group still runs. One that we may
// not signal, as under sudo, counts.
func (p *process) running() bool {
	return !errors.Is(syscall.Kill(-p.group, 0), syscall.ESRCH) && !onlyZombies(p.group)
}

// forward passes on a signal that this process received.
func (p *process) forward(sig os.Signal) {
	switch number, _ := sig.(syscall.Signal); number {
	case syscall.SIGCONT:
		p.resume()
	case syscall.SIGTERM, syscall.SIGHUP:
		p.signal(number)
		p.signal(syscall.SIGCONT) // a suspended command could not act on it
	default:
		p.signal(number)
	}
}

func (p *process) resume() {
	if p.terminal.wanted && p.terminal.ours() {
		p.terminal.lend(p.group)
	}
	p.signal(syscall.SIGCONT)
}

// follow suspends this process after job control suspended the command, so
// that the user's shell gets its prompt back.
func (p *process) follow(sig os.Signal, announce func()) {
	if sig == syscall.SIGSTOP {
		return // not job control: whoever sent it will continue the command
	}
	if sig != syscall.SIGTSTP {
		p.terminal.wanted = true
		if p.terminal.ours() {
			p.resume()
			return
		}
	}
	if !underJobControl() {
		if sig == syscall.SIGTSTP {
			p.resume() // nobody could continue us
		}
		return
	}
	// Nobody renews while we are suspended, so processes that ignore SIGTSTP must
	// stop too. An editor first gets a moment to put the screen back.
	time.Sleep(100 * time.Millisecond)
	p.signal(syscall.SIGSTOP)
	job := os.Getpid()
	if p.terminal.reclaim() {
		job = 0 // all of our own group, which did not get the Ctrl-Z
	}
	announce()
	_ = syscall.Kill(job, syscall.SIGSTOP)
}

// stop sends the group SIGTERM, and SIGKILL after grace. With no grace, a
// suspended command never runs again.
func (p *process) stop(grace time.Duration) {
	if grace > 0 {
		p.forward(syscall.SIGTERM)
		awaitGroup(p, grace)
	}
	p.signal(syscall.SIGKILL)
	<-p.exited
	p.terminal.restore()
}

// takeTerminal takes the terminal back for good, once the command has exited.
func (p *process) takeTerminal() {
	p.terminal.wanted = false
	if p.terminal.reclaim() {
		p.keyboardInterrupt = p.status.Signaled() && p.status.Signal() == syscall.SIGINT
	}
}

// interrupted reports whether a signal ended the command, which has exited. A
// shell that passes on such an end exits with 128 and the signal's number.
func (p *process) interrupted() bool {
	return p.status.Signaled() || slices.ContainsFunc(endingSignals, func(sig os.Signal) bool {
		return p.status.ExitStatus() == signalStatus(sig)
	})
}

// finish returns the exit status of a command that has exited, as a shell
// would give it.
func (p *process) finish() int {
	p.dismiss()
	p.terminal.close()
	if p.status.Signaled() {
		return signalStatus(p.status.Signal())
	}
	return p.status.ExitStatus()
}

// passInterrupt gives our own group the Ctrl-C that went to the command's, so
// that a script around this run ends too.
func (p *process) passInterrupt() {
	if p.keyboardInterrupt {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(0, syscall.SIGINT)
		time.Sleep(time.Second) // it arrives on another thread
	}
}
