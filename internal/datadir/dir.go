// Package datadir owns the files of a data directory other than the streams:
// where the directory is, who holds it, and the small records that a runtime
// keeps beside its journal. It may not open a stream, use the network or run
// another program.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshd/meshd/proto"
)

// formatVersion changes only when an older release would misread a directory. Version 2
// has the same files as 1. Its journal may end in a grant that 1 would take for a waiter, and withdraw.
const formatVersion = 2

// restrictedFormat is that of a directory in a restricted mesh, whose certificates an older release would ignore.
const restrictedFormat = 3

// The entries of a data directory.
const (
	formatFile   = "format"
	pidFile      = "pid"
	identityFile = "identity"
	linksFile    = "links.json"
	flagsFile    = "flags.json"
	accessFile   = "access"
	rosterFile   = "roster"
	beatFile     = "beat"
	endpointFile = "endpoint.json"
	storeDir     = "store"
	journalDir   = "journal"
	leftFile     = "left"
	// LogFile is where a sidecar in the background logs.
	LogFile = "meshd.log"
	// orphanedPrefix begins the name of what a repair has set aside.
	orphanedPrefix = "orphaned-"

	// A lock can be tested only by taking it, so there are two. Sidecars alone
	// compete for ownerLock; its winner also takes runningLock, which commands
	// test. A command therefore never looks like a second sidecar.
	ownerLock   = "owner.lock"
	runningLock = "running.lock"
)

// probeWait bounds the wait for commands that are testing runningLock.
const probeWait = 10 * time.Second

// errLocked is wrapped by the error of [Open] when a sidecar holds the directory.
var errLocked = errors.New("in use by another meshd")

// Dir is a data directory that this process holds. Different records may be
// saved concurrently.
type Dir struct {
	path    string
	owner   *flock.Flock
	running *flock.Flock
	held    []heldFile
	lost    atomic.Pointer[error]
}

// Open creates the directory if need be, and holds it until [Dir.Close].
func Open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("find the data directory: %w", err)
	}
	if err := create(path); err != nil {
		return nil, fmt.Errorf("create the data directory: %w; name a writable one with --data", err)
	}
	d := &Dir{
		path:    path,
		owner:   flock.New(filepath.Join(path, ownerLock)),
		running: flock.New(filepath.Join(path, runningLock)),
	}
	switch won, err := d.owner.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock the data directory: %w; name a writable one on a local disk with --data", err)
	case !won:
		return nil, fmt.Errorf("data directory %s is %w%s; use that sidecar, end it with `meshd stop`, or give this one its own --data",
			path, errLocked, d.holder())
	}
	if err := d.prepare(); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", path, err), d.unlock())
	}
	return d, nil
}

// create makes path a private directory. One that already has files keeps its
// mode, because it may be shared: all that we put in it is private anyway.
func create(path string) error {
	if err := makeDir(path); err != nil {
		return err
	}
	entries, err := os.ReadDir(path)
	if err != nil || len(entries) > 0 {
		return err
	}
	// A mounted volume may be ours to write and not ours to change.
	if err := os.Chmod(path, dirMode); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

func (d *Dir) prepare() error {
	// The pid only improves an error message, so a full disk may lose it.
	_ = os.WriteFile(d.file(pidFile), fmt.Appendln(nil, os.Getpid()), fileMode)
	if err := d.checkFormat(); err != nil {
		return err
	}
	if err := errors.Join(makeDir(d.StorePath()), makeDir(d.JournalPath())); err != nil {
		return err
	}
	if err := d.hold(d.StorePath(), d.file(ownerLock), d.JournalPath()); err != nil {
		return err
	}
	// An earlier sidecar's endpoint must be gone before commands see the lock.
	if err := d.RemoveEndpoint(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeWait)
	defer cancel()
	if _, err := d.running.TryLockContext(ctx, time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w; end the suspended meshd command that holds it", runningLock, err)
	}
	return nil
}

func (d *Dir) checkFormat() error {
	data, err := readFile(d.file(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return WriteFile(d.file(formatFile), fmt.Appendln(nil, formatVersion))
	}
	if err != nil {
		return err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(data)))
	switch {
	case err != nil || version < 1:
		return fmt.Errorf("its file %q is %w; delete that file if no newer meshd has used the directory", formatFile, ErrDamaged)
	case version > restrictedFormat:
		return fmt.Errorf("it has format %d and this release reads %d: %w", version, restrictedFormat, proto.ErrNewerFormat)
	case version < formatVersion:
		return WriteFile(d.file(formatFile), fmt.Appendln(nil, formatVersion))
	}
	return nil
}

// holder names the process that holds the directory, if that is known.
func (d *Dir) holder() string {
	data, _ := readFile(d.file(pidFile))
	pid, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if err != nil {
		return ""
	}
	return fmt.Sprintf(" (pid %d)", pid)
}

// Close removes the endpoint and lets another sidecar open the directory.
// Further calls do nothing.
func (d *Dir) Close() error {
	if !d.owner.Locked() {
		return nil
	}
	return errors.Join(d.RemoveEndpoint(), d.unlock())
}

func (d *Dir) unlock() error {
	defer d.letGo()
	return errors.Join(d.change(pidFile, remove), d.running.Unlock(), d.owner.Unlock())
}

// Running reports whether a process holds the directory at path. It writes nothing.
func Running(path string) bool {
	running, _ := probeLock(path)
	return running
}

func probeLock(path string) (running bool, err error) {
	probe := flock.New(filepath.Join(path, runningLock), flock.SetFlag(os.O_RDONLY))
	free, err := probe.TryRLock()
	_ = probe.Close() // Closing the file frees the lock, whatever it reports.
	return err == nil && !free, err
}

// HasRun reports whether a sidecar has opened the journals of the directory at
// path. It goes by the count of beats, which is recorded after that and kept apart.
func HasRun(path string) bool {
	_, err := os.Lstat(filepath.Join(path, beatFile))
	return err == nil
}

// Used reports whether the directory at path has journals, or once had.
func Used(path string) bool {
	files, _ := os.ReadDir(filepath.Join(path, journalDir))
	return len(files) > 0 || HasRun(path)
}

// AsidePath returns a path for [Dir.SetAside].
func (d *Dir) AsidePath(now proto.Micros) string {
	return d.file(fmt.Sprintf("%s%d", orphanedPrefix, now))
}

// SetAside moves all that belongs to the runtime into a new directory. The files that
// [Used] looks at go last, so that a half emptied directory is never taken for new.
// The stored flags stay, and with them the token.
func (d *Dir) SetAside(aside string) error {
	if err := d.Check(); err != nil {
		return err
	}
	if err := d.setFormat(formatVersion); err != nil {
		return err
	}
	d.letGo()
	if err := makeDir(aside); err != nil {
		return err
	}
	for _, name := range []string{identityFile, accessFile, linksFile, rosterFile, storeDir, journalDir, beatFile} {
		if err := os.Rename(d.file(name), filepath.Join(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := errors.Join(SyncDir(aside), SyncDir(d.path)); err != nil {
			return err
		}
	}
	return nil
}

// Path returns the directory's absolute path.
func (d *Dir) Path() string { return d.path }

// StorePath returns the directory in which JetStream keeps the streams.
func (d *Dir) StorePath() string { return d.file(storeDir) }

// JournalPath returns the directory for what is kept about the streams outside them.
func (d *Dir) JournalPath() string { return d.file(journalDir) }

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }
