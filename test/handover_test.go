package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestAHandOverPassesAWaiterOnTheReleasedBinary(t *testing.T) {
	t.Parallel()
	flags := []string{"--checkpoint-events", "2"}
	giver, taker := harness.New(t, "giver", flags...), harness.New(t, "taker", flags...)
	old := harness.New(t, "old", flags...).Use(harness.ReleasedBinary(t))
	// Every step passes through the released binary, so it is the first to hear of the release.
	harness.Connect(t, harness.Line, giver, old, taker)
	given := giver.Claim("s", "src").Claim
	waited := make(chan proto.Reply, 1)
	go func() {
		reply, _ := old.Try(&proto.ClaimRequest{Session: "s", Paths: []string{"src"}, Wait: proto.Duration(time.Minute)})
		waited <- reply
	}()
	harness.Eventually(t, "the old runtime waits", func() error {
		if claims := giver.State().Claims; len(claims) < 2 {
			return fmt.Errorf("the claims are %+v", claims)
		}
		return nil
	})

	giver.Refused(proto.UpgradeNeeded, &proto.HandoverRequest{Claim: given.ID, To: "old/s"})
	if finding := giver.WaitFinding(proto.FindingOlderRelease, "old"); !strings.Contains(finding.Message, "cannot accept a hand-over") {
		t.Errorf("doctor says %+v", finding)
	}
	giver.Do(&proto.HandoverRequest{Claim: given.ID, To: "taker/s", Branch: "topic", Commit: "0a1b2c3", Require: proto.RequireAll})
	giver.Restart()
	harness.WaitLevel(t, giver, old, taker)
	if owed := owedTo(taker, "s"); len(owed) != 1 || !strings.Contains(owed[0].Body, "on branch topic at commit 0a1b2c3") {
		t.Fatalf("the recipient is owed %+v", owed)
	}
	taken := harness.Ask[*proto.ClaimReply](taker, &proto.AcceptRequest{Claim: given.ID, Session: "s"})
	if c := taken.Claim; c.State != proto.Held || c.Fence <= given.Fence || c.HandedFrom != given.ID || taken.ExclusiveUntil.IsZero() {
		t.Fatalf("after fence %d, the answer is %+v", given.Fence, taken)
	}
	if ended := giver.Get(given.ID); ended.Reason != proto.ReasonHandedOver || ended.HandedTo != taken.Claim.ID {
		t.Errorf("the giver's claim reads %+v", ended)
	}
	harness.WaitLevel(t, giver, old, taker)
	if slices.ContainsFunc(old.Events("old"), func(e proto.LogEvent) bool { return e.Kind == proto.ClaimHeld }) {
		t.Fatal("the waiter got in between")
	}

	docs := taker.Claim("s", "docs").Claim
	taker.Release(taken.Claim.ID)
	if next, ok := (<-waited).(*proto.ClaimReply); !ok || next.Claim.Fence <= taken.Claim.Fence {
		t.Errorf("after fence %d, the waiter is answered %+v", taken.Claim.Fence, next)
	}

	// The released binary relays a void with an equal digest, and keeps out of the claim.
	harness.WaitLevel(t, giver, old, taker)
	taker.Kill()
	harness.Eventually(t, "the old runtime is known to have the holder's journal", func() error {
		_, err := giver.Try(&proto.ForgetRequest{Runtime: "taker"})
		return err
	})
	giver.WaitRuntime("taker", proto.StateForgotten)
	giver.Do(&proto.BreakRequest{Claim: docs.ID, Session: "ops", Reason: "gone", Now: true})
	old.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: []string{"docs"}})
	giver.Claim("s", "docs")
	harness.WaitLevel(t, giver, old)
}
