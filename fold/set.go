package fold

import (
	"iter"
	"maps"
	"slices"

	"github.com/google/btree"

	"github.com/meshd/meshd/proto"
)

type record interface {
	comparable
	Weight() int
}

// set is an ordered collection of records that keeps its own weight and
// digest up to date. The zero set is empty.
type set[R record] struct {
	tree   *btree.BTreeG[item[R]]
	weight int
	// sum adds up the records' hashes, so it does not depend on their history.
	sum uint64
}

type item[R record] struct {
	key    string
	record R
	hash   uint64
}

func (s *set[R]) len() int {
	if s.tree == nil {
		return 0
	}
	return s.tree.Len()
}

func (s *set[R]) get(key string) (record R) {
	if s.tree == nil {
		return record
	}
	found, _ := s.tree.Get(item[R]{key: key})
	return found.record
}

func (s *set[R]) put(key string, record R, hash uint64) {
	if s.tree == nil {
		const degree = 16
		s.tree = btree.NewG(degree, func(a, b item[R]) bool { return a.key < b.key })
	}
	s.discount(s.tree.ReplaceOrInsert(item[R]{key, record, hash}))
	s.weight += record.Weight()
	s.sum += hash
}

func (s *set[R]) delete(key string) {
	if s.tree != nil {
		s.discount(s.tree.Delete(item[R]{key: key}))
	}
}

func (s *set[R]) discount(old item[R], existed bool) {
	if existed {
		s.weight -= old.record.Weight()
		s.sum -= old.hash
	}
}

func (s *set[R]) clone() set[R] {
	clone := *s
	if s.tree != nil {
		clone.tree = s.tree.Clone()
	}
	return clone
}

// after yields the records whose keys are above key. The set must not change
// meanwhile.
func (s *set[R]) after(key string) iter.Seq[R] {
	return func(yield func(R) bool) {
		if s.tree != nil {
			s.tree.AscendGreaterOrEqual(item[R]{key: key}, func(it item[R]) bool {
				return it.key == key || yield(it.record)
			})
		}
	}
}

// endings holds the last [proto.MaxEndedClaims] claims that ended, with their
// weight and digest as a [set] has them. The zero value is empty.
type endings struct {
	// order has the oldest first. Its elements never change, so clones share them.
	order  []item[*proto.ClaimRecord]
	byID   map[string]*proto.ClaimRecord
	weight int
	sum    uint64
}

// put adds a claim that is not among them, and returns the one that made room for it.
func (e *endings) put(c *proto.ClaimRecord, hash uint64) (evicted *proto.ClaimRecord) {
	if e.byID == nil {
		e.byID = map[string]*proto.ClaimRecord{}
	}
	e.order, e.byID[c.ID] = append(e.order, item[*proto.ClaimRecord]{c.ID, c, hash}), c
	e.weight, e.sum = e.weight+c.Weight(), e.sum+hash
	if len(e.order) <= proto.MaxEndedClaims {
		return nil
	}
	oldest := e.order[0]
	delete(e.byID, oldest.key)
	e.order, e.weight, e.sum = e.order[1:], e.weight-oldest.record.Weight(), e.sum-oldest.hash
	return oldest.record
}

func (e *endings) clone() endings {
	return endings{order: slices.Clip(e.order), byID: maps.Clone(e.byID), weight: e.weight, sum: e.sum}
}
