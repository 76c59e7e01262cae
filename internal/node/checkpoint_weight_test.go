package node

import (
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

func TestBytesThatAreNoLongerNeededCauseACheckpoint(t *testing.T) {
	t.Parallel()
	r := startRig(t, Config{CheckpointEvents: 10_000, CheckpointWeight: 1 << 20})
	var owed []string
	send := func(count int) {
		for range count {
			reply := r.ask(&proto.SendRequest{Session: "s", To: self + "/t", Body: strings.Repeat("x", proto.MaxBodyBytes)})
			sent, ok := reply.Body.(*proto.SendReply)
			if !ok {
				t.Fatal(reply.Err)
			}
			owed = append(owed, sent.Message.ID)
		}
	}
	base := r.heads[self].Base
	want := func(checkpoint bool, after string) {
		t.Helper()
		if got := r.heads[self].Base > base; got != checkpoint {
			t.Errorf("after %s, a checkpoint was written: %t", after, got)
		}
		base = r.heads[self].Base
	}
	send(15)
	want(false, "less than the weight")
	send(5)
	want(true, "more than the weight")
	r.ask(&proto.AckRequest{Session: "t", IDs: owed})
	want(true, "the messages in the last checkpoint were acknowledged")
	r.ask(&proto.ClaimRequest{Session: "s", Paths: []string{"a"}})
	want(false, "one more small event")
}
