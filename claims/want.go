package claims

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/meshd/meshd/proto"
)

// Want is what a session has claimed, or might claim.
type Want struct {
	owner  proto.Address
	mode   proto.Mode
	scopes []Scope
	// claim is the one that was made for it, if any.
	claim *Claim
}

// NewWant cleans paths and drops those that repeat.
func NewWant(owner proto.Address, paths []string, mode proto.Mode) (Want, error) {
	w := Want{owner: owner, mode: mode, scopes: make([]Scope, 0, len(paths))}
	for _, path := range paths {
		scope, err := ParseScope(path)
		if err != nil {
			return Want{}, err
		}
		if !slices.ContainsFunc(w.scopes, scope.sameAs) {
			w.scopes = append(w.scopes, scope)
		}
	}
	return w, nil
}

// Want returns what c claims.
func (c *Claim) Want() Want {
	return Want{owner: c.owner(), mode: c.Terms.Mode, scopes: c.scopes(), claim: c}
}

// For returns the same scopes and mode, as another session would want them.
func (w Want) For(owner proto.Address) Want {
	return Want{owner: owner, mode: w.mode, scopes: w.scopes}
}

func (c *Claim) owner() proto.Address {
	return proto.Address{Runtime: c.Runtime, Session: c.Terms.Session}
}

// Excludes reports whether w keeps any other claim out.
func (w Want) Excludes() bool { return w.mode != proto.Advisory }

// Paths returns the cleaned paths, in the caller's letters.
func (w Want) Paths() []string {
	paths := make([]string, len(w.scopes))
	for i, scope := range w.scopes {
		paths[i] = scope.String()
	}
	return paths
}

// key is the same for wants of one session, mode and set of scopes.
func (w Want) key() (key uint64) {
	var buf [128]byte
	for _, scope := range w.scopes {
		text := append(append(append(append(buf[:0], w.owner.Session...), '/'), w.mode...), '/')
		sum := sha256.Sum256(append(text, scope.key...))
		key += binary.BigEndian.Uint64(sum[:])
	}
	return key
}

// Same returns our live claim for exactly what w asks, or nil.
func (t *Table) Same(w Want) *Claim {
	c := t.byWant[w.key()]
	if c == nil || c.owner() != w.owner || c.Terms.Mode != w.mode || len(c.scopes()) != len(w.scopes) {
		return nil
	}
	for _, scope := range w.scopes {
		if !slices.ContainsFunc(c.scopes(), scope.sameAs) {
			return nil
		}
	}
	return c
}

// fewClaims is how many of a session's claims are looked through before the
// index is asked instead.
const fewClaims = 64

// HoldsWhole reports whether w is part of a claim that its session holds.
//
// Such a request must not queue behind those who wait for the larger claim, or
// the session would wait for itself. So it is written at the [PlaceOfPart], where
// every runtime sees its place. If the owner just skipped the waiters, one on
// another runtime could be granted the same paths once the larger claim was overdue.
func (t *Table) HoldsWhole(w Want) bool {
	if w.mode == proto.Advisory {
		return false
	}
	seen := 0
	for c := range t.OfSession(w.owner.Session, w.owner.Runtime, "") {
		if c.Runtime != w.owner.Runtime {
			break
		}
		if c.contains(w, t.work) {
			return true
		}
		if seen++; seen == fewClaims {
			break
		}
	}
	if seen < fewClaims {
		return false
	}
	for c := range overlapping(Want{scopes: w.scopes[:1]}, t.work, &t.exclusive, &t.shared) {
		if c.contains(w, t.work) {
			return true
		}
	}
	return false
}

// contains reports whether c is held by w's session, and keeps out all that w would. A
// broken claim does not count, or its holder could keep the paths part by part.
func (c *Claim) contains(w Want, work *meter) bool {
	return c.owner() == w.owner && c.Held() && c.BrokenBy == "" && c.covers(w, work)
}

// Covers reports whether c keeps out all that w would.
func (t *Table) Covers(c *Claim, w Want) bool { return c.covers(w, t.work) }

func (c *Claim) covers(w Want, work *meter) bool {
	uncovered := func(part Scope) bool {
		return !slices.ContainsFunc(c.scopes(), func(whole Scope) bool { return whole.covers(part, work) })
	}
	return (c.Terms.Mode == proto.Exclusive || c.Terms.Mode == w.mode) && !slices.ContainsFunc(w.scopes, uncovered)
}
