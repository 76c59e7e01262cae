//go:build !linux

package main

import (
	"errors"
	"os/exec"
	"syscall"
	"time"
)

var errNeedsLinux = errors.New("memory, CPU time and syncs are measured only on Linux")

func endWithParent() *syscall.SysProcAttr            { return nil }
func startInCrowd(*exec.Cmd) error                   { return errNeedsLinux }
func giveWay(int) error                              { return errNeedsLinux }
func residentBytes(int) (float64, error)             { return 0, errNeedsLinux }
func cpuTime(int) (time.Duration, error)             { return 0, errNeedsLinux }
func cpuTimeWithChildren(int) (time.Duration, error) { return 0, errNeedsLinux }
func describeMachine(string) (string, error)         { return "", errNeedsLinux }
