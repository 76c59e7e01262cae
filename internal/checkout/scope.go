package checkout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// File is a file or directory in a checkout.
type File struct {
	*Checkout
	// Name is its path from Root, with slashes and with links resolved.
	Name string
	// Links are the names of the symbolic links that led to it, as CLAUDE.md may lead to
	// AGENTS.md. Git tracks each as a file of its own.
	Links []string
}

// Locate returns the file that a program would write if it opened name in dir. The
// name is literal, and the file need not exist. It may be in any checkout.
//
// A file that a link leads to outside every checkout goes by the link's name.
func Locate(dir, name string) (File, bool) {
	full, _ := filepath.Abs(join(dir, name))
	chain := linkChain(full)
	file, ok := fileAt(chain[len(chain)-1])
	if !ok {
		return lastInside(full)
	}
	for _, link := range chain[:len(chain)-1] {
		if name, ok := Below(file.Root, link); ok {
			file.Links = append(file.Links, name)
		}
	}
	return file, true
}

func fileAt(resolved string) (File, bool) {
	c, ok := find(resolved)
	if !ok {
		return File{}, false
	}
	name, ok := Below(c.Root, resolved)
	return File{Checkout: c, Name: name}, ok
}

// lastInside resolves only as much of full as stays in a checkout.
func lastInside(full string) (File, bool) {
	for dir := range upFrom(filepath.Dir(full)) {
		if file, ok := fileAt(RealPath(dir)); ok {
			file.Name = filepath.ToSlash(filepath.Join(file.Name, full[len(dir):]))
			return file, true
		}
	}
	return File{}, false
}

// FromRepo turns a name as git prints it in Repo into a name from Root.
func (c *Checkout) FromRepo(name string) string {
	if prefix, _ := Below(c.Root, c.Repo); prefix != "." {
		return prefix + "/" + name
	}
	return name
}

// InRepo returns the name that git knows the file by in Repo.
func (f File) InRepo() string {
	name, _ := Below(f.Repo, filepath.Join(f.Root, f.Name))
	return name
}

// InGitDir reports whether the file is one of git's own.
func (f File) InGitDir() bool {
	_, inside := Below(f.CommonDir, filepath.Join(f.Root, f.Name))
	return inside || slices.Contains(strings.Split(f.Name, "/"), ".git")
}

// Scopes turns paths, as a person or a model typed them in dir, into scopes. One path
// may give several. The warnings are for whoever typed: each says how a path that may
// have been meant otherwise was taken. Outside a checkout, paths are scopes already.
func Scopes(dir string, typed []string) (scopes, warnings []string, err error) {
	r := reader{dir: RealPath(dir)}
	r.home, _ = find(r.dir)
	if r.home != nil {
		if _, inside := Below(r.home.Root, r.dir); !inside { // core.worktree is elsewhere
			r.dir = r.home.Root
		}
	}
	for _, text := range typed {
		if err := r.read(text); err != nil {
			return nil, nil, err
		}
	}
	return r.scopes, r.warnings, nil
}

// MeantFrom returns what a scope would be if it had been taken from dir, where it
// matches what is on disk better than from the root.
func (c *Checkout) MeantFrom(dir, scope string) (string, bool) {
	prefix, inside := Below(c.Root, RealPath(dir))
	onlyInDir := func(name string) bool {
		return exists(filepath.Join(dir, name)) && !exists(filepath.Join(c.Root, name))
	}
	first, _, _ := strings.Cut(scope, "/")
	return prefix + "/" + scope, inside && (onlyInDir(scope) || onlyInDir(first))
}

// reader collects the scopes of the paths that were typed in one directory.
type reader struct {
	dir string
	// home is the checkout of dir, if it has one.
	home             *Checkout
	scopes, warnings []string
}

func (r *reader) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(r.warnings, warning) {
		r.warnings = append(r.warnings, warning)
	}
}

func (r *reader) add(scopes ...string) {
	for _, scope := range scopes {
		if !slices.Contains(r.scopes, scope) {
			r.scopes = append(r.scopes, scope)
		}
	}
}

// place adds the scopes of one name, which is taken from base.
func (r *reader) place(base, name string) error {
	if r.home == nil || name == "" {
		r.add(name)
		return nil
	}
	full := join(base, name)
	file, ok := Locate(base, name)
	switch {
	case ok && sameFile(file.Root, r.home.Root):
	case ok && file.SameClone(r.home):
		r.warnf("%q is in the worktree %s, and is taken as %q, its name in every worktree; to act as that worktree's session, work from there",
			name, file.Root, file.Name)
	default:
		// A link to another repository is still this one's file, and so is a directory that holds one.
		own, inside := r.ownName(full)
		if !inside {
			return fmt.Errorf("%q is outside the checkout %s; give a path inside it", name, r.home.Root)
		}
		if ok {
			r.warnf("%q is in another repository, %s, where this clone's claims do not guard it; claim it from there", name, file.Root)
		}
		file = File{Name: own}
	}
	if info, err := os.Stat(full); file.Name != "." && (strings.HasSuffix(name, "/") || err == nil && info.IsDir()) {
		file.Name += "/"
	}
	r.add(file.Name)
	r.add(file.Links...)
	return nil
}

// ownName returns the name of full from the reader's own root, whatever lies between.
func (r *reader) ownName(full string) (string, bool) {
	for dir := range upFrom(full) {
		if sameFile(dir, r.home.Root) {
			return Below(dir, full)
		}
	}
	return "", false
}
