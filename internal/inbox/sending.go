package inbox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Send stores a message in our journal, where it stays until its recipient's
// journal acknowledges it.
func (p *Post) Send(call *answer.Call, req *proto.SendRequest) *proto.Error {
	messageID, repeated := p.outbox.byRequest[request{req.Session, req.RequestID}]
	if !repeated {
		to, _ := proto.ParseAddress(req.To)
		if to.Runtime == "" {
			to.Runtime = p.peers.Self
		}
		letter := &proto.Letter{From: req.Session, To: to, Body: req.Body, RequestID: req.RequestID}
		var err *proto.Error
		if messageID, err = p.Accept(letter, req.Require); err != nil {
			return err
		}
	}
	message := Message{MessageRecord: p.journal.Queued.Message(messageID), Runtime: p.peers.Self}
	p.rounds.ReplyAfter(call, message.Stamp, round.LevelOf(req.Require), func(o round.Outcome) proto.Reply {
		to := message.Letter.To
		reply := &proto.SendReply{Message: message.Show(), UnseenBy: o.Unseen}
		if reply.RecipientOpen = p.Opened(to); !reply.RecipientOpen {
			reply.Note = fmt.Sprintf("nobody has opened %s yet; the message stays owed until somebody reads it", to)
		}
		return reply
	})
	return nil
}

// Opened reports whether a session is known to be open.
func (p *Post) Opened(session proto.Address) bool {
	state := p.State(session.Runtime)
	return state != nil && state.Session(session.Session) != nil
}

// Accept queues a message, and returns its id.
func (p *Post) Accept(letter *proto.Letter, require proto.Require) (string, *proto.Error) {
	if err := p.admit(letter, require); err != nil {
		return "", err
	}
	p.rounds.Rejoin()
	return p.post(letter), nil
}

func (p *Post) admit(letter *proto.Letter, require proto.Require) *proto.Error {
	if runtime := letter.To.Runtime; runtime != p.peers.Self {
		r, err := p.peers.Find(runtime)
		if err != nil {
			return err
		}
		if !r.IsMember() {
			return proto.Errorf(proto.NotFound, "runtime %s has left or is forgotten; `meshd status` lists the members", runtime)
		}
	}
	if err := p.rounds.Admit(round.LevelOf(require)); err != nil {
		return err
	}
	return p.outbox.Admit(letter)
}

func (p *Post) post(letter *proto.Letter) (id string) {
	id = p.journal.NewID("m-", 8)
	p.emit(&proto.Event{Kind: proto.MessageSent, ID: id, Letter: letter})
	return id
}

// Notify tells a session of this runtime that one of its claims or offers has ended, or that its work overlaps another's.
func (p *Post) Notify(session string, notice *proto.Notice, text string) {
	if displaced, found := p.outbox.Displaced(session); found {
		p.emit(&proto.Event{Kind: proto.NoticeDropped, ID: displaced})
	}
	p.post(&proto.Letter{To: proto.Address{Runtime: p.peers.Self, Session: session}, Notice: notice, Body: text})
}

// Return hands back the messages to runtimes that have departed. It waits until their
// journals are exhausted, since the last entries may acknowledge some.
func (p *Post) Return(exhausted func(runtime string) bool) {
	for _, runtime := range slices.DeleteFunc(p.outbox.Runtimes(), func(runtime string) bool { return !exhausted(runtime) }) {
		for _, message := range slices.Collect(p.outbox.byRuntime.after(runtime, Cursor{})) {
			l := message.Letter
			p.emit(&proto.Event{Kind: proto.MessageReturned, ID: message.ID})
			p.post(&proto.Letter{
				To: proto.Address{Runtime: p.peers.Self, Session: l.From}, Body: l.Body,
				Notice: &proto.Notice{Kind: proto.NoticeMessageReturned, Message: message.ID, To: l.To.String()},
			})
		}
	}
}

// Findings names the runtimes that leave messages unacknowledged.
func (p *Post) Findings() (findings []proto.Finding) {
	const reportAfter = time.Minute
	for _, runtime := range p.outbox.Runtimes() {
		oldest := p.outbox.byRuntime.oldest(runtime)
		if age := max(0, p.clock.Wall.Sub(oldest.At)); age >= reportAfter || runtime != p.peers.Self && p.peers.Absent(runtime) {
			findings = append(findings, doctor.Undelivered.On(runtime, "%s has not acknowledged %s; the oldest, to %s, has waited %v",
				runtime, prose.Count(p.outbox.byRuntime.count[runtime], "message"), oldest.Letter.To, age.Round(time.Second)))
		}
	}
	return findings
}

// Pending returns a page of what a session is owed.
func (p *Post) Pending(req *proto.PendingRequest) (proto.Reply, *proto.Error) {
	return pageOfMessages(req, &p.inbox.owed)
}

// Sent returns a page of a session's messages that are not yet acknowledged.
func (p *Post) Sent(req *proto.SentRequest) (proto.Reply, *proto.Error) {
	return pageOfMessages((*proto.PendingRequest)(req), &p.outbox.bySender)
}

func pageOfMessages(req *proto.PendingRequest, bySession *queues) (proto.Reply, *proto.Error) {
	var cursor Cursor
	if req.Cursor != "" {
		digits, runtime, _ := strings.Cut(req.Cursor, "/")
		stamp, err := strconv.ParseUint(digits, 10, 64)
		if err != nil || !proto.ValidRuntime(runtime) {
			return nil, answer.ErrCursor()
		}
		cursor = Cursor{Stamp: proto.Stamp(stamp), Runtime: runtime}
	}
	reply, room := &proto.MessagesReply{Messages: []proto.Message{}}, answer.Page{Rows: req.Limit}
	for message := range bySession.after(req.Session, cursor) {
		if !room.Take(message.Weight()) {
			reply.Next = fmt.Sprintf("%d/%s", cursor.Stamp, cursor.Runtime)
			break
		}
		reply.Messages, cursor = append(reply.Messages, message.Show()), message.Cursor()
	}
	return reply, nil
}
