package node

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/inbox"
	"github.com/meshd/meshd/proto"
)

// send stores a message in our journal, where it stays until its recipient's
// journal acknowledges it.
func (n *Node) send(id RequestID, req *proto.SendRequest) *proto.Error {
	messageID, repeated := n.outbox.Requested(req.Session, req.RequestID)
	if !repeated {
		to, _ := proto.ParseAddress(req.To)
		if to.Runtime == "" {
			to.Runtime = n.config.Name
		}
		letter := &proto.Letter{From: req.Session, To: to, Body: req.Body, RequestID: req.RequestID}
		if err := n.admit(letter, req.Require); err != nil {
			return err
		}
		n.rejoin()
		messageID = n.post(letter)
	}
	message := inbox.Message{MessageRecord: n.own.queued.Message(messageID), Runtime: n.config.Name}
	n.replyAfterRound(id, message.Stamp, req.Require, func(o outcome) proto.Reply {
		to := message.Letter.To
		reply := &proto.SendReply{Message: message.Show(), UnseenBy: o.unseen}
		if state := n.state(to.Runtime); state != nil && state.Session(to.Session) != nil {
			reply.RecipientOpen = true
		} else {
			reply.Note = fmt.Sprintf("nobody has opened %s yet; the message stays owed until somebody reads it", to)
		}
		return reply
	})
	return nil
}

func (n *Node) admit(letter *proto.Letter, require proto.Require) *proto.Error {
	if runtime := letter.To.Runtime; runtime != n.config.Name {
		m := n.mesh.Member(runtime)
		if m == nil {
			return errNoRuntime(runtime)
		}
		if !n.mesh.IsMember(m) {
			return proto.Errorf(proto.NotFound, "runtime %s has left or is forgotten; `meshd status` lists the members", runtime)
		}
	}
	if err := n.requireActive(require); err != nil {
		return err
	}
	return n.outbox.Admit(letter)
}

func (n *Node) post(letter *proto.Letter) (id string) {
	id = n.newID("m-", 8)
	n.emit(&proto.Event{Kind: proto.MessageSent, ID: id, Letter: letter})
	return id
}

// tellOfEnd tells a session that it no longer has a claim which it did not release.
func (n *Node) tellOfEnd(c, rival *claims.Claim, by string) {
	session := c.Terms.Session
	notice := &proto.Notice{Kind: proto.NoticeClaimEnded, Claim: c.ID, Reason: c.End.Reason}
	why := "its ttl passed without a renewal"
	switch {
	case rival != nil:
		notice.Rival, notice.RivalClaim = proto.Address{Runtime: rival.Runtime, Session: rival.Terms.Session}.String(), rival.ID
		why = notice.Rival + " was granted the same paths out of sight, and ranks higher"
	case by != "":
		why = proto.Address{Runtime: n.config.Name, Session: by}.String() + " forced that"
	case notice.Reason == proto.ReasonRewound:
		why = "this runtime lost entries or was restored from a backup"
	}
	if displaced, found := n.outbox.Displaced(session); found {
		n.emit(&proto.Event{Kind: proto.NoticeDropped, ID: displaced})
	}
	n.post(&proto.Letter{
		To: proto.Address{Runtime: n.config.Name, Session: session}, Notice: notice,
		Body: fmt.Sprintf("Your claim %s on %s ended as %s: %s. Stop changing those paths, or claim them again.",
			c.ID, describePaths(c.Terms.Paths), notice.Reason, why),
	})
}

// returnMessages hands back the messages to runtimes that departed. It waits for
// the end of their journals, which may acknowledge some.
func (n *Node) returnMessages() {
	for _, runtime := range n.outbox.Runtimes() {
		m := n.mesh.Member(runtime)
		if m == nil || !n.mesh.Exhausted(m) {
			continue
		}
		for _, message := range slices.Collect(n.outbox.To(runtime)) {
			l := message.Letter
			n.emit(&proto.Event{Kind: proto.MessageReturned, ID: message.ID})
			n.post(&proto.Letter{
				To: proto.Address{Runtime: n.config.Name, Session: l.From}, Body: l.Body,
				Notice: &proto.Notice{Kind: proto.NoticeMessageReturned, Message: message.ID, To: l.To.String()},
			})
		}
	}
}

// syncMessage brings the inbox up to one message of a runtime's stored state.
func (n *Node) syncMessage(runtime, id string) {
	if session, added := n.inbox.Sync(runtime, id, n.state(runtime), n.own.stored); added {
		n.deliverSoon(session)
	}
}

// syncMessages does what folding would have, for a state that took the place of old.
func (n *Node) syncMessages(runtime string, old *fold.State) {
	state := n.state(runtime)
	for _, from := range []*fold.State{old, state} {
		for message := range from.Messages() {
			n.syncMessage(runtime, message.ID)
		}
	}
	for ack := range state.Acks() {
		n.acknowledged(runtime, ack.ID)
	}
}

// acknowledged takes the stored ack of a runtime, which may be this one.
func (n *Node) acknowledged(runtime, id string) {
	if runtime == n.config.Name {
		n.inbox.Remove(id)
	}
	if message := n.own.queued.Message(id); message != nil && message.Letter.To.Runtime == runtime {
		n.emit(&proto.Event{Kind: proto.MessageDelivered, ID: id})
	}
}

// dropAcks lets go of the acks whose messages their senders no longer hold.
func (n *Node) dropAcks() {
	for ack := range n.own.stored.Acks() {
		sender, m := n.state(ack.Runtime), n.mesh.Member(ack.Runtime)
		settled := sender != nil && sender.Message(ack.ID) == nil && (m == nil || m.Level()) ||
			sender == nil && m != nil && m.Departure() != nil && m.Departure().Spent
		if settled && n.own.queued.Acked(ack.ID) {
			n.emit(&proto.Event{Kind: proto.AckDropped, ID: ack.ID})
		}
	}
}

func (n *Node) pending(req *proto.PendingRequest) (proto.Reply, *proto.Error) {
	return pageOfMessages(req, n.inbox.Owed)
}

func (n *Node) sent(req *proto.SentRequest) (proto.Reply, *proto.Error) {
	return pageOfMessages((*proto.PendingRequest)(req), n.outbox.From)
}

func pageOfMessages(req *proto.PendingRequest, list func(string, inbox.Cursor) iter.Seq[inbox.Message]) (proto.Reply, *proto.Error) {
	var cursor inbox.Cursor
	if req.Cursor != "" {
		digits, runtime, _ := strings.Cut(req.Cursor, "/")
		stamp, err := strconv.ParseUint(digits, 10, 64)
		if err != nil || !proto.ValidRuntime(runtime) {
			return nil, errCursor()
		}
		cursor = inbox.Cursor{Stamp: proto.Stamp(stamp), Runtime: runtime}
	}
	reply, room := &proto.MessagesReply{Messages: []proto.Message{}}, page{rows: req.Limit}
	for message := range list(req.Session, cursor) {
		if !room.take(message.Weight()) {
			reply.Next = fmt.Sprintf("%d/%s", cursor.Stamp, cursor.Runtime)
			break
		}
		reply.Messages, cursor = append(reply.Messages, message.Show()), message.Cursor()
	}
	return reply, nil
}
