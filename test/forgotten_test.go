package test

import (
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestANewcomerHonoursAForgottenHolderWithALongJournal(t *testing.T) {
	t.Parallel()
	alpha, holder, _ := harness.Pair(t)
	for range 6 << 20 / proto.MaxBodyBytes {
		holder.Do(&proto.SendRequest{Session: "s", To: "nobody", Body: strings.Repeat("x", proto.MaxBodyBytes), Require: proto.RequireLocal})
	}
	held := holder.Claim("deploy", "deploy/staging").Claim
	harness.WaitLevel(t, alpha, holder)
	holder.Kill()
	alpha.WaitRuntime(holder.Name, proto.StateAway)
	if shown := alpha.CLI("doctor").Want(t, 10, "no_link", "require all", "claims_not_replicating").Stdout; strings.Contains(shown, "member_away") {
		t.Errorf("doctor shows a symptom beside its cause:\n%s", shown)
	}
	alpha.Do(&proto.ForgetRequest{Runtime: holder.Name})

	newcomer, proxy := harness.New(t, "gamma"), harness.NewProxy(t, alpha.PeerAddress)
	proxy.Limit(48_000_000)
	newcomer.Start("--join", alpha.InviteVia(proxy.Address()))
	refusal := newcomer.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "s", Paths: held.Paths, Require: proto.RequireAll})
	if refusal.Conflicts[0].ID != held.ID || strings.Contains(refusal.Message, "send") {
		t.Errorf("the refusal is %+v; want it to name %s, and not to advise writing to a forgotten runtime", refusal, held.ID)
	}
}
