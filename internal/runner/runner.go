// Package runner runs a command for as long as a claim is known to be held.
//
// It owns the command's process group, and the client's side of the lease. It
// decides nothing about claims, and leaves all output to its caller.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/meshd/meshd/proto"
)

// DefaultTTL is short, because others wait that long after a run's machine dies.
const DefaultTTL = time.Minute

// DefaultLinger is a [Job.Linger] that gives a signalled tool time to clean up.
const DefaultLinger = 30 * time.Second

// DefaultLingerAfterExit is short, since the command may have meant to start a server.
const DefaultLingerAfterExit = quietLinger

// The statuses that shells give a command that they cannot start.
const (
	statusCannotRun = 126
	statusNotFound  = 127
)

// Mesh is what a run needs of a sidecar's client.
type Mesh interface {
	Check(context.Context, proto.CheckRequest) (*proto.CheckReply, error)
	Refused(context.Context, proto.RefusedRequest) (*proto.RefusedReply, error)
	Claim(context.Context, proto.ClaimRequest) (*proto.ClaimReply, error)
	Renew(context.Context, proto.RenewRequest) (*proto.ClaimReply, error)
	Release(context.Context, proto.ReleaseRequest) (*proto.ClaimReply, error)
	Get(context.Context, proto.GetRequest) (*proto.GetReply, error)
	Watch(context.Context, ...proto.Kind) (<-chan proto.LogEvent, error)
}

// Observer hears what the user of a run should. Calls may come from any goroutine.
type Observer interface {
	// Asking is called before the claim is asked for, and answered when that is over.
	Asking(ctx context.Context, req proto.ClaimRequest) (answered func())
	// Unseen names the members that have not confirmed the claim, whenever they change.
	Unseen(runtimes []string)
	// Warn reports trouble that does not end the run, or not yet.
	Warn(text string)
}

// Job is a command and the claim that it needs.
type Job struct {
	// Claim needs a session that only this run uses, so that it is safe to send twice.
	Claim proto.ClaimRequest
	// Command gets this process's standard streams, Env, and the claim's variables.
	Command []string
	Env     []string
	// Linger is how long the claim is kept for processes of the command's group
	// that outlive it. Then they are killed if the command had been told to end,
	// and otherwise left running.
	Linger time.Duration
	// LingerAfterExit takes its place if the command exited without a signal.
	LingerAfterExit time.Duration
	// Enclosing is the claim of the run that started this one, if any.
	Enclosing string
	Observer  Observer
}

// Result says how a run ended.
type Result struct {
	// Status is the command's exit status as a shell would give it. It is zero
	// if the run failed for want of the claim.
	Status int
	// InUse says that processes which could not be killed may still use the paths.
	// The claim was then not released, and should be left to expire.
	InUse bool

	process *process
}

// PassInterrupt ends this process, and the script around it, if Ctrl-C ended
// the command while it had the terminal. Call it last.
func (r Result) PassInterrupt() {
	if r.process != nil {
		r.process.passInterrupt()
	}
}

// Run claims, runs the command, renews until the command's process group is gone,
// and releases. If the claim ends or cannot be renewed in time, it stops that
// group and fails with [proto.NotHeld]. It handles this process's signals meanwhile.
func Run(ctx context.Context, mesh Mesh, job Job) (Result, error) {
	path, err := exec.LookPath(job.Command[0])
	if err != nil {
		return cannotStart(err)
	}
	signals := make(chan os.Signal, 16)
	catch(signals, endingSignals)
	defer signal.Stop(signals)
	// The signal that ends a job also ends the `tee` that it writes to. A warning
	// must then be lost, and not end this process.
	brokenPipe := make(chan os.Signal, 1)
	catch(brokenPipe, []os.Signal{syscall.SIGPIPE})
	defer signal.Stop(brokenPipe)

	ttl := *cmp.Or(job.Claim.TTL, new(proto.Duration(DefaultTTL)))
	job.Claim.TTL = &ttl
	k := &keeper{mesh: mesh, job: job, ttl: time.Duration(ttl)}
	// The watch begins before the claim, since it also tells an ephemeral sidecar that
	// is asked to stop that this run is alive.
	watching, endWatch := context.WithCancel(context.WithoutCancel(ctx))
	defer endWatch()
	k.releases, _ = mesh.Watch(watching, proto.ClaimReleased)
	defer untilSignal(context.WithoutCancel(ctx), signals, k.release)

	if sig := untilSignal(ctx, signals, func(ctx context.Context) { err = k.acquire(ctx) }); sig != nil {
		return Result{Status: signalStatus(sig)}, nil
	}
	if err != nil {
		return Result{}, err
	}

	catch(signals, otherSignals)
	cmd := &exec.Cmd{Path: path, Args: job.Command, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	cmd.Env = append(append(cmd.Env, job.Env...),
		"MESHD_CLAIM="+k.claim.ID, fmt.Sprint("MESHD_FENCE=", k.claim.Fence), "MESHD_SESSION="+k.claim.Session)
	if job.Claim.Slots > 0 {
		cmd.Env = append(cmd.Env, fmt.Sprint("MESHD_SLOT=", proto.SlotOf(k.claim.Paths)))
	}
	p, err := start(cmd)
	if err != nil {
		return cannotStart(err)
	}
	s := &supervisor{process: p, keeper: k, job: job, grace: min(k.ttl/8, 5*time.Second)}
	err = s.run(ctx, signals)
	status := p.finish()
	if err != nil {
		return Result{InUse: k.inUse}, err
	}
	if status == 0 && s.lateSignal != nil {
		status = signalStatus(s.lateSignal)
	}
	return Result{Status: status, InUse: k.inUse, process: p}, nil
}

// catch sends signals to a channel. One that is ignored, as under nohup, stays
// ignored, and so it is for the command too.
func catch(into chan<- os.Signal, signals []os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(into, sig)
		}
	}
}

// untilSignal calls work, and cancels its context if one of endingSignals comes.
// It returns that signal, or nil.
func untilSignal(ctx context.Context, signals <-chan os.Signal, work func(context.Context)) os.Signal {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	for {
		select {
		case <-done:
			return nil
		case sig := <-signals:
			if slices.Contains(endingSignals, sig) {
				cancel()
				<-done
				return sig
			}
		}
	}
}

func signalStatus(sig os.Signal) int {
	number, _ := sig.(syscall.Signal)
	return 128 + int(number)
}

func cannotStart(err error) (Result, error) {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return Result{Status: statusNotFound}, err
	}
	return Result{Status: statusCannotRun}, err
}
