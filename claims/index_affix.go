package claims

import "strings"

// affixTable finds the wildcard segments that may match a name, by the letters
// before their first wildcard and after their last. A search costs one look-up
// for each pair of lengths that those have, however many segments share it.
type affixTable struct {
	// lengths counts the groups of each pair.
	lengths denseMap[affixLengths, int]
	groups  denseMap[affixes, denseMap[string, struct{}]]
}

type affixes struct{ prefix, suffix string }

type affixLengths struct{ prefix, suffix int }

// isAffixed reports whether segment belongs in an affixTable.
func isAffixed(segment string) bool { return segment != anySegments && hasWildcard(segment) }

func affixesOf(segment string) affixes {
	return affixes{segment[:strings.IndexAny(segment, "*?")], segment[strings.LastIndexAny(segment, "*?")+1:]}
}

func (a affixes) lengths() affixLengths { return affixLengths{len(a.prefix), len(a.suffix)} }

func (t *affixTable) empty() bool { return t.groups.len() == 0 }

func (t *affixTable) add(segment string) {
	ends := affixesOf(segment)
	group := t.groups.ensure(ends)
	if group.len() == 0 {
		*t.lengths.ensure(ends.lengths())++
	}
	group.ensure(segment)
}

// remove takes out a segment that was added.
func (t *affixTable) remove(segment string) {
	ends := affixesOf(segment)
	group := t.groups.find(ends)
	if group.delete(segment); group.len() > 0 {
		return
	}
	t.groups.delete(ends)
	count := t.lengths.find(ends.lengths())
	if *count--; *count == 0 {
		t.lengths.delete(ends.lengths())
	}
}

// lookUps returns the steps that fitting takes for a name. The table may be nil.
func (t *affixTable) lookUps(name string) int {
	if t == nil {
		return 0
	}
	return t.lengths.len() * (6 + len(name)/32)
}

// fitting visits the segments that begin and end as name does, until visit
// returns false.
func (t *affixTable) fitting(name string, visit func(segment string) bool) bool {
	for _, item := range t.lengths.items {
		prefix, suffix := item.key.prefix, item.key.suffix
		if prefix+suffix > len(name) {
			continue
		}
		for _, segment := range t.groups.get(affixes{name[:prefix], name[len(name)-suffix:]}).items {
			if !visit(segment.key) {
				return false
			}
		}
	}
	return true
}
