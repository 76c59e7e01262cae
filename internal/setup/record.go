package setup

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshd/meshd/internal/datadir"
)

// record says what each file was before `meshd init` changed it. A user has one for
// all clones, since they share the agents' settings. A nil record knows nothing.
type record struct {
	Files map[string]*original `json:"files"`
	// Dirs are the directories that did not exist.
	Dirs []string `json:"dirs"`

	path string
	lock *flock.Flock
}

type original struct {
	Existed bool   `json:"existed"`
	Before  []byte `json:"before,omitempty"`
	// Written is the sum of what init wrote last, unless someone has changed the file between two of its runs.
	Written string `json:"written,omitempty"`
	// Clones are the data directories of the clones that need meshd's part.
	Clones []string `json:"clones"`
}

func sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// openRecord reads the record. Unless readOnly, it keeps other runs of init waiting until close.
func openRecord(ctx context.Context, readOnly bool) (*record, error) {
	dir, err := datadir.SetupRecordDir()
	if err != nil {
		return nil, err
	}
	r := &record{Files: map[string]*original{}, path: filepath.Join(dir, "originals.json")}
	made := missingDirs(r.path)
	if !readOnly {
		if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
			return nil, fmt.Errorf("what init changes cannot be recorded for --undo: %w; set XDG_STATE_HOME to a writable directory", err)
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		r.lock = flock.New(r.path + ".lock")
		if _, err := r.lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
			return nil, fmt.Errorf("waiting for another `meshd init`: %w", err)
		}
	}
	if err := readJSON(r.path, r); err != nil {
		if r.lock != nil {
			_ = r.lock.Close() // Closing the file frees the lock, whatever it reports.
		}
		return nil, err
	}
	r.Dirs = append(r.Dirs, made...)
	for path, was := range r.Files {
		// A clone that was deleted needs nothing.
		was.Clones = slices.DeleteFunc(was.Clones, func(dir string) bool {
			_, err := os.Lstat(filepath.Join(dir, datadir.SetupFile))
			return errors.Is(err, fs.ErrNotExist)
		})
		if len(was.Clones) == 0 && !exists(path) {
			delete(r.Files, path)
		}
	}
	return r, nil
}

// readJSON leaves value as it is if there is no file.
func readJSON[T any](path string, value *T) error {
	f, err := readFile(path)
	if err != nil || !f.exists {
		return err
	}
	if err := json.Unmarshal([]byte(f.text), value); err != nil {
		return fmt.Errorf("%s is damaged (%w); delete it, and run `meshd init` again", path, err)
	}
	return nil
}

func writeJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return datadir.WriteFile(path, append(data, '\n'))
}

// missingDirs returns the directories that a file at path needs, and that do not exist.
func missingDirs(path string) (dirs []string) {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

// note records that a clone is about to give f, the file at path, a new text.
func (r *record) note(clone, path string, f file, text string) {
	if r == nil {
		return
	}
	was := r.Files[path]
	switch {
	case was == nil:
		was = &original{Existed: f.exists, Before: []byte(f.text), Written: sum(text)}
		r.Files[path] = was
	case !f.exists:
		*was = original{Written: sum(text), Clones: was.Clones}
	case was.Written == sum(f.text):
		was.Written = sum(text)
	default:
		was.Written = ""
	}
	if !slices.Contains(was.Clones, clone) {
		was.Clones = append(was.Clones, clone)
	}
	r.Dirs = append(r.Dirs, missingDirs(path)...)
}

// knows reports whether any file was changed for a clone.
func (r *record) knows(clone string) bool {
	for _, was := range r.Files {
		if slices.Contains(was.Clones, clone) {
			return true
		}
	}
	return false
}

// noteLost keeps a file that an earlier init has changed from being taken for its own original.
func (r *record) noteLost(path string) {
	if r.Files[path] == nil {
		r.Files[path] = new(original)
	}
}

// lookUp returns what the file at path was, and whether other clones need it.
func (r *record) lookUp(clone, path string) (was original, shared bool) {
	if r != nil && r.Files[path] != nil {
		was = *r.Files[path]
	}
	return was, slices.ContainsFunc(was.Clones, func(other string) bool { return other != clone })
}

func (r *record) forget(clone, path string) {
	switch _, shared := r.lookUp(clone, path); {
	case shared:
		r.Files[path].Clones = slices.DeleteFunc(r.Files[path].Clones, func(other string) bool { return other == clone })
	case r != nil:
		delete(r.Files, path)
	}
}

func (r *record) save() error {
	if r == nil {
		return nil
	}
	return writeJSON(r.path, r)
}

// close stores the record, or removes one that is empty, and then the directories
// that init made and that are empty now.
func (r *record) close() (err error) {
	if r.lock == nil {
		return nil
	}
	slices.Sort(r.Dirs)
	r.Dirs = slices.Compact(r.Dirs)
	err = errors.Join(r.save(), r.lock.Close())
	if len(r.Files) == 0 {
		err = errors.Join(err, os.Remove(r.path), os.Remove(r.lock.Path()))
	}
	for _, dir := range slices.Backward(r.Dirs) {
		_ = os.Remove(dir) // only if it is empty
	}
	return err
}
