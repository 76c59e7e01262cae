package grant

import (
	"cmp"
	"fmt"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// Only a claim's owner writes about it, so a break is a message to the holder, on which the
// holder's runtime acts. The message outlasts any outage, and names the claim, so a late
// one cannot hit a later claim.

// BreakLetter returns the message that breaks a member's claim.
func (g *Grants) BreakLetter(req *proto.BreakRequest, runtime string, record *proto.ClaimRecord) (*proto.Letter, *proto.Error) {
	switch r := g.peers.Get(runtime); {
	case record.End != nil:
		return nil, proto.Errorf(proto.NotHeld, "claim %s has ended already (%s)", record.ID, record.End.Reason)
	case r != nil && r.LastHeard == 0:
		return nil, proto.Errorf(proto.NotActive, "%s has not been heard since this sidecar started, so it is not known to run a release that can break a claim; "+
			"ask again when `meshd status` shows it as linked, or on another member; if it is gone for good, run `meshd forget %[1]s`, and break with --now", runtime)
	case r != nil && r.Lacks(proto.FeatureBreak):
		return nil, proto.Errorf(proto.UpgradeNeeded, "%s runs a release that cannot break a claim; upgrade meshd there, or ask the holder with `meshd send %[1]s/%s`; "+
			"if it is gone for good, run `meshd forget %[1]s`, and break with --now",
			runtime, record.Terms.Session)
	}
	effect := "is not renewed again, so finish and release it before its lease ends"
	if req.Now || !record.Held() {
		effect = "ends now, so stop changing those paths"
	}
	return &proto.Letter{
		From: req.Session, To: proto.Address{Runtime: runtime, Session: record.Terms.Session},
		Body:  fmt.Sprintf("I have broken your claim %s on %s. It %s. The reason: %s", record.ID, describePaths(record.Terms.Paths), effect, req.Reason),
		Break: &proto.Break{Claim: record.ID, Reason: req.Reason, Now: req.Now},
	}, nil
}

// Break acts on a break that has arrived. It may be called again for the same one.
func (g *Grants) Break(by proto.Address, b *proto.Break) {
	c := g.Table.Get(g.peers.Self, b.Claim)
	if c == nil || c.End != nil {
		return
	}
	if c.BrokenBy == "" || b.Now {
		g.emit(c, &proto.Event{Kind: proto.ClaimBroken, By: by.String(), Note: b.Reason})
		g.Offers.forget(c)
	}
	if b.Now || !c.Held() {
		g.end(c, ending{reason: proto.ReasonBroken, by: by.String()})
	}
}

// expiry says why a claim ends whose lease is over.
func expiry(c *claims.Claim) ending {
	if c.BrokenBy != "" {
		return ending{reason: proto.ReasonBroken, by: c.BrokenBy}
	}
	return ending{reason: proto.ReasonExpired}
}

func errBroken(c *claims.Claim) *proto.Error {
	return proto.Errorf(proto.Broken, "%s has broken claim %s, so it is not renewed, and ends at %s; `meshd inbox` has the reason; finish and release it",
		c.BrokenBy, c.ID, cmp.Or(c.Locked, c.Expires()).Time().Format(timeFormat))
}
