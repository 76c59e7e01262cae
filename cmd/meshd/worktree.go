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
