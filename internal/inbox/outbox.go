package inbox

import (
	"maps"
	"slices"

	"github.com/meshd/meshd/proto"
)

// outbox holds this runtime's messages that are not known to be acknowledged,
// including those that are only queued, and keeps them within their bounds.
type outbox struct {
	self string
	// bySender and byRuntime hold what sessions sent, by sending session and by
	// the recipient's runtime. Readers see the first, so it follows what is stored.
	bySender, byRuntime queues
	byRequest           map[request]string
	// notices holds the notices of ended claims and overlaps, by session and under allNotices.
	notices queues

	recipients map[proto.Address]usage
	bytes      int
}

// allNotices is no session's name.
const allNotices = ""

type request struct{ session, id string }

type usage struct{ messages, bytes int }

// newOutbox returns the empty outbox of the runtime named self.
func newOutbox(self string) *outbox {
	return &outbox{self: self, byRequest: map[request]string{}, recipients: map[proto.Address]usage{}}
}

// Admit says why a letter cannot be accepted, if it cannot. An accepted message
// is never evicted, so a full queue refuses the new one.
func (o *outbox) Admit(l *proto.Letter) *proto.Error {
	used := o.recipients[l.To]
	if used.messages >= proto.MaxOwedPerRecipient {
		return proto.Errorf(proto.QueueFull, "%s has %d unacknowledged messages from this runtime, the most it may have; "+
			"send again once it has read some", l.To, used.messages)
	}
	// No recipient takes more than it leaves free, so a dead one cannot use up
	// the room of the others.
	if free := proto.MaxOwedBytes - o.bytes - l.Weight(); used.bytes+l.Weight() > free {
		return proto.Errorf(proto.QueueFull, "unacknowledged messages take %d MiB of this runtime's %d, and %s has its share; "+
			"send again once some are read", o.bytes>>20, proto.MaxOwedBytes>>20, l.To)
	}
	return nil
}

// Add takes a message that was sent.
func (o *outbox) Add(record *proto.MessageRecord) {
	m, l := Message{record, o.self}, record.Letter
	if mayBeDropped(l) {
		o.notices.add(l.To.Session, m)
		o.notices.add(allNotices, m)
		return
	}
	o.charge(record, 1)
	if l.Notice == nil {
		o.byRuntime.add(l.To.Runtime, m)
	}
	if l.RequestID != "" {
		o.byRequest[request{l.From, l.RequestID}] = record.ID
	}
}

// Remove undoes Add.
func (o *outbox) Remove(record *proto.MessageRecord) {
	m, l := Message{record, o.self}, record.Letter
	if mayBeDropped(l) {
		o.notices.remove(l.To.Session, m)
		o.notices.remove(allNotices, m)
		return
	}
	o.charge(record, -1)
	o.byRuntime.remove(l.To.Runtime, m)
	delete(o.byRequest, request{l.From, l.RequestID})
}

// Stored shows readers that a message is now in the stored state, or no longer.
func (o *outbox) Stored(record *proto.MessageRecord, owed bool) {
	switch m, l := (Message{record, o.self}), record.Letter; {
	case l.Notice != nil:
	case owed:
		o.bySender.add(l.From, m)
	default:
		o.bySender.remove(l.From, m)
	}
}

// mayBeDropped is true of the notices that make room for newer ones.
func mayBeDropped(l *proto.Letter) bool {
	return l.Notice != nil && slices.Contains([]proto.NoticeKind{proto.NoticeClaimEnded, proto.NoticeWorkOverlaps, proto.NoticeOfferLapsed}, l.Notice.Kind)
}

// charge counts a message by its whole record, so that many short ones to many
// recipients are bounded too.
func (o *outbox) charge(record *proto.MessageRecord, sign int) {
	to, bytes := record.Letter.To, sign*record.Weight()
	used := o.recipients[to]
	o.recipients[to], o.bytes = usage{used.messages + sign, used.bytes + bytes}, o.bytes+bytes
	if o.recipients[to].messages == 0 {
		delete(o.recipients, to)
	}
}

// Runtimes returns the runtimes that messages are owed to, in order of name.
func (o *outbox) Runtimes() []string { return slices.Sorted(maps.Keys(o.byRuntime.count)) }

// Displaced returns the notice that must go before a session can be told of
// another ended claim or overlap, if one must.
func (o *outbox) Displaced(session string) (id string, found bool) {
	switch {
	case o.notices.count[session] >= proto.MaxNoticesPerSession:
		return o.notices.oldest(session).ID, true
	case o.notices.count[allNotices] >= proto.MaxNotices:
		return o.notices.oldest(allNotices).ID, true
	}
	return "", false
}
