package datadir

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// Name is what a default data directory is called.
const Name = "meshd"

// OfUser returns the data directory for work done outside every git checkout.
func OfUser() (string, error) {
	state, err := stateDir()
	if err != nil {
		return "", fmt.Errorf("find a data directory outside a git checkout: %w; name one with --data", err)
	}
	return filepath.Join(state, Name), nil
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	switch runtime.GOOS {
	case "windows":
		// This is LocalAppData. A roaming profile would copy the identity.
		return os.UserCacheDir()
	case "darwin":
		return os.UserConfigDir()
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}
