// Package setup owns the changes that meshd makes to other programs' files: git's
// hooks and the settings of coding agents. It makes them, notices when they are
// gone, and takes them back. It starts no sidecar and asks none.
package setup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const bom = "\ufeff"

// An edit is meshd's part of one file.
type edit struct {
	path string
	part part
	// mode is for a file that has to be created.
	mode fs.FileMode
	// global says that every clone puts the same part there.
	global bool
}

// A part knows how to get into a file's text and out again. A missing file has an empty text.
type part interface {
	// add returns text with the part in it and up to date.
	add(text string) (string, error)
	// remove returns text without the part. before is the text from before the first add, if known.
	remove(text, before string) (string, error)
	// in reports whether text has the part, of any version.
	in(text string) bool
}

// A Change is a file that was created, changed or removed, or would be.
type Change struct {
	Action Action `json:"action"`
	Path   string `json:"path"`
}

// Shown returns the path to tell the user: the directory, for the many hooks that are all meshd's.
func (c Change) Shown() string {
	if dir := filepath.Dir(c.Path); filepath.Base(dir) == ownDirName {
		return dir + string(filepath.Separator)
	}
	return c.Path
}

// Action is what a [Change] does.
type Action string

// The actions.
const (
	Create Action = "create"
	Update Action = "change"
	Remove Action = "remove"
)

// file is what is at a path now.
type file struct {
	path, text string
	mode       fs.FileMode
	exists     bool
	// linked says that path is the target of the link that was asked for.
	linked bool
}

func readFile(path string) (file, error) {
	f := file{path: path}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if f.linked = err == nil && info.Mode()&fs.ModeSymlink != 0; f.linked {
		if f.path, err = filepath.EvalSymlinks(path); err != nil {
			return f, fmt.Errorf("%s is a link that leads nowhere (%w); mend or delete it", path, err)
		}
		info, err = os.Stat(f.path)
	}
	if err != nil {
		return f, err
	}
	if !info.Mode().IsRegular() {
		return f, fmt.Errorf("%s is not a regular file; move it away", path)
	}
	data, err := os.ReadFile(f.path)
	f.text, f.mode, f.exists = string(data), info.Mode().Perm(), true
	return f, err
}

// write replaces the file by renaming, so that git or an agent never reads half of it.
func (f file) write(text string) error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o777); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(f.path), ".meshd-*")
	if err != nil {
		return err
	}
	_, err = temp.WriteString(text)
	if err = errors.Join(err, temp.Chmod(f.mode), temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), f.path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return nil
}

// present reports whether the edit's file has its part, and can be run if it must.
func (e edit) present() bool {
	f, err := readFile(e.path)
	return err == nil && f.exists && e.part.in(f.text) && (!executable(e.mode) || runnable(f.mode))
}

// An Editor makes edits and takes them back. The zero Editor keeps no record, and
// so cannot tell an empty file or list of the user's from one that it has made.
type Editor struct {
	// DryRun leaves every file as it is.
	DryRun bool
	// Changes are those made so far.
	Changes []Change

	record *record
	// clone names the clone in the record.
	clone string
	// unrecorded says that init has run and the record does not know it, as after the clone was moved.
	unrecorded bool
}

// apply checks all edits before it makes any.
func (ed *Editor) apply(edits []edit) error {
	files, texts := make([]file, len(edits)), make([]string, len(edits))
	for i, e := range edits {
		var err error
		if files[i], err = readFile(e.path); err != nil {
			return err
		}
		if texts[i], err = e.part.add(files[i].text); err != nil {
			return fmt.Errorf("%s was left as it is: %w", e.path, err)
		}
	}
	for i, e := range edits {
		f := files[i]
		if ed.unrecorded && e.part.in(f.text) {
			ed.record.noteLost(e.path)
		}
		ed.record.note(ed.clone, e.path, f, texts[i])
		if f.exists && f.text == texts[i] && (!executable(e.mode) || runnable(f.mode)) {
			continue
		}
		action := Update
		if !f.exists {
			action = Create
		}
		f.mode = cmp.Or(f.mode, e.mode) | e.mode&0o100
		// The record goes first, so that a crash leaves nothing that it does not know.
		if err := ed.change(action, e.path, func() error {
			if err := ed.record.save(); err != nil {
				return err
			}
			return f.write(texts[i])
		}); err != nil {
			return err
		}
	}
	return nil
}

func (ed *Editor) change(action Action, path string, do func() error) error {
	if !ed.DryRun {
		if err := do(); err != nil {
			return err
		}
	}
	ed.Changes = append(ed.Changes, Change{action, path})
	return nil
}

// revert takes back as many of the edits as it can.
func (ed *Editor) revert(edits []edit) (err error) {
	for _, e := range slices.Backward(edits) {
		err = errors.Join(err, ed.revertOne(e))
	}
	return err
}

func (ed *Editor) revertOne(e edit) error {
	was, shared := ed.record.lookUp(ed.clone, e.path)
	f, err := readFile(e.path)
	if err != nil {
		return err
	}
	text := f.text
	switch {
	case !f.exists, shared && e.global:
	case !shared && was.Written == sum(f.text):
		text = string(was.Before)
	default:
		if text, err = e.part.remove(f.text, string(was.Before)); err != nil {
			return fmt.Errorf("%s was left as it is: %w", e.path, err)
		}
	}
	switch blank := slices.Contains([]string{"", "{}", strings.TrimSpace(shebang)}, strings.TrimSpace(text)); {
	case text == f.text:
	case blank && !was.Existed && !f.linked:
		err = ed.change(Remove, e.path, func() error { return os.Remove(e.path) })
	default:
		err = ed.change(Update, e.path, func() error { return f.write(text) })
	}
	if err == nil {
		ed.record.forget(ed.clone, e.path)
	}
	return err
}
