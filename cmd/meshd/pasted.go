package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

// unwrap takes off what pasting, or a file of variables, leaves around a value:
// spaces, line ends, a byte-order mark and quotes.
func unwrap(text string) string {
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
	for _, quotes := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		if inner, opened := strings.CutPrefix(text, quotes[0]); opened {
			if inner, closed := strings.CutSuffix(inner, quotes[1]); closed {
				return unwrap(inner)
			}
		}
	}
	return text
}

// variable returns the value of an environment variable. A blank one is empty.
func variable(name string) string { return unwrap(os.Getenv(name)) }

// textFlag is a string flag whose value goes through read.
type textFlag struct {
	text *string
	read func(string) (string, error)
}

func (f textFlag) Set(text string) (err error) {
	*f.text, err = f.read(text)
	return err
}

func (f textFlag) String() string { return *f.text }
func (textFlag) Type() string     { return "TEXT" }

// listFlag is a flag that may be repeated, or given items with commas or spaces
// between them.
type listFlag struct{ items *[]string }

func (f listFlag) Set(text string) error {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		*f.items = append(*f.items, unwrap(item))
	}
	return nil
}

func (f listFlag) String() string { return strings.Join(*f.items, ",") }
func (listFlag) Type() string     { return "LIST" }

func readText(text string) (string, error) { return unwrap(text), nil }

// readPath expands a leading ~, which shells leave alone in --flag=~/path and in
// quotes. It refuses what else a shell would have expanded.
func readPath(text string) (string, error) {
	path := unwrap(text)
	switch first, _, _ := strings.Cut(filepath.ToSlash(path), "/"); {
	case first == "~":
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("~ cannot be expanded: %w; write the path in full", err)
		}
		return filepath.Join(home, path[1:]), nil
	case strings.IndexAny(first, "~$%") == 0:
		return "", fmt.Errorf("no shell has expanded %s; write the path in full, or as ./%s if that is its name", first, path)
	}
	return path, nil
}

// readDataPath is [readPath] for a data directory. The first release took ~ for a
// directory's name, and a runtime that lives in one must not be left behind.
func readDataPath(text string) (string, error) {
	path, err := readPath(text)
	if typed := unwrap(text); err == nil && path != typed && datadir.Used(typed) && !datadir.Used(path) {
		return "", fmt.Errorf("this means %s, but an earlier meshd made the runtime in ./%s; name that, or stop its sidecar and move it", path, typed)
	}
	return path, err
}

// readStoredPath is [readPath] for a file that later starts read again, perhaps
// from another directory.
func readStoredPath(text string) (string, error) {
	path, err := readPath(text)
	if err != nil || path == sidecar.None {
		return path, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", errors.New("this is a pipe, a device or a directory, and the sidecar reads it again later; name a file")
	}
	return filepath.Abs(path)
}

// readStoredDir is [readStoredPath] for a directory.
func readStoredDir(text string) (string, error) {
	path, err := readPath(text)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// readInvite reads an invite's token, the @FILE that holds it, or @- for standard input.
func (a *app) readInvite(token string) (*proto.Invite, error) {
	name, isFile := strings.CutPrefix(token, "@")
	if !isFile {
		return proto.ParseInvite(token)
	}
	path, err := readPath(name)
	if err != nil {
		return nil, err
	}
	file := a.stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("%w; name the file that holds the output of `meshd invite`", err)
		}
		defer func() { _ = file.Close() }()
	}
	// PowerShell's ">" writes UTF-16.
	const longest = 64 << 10
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, longest), textunicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	if token = unwrap(string(text)); token == "" {
		return nil, fmt.Errorf("%s is empty: `meshd invite` may have failed, or CI may have withheld a secret; put an invite there", file.Name())
	}
	return proto.ParseInvite(token)
}
