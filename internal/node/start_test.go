package node

import (
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/proto"
)

func TestAStartKeepsNothingOfAReplicaThatWasBeingDeleted(t *testing.T) {
	t.Parallel()
	claimed := sealAsPeer(proto.Entry{Events: proto.List[proto.Event]{{
		Kind: proto.ClaimAcquired, ID: "c-1", Stamp: proto.Stamp(dawn) + 1, At: dawn, TTL: time.Hour,
		Terms: &proto.Terms{Session: "s", Paths: []string{"src"}, Mode: proto.Exclusive},
	}}})
	claimed.Newer = true
	later := claimed.Mark()
	later.Seq++
	for deleted, kept := range map[proto.Mark]bool{claimed.Mark(): true, later: false} {
		r := newRig(t, 1<<30)
		loader := NewLoader(r.node.config, r.clock())
		loader.AddReplica(opening)
		loader.AddReplica(claimed)
		r.node = loader.Start(r.clock(), Recovery{Roster: &proto.Roster{Runtimes: proto.List[proto.RosterEntry]{{Runtime: peer, Key: opening.Key, Last: &deleted}}}})
		r.step()

		blocks := !replyTo[*proto.CheckReply](r, &proto.CheckRequest{Session: "s", Paths: []string{"src"}}).Free
		warns := slices.ContainsFunc(r.node.doctor().Findings, func(f proto.Finding) bool { return f.Code == doctor.NewerFormat.On(peer, "").Code })
		if blocks != kept || warns != kept {
			t.Errorf("after %d entries were deleted, the claim blocks: %t, and doctor names its format: %t", deleted.Seq, blocks, warns)
		}
	}
}
