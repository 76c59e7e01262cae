package claims

import (
	"hash/maphash"
	"math/bits"
)

// denseMap is a map whose order depends only on the calls made to it, which
// costs little while it is small, and which gives memory back as it shrinks.
// Its zero value is empty.
type denseMap[K comparable, V any] struct {
	items []denseItem[K, V]
	// chains is nil while searching items is as quick.
	chains *hashChains
}

type denseItem[K comparable, V any] struct {
	value V
	key   K
}

// hashChains links the items whose keys hash alike. A Go map would keep a second copy of each
// key, and take about three times the memory. A link is an item's place plus one, or 0 at a chain's end.
type hashChains struct {
	seed maphash.Seed
	// next has a link for each item that there is room for. There are twice as
	// many heads, so that most chains are empty, and their number is a power of two.
	heads, next []int32
}

func (c *hashChains) head(hash uint64) *int32 { return &c.heads[hash&uint64(len(c.heads)-1)] }

const denseSearchLimit = 8

func (m *denseMap[K, V]) len() int { return len(m.items) }

// place returns where key is in items, or -1.
func (m *denseMap[K, V]) place(key K) int {
	if c := m.chains; c != nil {
		link := *c.head(maphash.Comparable(c.seed, key))
		for link != 0 && m.items[link-1].key != key {
			link = c.next[link-1]
		}
		return int(link) - 1
	}
	for i := range m.items {
		if m.items[i].key == key {
			return i
		}
	}
	return -1
}

// find returns where key's value is until the map next changes, or nil.
func (m *denseMap[K, V]) find(key K) *V {
	if i := m.place(key); i >= 0 {
		return &m.items[i].value
	}
	return nil
}

// get returns key's value, or the zero value.
func (m *denseMap[K, V]) get(key K) (value V) {
	if i := m.place(key); i >= 0 {
		return m.items[i].value
	}
	return value
}

// ensure is like find, but adds a missing key with the zero value.
func (m *denseMap[K, V]) ensure(key K) *V {
	if found := m.find(key); found != nil {
		return found
	}
	last := len(m.items)
	m.items = append(m.items, denseItem[K, V]{key: key})
	if m.chains != nil && last < len(m.chains.next) {
		m.chain(last)
	} else {
		m.chainAll()
	}
	return &m.items[last].value
}

// delete removes key, and moves the last item into its place.
func (m *denseMap[K, V]) delete(key K) {
	i, last := m.place(key), len(m.items)-1
	if i < 0 {
		return
	}
	if m.chains != nil {
		next := m.chains.next
		*m.linkTo(i) = next[i]
		if i != last {
			*m.linkTo(last) = int32(i + 1)
			next[i] = next[last]
		}
	}
	m.items[i] = m.items[last]
	clear(m.items[last:])
	m.items = m.items[:last]
	if len(m.items) <= cap(m.items)/4 {
		*m = denseMap[K, V]{items: append([]denseItem[K, V](nil), m.items...)}
		m.chainAll()
	}
}

// linkTo returns the link that leads to the item at i.
func (m *denseMap[K, V]) linkTo(i int) *int32 {
	link := m.chains.head(maphash.Comparable(m.chains.seed, m.items[i].key))
	for int(*link) != i+1 {
		link = &m.chains.next[*link-1]
	}
	return link
}

// chain puts the item at i at the head of its chain.
func (m *denseMap[K, V]) chain(i int) {
	head := m.chains.head(maphash.Comparable(m.chains.seed, m.items[i].key))
	m.chains.next[i], *head = *head, int32(i+1)
}

// chainAll makes the chains anew, with room for at least one more item.
func (m *denseMap[K, V]) chainAll() {
	if len(m.items) <= denseSearchLimit {
		return
	}
	size := 1 << bits.Len(uint(len(m.items)))
	m.chains = &hashChains{seed: maphash.MakeSeed(), heads: make([]int32, 2*size), next: make([]int32, size)}
	for i := range m.items {
		m.chain(i)
	}
}
