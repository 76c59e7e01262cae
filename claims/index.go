package claims

import (
	"iter"
	"slices"
	"strings"
)

// index finds the values whose scopes overlap a given one. Its zero value is
// empty.
//
// It is a trie of segments that only narrows the search: [Scope.overlaps] makes
// the decision. Adding, removing and asking for a literal scope cost in
// proportion to its depth and to what is found. Asking for a pattern also looks
// at each name that stands where it has a wildcard, and at all below its **. If
// it ends in an extension, it keeps out of directories with no file that ends alike.
type index[V comparable] struct {
	root indexNode[V]
}

// add files v under s. A pair that is added twice stays until it is removed twice.
func (x *index[V]) add(s Scope, v V) {
	n, ending := &x.root, endingsOf(s.key, s.file)
	for offset := 0; !n.empty() && !n.holds(s.key); {
		if offset < len(n.key) {
			leaf := n.ensureChild(segmentAt(n.key, offset))
			leaf.takeValues(n)
			leaf.endings = n.endings
		}
		if offset >= len(s.key) {
			break
		}
		n.endings |= ending
		segment := segmentAt(s.key, offset)
		n, offset = n.ensureChild(segment), offset+len(segment)+1
	}
	n.key, n.endings = s.key, n.endings|ending
	n.addValue(indexValue[V]{v, s.file})
}

// remove undoes one add, if there was one.
func (x *index[V]) remove(s Scope, v V) { x.root.remove(s.key, 0, indexValue[V]{v, s.file}) }

// overlapping yields the values whose scope overlaps s, each once for every
// such scope. It may leave out the value except, to save comparing a claim with
// itself. The order depends only on the calls made so far. The index must not
// change during the iteration.
func (x *index[V]) overlapping(s Scope, except V, work *meter) iter.Seq[V] {
	return func(yield func(V) bool) {
		if !work.spend(0) {
			return // An earlier scope used up the work, and even splitting this one takes time.
		}
		var buffer [usualSegments]string
		search := indexSearch[V]{scope: s, needed: neededBy(s), except: except, work: work, yield: yield}
		search.follow(&x.root, s.appendGlob(buffer[:0], work), !s.wild, false)
	}
}

func segmentAt(key string, offset int) string {
	segment, _, _ := strings.Cut(key[offset:], "/")
	return segment
}

func (n *indexNode[V]) remove(key string, offset int, v indexValue[V]) {
	switch {
	case n.holds(key):
		n.removeValue(v)
	case offset < len(key):
		segment := segmentAt(key, offset)
		if child := n.child(segment); child != nil {
			if child.remove(key, offset+len(segment)+1, v); child.empty() {
				n.dropChild(segment)
			}
		}
	}
	// A key with no other beside it moves back up.
	if !n.hasValues() && len(n.children()) == 1 {
		if only := n.children()[0]; len(only.value.children()) == 0 {
			n.takeValues(only.value)
			n.dropChild(only.key)
		}
	}
	n.refilter()
}

// indexSearch is one walk of an index. It comes to no node twice. Its methods
// return false once the caller wants no more, or work has run out.
type indexSearch[V comparable] struct {
	scope  Scope
	needed endings
	except V
	work   *meter
	yield  func(V) bool
}

// follow visits what may overlap the scope at and below n. Rest holds the scope's
// segments that the path from the root to n has not matched yet. Literal says that
// neither the scope nor that path has a wildcard. AfterAny says that the path has
// a **, so a child may match any segment of rest and not just the first.
func (q *indexSearch[V]) follow(n *indexNode[V], rest []string, literal, afterAny bool) bool {
	if !n.endings.has(q.needed) {
		return q.work.spend(skipSteps)
	}
	next := rest
	if !afterAny {
		next = rest[:min(1, len(rest))]
	}
	if !q.work.spend(nodeSteps + len(next)) {
		return false
	}
	if len(n.children()) == 0 || literal && len(rest) == 0 || slices.Contains(next, anySegments) {
		return q.everything(n)
	}
	if !q.offer(n) {
		return false
	}
	for i, segment := range next {
		// A child is entered once, at the first segment that it matches, since that
		// leaves the longest rest for the nodes below it.
		descend := func(name string, child *indexNode[V]) bool {
			if child == nil || name == anySegments || !q.work.segmentsMeet(name, segment) || q.meetsAny(name, next[:i]) {
				return q.work.spend(nodeSteps)
			}
			return q.follow(child, rest[i+1:], literal && name == segment, afterAny)
		}
		if !q.work.spend(n.more.patterns.lookUps(segment)) || !n.candidates(segment, descend) {
			return false
		}
	}
	child := n.child(anySegments)
	return child == nil || q.follow(child, rest, false, true)
}

func (q *indexSearch[V]) meetsAny(name string, segments []string) bool {
	return slices.ContainsFunc(segments, func(segment string) bool { return q.work.segmentsMeet(name, segment) })
}

// candidates visits at least the children whose names meet segment. The node must have a child.
func (n *indexNode[V]) candidates(segment string, visit func(string, *indexNode[V]) bool) bool {
	if hasWildcard(segment) {
		for _, child := range n.children() {
			if !visit(child.key, child.value) {
				return false
			}
		}
		return true
	}
	byName := func(name string) bool { return visit(name, n.child(name)) }
	return byName(segment) && (n.more.patterns == nil || n.more.patterns.fitting(segment, byName))
}

func (q *indexSearch[V]) everything(n *indexNode[V]) bool {
	if !n.endings.has(q.needed) {
		return q.work.spend(skipSteps)
	}
	if !q.work.spend(nodeSteps) || !q.offer(n) {
		return false
	}
	for _, child := range n.children() {
		if !q.everything(child.value) {
			return false
		}
	}
	return true
}

// offer yields those of n's own values that do overlap the scope.
func (q *indexSearch[V]) offer(n *indexNode[V]) bool {
	if !n.hasValues() || n.countValues() == 1 && n.first.value == q.except {
		return true
	}
	q.work.spend(len(n.key) / 16)
	held := Scope{key: n.key, wild: hasWildcard(n.key)}
	if n.countValues() == 1 {
		only := n.first
		held.file = only.file
		return !q.scope.overlaps(held, q.work) || q.work.spend(foundSteps) && q.yield(only.value)
	}
	if !q.scope.overlaps(held, q.work) {
		return true // as a file it would cover less still
	}
	held.file = hasExtension(n.key)
	filesToo := !held.file || q.scope.overlaps(held, q.work)
	for i := range n.countValues() {
		if v := n.value(i); !q.work.spend(foundSteps) || (filesToo || !v.file) && !q.yield(v.value) {
			return false
		}
	}
	return true
}
