package claims

import (
	"cmp"
	"iter"
	"math"

	"github.com/meshd/meshd/proto"
)

// A claim's place in the queue is its stamp, or one of these.
const (
	// HeadOfQueue is the place of a claim that takes another over.
	HeadOfQueue proto.Stamp = 1
	// PlaceOfPart is the place of a part of a claim that the session holds. It is behind a
	// claim that takes the whole over. The first release writes a part at the head.
	PlaceOfPart proto.Stamp = 2
	// EndOfQueue is the place of a request that has not been written.
	EndOfQueue proto.Stamp = math.MaxUint64
)

// enoughHolders is how many holders end a search for a blocker. Any one would
// do, but the search goes on for a while to find a waiter to queue behind.
const enoughHolders = 64

// overlapping yields, once each, the claims that overlap any of w's scopes.
func overlapping(w Want, work *meter, indexes ...*index[*Claim]) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		var seen map[*Claim]bool
		for _, x := range indexes {
			for _, scope := range w.scopes {
				for c := range x.overlapping(scope, w.claim, work) {
					if len(w.scopes) > 1 || len(c.scopes()) > 1 {
						if seen[c] {
							continue
						}
						if seen == nil {
							seen = map[*Claim]bool{}
						}
						seen[c] = true
					}
					if !yield(c) {
						return
					}
				}
			}
		}
	}
}

// conflicting yields the claims of other sessions that cannot be held with w.
func (t *Table) conflicting(w Want, work *meter) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		if w.mode == proto.Advisory {
			return
		}
		indexes := []*index[*Claim]{&t.exclusive, &t.shared}
		if w.mode == proto.Shared {
			indexes = indexes[:1]
		}
		for c := range overlapping(w, work, indexes...) {
			if c.owner() != w.owner && !yield(c) {
				return
			}
		}
	}
}

func (c *Claim) place() proto.Stamp { return cmp.Or(c.Terms.Place, c.Stamp) }

// CompareQueue orders claims as they queue.
func CompareQueue(a, b *Claim) int {
	return cmp.Or(cmp.Compare(a.place(), b.place()), cmp.Compare(a.Runtime, b.Runtime), cmp.Compare(a.Stamp, b.Stamp))
}

// waitsBefore reports whether c is ahead of a claim of runtime at place.
func (c *Claim) waitsBefore(place proto.Stamp, runtime string) bool {
	return cmp.Or(cmp.Compare(c.place(), place), cmp.Compare(c.Runtime, runtime)) < 0
}

// Blockers yields the claims that keep w from being granted at a place in the
// queue: those that conflict with it, are not ignored, and are held or wait earlier.
func (t *Table) Blockers(w Want, place proto.Stamp, ignored func(*Claim) bool) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for c := range t.conflicting(w, t.work) {
			blocks := c.End == nil && (c.Held() || c.waitsBefore(place, w.owner.Runtime))
			if blocks && !ignored(c) && !yield(c) {
				return
			}
		}
	}
}

// Blocker returns one claim that keeps c from being granted, or nil. It prefers
// the waiter just ahead, so that a release wakes one waiter and not all.
func (t *Table) Blocker(c *Claim, ignored func(*Claim) bool) *Claim {
	var holder, waiter *Claim
	holders := 0
	for other := range t.BlockersOf(c, ignored) {
		if !other.Held() {
			if waiter == nil || waiter.waitsBefore(other.place(), other.Runtime) {
				waiter = other
			}
		} else if holder, holders = other, holders+1; holders == enoughHolders {
			break
		}
	}
	return cmp.Or(waiter, holder)
}

// BlockersOf is [Table.Blockers] for a claim that waits.
func (t *Table) BlockersOf(c *Claim, ignored func(*Claim) bool) iter.Seq[*Claim] {
	return t.Blockers(c.Want(), c.place(), ignored)
}
