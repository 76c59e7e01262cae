package catchup

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/meshd/meshd/proto"
)

// route is a link over which a member's beats arrive.
type route struct {
	link  *link
	count uint64
	hops  int
	// beyond is the round trip from the link's peer to the member, or zero if the relays do not say.
	beyond time.Duration
}

// needsRelay reports whether the peer on l may lack m's latest beat.
func (t *Tracker) needsRelay(m *Member, l *link) bool {
	latest := m.lastBeats.latest
	return latest != nil && l.peer != m.name && (l.readsShort || latest.table != nil) && t.relaysBetween(m, l) &&
		!slices.ContainsFunc(m.routes, func(r route) bool { return r.link == l && r.count == latest.Count })
}

// linksBeyond leaves out the links whose peers are in a large circle. The circle may be nil.
func (t *Tracker) linksBeyond(c *circle) links {
	switch {
	case c == nil || len(c.names) <= namesPerMark:
		return t.links
	case c.asOf != t.linkChanges:
		c.beyond, c.asOf = slices.DeleteFunc(slices.Clone(t.links), func(l *link) bool { return c.has(l.peer) }), t.linkChanges
	}
	return c.beyond
}

// relaysBetween reports whether it falls to us to pass m's beats on over l.
//
// Two runtimes on a hub are about to link. If they do not, only the first by name
// of those who reach both steps in: a slow hub would not survive help from all.
func (t *Tracker) relaysBetween(m *Member, l *link) bool {
	if m.lastBeats.circle().has(l.peer) {
		return false
	}
	onHub := slices.IndexFunc(m.routes, func(r route) bool { return r.link.kind == proto.LinkHub && r.link.peer == m.name })
	if l.kind != proto.LinkHub || onHub < 0 {
		return true
	}
	// Every join changes the circles, and a relay must not stop while the new ones wait.
	// Nor may it begin because of circles from the time when the two were meeting.
	reached, peer := m.lastBeats.lastCircle, t.members[l.peer]
	if reached == nil || reached.has(l.peer) || peer == nil || peer.lastBeats.lastCircle == nil {
		return false
	}
	met := max(l.upAt, m.routes[onHub].link.upAt) + meetFor + t.peers.Stretch(proto.AwayAfter) - proto.AwayAfter
	return min(m.lastBeats.circleAt, peer.lastBeats.circleAt) >= met && !slices.ContainsFunc(reached.names, func(other string) bool {
		return other < t.Name && other != m.name && peer.lastBeats.lastCircle.has(other)
	})
}

func (m *Member) noteRoute(l *link, b *proto.Beat) {
	if b.To != "" {
		return
	}
	at := slices.IndexFunc(m.routes, func(r route) bool { return r.link == l })
	switch latest := (route{l, b.Count, b.Hops, min(time.Duration(b.Trip)*time.Millisecond, proto.RoundTimeout)}); {
	case at < 0:
		m.routes = append(m.routes, latest)
	case b.Count > m.routes[at].count:
		m.routes[at] = latest
	}
}

// route returns the link that leads to m in the fewest hops, or nil. Among
// equals it keeps to the one that m's journal is followed over.
func (t *Tracker) route(m *Member) *link {
	if l := t.direct[m.name]; l != nil {
		return l
	}
	var best route
	for _, r := range m.routes {
		if r.count >= m.lastBeats.previous && (best.link == nil || r.hops < best.hops || r.hops == best.hops && r.link == m.intake.source) {
			best = r
		}
	}
	return best.link
}

// toward returns the link on which to send m an ack, or nil.
func (t *Tracker) toward(m *Member) *link { return cmp.Or(t.route(m), m.intake.source) }

func (t *Tracker) forwardAck(from *link, b *proto.Beat) {
	m := t.members[b.To]
	if m == nil || b.Hops >= maxHops {
		return
	}
	if l := t.toward(m); l != nil && l != from {
		onward := *b
		onward.Hops++
		l.outbox.Beats = append(l.outbox.Beats, &onward)
		if len(l.outbox.Beats)*len(b.Report) > maxBundleBytes {
			t.out.sendBundle(l.outbox.Beats, l.id)
			l.outbox.Beats = nil
		}
	}
}

// relay passes on the beats that were held back. Links that lack the same ones
// share a frame, which is encoded once and which a hub can fan out.
func (t *Tracker) relay() {
	type group struct {
		beats []*proto.Beat
		links []proto.LinkID
	}
	var groups []*group
	byContent := map[string]*group{}
	for _, l := range t.links {
		var bundle []*statement
		content := strconv.AppendBool(nil, l.readsShort)
		for i, m := range t.beats.relays {
			if t.needsRelay(m, l) {
				bundle, content = append(bundle, m.lastBeats.latest), binary.AppendUvarint(content, uint64(i))
			}
		}
		g := byContent[string(content)]
		if g == nil {
			g = new(group)
			for _, said := range bundle {
				g.beats = append(g.beats, said.form(l.readsShort))
			}
			byContent[string(content)], groups = g, append(groups, g)
		}
		g.links = append(g.links, l.id)
	}
	for _, g := range groups {
		t.out.sendBundle(g.beats, g.links...)
	}
	t.beats.relays = nil
}
