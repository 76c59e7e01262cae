package catchup

import (
	"bytes"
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
	// latest is our last beat to everyone.
	latest    *statement
	shortener shortener
	hashes    markHashes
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
	latest   *statement
	previous uint64
	// neighbours are the runtimes that got latest straight from it, in order of name.
	neighbours []string
}

func (p *lastBeats) reaches(runtime string) bool {
	_, found := slices.BinarySearch(p.neighbours, runtime)
	return found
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
			beat := m.lastBeats.latest.whole()
			beat.Urgent = true
			bundle = append(bundle, beat)
		}
	}
	t.out.sendBundle(bundle, l.id)
	t.beatSoon()
}

// repeatWhole sends a neighbour the latest beats of the runtimes whose short ones it could not read.
func (t *Tracker) repeatWhole(l *link, runtimes []string) {
	var bundle []*proto.Beat
	for _, name := range slices.Compact(slices.Sorted(slices.Values(runtimes))) {
		var latest *statement
		if name == t.Name {
			latest = t.beats.latest
		} else if m := t.members[name]; m != nil {
			latest = m.lastBeats.latest
		}
		if latest != nil {
			beat := latest.whole()
			beat.Urgent = true
			bundle = append(bundle, beat)
		}
	}
	t.out.sendBundle(bundle, l.id)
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
	var before *statement
	if m := t.members[b.Runtime]; m != nil && m.r.Key == b.Key {
		if !m.lastBeats.isNews(b) {
			m.noteRoute(from, b)
			t.correctCount(m, from, b)
			return
		}
		before = m.lastBeats.latest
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
	said := before.complete(b, report, t.hashes())
	if said == nil {
		t.takeUnread(from, b, report)
		return
	}
	report = said.report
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
		t.takeBroadcast(m, said, urgent)
		m.noteRoute(from, b)
	}
}

// takeUnread takes a short beat that cannot be completed. It acks nothing, but shows that
// its runtime is alive and how far its journal goes, which holds our grants back as any
// beat would. Only one to everyone is asked for whole: the next will say all that an ack did.
func (t *Tracker) takeUnread(from *link, b *proto.Beat, report *proto.Report) {
	if b.To == "" {
		from.outbox.Unread = append(from.outbox.Unread, b.Runtime)
	}
	m := t.identify(b.Runtime, b.Key, report.Carried())
	if m == nil || b.Count <= m.lastBeats.count {
		return
	}
	t.hear(m, report.Clock, report.Carried())
	t.Observe(report.Stamp)
	m.r.Joining = report.Joining
	if b.To == "" {
		m.announce(report)
		m.noteRoute(from, b)
	}
}

// announce takes what a beat to everyone says of its own runtime.
func (m *Member) announce(report *proto.Report) {
	m.r.Announced = roster.Announced{Latest: roster.PositionOf(report.Carried(), m.name).Mark, Due: m.r.Announced.Latest}
	m.r.Version, m.r.Features = report.Version[:min(len(report.Version), maxVersionBytes)], report.Features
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
		t.own.compareTwin(report.Carried())
	}
}

// correctCount answers an old beat with the latest, if its runtime may have lost
// its counter or share it with a copy. It would otherwise never be heard again.
func (t *Tracker) correctCount(m *Member, from *link, b *proto.Beat) {
	latest := m.lastBeats.latest
	if b.To != "" || from.peer != m.name && m.r.Heard() || bytes.Equal(b.Report, latest.Report) {
		return
	}
	if report, err := proto.DecodeReport(b.Report); err == nil && !latest.repeatedBy(b, report, t.hashes()) {
		t.out.sendBundle([]*proto.Beat{latest.whole()}, from.id)
		t.offerHead(from, m, report)
	}
}

// offerHead takes a neighbour's own head from a beat that a later one has overtaken.
// The later one may have come from a copy of its directory, and the neighbour's
// journal would then never be fetched.
func (t *Tracker) offerHead(from *link, m *Member, report *proto.Report) {
	if head := roster.PositionOf(report.Carried(), m.name); head != nil && from.peer == m.name && head.Mark.After(from.has[m.name]) {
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
func (t *Tracker) takeBroadcast(m *Member, said *statement, urgent bool) {
	if m.lastBeats.latest != nil {
		m.lastBeats.previous = m.lastBeats.latest.Count
	}
	report, onward := said.report, *said.Beat
	m.announce(report)
	onward.Hops, onward.Urgent = onward.Hops+1, urgent
	said.Beat, m.lastBeats.latest, m.lastBeats.neighbours = &onward, said, report.Neighbours
	if !slices.IsSorted(report.Neighbours) {
		m.lastBeats.neighbours = slices.Sorted(slices.Values(report.Neighbours))
	}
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

func (t *Tracker) sendBeats() {
	q := &t.beats
	if t.now.Mono >= q.due {
		t.beatToEveryone()
	}
	var ack *statement
	for _, m := range t.active {
		if !m.ackDue {
			continue
		}
		m.ackDue = false
		if l := t.links.toward(m); l != nil && m.r.Heard() {
			if ack == nil {
				ack = t.newBeat(&proto.Report{})
			}
			directed := *ack.form(l.hasWhole && m.r.Features.Has(proto.FeatureShortBeats))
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
	var short, whole []proto.LinkID
	for _, l := range t.links {
		report.Neighbours = append(report.Neighbours, l.peer)
		if l.readsShort && l.hasWhole {
			short = append(short, l.id)
		} else {
			whole, l.hasWhole = append(whole, l.id), true
		}
	}
	slices.Sort(report.Neighbours)
	q.latest = t.newBeat(report)
	q.latest.Urgent = urgent
	t.out.sendBundle([]*proto.Beat{q.latest.Beat}, short...)
	if len(whole) > 0 {
		t.out.sendBundle([]*proto.Beat{q.latest.whole()}, whole...)
	}
}

func (t *Tracker) newBeat(report *proto.Report) *statement {
	t.beats.count++
	report.Marks, report.Clock, report.Stamp = t.positions(), t.now.Wall, t.beats.stamp
	report.Joining, report.Voter, report.Voters = t.peers.Joining, t.voting.eligible, t.voting.set
	said := &statement{Beat: &proto.Beat{Runtime: t.Name, Key: t.own.position.Key, Count: t.beats.count}, report: report}
	if short := t.beats.shortener.shorten(report, t.now.Mono); short != nil {
		said.Report = proto.Marshal(short)
	} else {
		said.Beat = said.whole()
	}
	return said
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
