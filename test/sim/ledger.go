package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// ledger is the truth about a run, kept from what reaches the disks and the sessions.
type ledger struct {
	records map[proto.Hash]*record
	// leases holds every claim that was ever stored, and granted those that were
	// held, in order.
	leases  map[claimKey]*lease
	granted []*lease
	// promises are the answers that [promise2] still speaks of.
	promises []*promise
	// received holds the messages that a session was given or acknowledged.
	received map[string]bool
	// sent holds the entry that first had each message.
	sent map[string]*record
	// returned holds the messages that a stored notice has handed back.
	returned map[string]bool
	// lossy holds the runtimes that lost stored entries or were copied, of which
	// [promise6] does not speak.
	lossy map[string]bool
	// departures holds the last mark at which each runtime left or was forgotten.
	departures map[string]proto.Mark
	// digests holds the digest that was shown for each set of marks.
	digests map[proto.Hash]string
	// forgotten holds the runtimes that were ever forgotten.
	forgotten map[string]bool
	// formerDisks holds, for each name, the disks that were lost, cut back or retired.
	formerDisks map[string][]*disk
	// beats holds the head that each beat to everyone named as its runtime's own.
	beats map[beatID]*record

	// dropOuts are the forgettings that nobody asked for, and asked the leases that were
	// granted to requests which require other members.
	dropOuts []dropOut
	asked    []*lease
	// takers holds the leases for which another was released.
	takers []*lease

	// locks holds the leases that were granted as locks, and seats all that were ever proposed.
	locks []*lease
	seats []*proto.Seat
	// proposals holds the latest set that each runtime proposed.
	proposals map[string]*proto.VoterSet
	// settled counts the changes of voters.
	settled int
	// voterRestored is set once a voter may have lost what it knew, and kept its seat.
	voterRestored bool
}

type beatID struct {
	runtime string
	count   uint64
}

func newLedger() ledger {
	return ledger{
		records: map[proto.Hash]*record{}, leases: map[claimKey]*lease{}, received: map[string]bool{},
		sent: map[string]*record{}, departures: map[string]proto.Mark{}, digests: map[proto.Hash]string{},
		returned: map[string]bool{}, lossy: map[string]bool{}, forgotten: map[string]bool{},
		formerDisks: map[string][]*disk{}, beats: map[beatID]*record{}, proposals: map[string]*proto.VoterSet{},
	}
}

// record is an entry that its writer stored.
type record struct {
	*proto.Sealed
	// before is what the writer had until then, also across epochs.
	before *record
	book   book
	// ended names the claims that were live before it and are no longer.
	ended []string
	// arrived says when each host first stored it, or a checkpoint that covers it.
	arrived map[*host]time.Duration
}

// book is what a journal says as of one entry. It is folded here, and not by
// package fold, so that a mistake there cannot vouch for itself.
type book struct {
	claims   map[string]claim
	messages map[string]message
	acks     map[string]bool
	left     bool
	voters   *proto.VoterSet
	// ephemeral and returning are as its last start says.
	ephemeral, returning bool
	// early is the last event, if that is an acquisition that stands for its grant.
	early *proto.Event
}

func (b book) holdsLock() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(b.claims)), func(c claim) bool { return c.locked != 0 || c.attempt })
}

type claim struct {
	terms *proto.Terms
	// at and ttl are its lease, and grantedAt and grantedTTL the one that was granted.
	at, grantedAt   proto.Micros
	ttl, grantedTTL time.Duration
	fence           proto.Stamp
	// locked is the end of the lease that most voters confirmed, if it is a lock.
	locked proto.Micros
	// attempt says that it asks for a lock.
	attempt bool
	// unseen are the members that were missing from its grant, and unanimous says that none was.
	unseen    []string
	unanimous bool
	// broken says that its renewals have been stopped.
	broken bool
}

type message struct {
	*proto.Letter
	stamp proto.Stamp
}

// head returns the last entry of a journal on a host's disk, or nil.
func (w *world) head(h *host, runtime string) *record {
	return w.ledger.records[h.disk.streams[runtime].mark().Hash]
}

// state returns what a journal says as of r, which may be nil.
func (r *record) state() book {
	if r == nil {
		return book{}
	}
	return r.book
}

// enter takes entries that have reached p's disk, where before was the last.
func (w *world) enter(p *process, before *record, entries []*proto.Sealed) {
	last := entries[len(entries)-1]
	if last.Runtime == p.name {
		w.enterOwn(p, before, entries)
	} else {
		w.note(p.host, "stores %s up to %v", last.Runtime, last.Mark())
	}
	r := w.ledger.records[last.Hash]
	if r == nil {
		w.fail(storedFirst, "%s has entry %v of %s, which its writer never stored", p.label, last.Mark(), last.Runtime)
	}
	for ; r != nil && r.arrived[p.host] == 0; r = r.before {
		r.arrived[p.host] = w.now
		for _, id := range r.ended {
			p.released[claimKey{r.Runtime, id}] = true
		}
	}
}

