//go:build unix

package main

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"
)

// detached puts a process in a session of its own, out of the terminal's reach.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// withholdOpenFiles keeps the files that this process inherited from its children.
// Go does that only for the files that it opened itself.
func withholdOpenFiles() {
	for _, dir := range []string{"/proc/self/fd", "/dev/fd"} {
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			if fd, err := strconv.Atoi(file.Name()); err == nil && fd > syscall.Stderr {
				syscall.CloseOnExec(fd)
			}
		}
	}
}

// restartRequests yields when [requestRestart] was called for this process.
func restartRequests() <-chan os.Signal {
	requests := make(chan os.Signal, 1)
	signal.Notify(requests, syscall.SIGUSR1)
	return requests
}

// requestRestart tells a sidecar to stop without leaving the mesh.
func requestRestart(pid int) error { return syscall.Kill(pid, syscall.SIGUSR1) }

func terminate(pid int) error { return syscall.Kill(pid, syscall.SIGTERM) }
