package access

import (
	"errors"

	"github.com/meshd/meshd/proto"
)

var errRestricting = proto.Errorf(proto.Reconfiguring, "the mesh has been restricted, so the link is made again")

// Credentials returns what this runtime shows at the gate. If it refuses a peer, they also
// hold the certificates that say why. They are nil in a mesh that is not restricted.
func (k *Keeper) Credentials(refused *proto.Greeting) *proto.Credentials {
	l := k.ledger
	if l.empty() {
		return nil
	}
	ends := []*certificate{l.membership(k.peers.Self, k.peers.Key), k.pass}
	if refused != nil {
		ends = append(ends, l.evidence(refused.Key, l.passOf(refused))...)
	}
	shown := &proto.Credentials{Certificates: l.chain(ends...), Sum: l.sum}
	if k.pass != nil {
		shown.Pass = k.pass.raw
	}
	return shown
}

func (l *ledger) passOf(g *proto.Greeting) *certificate {
	if g.Access == nil || g.Access.Pass == nil {
		return nil
	}
	p, _ := l.readPass(g.Access.Pass)
	return p
}

// Knock takes the greeting of a peer that asks for a link, and says why it may not have one.
// A newcomer is told to try again while its admission is stored.
func (k *Keeper) Knock(g *proto.Greeting, kind proto.LinkKind) *proto.Error {
	switch {
	case k.founding():
		return errRestricting
	case g.Access == nil && !k.Restricted():
		return nil
	case !g.Features.Has(proto.FeatureRestrict):
		return proto.Errorf(proto.UpgradeNeeded, "the mesh is restricted, and %s runs a release that cannot link with such a mesh; upgrade meshd there", g.Runtime)
	}
	status, p, err := k.examine(g)
	switch {
	case err != nil:
		return err
	case g.Access == nil:
		return errRestricting // It was away, and learns of the charter from our refusal.
	case status == member:
		return nil
	}
	if status == applicant && k.ledger.bytes >= roomForAdmissions {
		return proto.Errorf(proto.TooLarge, "the mesh has no room for the certificate of %s; begin afresh with `meshd admin recover` on an admin, and get a new invite", g.Runtime)
	}
	// A name that is taken must not cost the invite a use.
	if err := k.peers.Admit(g); err != nil {
		return err
	}
	if k.hold(p, nil).atGate(k, kind); status == job {
		return nil
	}
	if by := p.invite.by(); p.invite.Count > 0 && by != k.peers.Self && k.peers.Absent(by) {
		return proto.Errorf(proto.Reconfiguring, "only %s can count the uses of invite %s, and it is away; start it, or get an invite without --uses", by, p.invite.shortID())
	}
	return proto.Errorf(proto.Reconfiguring, "%s is being admitted, and links once that is stored", g.Runtime)
}

// TurnedAway takes the greeting of a peer that has refused us a link.
func (k *Keeper) TurnedAway(g *proto.Greeting, refusal *proto.Error) {
	if g.Access == nil || k.founding() {
		return
	}
	// While another member links with us, this one only has a wrong clock or news on its way.
	if status, _, _ := k.examine(g); status == member && refusal.Code.ShutsOut() && len(k.links.ready) == 0 {
		k.unsaved = k.unsaved || k.refused == nil || k.refused.Message != refusal.Message
		k.refused = refusal
		k.review()
	}
}

// examine judges a peer by our certificates and its own. Those are kept only if it was a member or turns out
// to be let in, so a key that is shut out cannot add to the ledger through this runtime.
func (k *Keeper) examine(g *proto.Greeting) (status, *certificate, *proto.Error) {
	trial, err := k.ledger, error(nil)
	if shown := g.Access; shown != nil {
		trial, err = trial.with(shown.Certificates[:min(len(shown.Certificates), maxShown)])
	}
	switch {
	case errors.Is(err, errOtherCharter):
		return stranger, nil, proto.Errorf(proto.NotAdmitted, "%s and %s follow different charters, after `meshd admin recover` or two `meshd restrict` at once; "+
			"run `meshd invite` on the admin whose charter is to stay, and `meshd restart --join` with that invite on the other side", g.Runtime, k.peers.Self)
	case err != nil || trial.empty():
		return stranger, nil, proto.Errorf(proto.NotAdmitted, "the certificates of %s do not verify (%v); %s", g.Runtime, err, askAgain)
	}
	p := trial.passOf(g)
	status, refusal := trial.judge(g.Runtime, g.Key, p, k.now().Wall)
	switch {
	case status == stranger && len(trial.redeemed[nil]) < trial.all[0].Count:
		refusal = errRestricting // It may be one of the first members, of whom we have yet to hear.
	case refusal != nil && k.ledger.membership(g.Runtime, g.Key) == nil:
	case !k.Restricted():
		k.adopt(trial)
	default:
		k.take(trial, nil)
	}
	return status, p, refusal
}
