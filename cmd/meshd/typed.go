package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshd/meshd/internal/guard"
)

// blank reports whether r is invisible at either end of a value: a space, a line
// end, or the byte order mark of the file that the value came from.
func blank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

func trimmed(text string) string { return strings.TrimFunc(text, blank) }

// pastedID returns an id without the punctuation that it had around it in a
// sentence or in JSON.
func pastedID(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return blank(r) || strings.ContainsRune("\"'`(),.;:", r) })
}

// typedPath returns a path with slashes, and with the home directory for a ~ that
// no shell has expanded, as in --to-holder=~/shop or between quotes.
func typedPath(typed string) (string, error) {
	name := strings.ReplaceAll(trimmed(typed), `\`, "/")
	if len(name) > 1 && name[0] == '"' && name[len(name)-1] == '"' {
		return "", usagef("the path %s has quotes around it; leave them out, and if git wrote it, use git's -z with `xargs -0`", trimmed(typed))
	}
	if name != "~" && !strings.HasPrefix(name, "~/") {
		return name, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", usagef("%q begins with ~, and the home directory is unknown (%w); write the path in full", typed, err)
	}
	return filepath.ToSlash(home) + name[1:], nil
}

// asUTF8 drops a byte order mark, and converts the UTF-16 that PowerShell writes.
func asUTF8(text io.Reader) io.Reader {
	return transform.NewReader(text, textunicode.BOMOverride(transform.Nop))
}

// sameFlags repeats --server, --data and --session for a command that is suggested
// to the user, which would otherwise reach another sidecar or act as another
// session. It leaves out a URL that has credentials.
func (a *app) sameFlags() string {
	flags := a.dataFlag()
	if a.server != "" && !strings.Contains(a.server, "@") {
		flags = " --server " + safe(guard.Quote(a.server))
	}
	if a.sessionFlag != "" {
		flags += " --session " + safe(guard.Quote(a.session()))
	}
	return flags
}
