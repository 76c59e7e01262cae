//go:build unix

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

func TestPathsAreTakenFromTheCurrentDirectory(t *testing.T) {
	base := t.TempDir()
	root, link := filepath.Join(base, "repo"), filepath.Join(base, "link")
	if err := errors.Join(
		os.MkdirAll(filepath.Join(root, "src", "v1.2"), 0o700), os.Mkdir(filepath.Join(root, ".git"), 0o700),
		os.WriteFile(filepath.Join(root, ".git", "HEAD"), nil, 0o600), os.Symlink(root, link),
	); err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", base)
	for typed, want := range map[string]string{
		".":                  "src/",
		"..":                 ".",
		"v1.2":               "src/v1.2/",
		"new.d/":             "src/new.d/",
		`v1.2\a.go`:          "src/v1.2/a.go",
		"**/*.go":            "src/**/*.go",
		":/seat/release":     "seat/release",
		"~/repo/docs/a.md":   "docs/a.md",
		"~":                  "refused",
		"./~/a.go":           "src/~/a.go",
		"~$lock.docx":        "src/~$lock.docx",
		"\ufeffa.go\r":       "src/a.go",
		`"caf\303\251.go"`:   "refused",
		":/":                 ".",
		link:                 ".",
		link + "/src/new.go": "src/new.go",
		"":                   "", // for the sidecar to refuse, and never the whole directory
		"../..":              "refused",
		root + "2/a.go":      "refused",
	} {
		got, err := scopesFrom(filepath.Join(link, "src"), []string{typed})
		if err != nil && want != "refused" || err == nil && got[0] != want {
			t.Errorf("%q: got %q, %v; want %q", typed, got, err, want)
		}
	}
}

func TestEveryWorktreeHasAValidSessionOfItsOwn(t *testing.T) {
	seen := map[string]bool{}
	for _, root := range []string{"/", "/a/app", "/b/app", "/a/my app.v2", "/a/日本", "/a/" + strings.Repeat("x", 200)} {
		name := worktreeSession(root)
		if seen[name] || !proto.ValidSession(name) || !proto.ValidSession(runSession(runSession(runSession(name)))) {
			t.Errorf("%s: %q", root, name)
		}
		seen[name] = true
	}
}
