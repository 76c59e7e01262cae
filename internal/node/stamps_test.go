package node

import (
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestARequestIsStampedAboveABeatOfTheSameStep(t *testing.T) {
	r, heard := linkedRig(t), proto.Stamp(dawn.Add(30*time.Second))
	beat := beatOf(1, proto.Report{Marks: proto.List[proto.Position]{positionOf(opening)}, Stamp: heard})
	r.step(Received{peerLink, beat}, Request{ID: r.asked + 1, Body: &proto.SessionOpenRequest{Session: "s2"}})
	if stamp := r.node.journal.LastQueued(); stamp <= heard {
		t.Errorf("the session is opened at %d, want above %d", stamp, heard)
	}
}
