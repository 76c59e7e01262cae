package catchup

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

const (
	// bundleFor is how long a relay holds routine beats back, so that it sends
	// a few frames a second on a link instead of one for each member.
	bundleFor = 200 * time.Millisecond
	// urgentGap keeps a burst of link changes from becoming a burst of beats. Each
	// of n members reads n marks in a beat, so beyond smallMesh it grows with n².
	urgentGap = 20 * time.Millisecond
	smallMesh = 8
	// meetFor is how long two runtimes on a hub are given to link, before another
	// relays between them.
	meetFor = 10 * time.Second
	// maxHops ends an ack that stale routes send in a circle.
	maxHops = 64
	// maxBundleBytes leaves a bundle well within a frame.
	maxBundleBytes = proto.MaxFrameBytes / 4
	// maxAddresses and maxVersionBytes bound what a member may say of itself.
	maxAddresses    = 16
	maxVersionBytes = 64
)

// beats is the state of our own beats and of those that we pass on.
type beats struct {
	count uint64
	// stamp is the highest that was issued or seen here, or that a beat carried.
	stamp proto.Stamp
	// last and due are when our last beat to everyone went, and the next goes.
	last, due time.Duration
	urgent    bool
	// relays holds the members whose latest beat is still to be passed on, at relayAt.
	relays  []*Member
	relayAt time.Duration
}

func (b *beats) next() time.Duration {
	if len(b.relays) > 0 {
		return min(b.due, b.relayAt)
	}
	return b.due
}

// lastBeats is what the latest beats of one member were.
type lastBeats struct {
	// count is the highest count of any of its beats, acks included.
	count uint64
	// latest is its last beat to everyone, which must be passed on even if an ack has
	// overtaken it, and previous is the count of the one before.
	latest   *proto.Beat
	previous uint64
	// neighbours are the runtimes that got latest straight from it.
	neighbours []string
}

// route is a link over which a member's beats arrive.
type route struct {
	link  *link
	count uint64
	hops  int
}

// Observe raises the stamp that our beats carry to at least stamp, and returns it.
// A newcomer does not fetch the journal of a runtime that left, so only this stamp
// keeps the newcomer's fences above that runtime's.
func (t *Tracker) Observe(stamp proto.Stamp) proto.Stamp {
	t.beats.stamp = max(t.beats.stamp, stamp)
	return t.beats.stamp
}

// beatSoon tells everyone of a change without waiting for the next routine beat.
func (t *Tracker) beatSoon() {
	n := time.Duration(max(len(t.active), smallMesh))
	t.beats.urgent, t.beats.due = true, min(t.beats.due, t.beats.last+urgentGap*n*n/(smallMesh*smallMesh))
}

// introduce gives a new neighbour the latest beats, so that it has routes at once.
// The neighbour's own last beat is among them: if it has lost its counter, it can
// count on from that.
func (t *Tracker) introduce(l *link) {
	var bundle []*proto.Beat
	for _, m := range t.active {
		relayed := m.r.Heard() && t.relaysBetween(m, l)
		if m.lastBeats.latest != nil && (m.name == l.peer || relayed) {
			beat := *m.lastBeats.latest
			beat.Urgent = true
			bundle = append(bundle, &beat)
		}
	}
	t.out.sendBundle(bundle, l.id)
	t.beatSoon()
}

func (t *Tracker) takeBeat(from *link, b *proto.Beat) {
	switch {
	case b.Runtime == t.Name:
		t.takeOwnBeat(b)
		return
	case b.To != "" && b.To != t.Name:
		t.forwardAck(from, b)
		return
	}
	if m := t.members[b.Runtime]; m != nil && m.r.Key == b.Key && !m.lastBeats.isNews(b) {
		m.noteRoute(from, b)
		t.correctCount(m, from, b)
		return
	}
	report, err := proto.DecodeReport(b.Report)
	if err != nil {
		return
	}
	neighbour := from
	if from.peer != b.Runtime {
		neighbour = nil
	}
	if neighbour != nil && b.To == "" {
		t.compareDeparted(from, report.Departed)
	}
	m := t.identify(b.Runtime, b.Key, report.Marks)
	if m == nil {
		return
	}
	urgent := b.Urgent || !m.r.Heard()
	if b.Count > m.lastBeats.count {
		m.lastBeats.count = b.Count
		t.hear(m, report.Clock, report.Marks)
		t.Observe(report.Stamp)
		m.r.Joining = report.Joining
		t.takeMarks(m, neighbour, report.Marks)
		t.takeVote(m, report)
	} else {
		t.offerHead(from, m, report)
	}
	if b.To == "" {
		t.takeBroadcast(m, b, report, urgent)
		m.noteRoute(from, b)
	}
}

