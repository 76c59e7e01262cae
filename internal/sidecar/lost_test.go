//go:build unix

package sidecar

import (
	"errors"
	"os"
	"sync/atomic"
	"testing"

	"github.com/meshd/meshd/internal/datadir"
)

func TestAWriteIsNotAcknowledgedIfTheDirectoryGoesDuringIt(t *testing.T) {
	t.Parallel()
	var armed atomic.Bool
	cfg := configOf(t, "alpha")
	cfg.Faults.Write = func(op, _ string) error {
		if op == "append.stored" && armed.Load() {
			return os.RemoveAll(cfg.Data)
		}
		return nil
	}
	s, err := Start(t.Context(), cfg)
	must(t, err)
	// Close leaves these to the end of the process.
	t.Cleanup(func() { _ = s.store.Close(); s.broker.Close(); _ = s.dir.Close() })
	armed.Store(true)
	if reply, err := try(s, claimOf("s1", "src")); err == nil {
		t.Errorf("it answered %+v", reply)
	}
	if err := s.Close(); !errors.Is(err, datadir.ErrLost) {
		t.Errorf("it closed with %v", err)
	}
}
