package grant

import (
	"testing"
	"time"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/clock"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/internal/writer"
	"github.com/meshd/meshd/proto"
)

// scene is a runtime with one other member, and the bid of one request.
type scene struct {
	*Grants
	calls answer.Calls
	peer  *roster.Runtime
	bid   *bid
}

type event func(*scene)

func newScene() *scene {
	at := clock.New(proto.Now{Wall: 1e15})
	journal := writer.New(writer.Config{Name: "a", Signer: proto.NewSigner([32]byte{}), Checkpoints: writer.Checkpoints{Events: 1000}}, at)
	peers := roster.New("a", proto.Key{1}, at.Now)
	rounds := &round.Rounds{Clock: at, Journal: journal, Peers: peers}
	s := &scene{Grants: New(rounds, voters.New(voters.Config{}, rounds)), calls: answer.Calls{Journal: journal}, peer: peers.Add("b")}
	peers.Linked, s.Notify = true, func(string, *proto.Notice, string) {}
	s.peer.Hear(at.Wall, proto.Mark{})
	return s
}

// store stores all that is queued, and ends the rounds that can end.
func (s *scene) store() {
	for batch, _ := s.journal.Next(writer.Pressure{AckWaits: true}); batch != nil; batch, _ = s.journal.Next(writer.Pressure{AckWaits: true}) {
		s.journal.Done(func(b *writer.Batch) {
			for _, change := range b.Changes {
				s.Table.Stored(change.Claim)
			}
		})
		s.rounds.End()
	}
	s.rounds.End()
}

func ask(session string, require proto.Require, wait time.Duration) event {
	return func(s *scene) {
		req := &proto.ClaimRequest{Session: session, Paths: []string{"src"}, Mode: proto.Exclusive, Require: require, Wait: proto.Duration(wait)}
		if err := s.Claim(s.calls.Begin(0), req); err != nil {
			panic(err)
		}
		for _, b := range s.queue.bids {
			s.bid = b
		}
	}
}

// offered has the holder offer its claim to the session s, which accepts.
func offered(s *scene) {
	held := s.OfSession("holder")[0]
	s.emit(held, &proto.Event{Kind: proto.ClaimOffered, Offer: &proto.Offer{To: proto.Address{Runtime: "a", Session: "s"}, Until: s.clock.Wall.Add(time.Hour)}})
	s.Offers.watch(held)
	if err := s.Acceptances.Accept(s.calls.Begin(0), &proto.AcceptRequest{Claim: held.ID, Session: "s"}); err != nil {
		panic(err)
	}
	s.bid = s.queue.bids[s.OfSession("s")[0]]
}

// pass lets time go by, during which the other member is heard or not.
func pass(d time.Duration, heard bool) event {
	return func(s *scene) {
		s.clock.Now = proto.Now{Wall: s.clock.Wall.Add(d), Mono: s.clock.Mono + d}
		if s.peers.Now = s.clock.Now; heard {
			s.peer.Hear(s.clock.Wall, proto.Mark{})
		}
		s.clock.Fire()
	}
}

func confirm(s *scene)        { s.peer.Acks.Confirmed = s.journal.LastQueued() }
func announce(s *scene)       { s.peer.Announced.Due = proto.Mark{Epoch: 1, Seq: 1} }
func review(s *scene)         { s.ReviewWoken() }
func endOf(name string) event { return func(s *scene) { s.EndSession(name) } }

func TestEveryMoveOfABid(t *testing.T) {
	const long = time.Hour
	holder, waiter := ask("holder", proto.RequireLocal, 0), ask("s", proto.RequireLinked, long)
	timeOut := pass(proto.RoundTimeout, true)
	made := map[[2]state]bool{}
	for _, move := range []struct {
		name    string
		before  []event
		from    state
		by      event
		to      state
		granted bool
	}{
		{"its round is confirmed", []event{waiter}, inRound, confirm, closed, true},
		{"its round times out", []event{waiter}, inRound, timeOut, closed, true},
		{"its round misses a member that it needs", []event{ask("s", proto.RequireAll, 0)}, inRound, timeOut, closed, false},
		{"the same, with a wait", []event{ask("s", proto.RequireAll, long)}, inRound, timeOut, parked, false},
		{"its round ends while entries are on their way", []event{waiter, announce}, inRound, timeOut, parked, false},
		{"a stricter request has joined", []event{waiter, ask("s", proto.RequireAll, 0)}, inRound, confirm, inRound, false},
		{"its session closes in the round", []event{waiter}, inRound, endOf("s"), closed, false},
		{"its blocker ends", []event{holder, waiter}, parked, endOf("holder"), woken, false},
		{"its lease is half over", []event{holder, waiter}, parked, pass(proto.WaitingTTL/2, true), woken, false},
		{"the sidecar stops", []event{holder, waiter}, parked, func(s *scene) { s.Stop() }, closed, false},
		{"the giver lets go", []event{holder, offered, confirm}, accepting, pass(0, true), woken, false},
		{"the giver's claim ends otherwise", []event{holder, offered, confirm, endOf("holder")}, accepting, pass(gapRetry, true), closed, false},
		{"nothing is in its way", []event{holder, waiter, endOf("holder")}, woken, review, inRound, false},
		{"it is still blocked", []event{holder, waiter, pass(proto.WaitingTTL/2, true)}, woken, review, parked, false},
		{"its wait is over", []event{holder, ask("s", proto.RequireLinked, time.Second), pass(time.Second, true)}, woken, review, closed, false},
	} {
		s := newScene()
		for _, happen := range move.before {
			happen(s)
			s.store()
		}
		from := s.bid.state
		move.by(s)
		s.store()
		if from != move.from || s.bid.state != move.to || s.bid.claim.Held() != move.granted {
			t.Errorf("when %s: from %d to %d, granted %t; want from %d to %d", move.name, from, s.bid.state, s.bid.claim.Held(), move.from, move.to)
		}
		if lease := s.bid.claim.TTL; move.to == parked && lease != proto.WaitingTTL || move.to == inRound && lease != proto.DefaultTTL {
			t.Errorf("when %s, its lease is %v", move.name, lease)
		}
		made[[2]state{move.from, move.to}] = true
	}
	for from, allowed := range moves {
		for _, to := range allowed {
			if !made[[2]state{state(from), to}] {
				t.Errorf("no row makes the move from %d to %d", from, to)
			}
		}
	}
}