// takeOwnBeat takes a beat with our name: one of an earlier run, or of a copy of
// our data directory.
func (t *Tracker) takeOwnBeat(b *proto.Beat) {
	if b.Key != t.own.position.Key {
		return
	}
	if b.Count >= t.beats.count {
		// Others ignore a count that they have seen, so ours must pass this one.
		t.beats.count = b.Count + 1
		t.beatSoon()
	}
	if report, err := proto.DecodeReport(b.Report); err == nil {
		t.own.compareTwin(report.Marks)
	}
}

// correctCount answers an old beat with the latest, if its runtime may have lost
// its counter or share it with a copy. It would otherwise never be heard again.
func (t *Tracker) correctCount(m *Member, from *link, b *proto.Beat) {
	latest := m.lastBeats.latest
	if b.To == "" && (from.peer == m.name || !m.r.Heard()) && !bytes.Equal(b.Report, latest.Report) {
		t.out.sendBundle([]*proto.Beat{latest}, from.id)
		if report, err := proto.DecodeReport(b.Report); err == nil {
			t.offerHead(from, m, report)
		}
	}
}

// offerHead takes a neighbour's own head from a beat that a later one has overtaken.
// The later one may have come from a copy of its directory, and the neighbour's
// journal would then never be fetched.
func (t *Tracker) offerHead(from *link, m *Member, report *proto.Report) {
	if head := roster.PositionOf(report.Marks, m.name); head != nil && from.peer == m.name && head.Mark.After(from.has[m.name]) {
		t.offer(from, m, head)
	}
}

func (p *lastBeats) isNews(b *proto.Beat) bool {
	if b.To != "" {
		return b.Count > p.count
	}
	return p.latest == nil || b.Count > p.latest.Count
}

// takeBroadcast keeps a beat to everyone, and queues it to be passed on.
func (t *Tracker) takeBroadcast(m *Member, b *proto.Beat, report *proto.Report, urgent bool) {
	if m.lastBeats.latest != nil {
		m.lastBeats.previous = m.lastBeats.latest.Count
	}
	m.r.Announced = roster.Announced{Latest: roster.PositionOf(report.Marks, m.name).Mark, Due: m.r.Announced.Latest}
	m.r.Version, m.r.Features = report.Version[:min(len(report.Version), maxVersionBytes)], report.Features
	onward := *b
	onward.Hops, onward.Urgent = b.Hops+1, urgent
	m.lastBeats.latest, m.lastBeats.neighbours = &onward, report.Neighbours
	if addresses := report.Addresses[:min(len(report.Addresses), maxAddresses)]; !slices.Equal(m.r.Addresses, addresses) {
		m.r.Addresses, t.rosterDirty = addresses, true
	}
	if !slices.ContainsFunc(t.links, func(l *link) bool { return t.needsRelay(m, l) }) {
		return
	}
	q := &t.beats
	if len(q.relays) == 0 {
		q.relayAt = t.now.Mono + bundleFor
	}
	if urgent {
		q.relayAt, t.chooseAt = t.now.Mono, t.now.Mono
	}
	if !slices.Contains(q.relays, m) {
		q.relays = append(q.relays, m)
	}
}

// needsRelay reports whether the peer on l may lack m's latest beat.
func (t *Tracker) needsRelay(m *Member, l *link) bool {
	latest := m.lastBeats.latest
	return latest != nil && l.peer != m.name && t.relaysBetween(m, l) &&
		!slices.ContainsFunc(m.routes, func(r route) bool { return r.link == l && r.count == latest.Count })
}

// relaysBetween reports whether it falls to us to pass m's beats on over l.
//
// Two runtimes on a hub are about to link. If they do not, only the first by name
// of those who reach both steps in: a slow hub would not survive help from all.
func (t *Tracker) relaysBetween(m *Member, l *link) bool {
	if slices.Contains(m.lastBeats.neighbours, l.peer) {
		return false
	}
	onHub := slices.IndexFunc(m.routes, func(r route) bool { return r.link.kind == proto.LinkHub && r.link.peer == m.name })
	if l.kind != proto.LinkHub || onHub < 0 {
		return true
	}
	peer := t.members[l.peer]
	if peer == nil || t.now.Mono < max(l.upAt, m.routes[onHub].link.upAt)+meetFor {
		return false
	}
	return !slices.ContainsFunc(m.lastBeats.neighbours, func(other string) bool {
		return other < t.Name && slices.Contains(peer.lastBeats.neighbours, other)
	})
}

