package datadir

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// SetupFile is where `meshd init` records what it has installed.
const SetupFile = "setup.json"

// startLock is held by the one command that may start a sidecar now.
const startLock = "start.lock"

// StartsOnDemand reports whether whoever needs the sidecar of the directory at
// path should start it: `meshd init` has run, and the runtime has not left its
// mesh, which a start would undo.
func StartsOnDemand(path string) bool {
	_, err := os.Lstat(filepath.Join(path, SetupFile))
	return err == nil && !Left(path)
}

// LockStart waits until no other command is starting or restarting the sidecar
// of the directory at path, and keeps them from it until unlock is called.
func LockStart(ctx context.Context, path string) (unlock func(), err error) {
	lock := flock.New(filepath.Join(path, startLock))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("taking the turn to start the sidecar: %w", err)
	}
	return func() { _ = lock.Close() }, nil // Closing the file frees the lock, whatever it reports.
}

// SetupRecordDir returns where `meshd init` keeps what is common to a user's clones.
func SetupRecordDir() (string, error) {
	state, err := stateDir()
	return filepath.Join(state, "meshd-init"), err
}
