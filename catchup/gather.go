package catchup

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// While a claim passes down a long queue within this runtime, each turn is an entry, and
// no grant waits for it to be acked. Such entries are pushed together, so that a follower
// checks one signature, syncs one batch and sends one ack for them all.

// gatherFor and gatherEntries bound how long, and how many.
const (
	gatherFor     = 50 * time.Millisecond
	gatherEntries = 32
)

// gathered holds our entries that are stored and not yet pushed.
type gathered struct {
	entries []*proto.Sealed
	since   time.Duration
	// mayWait is what [Tracker.Gather] was last told.
	mayWait bool
}

// Gather says whether our entries that are not yet pushed may wait for more.
func (t *Tracker) Gather(mayWait bool) { t.gathered.mayWait = mayWait }

func (t *Tracker) gather(entries []*proto.Sealed) {
	g := &t.gathered
	if len(g.entries) > 0 && !entries[0].Follows(g.entries[len(g.entries)-1].Mark()) {
		g.entries = nil
	}
	if len(g.entries) == 0 {
		g.since = t.now.Mono
	}
	g.entries = append(g.entries, entries...)
}

// pushGathered pushes the entries that have waited enough.
// An ack of ours counts only once they are folded, so none goes without them.
func (t *Tracker) pushGathered() {
	g := &t.gathered
	if len(g.entries) == 0 {
		return
	}
	acks := slices.ContainsFunc(t.active, func(m *Member) bool { return m.ackDue })
	if g.mayWait && !acks && t.now.Mono < g.since+gatherFor && len(g.entries) < gatherEntries {
		return
	}
	t.push(t.Name, g.entries)
	g.entries = nil
}

// next returns an earlier time than wake, if entries must be pushed by then.
func (g *gathered) next(wake time.Duration) time.Duration {
	if len(g.entries) == 0 {
		return wake
	}
	return min(wake, g.since+gatherFor)
}
