package main

import (
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshd/meshd/internal/guard"
)

// pastedID returns an id without the punctuation that it had around it in a
// sentence or in JSON.
func pastedID(text string) string {
	return unwrap(strings.Trim(unwrap(text), "(),.;:"))
}

// asUTF8 drops a byte order mark, and converts the UTF-16 that PowerShell writes.
func asUTF8(text io.Reader) io.Reader {
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop))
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
