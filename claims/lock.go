package claims

import (
	"slices"
	"time"
)

// protection is the scopes that can only be claimed as locks. Each change makes a new
// one, so a claim can remember which it was compared with.
type protection struct{ scopes []Scope }

// Protect sets the protected scopes. One that only a newer release can read stands
// for everything, as in a claim.
func (t *Table) Protect(paths []string) {
	t.protection = &protection{make([]Scope, len(paths))}
	for i, path := range paths {
		t.protection.scopes[i], _ = ParseScope(path)
	}
}

// Protected reports whether w overlaps a protected scope, or is too costly to tell.
// An advisory claim excludes nobody, so it is never protected.
func (t *Table) Protected(w Want) bool {
	if t.protection == nil || !w.Excludes() {
		return false
	}
	if c := w.claim; c != nil && c.comparedWith == t.protection {
		return c.protected
	}
	work := t.work
	if work == nil {
		work = &meter{MaxSteps}
	}
	protected := slices.ContainsFunc(w.scopes, func(own Scope) bool {
		return slices.ContainsFunc(t.protection.scopes, func(scope Scope) bool { return scope.overlaps(own, work) })
	}) || work.left < 0
	if c := w.claim; c != nil {
		c.comparedWith, c.protected = t.protection, protected
	}
	return protected
}

// WhollyProtected reports whether every claim that conflicts with c is in a protected scope.
func (t *Table) WhollyProtected(c *Claim) bool {
	work := &meter{freeSteps + len(c.scopes())*freePathSteps}
	return t.protection != nil && !slices.ContainsFunc(c.scopes(), func(own Scope) bool {
		return !slices.ContainsFunc(t.protection.scopes, func(scope Scope) bool { return scope.covers(own, work) })
	})
}

// Confirm says when, on our monotonic clock, the confirmed lease of our lock ends. The
// event that records that lease must follow at once.
func (c *Claim) Confirm(until time.Duration) { c.ensureRare().locked = until }

// passed reports whether c and other are locks, and other was granted later. The voters
// had then seen c's lease end, whatever renewal that they never confirmed is in its journal.
func (c *Claim) passed(other *Claim) bool {
	return c.Locked != 0 && other.Locked != 0 && c.Fence < other.Fence
}
