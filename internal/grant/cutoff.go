package grant

import (
	"slices"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// Whoever forgets an ephemeral runtime keeps out of the leases that were confirmed, and
// no longer warns of any others. So one that may be forgotten keeps only those leases.
// A lock needs no such rule, as it never runs unconfirmed.

// EndUnconfirmed ends the claims that were granted or renewed after our event at confirmed.
// If that is zero, nothing is known to be confirmed.
func (g *Grants) EndUnconfirmed(confirmed proto.Stamp) {
	for _, record := range slices.Collect(g.journal.Queued.Claims("")) {
		c := g.Table.Get(g.peers.Self, record.ID)
		if c.Held() && needsPresence(c) && (confirmed == 0 || c.Fence > confirmed || c.LeasedAfter(confirmed)) {
			g.end(c, ending{reason: proto.ReasonCutOff})
		}
	}
}

// renewsUnseen reports whether a renewal of c would be hidden from those who have forgotten this runtime.
func (g *Grants) renewsUnseen(c *claims.Claim) bool { return g.rounds.CutOff() && needsPresence(c) }

func needsPresence(c *claims.Claim) bool { return !c.Lock() && c.Terms.Mode != proto.Advisory }
