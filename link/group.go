package link

import (
	"crypto/subtle"
	"slices"
	"time"
)

// A frame on a hub names the links that it is for, so a beat would carry an id for every
// member to every member. Instead, the set of all of a runtime's links there has one
// id: the XOR of theirs. A list that ends in that id teaches it to those in the list.

// teachAgainAfter, in units of Timing.Silence, is how often the list is repeated, for a
// peer that missed it and whose link other frames have kept alive.
const teachAgainAfter = 15

// group is the set of all links of a carrier, as last sent to.
type group struct {
	id requestID
	// formedAt is when it got its present links, and taughtAt when those were last listed.
	formedAt, taughtAt time.Time
}

// address returns the ids for a frame to all links. The list is sent for as long as a
// link may be silent, so a peer that misses it throughout links again.
func (g *group) address(links []requestID, now time.Time, silence time.Duration) []requestID {
	if id := groupID(links); id != g.id {
		g.id, g.formedAt = id, now
	}
	if now.Sub(g.formedAt) > silence && now.Sub(g.taughtAt) < teachAgainAfter*silence {
		return []requestID{g.id}
	}
	g.taughtAt = now
	return append(links, g.id)
}

func groupID(links []requestID) (id requestID) {
	for _, link := range links {
		subtle.XORBytes(id[:], id[:], link[:])
	}
	return id
}

// named reports whether a message's ids are for p's link, and learns its group from them.
func (p *peer) named(ids []requestID) bool {
	if p.link == nil {
		return false
	}
	if !slices.Contains(ids, p.link.request) {
		return len(ids) == 1 && ids[0] == p.link.group && ids[0] != requestID{}
	}
	if last := len(ids) - 1; ids[last] == groupID(ids[:last]) {
		p.link.group = ids[last]
	}
	return true
}

// formGroup reports whether some links are all that their carrier has, and all know of
// groups. The caller holds m.mu.
func (m *Manager) formGroup(links []*link) bool {
	if len(links) < 2 || slices.ContainsFunc(links, func(l *link) bool { return !l.knowsGroups }) {
		return false
	}
	all := 0
	for _, l := range m.ready {
		if l.carrier == links[0].carrier {
			all++
		}
	}
	return all == len(links)
}
