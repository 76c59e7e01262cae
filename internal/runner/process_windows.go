package runner

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	endingSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}
	otherSignals  []os.Signal
)

// process is a command in a job object, which its descendants inherit.
type process struct {
	job windows.Handle
	// exited is closed once status is set.
	exited chan struct{}
	status int
	// paused is never ready: Windows has no job control.
	paused chan os.Signal
}

func start(cmd *exec.Cmd) (*process, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("creating a job object: %w", err)
	}
	p := &process{job: job, exited: make(chan struct{})}
	if err := cmd.Start(); err != nil {
		_ = windows.CloseHandle(job)
		return nil, err
	}
	if err := p.adopt(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = windows.CloseHandle(job)
		return nil, fmt.Errorf("putting the command in a job object: %w", err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
		p.status = cmd.ProcessState.ExitCode()
	}()
	return p, nil
}

// adopt makes the command end with this process, after which nobody would
// renew the claim.
func (p *process) adopt(pid int) error {
	handle, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(pid))
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(handle) }()
	if err := p.limit(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		return err
	}
	return windows.AssignProcessToJobObject(p.job, handle)
}

func (p *process) limit(flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(p.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
	return err
}

// The console gives Ctrl-C to every process on it, so nothing is passed on.
func (*process) forward(os.Signal)        {}
func (*process) follow(os.Signal, func()) {}
func (*process) passInterrupt()           {}
func (*process) takeTerminal()            {}

// interrupted reports whether Ctrl-C ended the command, which has exited.
func (p *process) interrupted() bool {
	return windows.NTStatus(p.status) == windows.STATUS_CONTROL_C_EXIT
}

// running reports whether any process of the job still runs.
func (p *process) running() bool {
	var info struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		times                             [4]int64
		faults, total, active, terminated uint32
	}
	err := windows.QueryInformationJobObject(p.job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), nil)
	return err != nil || info.active > 0
}

// stop ends the whole job at once: Windows has no polite way to ask.
func (p *process) stop(time.Duration) {
	_ = windows.TerminateJobObject(p.job, 1)
	<-p.exited
}

// finish returns the exit status of a command that has exited.
func (p *process) finish() int {
	_ = p.limit(0)
	_ = windows.CloseHandle(p.job)
	return p.status
}
