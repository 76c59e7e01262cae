package main

import (
	"cmp"

	"github.com/meshd/meshd/internal/checkout"
)

// session returns --session, else MESHD_SESSION, else the worktree's session.
func (a *app) session() string { return a.sessionFor(".") }

func (a *app) sessionFor(workDir string) string {
	if name := a.namedSession(); name != "" {
		return name
	}
	return checkout.Session(workDir)
}

func (a *app) namedSession() string { return cmp.Or(a.sessionFlag, variable("MESHD_SESSION")) }

// oneScope is [app.scopes] for a command that takes one path.
func (a *app) oneScope(path string) (string, error) {
	scopes, err := a.scopes(path)
	if err != nil {
		return "", err
	}
	if len(scopes) > 1 {
		return "", usagef("%q stands for %d paths; give one, or a directory above them", path, len(scopes))
	}
	return scopes[0], nil
}

// scopes turns paths as they were typed in the current directory into scopes, and
// warns of those that may have been meant otherwise.
func (a *app) scopes(paths ...string) ([]string, error) {
	scopes, warnings, err := checkout.Scopes(".", paths)
	if err != nil {
		return nil, usagef("%s", err.Error())
	}
	for _, warning := range warnings {
		a.warnf("warning: %s", safe(warning))
	}
	return scopes, nil
}
