package checkout

import (
	"errors"
	"os"
	"path/filepath"
)

// RemoveRecords removes all that this package keeps in the clone's git directories.
// It is for a clone that no longer has a runtime, and so no sessions.
func (c *Checkout) RemoveRecords() error {
	err := errors.Join(os.RemoveAll(filepath.Join(c.CommonDir, namesDir)), os.RemoveAll(filepath.Join(c.CommonDir, callsDir)))
	for _, gitDir := range c.GitDirs() {
		err = errors.Join(err, os.RemoveAll(filepath.Join(gitDir, identityFile)))
	}
	return err
}
