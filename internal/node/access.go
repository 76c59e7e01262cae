package node

import (
	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Access returns the keeper of the gate. It may be called on between two steps, and what
// comes of that is among the effects of the next.
func (n *Node) Access() *access.Keeper { return n.access }

func (n *Node) startAccess() {
	n.access = access.New(n.config.Mesh, n.config.Signer, n.config.Access, n.rounds)
	n.access.CloseLink = n.tracker.LinkDown
	n.access.Depart = func(r *roster.Runtime) { n.tracker.Depart(r.Name, proto.Departure{Mark: r.Known, Forgotten: true}) }
	breakClaim := n.post.Break
	n.post.Break = func(by proto.Address, b *proto.Break) {
		if n.access.Member(by.Runtime) {
			breakClaim(by, b)
		}
	}
}

// takeVoid acts on a void in a runtime's journal. Like a break, it counts only from a member.
func (n *Node) takeVoid(runtime string, v *proto.Void) {
	if runtime == n.config.Name || n.access.Member(runtime) {
		n.grants.Voids.Folded(v)
	}
}

// dispatchAccess answers a request about access, and refuses any that this runtime may not make.
// It reports whether it did either.
func (n *Node) dispatchAccess(call *answer.Call, body proto.Request) (bool, *proto.Error) {
	switch req := body.(type) {
	case *Record, *Report:
		return false, nil
	case *access.Issue:
		req.Token.Protect = n.voters.Show().Protected
	}
	if err := n.access.Permit(body); err != nil {
		return true, err
	}
	return n.access.Handle(call, body)
}
