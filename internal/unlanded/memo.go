package unlanded

import "sync"

// memoWeight bounds each half of a memo. A value weighs about its size in hundreds of bytes.
const memoWeight = 50_000

// memo remembers answers that never change, since their keys are made of object ids. When
// its newer half is full, it forgets the older. The zero memo is empty.
type memo[K comparable, V any] struct {
	mu           sync.Mutex
	newer, older map[K]weighed[V]
	weight       int
}

type weighed[V any] struct {
	value  V
	weight int
}

func (m *memo[K, V]) get(key K) (V, bool) {
	m.mu.Lock()
	found, ok := m.newer[key]
	old, wasOld := m.older[key]
	m.mu.Unlock()
	if !ok && wasOld {
		m.put(key, old.value, old.weight)
		return old.value, true
	}
	return found.value, ok
}

func (m *memo[K, V]) put(key K, value V, weight int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newer == nil || m.weight > memoWeight {
		m.newer, m.older, m.weight = map[K]weighed[V]{}, m.newer, 0
	}
	m.newer[key], m.weight = weighed[V]{value, weight}, m.weight+1+weight
}

// once returns what is remembered, or else what find returns with its weight.
func (m *memo[K, V]) once(key K, find func() (V, int, error)) (V, error) {
	if value, ok := m.get(key); ok {
		return value, nil
	}
	value, weight, err := find()
	if err == nil {
		m.put(key, value, weight)
	}
	return value, err
}
