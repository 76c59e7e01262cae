package inbox

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/proto"
)

// OpenSession stores a session's mode, and then sweeps all that it is owed,
// however long ago that arrived.
func (p *Post) OpenSession(call *answer.Call, req *proto.SessionOpenRequest) *proto.Error {
	open := p.journal.Queued.Session(req.Session)
	if err := p.admitSession(open); err != nil {
		return err
	}
	if open == nil || open.Delivery != req.Delivery {
		p.emit(&proto.Event{Kind: proto.SessionOpened, Session: req.Session, Delivery: req.Delivery})
	}
	call.ReplyWhenStored(func() proto.Reply {
		p.sweep(req.Session)
		return &proto.SessionReply{Session: req.Session, Delivery: req.Delivery, Pending: p.inbox.owed.count[req.Session]}
	})
	return nil
}

// admitSession refuses one session too many, and otherwise rejoins the mesh if this
// runtime had left. Open is the session's record, or nil.
func (p *Post) admitSession(open *proto.SessionRecord) *proto.Error {
	if open == nil && p.journal.Queued.CountSessions() >= proto.MaxSessions {
		return proto.Errorf(proto.Overloaded, "%d sessions are open, the most there may be; close some with `meshd session close`", proto.MaxSessions)
	}
	p.rounds.Rejoin()
	return nil
}

// Touch records that a session is at work, and calls renew for its claims. A touch
// that says nothing new is written only now and then.
func (p *Post) Touch(call *answer.Call, req *proto.TouchRequest, renew func(session string) int) *proto.Error {
	const recordEvery = 10 * time.Second
	open := p.journal.Queued.Session(req.Session)
	if err := p.admitSession(open); err != nil {
		return err
	}
	open = cmp.Or(open, &proto.SessionRecord{Delivery: proto.ManualFlush})
	was := cmp.Or(open.Worker, &proto.Worker{})
	worker := &proto.Worker{Host: cmp.Or(req.Host, was.Host), Branch: cmp.Or(req.Branch, was.Branch), Task: cmp.Or(req.Task, was.Task)}
	if *worker != *was || p.clock.Wall.Sub(open.TouchedAt).Abs() >= recordEvery {
		p.emit(&proto.Event{Kind: proto.SessionOpened, Session: req.Session, Delivery: open.Delivery, Worker: worker})
	}
	renewed := renew(req.Session)
	call.ReplyWhenStored(func() proto.Reply {
		return &proto.TouchReply{Session: req.Session, Renewed: renewed, Pending: p.inbox.owed.count[req.Session]}
	})
	return nil
}

// CloseIdle closes the sessions without claims that have not been touched for a long time.
func (p *Post) CloseIdle(hasClaims func(session string) bool) {
	for _, open := range slices.Collect(p.journal.Queued.Sessions()) {
		idle := open.Worker != nil && open.Delivery == proto.ManualFlush && p.clock.Wall.Sub(open.TouchedAt) >= proto.IdleSessionAfter
		if idle && !hasClaims(open.Name) && !p.journal.Queued.Header().Left {
			p.CloseSession(open.Name)
		}
	}
}

// CloseSession closes a session if it is open. Its messages stay owed.
func (p *Post) CloseSession(session string) {
	if p.journal.Queued.Session(session) != nil {
		p.emit(&proto.Event{Kind: proto.SessionClosed, Session: session})
	}
}

// Acknowledge takes exactly the messages named, so that none is passed over unread.
func (p *Post) Acknowledge(call *answer.Call, req *proto.AckRequest) {
	acknowledged := 0
	for _, messageID := range req.IDs {
		if message, owed := p.inbox.Get(req.Session, messageID); owed && p.acknowledge(message) {
			acknowledged++
		}
	}
	call.ReplyWhenStored(func() proto.Reply {
		// The message that held the others back may have been among them.
		p.sweep(req.Session)
		return &proto.AckReply{Acked: acknowledged, Remaining: p.inbox.owed.count[req.Session]}
	})
}

// acknowledge reports whether the message was not acknowledged before.
func (p *Post) acknowledge(message Message) bool {
	if p.journal.Queued.Acked(message.ID) {
		return false
	}
	p.emit(&proto.Event{Kind: proto.MessageAcked, ID: message.ID, Session: message.Letter.To.Session, Runtime: message.Runtime})
	return true
}
