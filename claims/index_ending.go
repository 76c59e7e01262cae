package claims

import (
	"hash/fnv"
	"strings"
)

// endings is a Bloom filter of how the names of some scopes' files can end. It
// lets a search for **/*.md pass over a directory of nothing but Go files, and one
// for **/*_test.go over most other files without comparing them.
type endings uint64

const (
	// One half of a filter is for extensions, and one for the last tailBytes of names.
	anyExtension endings = 1<<32 - 1
	anyTail              = anyExtension << 32
	tailBytes            = 6
)

// endingsOf returns the filter of one scope. Whatever the scope leaves open is
// full, as all of it is for a directory.
func endingsOf(key string, file bool) endings {
	name := lastSegment(key)
	fixed := name[strings.LastIndexAny(name, "*?")+1:]
	dot := strings.LastIndexByte(fixed, '.')
	switch {
	case !file || dot < 0:
		return anyExtension | anyTail
	case len(fixed) < tailBytes && fixed != name:
		return twoBits(fixed[dot:]) | anyTail
	}
	return twoBits(fixed[dot:]) | twoBits(fixed[max(0, len(fixed)-tailBytes):])<<32
}

func twoBits(text string) endings {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(text))
	sum := hash.Sum32()
	return 1<<(sum%32) | 1<<(sum>>16%32)
}

// neededBy returns what the filter of any scope that overlaps s must have. A
// scope without wildcards needs nothing, since it may lie below a file.
func neededBy(s Scope) endings {
	if !s.wild {
		return 0
	}
	needed := endingsOf(s.key, s.file)
	for _, half := range []endings{anyExtension, anyTail} {
		if needed.has(half) {
			needed &^= half
		}
	}
	return needed
}

func (e endings) has(needed endings) bool { return e&needed == needed }

// refilter forgets the endings that have gone from below n, if that is quick.
// A filter that is too full only costs time.
func (n *indexNode[V]) refilter() {
	if n.countValues()+len(n.children()) > denseSearchLimit {
		return
	}
	n.endings = 0
	for i := range n.countValues() {
		n.endings |= endingsOf(n.key, n.value(i).file)
	}
	for _, child := range n.children() {
		n.endings |= child.value.endings
	}
}
