package checkout

import (
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// mostLinks bounds the symbolic links that one path is followed through.
const mostLinks = 40

// RealPath makes name absolute, and resolves the links in it, also one whose
// target does not exist yet.
func RealPath(name string) string {
	chain := linkChain(name)
	return chain[len(chain)-1]
}

// linkChain returns name with its directory resolved and, for as long as the last
// path is a symbolic link, the path that it leads to.
func linkChain(name string) (chain []string) {
	name, _ = filepath.Abs(name) // without a current directory nothing is in a checkout
	for range mostLinks {
		name = filepath.Join(resolveExisting(filepath.Dir(name)), filepath.Base(name))
		chain = append(chain, name)
		target, err := os.Readlink(name)
		if err != nil {
			// On Windows, this also gives the name the spelling that it has on disk.
			chain[len(chain)-1] = resolveExisting(name)
			break
		}
		name = join(filepath.Dir(name), target)
	}
	return chain
}

// resolveExisting resolves the links in the part of name that exists.
func resolveExisting(name string) string {
	for dir := range upFrom(name) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			return filepath.Join(resolved, name[len(dir):])
		}
	}
	return name
}

// Below returns full relative to root, with slashes, unless it is outside.
func Below(root, full string) (string, bool) {
	rel, err := filepath.Rel(root, full)
	rel = filepath.ToSlash(rel)
	return rel, err == nil && rel != ".." && !strings.HasPrefix(rel, "../")
}

// upFrom yields a clean path, and then each directory above it.
func upFrom(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(name) && name != filepath.Dir(name) {
			name = filepath.Dir(name)
		}
	}
}

// join returns name if it is absolute, and otherwise takes it from dir.
func join(dir, name string) string {
	if filepath.IsAbs(name) || path.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// sameFile also knows two spellings of one name on a disk that ignores case.
func sameFile(a, b string) bool {
	if a == b {
		return true
	}
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