func (w *world) enterOwn(p *process, before *record, entries []*proto.Sealed) {
	var opening *book
	if entries[0].Seq == 1 {
		opening = bookOf(entries)
		w.count(newEpoch, before != nil)
		w.count(heir, entries[0].Part.Header.Heir)
	}
	for _, e := range entries {
		r := &record{Sealed: e, before: before, arrived: map[*host]time.Duration{}}
		if opening != nil {
			r.book = *opening
		} else {
			r.book = before.book.with(e.Events)
		}
		w.ledger.records[e.Hash] = r
		w.noteEntry(p.host, r)
		w.checkEntry(p, r)
		before = r
	}
}

// bookOf reads the parts of one checkpoint.
func bookOf(entries []*proto.Sealed) *book {
	b := &book{claims: map[string]claim{}, messages: map[string]message{}, acks: map[string]bool{}, left: entries[0].Part.Header.Left}
	header := entries[0].Part.Header
	b.voters, b.ephemeral, b.returning = header.Voters, header.Ephemeral, header.Returning
	for _, e := range entries {
		for _, c := range e.Part.Claims {
			held := claim{terms: c.Terms, at: c.At, ttl: c.TTL, fence: c.Fence, locked: c.Locked, attempt: c.Reserve != 0, broken: c.BrokenBy != ""}
			if c.Fence != 0 {
				held.grantedAt, held.grantedTTL, held.unanimous = c.At, min(c.TTL, c.Until.Sub(c.At)), len(c.UnseenBy) == 0
				held.unseen = c.UnseenBy
			}
			b.claims[c.ID] = held
			if header := entries[0].Part.Header; header.Early && header.Stamp == c.Stamp {
				b.early = &proto.Event{ID: c.ID, Stamp: c.Stamp}
			}
		}
		for _, m := range e.Part.Messages {
			b.messages[m.ID] = message{m.Letter, m.Stamp}
		}
		for _, ack := range e.Part.Acks {
			b.acks[ack.ID] = true
		}
	}
	return b
}

// with returns the book after some events.
func (b book) with(events []*proto.Event) book {
	b.claims, b.messages, b.acks = maps.Clone(b.claims), maps.Clone(b.messages), maps.Clone(b.acks)
	for _, e := range events {
		c := b.claims[e.ID]
		if b.early = nil; e.Early {
			b.early = e
		}
		switch e.Kind {
		case proto.ClaimAcquired:
			b.claims[e.ID] = claim{terms: e.Terms, at: e.At, ttl: e.TTL, attempt: e.Attempt}
		case proto.ClaimRenewed:
			if e.TTL > 0 {
				c.at, c.ttl, c.locked, c.attempt = e.At, e.TTL, min(c.locked, e.At.Add(e.TTL)), e.Attempt
				b.claims[e.ID] = c
			}
		case proto.ClaimHeld:
			if c.fence == 0 {
				c.fence, c.grantedAt, c.grantedTTL, c.unanimous = e.Stamp, c.at, c.ttl, len(e.UnseenBy) == 0
				c.unseen = e.UnseenBy
			}
			c.locked = e.Locked
			b.claims[e.ID] = c
		case proto.ClaimBroken:
			c.broken = true
			b.claims[e.ID] = c
		case proto.ClaimReleased:
			delete(b.claims, e.ID)
		case proto.MessageSent:
			b.messages[e.ID] = message{e.Letter, e.Stamp}
		case proto.MessageDelivered, proto.MessageReturned, proto.NoticeDropped:
			delete(b.messages, e.ID)
		case proto.MessageAcked:
			b.acks[e.ID] = true
		case proto.AckDropped:
			delete(b.acks, e.ID)
		case proto.RuntimeStarted, proto.RuntimeLeft:
			b.left, b.ephemeral, b.returning = e.Kind == proto.RuntimeLeft, e.Ephemeral, e.Reason == proto.ReasonReturning
		case proto.VotersSettled:
			if e.Voters.ID().After(b.voters.ID()) {
				b.voters = e.Voters
			}
		default:
		}
	}
	return b
}

// reached reports whether any host with a runtime's name has stored r.
func (r *record) reached(runtime string) bool {
	for h := range r.arrived {
		if h.name == runtime {
			return true
		}
	}
	return false
}

// begunOn reports whether a host had stored any of r's journal before a time.
func (r *record) begunOn(h *host, by time.Duration) bool {
	for ; r != nil; r = r.before {
		if at := r.arrived[h]; at != 0 && at < by {
			return true
		}
	}
	return false
}

func (l *ledger) depart(runtime string, mark proto.Mark) {
	if old, departed := l.departures[runtime]; !departed || mark.After(old) {
		l.departures[runtime] = mark
	}
}

func (l *ledger) forget(runtime string, mark proto.Mark) {
	l.depart(runtime, mark)
	l.forgotten[runtime] = true
}

// departedAt reports whether one who has a journal up to mark may take its runtime for departed.
func (l *ledger) departedAt(runtime string, mark proto.Mark) bool {
	at, departed := l.departures[runtime]
	return departed && !mark.After(at)
}

func (l *ledger) everDeparted(runtime string) bool {
	_, departed := l.departures[runtime]
	return departed
}
