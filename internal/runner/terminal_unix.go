//go:build unix

package runner

import (
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is the controlling terminal. Without one, fd is negative and
// [terminal.ours] is false.
type terminal struct {
	fd    int
	modes *term.State
	// wanted says that the command should be in the foreground whenever this
	// job is. In a pipeline it is set only once the command tries to use the
	// terminal, since a pager in our own group would lose the keyboard.
	wanted bool
	// lent says that we put the command's group in the foreground.
	lent bool
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &terminal{fd: -1}
	}
	t := &terminal{fd: fd, wanted: term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))}
	if t.ours() {
		t.modes, _ = term.GetState(fd)
	}
	return t
}

// ours reports whether this process is in the foreground.
func (t *terminal) ours() bool {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

func (t *terminal) lend(group int) {
	t.lent = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
}

// reclaim takes the foreground back, and reports whether it was lent.
func (t *terminal) reclaim() bool {
	if !t.lent {
		return false
	}
	t.lent = false
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, unix.Getpgrp())
	return true
}

// restore undoes the modes that a killed command left behind.
func (t *terminal) restore() {
	if t.lent && t.modes != nil {
		_ = term.Restore(t.fd, t.modes)
	}
}

func (t *terminal) close() {
	if t.fd >= 0 {
		t.reclaim()
		_ = unix.Close(t.fd)
	}
}

// underJobControl reports whether a shell made this job a group of its own,
// and so can continue it.
func underJobControl() bool {
	session, err := unix.Getsid(0)
	return err == nil && session != unix.Getpgrp()
}
