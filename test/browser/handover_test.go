//go:build unix

package browser

import (
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestThePageShowsTicketsOffersAndVoids(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	alpha, beta, link := harness.Pair(t)
	gone := beta.Claim("gone", "docs").Claim.ID
	slot := harness.Ask[*proto.ClaimReply](alpha, &proto.ClaimRequest{Session: "giver", Paths: []string{"gpu"}, Slots: 1}).Claim.ID
	alpha.Do(&proto.ClaimRequest{Session: "next", Paths: []string{"gpu/#queue"}, Mode: proto.Advisory, TTL: new(proto.Duration(time.Hour))})
	alpha.Do(&proto.HandoverRequest{Claim: slot, To: "taker"})
	p := open(t, alpha)
	p.see(".need", "alpha/next waits for gpu/#queue", "held, offered alpha/giver", "offered to alpha/taker")

	alpha.Do(&proto.AcceptRequest{Claim: slot, Session: "taker"})
	link.Cut()
	alpha.WaitRuntime("beta", proto.StateAway)
	alpha.Do(&proto.ForgetRequest{Runtime: "beta"})
	alpha.Do(&proto.BreakRequest{Claim: gone, Session: "ops", Reason: "lost", Now: true})
	p.visit("timeline")
	p.see(".events", "alpha/taker accepted the offer of gpu/#1", "alpha/giver handed gpu/#1 over", "alpha/ops broke docs of beta/gone")
	p.click("docs: beta/gone")
	p.see(".picked", "was broken by alpha/ops")
}
