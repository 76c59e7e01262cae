//go:build faults

package main

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

// faults lets a test shift the wall clock by MESHD_FAULT_CLOCK, and fail a step
// of writing while MESHD_FAULT_DIR has a file that is named after the journal's
// runtime, or after the step.
func faults() (f sidecar.Faults) {
	f.ClockOffset, _ = time.ParseDuration(os.Getenv("MESHD_FAULT_CLOCK"))
	if dir := os.Getenv("MESHD_FAULT_DIR"); dir != "" {
		f.Write = func(op, runtime string) error {
			for _, name := range []string{runtime, op} {
				if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
					return errors.New("injected fault: no space left on device")
				}
			}
			return nil
		}
		f.BeforeOwnStore = holdBackEarlyGrant(dir)
	}
	return f
}

// holdBackEarlyGrant never stores the claim_held of an early grant to a session, if dir
// has the file "hold.SESSION". It renames that file to "held.SESSION" when it gets there.
func holdBackEarlyGrant(dir string) func([]*proto.Sealed) {
	var last proto.Event
	return func(entries []*proto.Sealed) {
		for _, entry := range entries {
			for _, e := range entry.Events {
				early := last.Early && e.Kind == proto.ClaimHeld && e.ID == last.ID && e.Stamp == last.Stamp+1
				if early && os.Rename(filepath.Join(dir, "hold."+e.Session), filepath.Join(dir, "held."+e.Session)) == nil {
					select {}
				}
				last = *e
			}
		}
	}
}
