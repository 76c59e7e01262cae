package inbox

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

func letter(session, body string) *proto.Letter {
	return &proto.Letter{From: "s1", To: proto.Address{Runtime: "b", Session: session}, Body: body}
}

func record(n int, l *proto.Letter) *proto.MessageRecord {
	return &proto.MessageRecord{ID: strconv.Itoa(n), Stamp: proto.Stamp(n + 1), Letter: l}
}

// fill adds a letter until it is refused, and returns how often it was not.
func fill(t *testing.T, o *outbox, l *proto.Letter) (accepted int) {
	t.Helper()
	for ; o.Admit(l) == nil; accepted++ {
		o.Add(record(accepted, l))
	}
	if err := o.Admit(l); err.Code != proto.QueueFull {
		t.Fatalf("refused with %v", err)
	}
	return accepted
}

func TestAFullQueueRefusesUntilAMessageGoes(t *testing.T) {
	o, l := newOutbox("a"), letter("dead", "x")
	if got := fill(t, o, l); got != proto.MaxOwedPerRecipient || o.byRuntime.count["b"] != got {
		t.Fatalf("accepted %d and holds %d, want %d", got, o.byRuntime.count["b"], proto.MaxOwedPerRecipient)
	}
	if err := o.Admit(letter("other", "x")); err != nil {
		t.Errorf("another recipient is refused: %v", err)
	}
	o.Remove(record(0, l))
	if err := o.Admit(l); err != nil {
		t.Errorf("still refused: %v", err)
	}
}

func TestDeadRecipientsLeaveRoomForOthers(t *testing.T) {
	o, body, total := newOutbox("a"), strings.Repeat("x", proto.MaxBodyBytes), 0
	for i := range 5 {
		accepted := fill(t, o, letter("dead"+strconv.Itoa(i), body))
		if total += accepted * len(body); accepted == 0 || total > proto.MaxOwedBytes {
			t.Fatalf("recipient %d got %d messages, and all have %d bytes", i, accepted, total)
		}
	}
}

func TestTheOldestNoticeMakesRoom(t *testing.T) {
	o, sent := newOutbox("b"), 0
	notify := func(session string) {
		l := letter(session, "ended")
		l.Notice = &proto.Notice{Kind: proto.NoticeClaimEnded}
		o.Add(record(sent, l))
		sent++
	}
	notify("quiet")
	for range proto.MaxNoticesPerSession {
		if id, found := o.Displaced("busy"); found {
			t.Fatalf("notice %s is displaced below the limit", id)
		}
		notify("busy")
	}
	if id, _ := o.Displaced("busy"); id != "1" {
		t.Errorf("a full session displaces %q, want its own oldest", id)
	}
	for sent < proto.MaxNotices {
		notify("s" + strconv.Itoa(sent))
	}
	if id, _ := o.Displaced("new"); id != "0" {
		t.Errorf("a full runtime displaces %q, want the oldest of all", id)
	}
}

func TestASessionIsOwedWhatItHasNotAcknowledgedInOrder(t *testing.T) {
	in, theirs, ours := newInbox("b"), fold.NewState(), fold.NewState()
	elsewhere := &proto.Letter{To: proto.Address{Runtime: "c", Session: "s2"}}
	for i, l := range []*proto.Letter{letter("s2", "x"), letter("s2", "x"), letter("s3", "x"), elsewhere, letter("s2", "x")} {
		theirs.Apply(&proto.Event{Kind: proto.MessageSent, ID: strconv.Itoa(i), Stamp: proto.Stamp(i + 1), Letter: l})
	}
	ours.Apply(&proto.Event{Kind: proto.MessageAcked, ID: "1", Runtime: "a"})
	for _, id := range []string{"4", "3", "2", "1", "0", "0"} {
		in.Sync("a", id, theirs, ours)
	}
	var owed []string
	for m := range in.owed.after("s2", Cursor{}) {
		owed = append(owed, m.ID)
	}
	if !slices.Equal(owed, []string{"0", "4"}) || in.owed.count["s2"] != 2 {
		t.Errorf("owed %v, counted as %d", owed, in.owed.count["s2"])
	}
}
