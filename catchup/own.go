package catchup

import (
	"time"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// recentEntries is how many of our last entries an ack can be checked against.
// An older mark confirms nothing that a round could still be waiting for.
const recentEntries = 8192

// own is this runtime's journal, as others see it.
type own struct {
	position proto.Position
	// stamp is that of the last stored event.
	stamp proto.Stamp
	// base is where the last whole checkpoint begins.
	base uint64
	// recent ends at the head.
	recent  []recentEntry
	hearsay Hearsay
}

type recentEntry struct {
	hash     proto.Hash
	stamp    proto.Stamp
	storedAt time.Duration
}

// Hearsay is what other runtimes report about this one, where it has to act.
type Hearsay struct {
	// Diverged is a copy of our journal that ours does not contain.
	Diverged *proto.Position
	// Predecessor is a departed runtime that had our name before.
	Predecessor *proto.Position
	// Namesake is a live runtime with our name and another key.
	Namesake *proto.Position
	// Forgotten says that we are forgotten until we write.
	Forgotten bool
}

// Hearsay returns what has been heard since the last call. Beats repeat it for
// as long as it is true.
func (t *Tracker) Hearsay() Hearsay {
	h := t.own.hearsay
	t.own.hearsay = Hearsay{}
	return h
}

// Remember takes an entry of our own journal at start-up, in order.
func (t *Tracker) Remember(e *proto.Sealed) {
	o := &t.own
	if !e.Follows(o.position.Mark) {
		o.recent = nil
	}
	o.stamp = stampAfter(e, o.stamp)
	o.recent = append(o.recent[max(0, len(o.recent)-recentEntries+1):], recentEntry{e.Hash, o.stamp, t.now.Mono})
	o.position.Mark, o.base = e.Mark(), e.Base
}

// stampAfter returns the stamp of a journal's last event once it has an entry, given that before.
func stampAfter(e *proto.Sealed, before proto.Stamp) proto.Stamp {
	if n := len(e.Events); n > 0 {
		return e.Events[n-1].Stamp
	}
	if e.BeginsCheckpoint() {
		return max(before, e.Part.Header.Stamp)
	}
	return before
}

// Committed takes entries of our own journal once they are stored, with the
// header of the state that they lead to. If that says that the runtime left,
// spent says whether a newcomer can do without its journal.
func (t *Tracker) Committed(entries []*proto.Sealed, header proto.Header, spent bool) {
	for _, e := range entries {
		t.Remember(e)
	}
	p := &t.own.position
	describe(p, header)
	if header.Left || p.Departure != nil {
		p.Departure, t.departed.stale = nil, true
		if header.Left {
			p.Departure = &proto.Departure{Mark: p.Mark, Spent: spent}
		}
		t.beatSoon()
	}
	if entries[0].Seq == 1 {
		t.beatSoon()
	}
	if t.gather(entries); !t.gathered.mayWait {
		t.pushGathered()
	}
	if last := entries[len(entries)-1]; last.Part != nil && last.Part.Last {
		t.serveCheckpoint()
	}
	for _, m := range t.active {
		t.releaseAcks(m)
	}
}

// entry returns what is remembered of our entry at mark's epoch and sequence.
func (o *own) entry(mark proto.Mark) (recentEntry, bool) {
	head := o.position.Mark
	if mark.Epoch != head.Epoch || mark.Seq > head.Seq || head.Seq-mark.Seq >= uint64(len(o.recent)) {
		return recentEntry{}, false
	}
	return o.recent[uint64(len(o.recent))-1-(head.Seq-mark.Seq)], true
}

// contradicts reports whether our journal is known to have another entry in
// mark's place.
func (o *own) contradicts(mark proto.Mark) bool {
	entry, remembered := o.entry(mark)
	return remembered && entry.hash != mark.Hash
}

// compareTwin checks the marks of a process that has our name and key, as a copy of
// our directory does.
func (o *own) compareTwin(marks []*proto.Position) {
	if p := roster.PositionOf(marks, o.position.Runtime); p != nil {
		o.compare(p)
	}
}

// compare checks someone's position of a journal with our name.
func (o *own) compare(p *proto.Position) {
	head, theirs := o.position.Mark, *p
	if d := p.Departure; d != nil && d.Mark.After(p.Mark) {
		theirs.Mark = d.Mark
	}
	if p.Key != o.position.Key && p.Key != (proto.Key{}) {
		switch {
		case o.position.Heir && head.Epoch > theirs.Mark.Epoch:
		case p.Departure != nil:
			o.hearsay.Predecessor = &theirs
		default:
			o.hearsay.Namesake = &theirs
		}
		return
	}
	differs := o.contradicts(p.Mark) || p.Departure != nil && o.contradicts(p.Departure.Mark) || p.Forked && p.Mark.Epoch == head.Epoch
	switch {
	case differs || theirs.Mark.After(head):
		if worst := o.hearsay.Diverged; p.Key == o.position.Key && (worst == nil || theirs.Mark.After(worst.Mark)) {
			o.hearsay.Diverged = &theirs
		}
	case p.Departure != nil && p.Departure.Forgotten && p.Departure.Mark == head:
		o.hearsay.Forgotten = true
	}
}
