package claims

// indexNode holds the values of one key at most. That key ends at the node,
// unless the node is a leaf: a key goes only as deep as it takes to tell it from
// all others, so a long path costs no more than a short one.
type indexNode[V comparable] struct {
	key string
	// first is the first of its values, or zero if it has none.
	first countedValue[V]
	// endings has at least those of the values here and below.
	endings endings
	// more is nil in a leaf with one value, which is what most nodes are.
	more *indexMore[V]
}

// indexMore is what a node has besides its first value.
type indexMore[V comparable] struct {
	// values counts how often each was added.
	values   denseMap[indexValue[V], int32]
	children denseMap[string, *indexNode[V]]
	// patterns names the children that have a wildcard, other than **.
	patterns *affixTable
}

// indexValue tells a.go from a.go/, which share a key.
type indexValue[V comparable] struct {
	value V
	file  bool
}

// countedValue is an indexValue and how often it was added. Embedding one would add padding.
type countedValue[V comparable] struct {
	value V
	file  bool
	count int32
}

func (n *indexNode[V]) empty() bool { return !n.hasValues() && len(n.children()) == 0 }

func (n *indexNode[V]) holds(key string) bool { return n.hasValues() && n.key == key }

func (n *indexNode[V]) ensureMore() *indexMore[V] {
	if n.more == nil {
		n.more = new(indexMore[V])
	}
	return n.more
}

func (n *indexNode[V]) dropEmptyMore() {
	if n.more != nil && n.more.values.len() == 0 && n.more.children.len() == 0 {
		n.more = nil
	}
}

func (n *indexNode[V]) hasValues() bool { return n.first.count > 0 }

func (n *indexNode[V]) countValues() int {
	switch {
	case !n.hasValues():
		return 0
	case n.more == nil:
		return 1
	}
	return 1 + n.more.values.len()
}

// value returns one of the values, counting from 0.
func (n *indexNode[V]) value(i int) indexValue[V] {
	if i == 0 {
		return indexValue[V]{n.first.value, n.first.file}
	}
	return n.more.values.items[i-1].key
}

func (n *indexNode[V]) addValue(v indexValue[V]) {
	switch {
	case !n.hasValues():
		n.first = countedValue[V]{v.value, v.file, 1}
	case n.value(0) == v:
		n.first.count++
	default:
		*n.ensureMore().values.ensure(v)++
	}
}

// removeValue undoes one addValue, if there was one. The last value fills the gap. The node must have a value.
func (n *indexNode[V]) removeValue(v indexValue[V]) {
	switch {
	case n.value(0) != v:
		if n.more == nil {
			return
		}
		if count := n.more.values.find(v); count != nil {
			if *count--; *count == 0 {
				n.more.values.delete(v)
			}
		}
	case n.first.count > 1:
		n.first.count--
	case n.countValues() > 1:
		last := n.more.values.items[n.more.values.len()-1]
		n.first = countedValue[V]{last.key.value, last.key.file, last.value}
		n.more.values.delete(last.key)
	default:
		n.key, n.first = "", countedValue[V]{}
	}
	n.dropEmptyMore()
}

// takeValues moves a key and its values to n, which has none.
func (n *indexNode[V]) takeValues(from *indexNode[V]) {
	if from.countValues() > 1 {
		n.ensureMore().values, from.more.values = from.more.values, denseMap[indexValue[V], int32]{}
	}
	n.key, n.first = from.key, from.first
	from.key, from.first = "", countedValue[V]{}
}

func (n *indexNode[V]) children() []denseItem[string, *indexNode[V]] {
	if n.more == nil {
		return nil
	}
	return n.more.children.items
}

// child returns the child for a segment, or nil.
func (n *indexNode[V]) child(segment string) *indexNode[V] {
	if n.more == nil {
		return nil
	}
	return n.more.children.get(segment)
}

// ensureChild is like child, but makes a missing one.
func (n *indexNode[V]) ensureChild(segment string) *indexNode[V] {
	more := n.ensureMore()
	child := more.children.ensure(segment)
	if *child == nil {
		*child = new(indexNode[V])
		if isAffixed(segment) {
			if more.patterns == nil {
				more.patterns = new(affixTable)
			}
			more.patterns.add(segment)
		}
	}
	return *child
}

func (n *indexNode[V]) dropChild(segment string) {
	more := n.more
	more.children.delete(segment)
	if isAffixed(segment) {
		if more.patterns.remove(segment); more.patterns.empty() {
			more.patterns = nil
		}
	}
	n.dropEmptyMore()
}
