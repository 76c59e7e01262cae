package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// SyncFile makes a file's content durable.
func SyncFile(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// RemoveSynced removes a file or a tree durably, if it is there.
func RemoveSynced(path string) error {
	if !Exists(path) {
		return nil
	}
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// MakeDir creates a directory and its parents durably.
func MakeDir(path string) error {
	parent := filepath.Dir(path)
	if Exists(path) || parent == path {
		return nil
	}
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return SyncDir(parent)
}

// Exists is also true of a path that cannot be examined, so that is never taken for absent.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// IgnoreMissing returns err, unless it says that a file does not exist.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
