package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

// exitStatus is an error that ends the process with nothing more said.
type exitStatus int

const (
	exitFailed  exitStatus = 1
	exitUsage   exitStatus = 2
	exitRefused exitStatus = 10
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// report says what went wrong, and returns the exit status.
func (a *app) report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if _, ok := errors.AsType[usageError](err); ok {
		a.warnf("%s\nSee `%s --help`.", safeLines(strings.TrimSpace(err.Error())), cmd.CommandPath())
		return int(exitUsage)
	}
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		a.warnf("%s", safe(err.Error()))
		if len(refusal.Conflicts) > 0 && !a.json {
			_, _ = fmt.Fprint(a.stderr, claimTable(refusal.Conflicts))
		}
		if !a.json {
			_, _ = fmt.Fprint(a.stderr, a.describeUnlanded(refusal.Unlanded))
		}
	} else {
		a.warnf("%s", safeLines(a.explain(err)))
	}
	if code, ok := errors.AsType[proto.Code](err); ok && (code.ShutsOut() || code == proto.NotPermitted) {
		return int(exitRefused)
	}
	for _, code := range []proto.Code{proto.ClaimConflict, proto.NotOwn, proto.NotActive, proto.NotHeld, proto.Stale, proto.Broken, proto.NotOffered} {
		if errors.Is(err, code) {
			return int(exitRefused)
		}
	}
	return int(exitFailed)
}

// explain adds the next step to an error that lacks one.
func (a *app) explain(err error) string {
	if errors.Is(err, client.ErrNoSidecar) {
		return fmt.Sprintf("%v; start one with `meshd serve --detach%s`, or name another with --server or --data", err, a.dataFlag())
	}
	return err.Error()
}
