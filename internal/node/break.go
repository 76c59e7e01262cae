package node

import (
	"cmp"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/grant"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// breakClaim sends the message that breaks a member's claim, or voids that of a forgotten runtime.
// It answers with the claim as it then reads here.
func (n *Node) breakClaim(call *answer.Call, req *proto.BreakRequest) *proto.Error {
	runtime, record := n.config.Name, n.journal.Stored.Claim(req.Claim)
	if record == nil {
		if runtime, record = n.findForeign(req.Claim); record == nil {
			return grant.ErrNoClaim(req.Claim)
		}
	}
	if r := n.peers.Get(runtime); r != nil && !r.IsMember() && record.End == nil {
		if err := n.grants.Voids.Void(req, runtime, record); err != nil {
			return err
		}
	} else {
		letter, err := n.grants.BreakLetter(req, runtime, record)
		if err == nil {
			_, err = n.post.Accept(letter, proto.RequireLinked)
		}
		if err != nil {
			return err
		}
		if runtime == n.config.Name {
			// There is nothing to wait for, and the answer can show the result.
			n.grants.Break(proto.Address{Runtime: runtime, Session: req.Session}, letter.Break)
		}
	}
	stamp := n.journal.LastQueued()
	n.rounds.Begin(round.Linked, func(o round.Outcome) {
		n.journal.WhenStored(func(err *proto.Error) {
			switch state := n.state(runtime); {
			case err != nil || o.Err != nil:
				call.Refuse(cmp.Or(err, o.Err))
			case state == nil || state.Claim(req.Claim) == nil:
				call.Refuse(grant.ErrNoClaim(req.Claim)) // Its journal was replaced meanwhile.
			default:
				if end := state.Claim(req.Claim).End; end != nil && runtime == n.config.Name {
					// It may have ended during the round, and the answer must not say that others know.
					o = round.Tally(n.peers, max(stamp, end.Stamp))
				}
				call.Reply(&proto.ClaimReply{Claim: n.grants.Reader().Show(runtime, state.Claim(req.Claim)), UnseenBy: o.Unseen})
			}
		})
	})
	return nil
}
