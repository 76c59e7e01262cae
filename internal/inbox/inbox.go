package inbox

import (
	"cmp"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

// Message is a message with the runtime that sent it.
type Message struct {
	*proto.MessageRecord
	Runtime string
}

// Show returns the message as clients see it.
func (m Message) Show() proto.Message {
	l, from := m.Letter, m.Runtime
	if l.From != "" {
		from = proto.Address{Runtime: m.Runtime, Session: l.From}.String()
	}
	return proto.Message{ID: m.ID, From: from, To: l.To.String(), Body: l.Body, SentAt: m.At.Time(), Notice: l.Notice}
}

// Cursor is a place among messages. The zero Cursor is before them all.
type Cursor struct {
	Stamp   proto.Stamp
	Runtime string
}

// Cursor returns m's place. Stamps keep each sender's order, and put an answer
// after its question.
func (m Message) Cursor() Cursor { return Cursor{m.Stamp, m.Runtime} }

func (c Cursor) compare(other Cursor) int {
	return cmp.Or(cmp.Compare(c.Stamp, other.Stamp), cmp.Compare(c.Runtime, other.Runtime))
}

// inbox holds the stored messages to this runtime's sessions whose
// acknowledgement is not stored.
type inbox struct {
	self string
	byID map[string]Message
	// owed holds them by session.
	owed queues
}

// newInbox returns the empty inbox of the runtime named self.
func newInbox(self string) *inbox { return &inbox{self: self, byID: map[string]Message{}} }

// Sync brings one message of a runtime up to that runtime's state, given our own
// stored state. It returns the session that is now owed it, if that is new.
func (in *inbox) Sync(runtime, id string, theirs, ours *fold.State) (session string, added bool) {
	record := theirs.Message(id)
	if record == nil || record.Letter.To.Runtime != in.self || ours.Acked(id) {
		if in.byID[id].Runtime == runtime {
			in.Remove(id)
		}
		return "", false
	}
	if _, known := in.byID[id]; known {
		return "", false
	}
	m := Message{record, runtime}
	in.byID[id] = m
	in.owed.add(record.Letter.To.Session, m)
	return record.Letter.To.Session, true
}

// Remove takes a message out, once its acknowledgement is stored.
func (in *inbox) Remove(id string) {
	if m, ok := in.byID[id]; ok {
		delete(in.byID, id)
		in.owed.remove(m.Letter.To.Session, m)
	}
}

// Get returns a message if it is owed to a session.
func (in *inbox) Get(session, id string) (Message, bool) {
	m, ok := in.byID[id]
	return m, ok && m.Letter.To.Session == session
}
