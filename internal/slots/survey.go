package slots

import (
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// isTicket leaves out what only has a ticket's path, and would keep a slot for longer than one.
func isTicket(c *proto.ClaimRecord) bool {
	return proto.IsTicket(c.Terms.Paths, c.Terms.Mode) && c.Terms.From == "" && c.TTL <= ticketTTL
}

// survey is how a pool stands in all the journals that are folded here.
type survey struct {
	// free holds the slots that no claim is in the way of, lowest first.
	free []int
	// inTheWay holds the claims on the other slots, and slotOf the lowest that each session holds or is being granted.
	inTheWay []*claims.Claim
	slotOf   map[proto.Address]int
	// tickets are in the order of the queue.
	tickets []*claims.Claim
}

// survey looks at the first n slots. It passes over the claims that are overdue, as a round
// will, unless one has shown that their owners are there.
func (p *pool) survey(n int) (*survey, *proto.Error) {
	for len(p.slots) < n {
		scope, _ := claims.ParseScope(proto.SlotPath(p.name.String(), len(p.slots)+1)) // It is no longer than the ticket's path.
		p.slots = append(p.slots, scope)
	}
	table, v, taken := p.Grants.Table, &survey{slotOf: map[proto.Address]int{}}, make([]bool, n+1)
	err := p.Grants.Search("paths", n, func() {
		for c := range table.Overlapping(p.name) {
			switch {
			case c.End != nil || p.Grants.Overdue(c) && !slices.Contains(p.alive, c.ID):
			case c.Terms.Mode != proto.Advisory:
				if p.mark(c, taken, v.slotOf) {
					v.inTheWay = append(v.inTheWay, c)
				}
			case isTicket(c.ClaimRecord) && table.Overlaps(c, p.ticket):
				v.tickets = append(v.tickets, c)
			}
		}
	})
	for slot := 1; slot <= n; slot++ {
		if !taken[slot] {
			v.free = append(v.free, slot)
		}
	}
	slices.SortFunc(v.tickets, claims.CompareQueue)
	return v, err
}

// mark notes the slots that a claim overlaps, and reports whether there are any.
func (p *pool) mark(c *claims.Claim, taken []bool, slotOf map[proto.Address]int) (overlaps bool) {
	table := p.Grants.Table
	if slot := proto.SlotOf(c.Terms.Paths); 0 < slot && slot < len(taken) && table.Overlaps(c, p.slots[slot-1]) {
		if other, has := slotOf[owner(c)]; !has || slot < other {
			slotOf[owner(c)] = slot
		}
		taken[slot] = true
		return true
	}
	for slot := 1; slot < len(taken); slot++ {
		if table.Overlaps(c, p.slots[slot-1]) {
			taken[slot], overlaps = true, true
		}
	}
	return overlaps
}

// take returns the lowest free slot if it is among the first n, and otherwise 0.
func (v *survey) take(n int) (slot int) {
	if len(v.free) > 0 && v.free[0] <= n {
		slot, v.free = v.free[0], v.free[1:]
	}
	return slot
}

func owner(c *claims.Claim) proto.Address {
	return proto.Address{Runtime: c.Runtime, Session: c.Terms.Session}
}
