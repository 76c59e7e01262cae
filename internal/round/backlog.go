package round

import (
	"slices"

	"github.com/meshd/meshd/internal/roster"
)

// Backlog returns the runtimes whose claims may be in entries that are on their way
// here, in order of name. Those in seen have just confirmed a round, which shows all
// that they did before it.
//
// A member that is heard speaks for its own journal. For one that is away or
// forgotten, the others do.
func Backlog(peers *roster.Roster, seen []string) (runtimes []string) {
	for m := range peers.Members() {
		heard, sure := m.Heard(), slices.Contains(seen, m.Name)
		if heard && !sure && m.Announced.Due.After(m.Folded.Mark) && !m.Forked {
			runtimes = append(runtimes, m.Name)
		}
		if !heard && !sure {
			continue
		}
		for _, p := range slices.Concat(m.Acks.Ahead, m.Acks.Forgotten) {
			if other := peers.Get(p.Runtime); peers.Misses(p) && (!other.IsMember() || !other.Heard()) && !slices.Contains(seen, p.Runtime) {
				runtimes = append(runtimes, p.Runtime)
			}
		}
	}
	slices.Sort(runtimes)
	return slices.Compact(runtimes)
}
