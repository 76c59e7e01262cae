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
	// relays between them. Where beats are skipped they get three more seconds for each.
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
	// skips is how many seconds lie between the two without a beat.
	skips int
	// latest is our last beat to everyone.
	latest *statement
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
	// table is the last that was taken, from any beat or a greeting.
	table *table
	// lastCircle is the last that a beat showed, and circleAt when.
	lastCircle *circle
	circleAt   time.Duration
}

// circle returns whom its latest beat to everyone reached, or nil if that is not known.
func (p *lastBeats) circle() *circle {
	if p.latest == nil {
		return nil
	}
	return p.latest.circle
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
			bundle = appendUrgent(bundle, m.lastBeats.latest.form(l.readsShort))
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
			bundle = appendUrgent(bundle, latest.whole())
		}
	}
	t.out.sendBundle(bundle, l.id)
}

// appendUrgent adds a beat, if there is one, and asks relays not to hold it back.
func appendUrgent(bundle []*proto.Beat, beat *proto.Beat) []*proto.Beat {
	if beat == nil {
		return bundle
	}
	urgent := *beat
	urgent.Urgent = true
	return append(bundle, &urgent)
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
	var earlier lastBeats
	if m := t.members[b.Runtime]; m != nil && m.r.Key == b.Key {
		if !m.lastBeats.isNews(b) {
			m.noteRoute(from, b)
			t.correctCount(m, from, b)
			return
		}
		earlier = m.lastBeats
	}
	said := t.read(b, earlier)
	if said == nil {
		return
	}
	toEveryone := b.To == ""
	if toEveryone && from.peer == b.Runtime {
		t.compareDeparted(from, said.report.Departed)
	}
	if toEveryone && said.lost {
		from.outbox.Unread = append(from.outbox.Unread, b.Runtime)
	}
	m := t.identify(b.Runtime, b.Key, said.head)
	if m == nil {
		return
	}
	urgent, newest := b.Urgent || !m.r.Heard(), b.Count > m.lastBeats.count
	if newest {
		t.hear(m, said.report.Clock, said.report.Skips, said.head)
		t.Observe(said.report.Stamp)
		m.r.Joining, m.awaitsAck = said.report.Joining, said.report.Awaits
		m.r.HearVoter(voteIn(said))
	}
	// A beat without its marks acks nothing. It still shows that its runtime is alive and how
	// far its journal goes, which holds our grants back as any beat would.
	if newest && said.table != nil {
		m.lastBeats.count = b.Count
		t.takeMarks(m, from, said.table)
		t.takeVote(m, said)
	} else {
		t.offerHead(from, m, said.head)
	}
	if t.askForWholeAck(m, said); !toEveryone {
		return
	}
	m.announce(said)
	if !said.lost {
		t.takeBroadcast(m, from, said, urgent)
	}
	m.noteRoute(from, b)
}

// announce takes what a beat to everyone says of its own runtime.
func (m *Member) announce(said *statement) {
	report := said.report
	m.r.Announced = roster.Announced{Latest: said.head.Mark, Due: m.r.Announced.Latest}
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
	if report, err := proto.DecodeReport(b.Report); err == nil && !latest.repeatedBy(b, report) {
		if beat := latest.form(from.readsShort); beat != nil {
			t.out.sendBundle([]*proto.Beat{beat}, from.id)
		}
		t.offerHead(from, m, headOf(report, m.name))
	}
}

// offerHead takes a neighbour's own head from a beat whose other marks are not taken. If a
// later beat has overtaken it, that may have come from a copy of its directory, and the
// neighbour's journal would then never be fetched.
func (t *Tracker) offerHead(from *link, m *Member, head *proto.Position) {
	if head != nil && from.peer == m.name && head.Mark.After(from.has[m.name]) {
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
func (t *Tracker) takeBroadcast(m *Member, from *link, said *statement, urgent bool) {
	if m.lastBeats.latest != nil {
		m.lastBeats.previous = m.lastBeats.latest.Count
	}
	report, onward := said.report, *said.Beat
	onward.Hops, onward.Urgent = onward.Hops+1, urgent
	onward.Trip += int(from.window.baseTrip.Milliseconds())
	if said.Beat, m.lastBeats.latest = &onward, said; said.circle != nil {
		m.lastBeats.lastCircle, m.lastBeats.circleAt = said.circle, t.now.Mono
	}
	if addresses := report.Addresses[:min(len(report.Addresses), maxAddresses)]; !slices.Equal(m.r.Addresses, addresses) {
		m.r.Addresses, t.rosterDirty = addresses, true
	}
	if !slices.ContainsFunc(t.linksBeyond(said.circle), func(l *link) bool { return t.needsRelay(m, l) }) {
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
		if !m.ackDue || t.ackWaits(m) {
			continue
		}
		whole := m.wholeAck
		m.ackDue, m.wholeAck = false, wholeAck{}
		if l := t.toward(m); l != nil && m.r.Heard() {
			if ack == nil {
				ack = t.newBeat(&proto.Report{}, nil)
			}
			directed := *ack.form(m.r.Features.Has(proto.FeatureShortBeats) && !whole.owed)
			directed.To, directed.AskWhole = m.name, whole.wanted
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
	q.skips = t.skips()
	q.last, q.due, q.urgent = t.now.Mono, t.now.Mono+untilSecond+q.interval()-proto.BeatInterval, false
	if len(t.links) == 0 {
		// The budget is not saved up, or all members would spend theirs at once when a hub returns.
		t.shortener.marksAt, t.shortener.circleAt = t.now.Mono, t.now.Mono
		return
	}
	report := &proto.Report{Departed: t.departedSum(), Addresses: t.Addresses, Version: t.Version, Features: proto.KnownFeatures}
	var short, whole []proto.LinkID
	for _, l := range t.links {
		if l.readsShort {
			short = append(short, l.id)
		} else {
			whole = append(whole, l.id)
		}
	}
	q.latest = t.newBeat(report, t.ownCircle())
	q.latest.Urgent = urgent
	t.out.sendBundle([]*proto.Beat{q.latest.Beat}, short...)
	if len(whole) > 0 {
		t.out.sendBundle([]*proto.Beat{q.latest.whole()}, whole...)
	}
}

// newBeat returns our next beat. Only one to everyone has a circle.
func (t *Tracker) newBeat(report *proto.Report, reaches *circle) *statement {
	t.beats.count++
	report.Clock, report.Stamp, report.Skips = t.now.Wall, t.beats.stamp, t.beats.skips
	report.Joining, report.Awaits, report.Voter, report.Voters = t.peers.Joining, t.awaitsAcks, t.voting.eligible, t.voting.set
	said := &statement{Beat: &proto.Beat{Runtime: t.Name, Key: t.own.position.Key, Count: t.beats.count}, report: report, table: t.ownTable(), circle: reaches}
	said.head = said.table.marks.Of(t.Name)
	said.Report = proto.Marshal(t.shorten(said))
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
