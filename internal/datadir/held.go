package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrLost is wrapped by the error of [Dir.Check], and of every write after it.
var ErrLost = errors.New("no longer the one that this sidecar locked")

// heldFile is a part of the directory that stays open, so that no other file can
// be given its inode and pass for it.
type heldFile struct {
	file *os.File
	info fs.FileInfo
}

// hold opens the parts of the directory that [Dir.Check] looks for, the store first.
func (d *Dir) hold(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err != nil {
			return errors.Join(err, file.Close())
		}
		d.held = append(d.held, heldFile{file, info})
	}
	return nil
}

func (d *Dir) letGo() {
	for _, held := range d.held {
		_ = held.file.Close() // Nothing was written through it.
	}
	d.held = nil
}

// Check fails once the directory has been deleted, moved or replaced, and from
// then on. The path may by then be another sidecar's.
func (d *Dir) Check() error { return d.check(d.held) }

// CheckStore is [Dir.Check] for the streams alone, at a third of the cost.
func (d *Dir) CheckStore() error { return d.check(d.held[:1]) }

func (d *Dir) check(parts []heldFile) error {
	for _, held := range parts {
		if now, err := os.Stat(held.file.Name()); err != nil || !os.SameFile(now, held.info) {
			what := "it, or a part of it, was deleted, moved or replaced"
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				what = err.Error()
			}
			lost := fmt.Errorf("data directory %s is %w: %s", d.path, ErrLost, what)
			d.lost.CompareAndSwap(nil, &lost)
		}
	}
	if lost := d.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

// ServerStorePath is [Dir.StorePath] for the NATS server, which also writes on its
// own timers, where no check can come first. On Linux it leads through the open
// directory, and so never into another that has taken its path.
func (d *Dir) ServerStorePath() string {
	for _, held := range d.held {
		path := fmt.Sprintf("/proc/self/fd/%d", held.file.Fd())
		if info, err := os.Stat(path); err == nil && held.file.Name() == d.StorePath() && os.SameFile(info, held.info) {
			return path
		}
	}
	return d.StorePath()
}

// change calls write with a file's path, unless the directory is lost.
func (d *Dir) change(name string, write func(path string) error) error {
	if err := d.Check(); err != nil {
		return err
	}
	return write(filepath.Join(d.path, name))
}
