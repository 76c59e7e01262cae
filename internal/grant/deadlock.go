package grant

import (
	"fmt"
	"iter"
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/proto"
)

// maxWaits bounds the pairs of a waiter and its blocker that doctor looks at.
const maxWaits = 4 * proto.MaxWaiters

// Deadlock names sessions that wait for each other, among all claims.
func (g *Grants) Deadlock(all iter.Seq[*claims.Claim]) []proto.Finding {
	var circle []*claims.Claim
	if g.Table.Rationed(g.clock.Now, 1, func() { circle = g.deadlock(all) }); len(circle) == 0 {
		return nil
	}
	var steps []string
	for i, c := range circle {
		steps = append(steps, fmt.Sprintf("%s waits with %s for %s", owner(c), c.ID, owner(circle[(i+1)%len(circle)])))
	}
	return []proto.Finding{doctor.Deadlock.On(circle[0].Runtime, "sessions wait for each other: %s", prose.Names(steps))}
}

// deadlock returns waiters of which each waits for the next, and the last for the
// first, or nil. A session is taken to keep what it holds for as long as it waits.
func (g *Grants) deadlock(all iter.Seq[*claims.Claim]) []*claims.Claim {
	var waiters []*claims.Claim
	waitersOf := map[proto.Address][]*claims.Claim{}
	for c := range all {
		if c.Fence == 0 && c.End == nil && !g.Overdue(c) {
			waiters, waitersOf[owner(c)] = append(waiters, c), append(waitersOf[owner(c)], c)
		}
	}
	var path []*claims.Claim
	var visit func(c *claims.Claim) []*claims.Claim
	done, waits := map[*claims.Claim]bool{}, 0
	visit = func(c *claims.Claim) []*claims.Claim {
		if at := slices.Index(path, c); at >= 0 {
			return path[at:]
		}
		if done[c] {
			return nil
		}
		done[c], path = true, append(path, c)
		for blocker := range g.Table.BlockersOf(c, g.Overdue) {
			if waits++; waits > maxWaits {
				break
			}
			next := []*claims.Claim{blocker}
			if blocker.Held() {
				next = waitersOf[owner(blocker)]
			}
			for _, other := range next {
				if circle := visit(other); circle != nil {
					return circle
				}
			}
		}
		path = path[:len(path)-1]
		return nil
	}
	for _, c := range waiters {
		if circle := visit(c); circle != nil || waits > maxWaits {
			return circle
		}
	}
	return nil
}
