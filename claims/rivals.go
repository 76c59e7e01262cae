package claims

import (
	"cmp"
	"iter"
	"slices"
)

// maxRivals is how many rivals a claim lists. One with more is searched for them.
const maxRivals = 64

// Rivals yields the held claims of other runtimes that conflict with c. Two can
// both be held only if they were granted out of each other's sight.
func (t *Table) Rivals(c *Claim) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for other := range t.granted(c) {
			if other.Held() && !yield(other) {
				return
			}
		}
	}
}

// granted yields the claims of other runtimes that conflict with c and were
// granted, until their end is stored. If c was granted too they are listed, so
// renewing or showing it takes no search, however costly its patterns are.
func (t *Table) granted(c *Claim) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		if !c.listed || t.gone(c) {
			t.searchGranted(c, cmp.Or(t.work, &meter{MaxSteps}))(yield)
			return
		}
		for _, other := range c.readRare().rivals {
			if !t.gone(other) && !yield(other) {
				return
			}
		}
	}
}

func (t *Table) searchGranted(c *Claim, work *meter) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		if !t.others(c.Runtime) {
			return
		}
		for other := range t.conflicting(c.Want(), work) {
			if other.Runtime != c.Runtime && other.Fence != 0 && !yield(other) {
				return
			}
		}
	}
}

// listRivals enters a claim that was just granted and its rivals in each other's
// lists. It cannot be refused any more, so a search that proves too costly is noted.
func (t *Table) listRivals(c *Claim) {
	work := meter{MaxSteps}
	c.unlist()
	c.listed = true
	for other := range t.searchGranted(c, &work) {
		t.addRival(c, other)
		t.addRival(other, c)
	}
	c.uncompared = work.left < 0
}

// Uncompared reports whether the search for c's rivals was too costly to finish, so
// that it may be in a contest which nobody sees.
func (c *Claim) Uncompared() bool { return c.uncompared }

func (t *Table) addRival(c, rival *Claim) {
	if !c.listed || slices.Contains(c.readRare().rivals, rival) {
		return
	}
	rare := c.ensureRare()
	if rare.rivals = append(slices.DeleteFunc(rare.rivals, t.gone), rival); len(rare.rivals) > maxRivals {
		c.unlist()
	}
}

// unlist drops c's list of rivals.
func (c *Claim) unlist() {
	c.listed = false
	if c.rare != nil {
		c.rare.rivals = nil
	}
}

func (t *Table) gone(c *Claim) bool { return t.Get(c.Runtime, c.ID) != c }

// others reports whether any runtime but one has a claim, as a contest needs.
func (t *Table) others(runtime string) bool {
	for name, owned := range t.byRuntime {
		if name != runtime && len(owned) > 0 {
			return true
		}
	}
	return false
}

// Outranks reports whether c wins a contest with other: the claim that more
// runtimes confirmed does, and among equals the earlier. Of two locks the later does.
func (c *Claim) Outranks(other *Claim) bool {
	if c.passed(other) || other.passed(c) {
		return other.passed(c)
	}
	return cmp.Or(cmp.Compare(other.Seen, c.Seen), cmp.Compare(c.Stamp, other.Stamp), cmp.Compare(c.Runtime, other.Runtime)) < 0
}
