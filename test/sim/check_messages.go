package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// checkMessages checks that an entry lets go only of what has arrived or come back.
func (w *world) checkMessages(p *process, r *record) {
	received, before := w.ledger.received, r.before.state()
	for id := range r.book.acks {
		if !received[id] {
			w.fail(promise6, "%s acknowledges %s, which no session was given", p.label, id)
		}
	}
	for id, m := range before.messages {
		if _, kept := r.book.messages[id]; !kept && !received[id] && !r.book.returns(id, m) {
			w.fail(promise6, "%s lets go of %s, which was neither delivered nor returned", p.label, id)
		}
	}
	for id, m := range r.book.messages {
		w.ledger.sent[id] = cmp.Or(w.ledger.sent[id], r)
		// One entry may both send a message and return it.
		if n := m.Notice; n != nil && n.Message != "" {
			w.ledger.sent[n.Message] = cmp.Or(w.ledger.sent[n.Message], r)
			w.ledger.returned[n.Message] = true
		}
	}
}

// checkNoneVanished checks, at the end of a run, that each message which reached
// its recipient's runtime was received or returned, or is still pending there.
// Unlike the checks of each entry, it sees one go with a replica that was dropped,
// or replaced by a namesake's journal.
func (w *world) checkNoneVanished() {
	l := &w.ledger
	for _, id := range slices.Sorted(maps.Keys(l.sent)) {
		r := l.sent[id]
		m := r.book.messages[id]
		if l.received[id] || l.returned[id] || m.Notice != nil || l.lossy[r.Runtime] {
			continue
		}
		for _, h := range w.present() {
			_, pending := w.head(h, r.Runtime).state().messages[id]
			if h.name == m.To.Runtime && r.arrived[h] != 0 && !pending && !l.lossy[h.name] {
				w.fail(promise6, "%s from %s reached %s, and is neither received, pending nor returned", id, r.Runtime, h.label)
			}
		}
	}
}

// returns reports whether b holds the notice that hands a message back.
func (b book) returns(id string, m message) bool {
	for _, other := range b.messages {
		if n := other.Notice; n != nil && n.Message == id && other.Body == m.Body && other.To.Session == m.From {
			return true
		}
	}
	return false
}

// owed returns the ids of what p's stored journals say that a session is owed.
func (p *process) owed(session string) (ids []string) {
	acks, to := p.heads[p.name].state().acks, proto.Address{Runtime: p.name, Session: session}
	for _, head := range p.heads {
		for id, m := range head.state().messages {
			if m.To == to && !acks[id] {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return ids
}

// checkDelivery checks that a message is stored, and is its sender's oldest.
func (w *world) checkDelivery(p *process, d *node.Delivery) {
	sender, _, _ := strings.Cut(d.Message.From, "/")
	if w.ledger.sent[d.Message.ID] == nil || !w.ledger.sent[d.Message.ID].reached(p.name) {
		w.fail(storedFirst, "%s delivers %s", p.label, d.Message.ID)
	}
	messages := p.heads[sender].state().messages
	m, held := messages[d.Message.ID]
	if !held || w.ledger.lossy[sender] || w.ledger.lossy[p.name] {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(messages)) {
		if earlier := messages[id]; earlier.To == m.To && earlier.stamp < m.stamp && !w.ledger.received[id] {
			w.fail(promise6, "%s delivers %s before %s", p.label, d.Message.ID, id)
		}
	}
}

// receive gives a session a message.
func (w *world) receive(p *process, m *proto.Message) {
	w.count(redelivery, w.ledger.received[m.ID])
	w.ledger.received[m.ID] = true
	w.noteMessage(p.host, m)
}

func (w *world) checkSendReply(p *process, c *call, reply *proto.SendReply) {
	r := w.ledger.sent[reply.Message.ID]
	if r == nil {
		w.fail(storedFirst, "%s accepts %s", p.label, reply.Message.ID)
	}
	if !p.lacking.since(0) {
		w.confirmers(p, w.membersIn(c.view), r, reply.UnseenBy)
	}
}

// checkPending compares what a session is told it is owed with the disk.
func (w *world) checkPending(p *process, session string, reply *proto.MessagesReply) {
	var shown []string
	for _, m := range reply.Messages {
		shown = append(shown, m.ID)
	}
	slices.Sort(shown)
	if owed := p.owed(session); !slices.Equal(shown, owed) {
		w.fail(promise6, "%s shows %v as pending for %s, and has stored %v", p.label, shown, session, owed)
	}
}
