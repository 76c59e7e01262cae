package link

import (
	"crypto/subtle"
	"slices"
	"time"
)

// A frame on a hub names the links that it is for, so a beat would carry an id for every
// member to every member. Instead, the set of all of a runtime's links there has one id,
// which a new link joins and which changes when a link ends. A list teaches it to those
// in the list, if it ends in that id and the XOR of all before.

// teachAgainAfter, in units of Timing.Silence, is how often all links are listed, for a
// peer that missed the list and whose link other frames have kept alive.
const teachAgainAfter = 15

// group is the set of all links of a carrier. Its zero value has yet to be formed.
type group struct {
	id requestID
	// since is when each link was first sent the id, and taughtAt when all were last listed.
	since    map[requestID]time.Time
	taughtAt time.Time
}

// address returns the ids for a frame to all links. A link is listed for as long as it
// may be silent, so a peer that misses the list throughout links again.
func (g *group) address(links []requestID, now time.Time, silence time.Duration) (ids []requestID) {
	if g.since == nil {
		g.id, g.since = newRequestID(), map[requestID]time.Time{}
	}
	again := now.Sub(g.taughtAt) >= teachAgainAfter*silence
	if again {
		g.taughtAt = now
	}
	for _, link := range links {
		if g.since[link].IsZero() {
			g.since[link] = now
		}
		if again || now.Sub(g.since[link]) <= silence {
			ids = append(ids, link)
		}
	}
	if ids = append(ids, g.id); len(ids) > 1 {
		ids = append(ids, xorOf(ids))
	}
	return ids
}

func xorOf(ids []requestID) (sum requestID) {
	for _, id := range ids {
		subtle.XORBytes(sum[:], sum[:], id[:])
	}
	return sum
}

// named reports whether a message's ids are for p's link, and learns its group from them.
func (p *peer) named(ids []requestID) bool {
	if p.link == nil {
		return false
	}
	if !slices.Contains(ids, p.link.request) {
		return p.link.group != requestID{} && slices.Contains(ids, p.link.group)
	}
	if len(ids) > 2 && xorOf(ids) == (requestID{}) {
		p.link.group = ids[len(ids)-2]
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
