package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// startInCrowd starts a process that displaces no other when it wakes, and whose timers
// may come 10 ms late so that they share wake-ups. It inherits both from this thread.
func startInCrowd(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	schedule := func(policy uint32, slack time.Duration) error {
		return errors.Join(unix.SchedSetAttr(0, &unix.SchedAttr{Policy: policy}, 0), unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0))
	}
	if err := schedule(unix.SCHED_BATCH, 10*time.Millisecond); err != nil {
		return err
	}
	cmd.SysProcAttr.Setpgid = true
	return errors.Join(cmd.Start(), schedule(unix.SCHED_NORMAL, 0))
}

// giveWay lowers the priority of every thread of a process that startInCrowd started.
func giveWay(pid int) error { return unix.Setpriority(unix.PRIO_PGRP, pid, 10) }

// residentBytes is the process's RSS, which is what "memory" means for every program here.
func residentBytes(pid int) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return 0, err
	}
	var size, resident int
	_, err = fmt.Sscan(string(text), &size, &resident)
	return float64(resident * os.Getpagesize()), err
}

// cpuTime reads the clock that clock_getcpuclockid(3) would name. The ticks in
// /proc are too coarse for a fraction of a percent.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t)
	return time.Duration(t.Nano()), err
}

// cpuTimeWithChildren adds the time of the children that the process has waited for.
func cpuTimeWithChildren(pid int) (time.Duration, error) {
	own, err := cpuTime(pid)
	if err != nil {
		return 0, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// proc_pid_stat(5) has cutime and cstime as the fields 16 and 17, in hundredths of a second.
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[13:15], " "), &user, &system)
	return own + (user+system)*10*time.Millisecond, err
}

// describeMachine names the hardware, and measures the disk under dir.
func describeMachine(dir string) (string, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return "", err
	}
	if fs.Type == unix.TMPFS_MAGIC {
		return "", fmt.Errorf("%s is in memory; give -dir a directory on a disk", dir)
	}
	syncs, err := timeSyncs(dir)
	if err != nil {
		return "", err
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return "", err
	}
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // Not every architecture names its model.
	if found := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); found != nil {
		model = string(found[1])
	}
	return fmt.Sprintf("%d cores (%s), %.0f GiB, Linux, %s. Clients and servers share them, over loopback.\n"+
		"Appending 256 bytes and calling fdatasync takes %s (99th percentile: %s).",
		runtime.NumCPU(), model, float64(system.Totalram)*float64(system.Unit)/(1<<30), runtime.Version(),
		inTime(syncs.median()), inTime(syncs.quantile(0.99))), nil
}

func timeSyncs(dir string) (samples, error) {
	file, err := os.CreateTemp(dir, "sync-")
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	record := make([]byte, 256)
	return timeEach(500, func(int) error {
		if _, err := file.Write(record); err != nil {
			return err
		}
		return unix.Fdatasync(int(file.Fd()))
	})
}
