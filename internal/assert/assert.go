// Package assert checks the invariants of the core. A broken one is a bug that no
// request or frame should be able to cause. The process then stops, because going
// on could store or answer something false.
package assert

// That panics unless the invariant holds.
func That(holds bool, invariant string) {
	if !holds {
		panic("broken invariant: " + invariant)
	}
}
