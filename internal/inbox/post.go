// Package inbox owns messages.
//
//   - sending.go accepts them, and hands back those whose recipient has departed.
//   - sessions.go opens sessions, and takes their acknowledgements.
//   - courier.go delivers to a session, in order, until it acknowledges.
//   - inbox.go and outbox.go index what is owed to and by this runtime.
//
// Only the journals are stored, and all else follows from them. The package is pure.
package inbox

import (
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// Post handles the messages of one runtime.
type Post struct {
	// State returns what readers see of a runtime's journal, or nil.
	State func(runtime string) *fold.State
	// Break, if set, is called for each break that is owed to a session here, and again after a start.
	Break func(by proto.Address, b *proto.Break)
	// Deliveries collects those of the current step.
	Deliveries []Delivery
	// Stopping ends further deliveries.
	Stopping bool

	clock   *clock.Clock
	journal *writer.Writer
	peers   *roster.Roster
	rounds  *round.Rounds

	inbox    *inbox
	outbox   *outbox
	couriers map[string]*courier
}

// Delivery injects a message into a session. A session has at most one under way.
type Delivery struct {
	Session string
	Message proto.Message
}

// NewPost returns the post of a runtime without messages.
func NewPost(rounds *round.Rounds) *Post {
	self := rounds.Peers.Self
	return &Post{
		clock: rounds.Clock, journal: rounds.Journal, peers: rounds.Peers, rounds: rounds,
		inbox: newInbox(self), outbox: newOutbox(self), couriers: map[string]*courier{},
	}
}

// Restore takes the messages that the own journal holds at a start.
func (p *Post) Restore() {
	for message := range p.journal.Stored.Messages() {
		p.outbox.Add(message)
		p.outbox.Stored(message, true)
	}
}

func (p *Post) emit(e *proto.Event) {
	switch message := p.journal.Emit(e).Message; {
	case message == nil:
	case e.Kind == proto.MessageSent:
		p.outbox.Add(message)
	default:
		p.outbox.Remove(message)
	}
}

// Folded takes a stored event of any journal.
func (p *Post) Folded(runtime string, change fold.Change) {
	switch e := change.Event; {
	case change.Message != nil:
		if runtime == p.peers.Self {
			p.outbox.Stored(change.Message, e.Kind == proto.MessageSent)
		}
		p.sync(runtime, e.ID)
	case e.Kind == proto.MessageAcked:
		p.acknowledged(runtime, e.ID)
	}
}

// Replaced brings messages up to date after a runtime's whole state has replaced old.
func (p *Post) Replaced(runtime string, old *fold.State) {
	state := p.State(runtime)
	for _, from := range []*fold.State{old, state} {
		for message := range from.Messages() {
			p.sync(runtime, message.ID)
		}
	}
	for record := range state.Acks() {
		p.acknowledged(runtime, record.ID)
	}
}

// sync brings the inbox up to one message of a runtime's stored state.
func (p *Post) sync(runtime, id string) {
	if session, added := p.inbox.Sync(runtime, id, p.State(runtime), p.journal.Stored); added {
		if l := p.State(runtime).Message(id).Letter; l.Break != nil && p.Break != nil {
			p.Break(proto.Address{Runtime: runtime, Session: l.From}, l.Break)
		}
		p.deliverSoon(session)
	}
}

// acknowledged takes the stored acknowledgement of a runtime, which may be this one.
func (p *Post) acknowledged(runtime, id string) {
	if runtime == p.peers.Self {
		p.inbox.Remove(id)
	}
	if message := p.journal.Queued.Message(id); message != nil && message.Letter.To.Runtime == runtime {
		p.emit(&proto.Event{Kind: proto.MessageDelivered, ID: id})
	}
}

// DropAcknowledgements drops our acknowledgements of messages that their senders no longer hold.
func (p *Post) DropAcknowledgements() {
	for record := range p.journal.Stored.Acks() {
		sender, r := p.State(record.Runtime), p.peers.Get(record.Runtime)
		settled := sender != nil && sender.Message(record.ID) == nil && (r == nil || r.Level()) ||
			sender == nil && r != nil && r.Departure != nil && r.Departure.Spent
		if settled && p.journal.Queued.Acked(record.ID) {
			p.emit(&proto.Event{Kind: proto.AckDropped, ID: record.ID})
		}
	}
}

// Owed returns the recipient of an unacknowledged message in a runtime's journal, or
// nil. It looks only at messages to the runtimes that count.
func (p *Post) Owed(runtime string, counts func(to string) bool) *proto.Address {
	if state := p.State(runtime); state != nil {
		for message := range state.Messages() {
			to := &message.Letter.To
			if recipient := p.State(to.Runtime); counts(to.Runtime) && (recipient == nil || !recipient.Acked(message.ID)) {
				return to
			}
		}
	}
	return nil
}
