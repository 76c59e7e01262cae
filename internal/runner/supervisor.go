package runner

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	// wakeCheck bounds how long a command runs on after the machine has slept
	// through the lease. Timers stand still during sleep.
	wakeCheck = 250 * time.Millisecond
	// groupCheck is the pause between two looks at a group that is ending.
	groupCheck = 25 * time.Millisecond
	// quietLinger is how long processes may outlive the command before the user is told.
	quietLinger = time.Second
	// killTimeout is how long processes may take to die of SIGKILL.
	killTimeout = 5 * time.Second
	// sameSignal is the time within which a second SIGTERM is taken for a copy of
	// the first. One is often sent to the group, and passed on by a script as well.
	sameSignal = time.Second
)

// supervisor keeps a claim for as long as the command's process group runs, and
// ends that group before the claim can end.
type supervisor struct {
	process *process
	keeper  *keeper
	job     Job
	// The group gets SIGTERM when twice grace is left of the lease, and SIGKILL
	// when grace is left.
	grace time.Duration

	// exitedAt is when the command itself exited. Others of its group may still run.
	exitedAt time.Time
	// told is set once the user has heard of those others.
	told bool
	// ending is set once the group has been asked to end.
	ending bool
	// terminatedAt is when SIGTERM was last passed on.
	terminatedAt time.Time
	// lateSignal asked the group to end after the command had exited, so the
	// command's own status does not show that the work was cut short.
	lateSignal os.Signal
}

// run returns once the group is gone, or has lingered for as long as it may. It
// never waits for the sidecar, so no slow request lets the group outlive the lease.
func (s *supervisor) run(ctx context.Context, signals <-chan os.Signal) error {
	p, k, grace := s.process, s.keeper, s.grace
	renewing, cancel := context.WithCancel(ctx)
	ended, kept := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(kept)
		ended <- k.keep(renewing)
	}()
	defer func() { cancel(); <-kept }()

	var received os.Signal
	for exited, check := p.exited, wakeCheck; ; received = nil {
		select {
		case <-exited:
			p.takeTerminal()
			s.exitedAt, s.ending = time.Now(), s.ending || p.interrupted()
			exited, check = nil, groupCheck
		case received = <-signals:
		case sig := <-p.paused:
			p.follow(sig, func() {
				s.warnf("a suspended run renews nothing; resume it within %v, or the command is ended", (k.remaining() - 2*grace).Truncate(time.Second))
			})
		case err := <-ended:
			// Someone else may have the paths already.
			s.stop(min(grace, time.Second, k.remaining()-grace))
			return err
		case <-time.After(min(k.remaining()-2*grace, check)):
		}
		if exited == nil && !p.running() {
			return nil
		}
		// This comes before SIGCONT is passed on: a command that was suspended
		// past its lease must not run again.
		if left := k.remaining(); left <= 2*grace {
			s.stop(left - grace)
			return k.notRenewed()
		}
		if received != nil {
			s.forward(received)
		}
		if exited == nil && !s.linger(received) {
			return nil
		}
	}
}

// forward passes a signal on to the group. It drops a copy of SIGTERM, since many
// tools take a second one as the order to skip their cleanup.
func (s *supervisor) forward(sig os.Signal) {
	if sig == syscall.SIGTERM {
		if time.Since(s.terminatedAt) < sameSignal {
			return
		}
		s.terminatedAt = time.Now()
	}
	if slices.Contains(endingSignals, sig) {
		if s.ending = true; !s.exitedAt.IsZero() {
			s.lateSignal = sig
		}
	}
	s.process.forward(sig)
}

// linger reports whether to keep the claim for the processes that have outlived
// the command. received is the signal that has just come, if any.
func (s *supervisor) linger(received os.Signal) bool {
	const rest = "processes that the command started"
	switch waited := time.Since(s.exitedAt); {
	case s.told && received == os.Interrupt:
		s.stop(0)
		return false
	case waited >= s.job.Linger && s.ending:
		s.stop(min(s.grace, time.Second))
		s.warnf("killed %s, which had not ended after %v; a longer --linger gives them more time", rest, s.job.Linger)
		return false
	case waited >= s.job.LingerAfterExit && !s.ending:
		// Starting a server may have been the command's purpose.
		s.warnf("%s still run after %v, and go on without the claim; a longer --linger keeps it for them", rest, s.job.LingerAfterExit)
		return false
	case waited >= quietLinger && !s.told:
		s.told = true
		// A terminal that takes no output must not hold up the check of the lease.
		go s.warnf("%s still run; the claim is kept until they end, for up to %v (--linger); Ctrl-C kills them", rest, s.job.Linger)
	}
	return true
}

// stop ends the group, by force after grace, and waits until it is gone.
func (s *supervisor) stop(grace time.Duration) {
	s.process.stop(grace)
	if !awaitGroup(s.process, killTimeout) {
		s.keeper.inUse = true
		s.warnf("processes that the command started could not be killed, and may be another user's; claim %s is left to expire", s.keeper.claim.ID)
	}
}

func (s *supervisor) warnf(format string, args ...any) {
	s.job.Observer.Warn(fmt.Sprintf(format, args...))
}

// awaitGroup reports whether p's group is gone within a time.
func awaitGroup(p *process, within time.Duration) bool {
	for deadline := time.Now().Add(within); p.running(); time.Sleep(min(groupCheck, time.Until(deadline))) {
		if !time.Now().Before(deadline) {
			return false
		}
	}
	return true
}