func (m *Member) noteRoute(l *link, b *proto.Beat) {
	if b.To != "" {
		return
	}
	at := slices.IndexFunc(m.routes, func(r route) bool { return r.link == l })
	switch {
	case at < 0:
		m.routes = append(m.routes, route{l, b.Count, b.Hops})
	case b.Count > m.routes[at].count:
		m.routes[at] = route{l, b.Count, b.Hops}
	}
}

// route returns the link that leads to m in the fewest hops, or nil. Among
// equals it keeps to the one that m's journal is followed over.
func (ls links) route(m *Member) *link {
	// Of two links to one runtime the newer is taken: the older may be to a
	// process that has gone.
	for _, l := range slices.Backward(ls) {
		if l.peer == m.name {
			return l
		}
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
func (ls links) toward(m *Member) *link { return cmp.Or(ls.route(m), m.intake.source) }

func (t *Tracker) forwardAck(from *link, b *proto.Beat) {
	m := t.members[b.To]
	if m == nil || b.Hops >= maxHops {
		return
	}
	if l := t.links.toward(m); l != nil && l != from {
		onward := *b
		onward.Hops++
		l.outbox.Beats = append(l.outbox.Beats, &onward)
		if len(l.outbox.Beats)*len(b.Report) > maxBundleBytes {
			t.out.sendBundle(l.outbox.Beats, l.id)
			l.outbox.Beats = nil
		}
	}
}

func (t *Tracker) sendBeats() {
	q := &t.beats
	if t.now.Mono >= q.due {
		t.beatToEveryone()
	}
	var ack *proto.Beat
	for _, m := range t.active {
		if !m.ackDue {
			continue
		}
		m.ackDue = false
		if l := t.links.toward(m); l != nil && m.r.Heard() {
			if ack == nil {
				ack = t.newBeat(&proto.Report{})
			}
			directed := *ack
			directed.To = m.name
			t.out.sendBundle([]*proto.Beat{&directed}, l.id)
		}
	}
	if len(q.relays) > 0 && t.now.Mono >= q.relayAt {
		t.relay()
	}
}

func (t *Tracker) beatToEveryone() {
	q := &t.beats
	urgent := q.urgent
	// Beating on the wall clock's second brings all beats in together, so that a
	// runtime wakes once for them and a relay passes them on in one bundle.
	untilSecond := proto.BeatInterval - time.Duration(max(0, t.now.Wall)%1e6)*time.Microsecond
	if untilSecond < urgentGap {
		untilSecond += proto.BeatInterval
	}
	q.last, q.due, q.urgent = t.now.Mono, t.now.Mono+untilSecond, false
	if len(t.links) == 0 {
		return
	}
	report := &proto.Report{Departed: t.departedSum(), Addresses: t.Addresses, Version: t.Version, Features: proto.KnownFeatures}
	var ids []proto.LinkID
	for _, l := range t.links {
		ids, report.Neighbours = append(ids, l.id), append(report.Neighbours, l.peer)
	}
	beat := t.newBeat(report)
	beat.Urgent = urgent
	t.out.sendBundle([]*proto.Beat{beat}, ids...)
}

func (t *Tracker) newBeat(report *proto.Report) *proto.Beat {
	t.beats.count++
	report.Marks, report.Clock, report.Stamp = t.positions(), t.now.Wall, t.beats.stamp
	report.Joining, report.Voter, report.Voters = t.peers.Joining, t.voting.eligible, t.voting.set
	return &proto.Beat{Runtime: t.Name, Key: t.own.position.Key, Count: t.beats.count, Report: proto.Marshal(report)}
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
		var bundle []*proto.Beat
		var content []byte
		for i, m := range t.beats.relays {
			if t.needsRelay(m, l) {
				bundle, content = append(bundle, m.lastBeats.latest), binary.AppendUvarint(content, uint64(i))
			}
		}
		g := byContent[string(content)]
		if g == nil {
			g = &group{beats: bundle}
			byContent[string(content)], groups = g, append(groups, g)
		}
		g.links = append(g.links, l.id)
	}
	for _, g := range groups {
		t.out.sendBundle(g.beats, g.links...)
	}
	t.beats.relays = nil
}

// sendBundle sends beats in as few frames as hold them.
func (o *Output) sendBundle(bundle []*proto.Beat, to ...proto.LinkID) {
	for len(bundle) > 0 {
		n, size := 0, 0
		for ; n < len(bundle) && size < maxBundleBytes; n++ {
			size += len(bundle[n].Report)
		}
		o.send(&proto.Frame{Beats: bundle[:n:n]}, to...)
		bundle = bundle[n:]
	}
}
