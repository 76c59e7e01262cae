package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// detached starts a process without a console.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}

// withholdOpenFiles has nothing to do: a child inherits only the handles that it is given.
func withholdOpenFiles() {}

// A process without a console takes no signal, so every stop is a kill.

func restartRequests() <-chan os.Signal { return nil }
func requestRestart(pid int) error      { return kill(pid) }
func terminate(pid int) error           { return kill(pid) }
