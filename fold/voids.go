package fold

import (
	"iter"
	"slices"

	"github.com/meshd/meshd/proto"
)

// Void returns the void of a claim, or nil.
func (s *State) Void(claim string) *proto.Void { return s.voids.get(claim) }

// Voids yields the voids in order of claim.
func (s *State) Voids() iter.Seq[*proto.Void] { return s.voids.after("") }

// putVoid gives a void no hash. The digest leaves voids out, as the first release lacks them.
func (s *State) putVoid(v *proto.Void) {
	if v != nil && v.Claim != "" && (s.voids.len() < proto.MaxVoids || s.Void(v.Claim) != nil) {
		s.voids.put(v.Claim, v, 0)
	}
}

// commitVoid first drops the voids whose leases are over anyway.
func (s *State) commitVoid(e *proto.Event) {
	for _, v := range slices.Collect(s.Voids()) {
		if v.Spent(e.At) {
			s.voids.delete(v.Claim)
		}
	}
	s.putVoid(e.Void)
}
