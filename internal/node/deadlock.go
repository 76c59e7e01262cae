package node

import (
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// maxWaits bounds the pairs of a waiter and its blocker that doctor looks at.
const maxWaits = 4 * proto.MaxWaiters

func owner(c *claims.Claim) proto.Address {
	return proto.Address{Runtime: c.Runtime, Session: c.Terms.Session}
}

// deadlock returns waiters of which each waits for the next, and the last for the
// first, or nil. A session is taken to keep what it holds for as long as it waits.
func (n *Node) deadlock() []*claims.Claim {
	var waiters []*claims.Claim
	waitersOf := map[proto.Address][]*claims.Claim{}
	for c := range n.claimsAfter("", "", "") {
		if c.Fence == 0 && c.End == nil && !n.overdue(c) {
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
		for blocker := range n.table.BlockersOf(c, n.overdue) {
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
