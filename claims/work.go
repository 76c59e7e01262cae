package claims

import (
	"time"

	"github.com/meshd/meshd/proto"
)

// Work is counted in steps, so that a refusal does not depend on the machine. A
// step is about one comparison of two letters or two short names.
const (
	// MaxSteps is the most that one search may take.
	MaxSteps = 3_000_000
	// A search gets freeSteps, and freePathSteps for each path, however busy the
	// table is. That is enough for plain paths.
	freeSteps     = 20_000
	freePathSteps = 500
	// refillTime is how long the table takes to earn MaxSteps. It keeps searches
	// beyond the free steps to a small share of the time, however many are asked for.
	refillTime = 200 * time.Millisecond

	// These are the costs of passing over a node of an index, of looking into one,
	// and of passing on a claim.
	skipSteps  = 4
	nodeSteps  = 6
	foundSteps = 8
)

// Verdict says whether a search came to its end.
type Verdict int

// The ends of a search. After any but Done it may have missed claims.
const (
	Done Verdict = iota
	// TooCostly means that it needs more than MaxSteps.
	TooCostly
	// Busy means that other searches have just used up the steps that it needs.
	Busy
)

// meter counts down the steps of a search. A nil meter never runs out.
type meter struct{ left int }

// spend reports whether the search may go on.
func (m *meter) spend(steps int) bool {
	if m == nil {
		return true
	}
	m.left -= steps
	return m.left >= 0
}

// Bounded calls search, and ends all that it asks of the table after [MaxSteps].
func (t *Table) Bounded(now proto.Now, search func()) Verdict {
	return t.metered(now, MaxSteps, freeSteps, search)
}

// Rationed is like [Table.Bounded], but gives fewer steps just after other costly
// searches. It is for a new request about some paths, which can be made again.
func (t *Table) Rationed(now proto.Now, paths int, search func()) Verdict {
	// Half of the steps may be in use before a search gets fewer than all.
	const ration = MaxSteps + MaxSteps/2
	used := int(min(t.Rest(now), 2*refillTime) * MaxSteps / refillTime)
	free := freeSteps + paths*freePathSteps
	return t.metered(now, min(MaxSteps, max(free, ration-used)), free, search)
}

// Rest returns how long it takes to earn back the steps that searches have used.
func (t *Table) Rest(now proto.Now) time.Duration {
	return max(0, t.refilledAt-now.Mono)
}

func (t *Table) metered(now proto.Now, steps, free int, search func()) Verdict {
	t.meter.left, t.work = steps, &t.meter
	search()
	t.work = nil
	if charged := min(steps, steps-t.meter.left) - free; charged > 0 {
		t.refilledAt = max(t.refilledAt, now.Mono) + refillTime*time.Duration(charged)/MaxSteps
	}
	switch {
	case t.meter.left >= 0:
		return Done
	case steps < MaxSteps:
		return Busy
	}
	return TooCostly
}
