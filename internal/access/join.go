package access

import (
	"errors"
	"fmt"
	"slices"

	"github.com/meshd/meshd/proto"
)

// Start is what a runtime starts with.
type Start struct {
	Mesh   proto.MeshID
	Name   string
	Signer proto.Signer
	Now    proto.Micros
	// Invite holds the certificates of the invite that it was given, if any, and InviteKey is that invite's key.
	Invite    [][]byte
	InviteKey proto.Signer
}

// Prepared is what a runtime's [Keeper] is to begin with.
type Prepared struct {
	proto.Access
	// Member is set if it is known to be admitted, and CI if it has only a pass for CI.
	Member, CI bool
	// Ignored is set if the invite is to a charter that the runtime has since left.
	Ignored bool
}

// Alone returns what a runtime stores that begins a restricted mesh by itself.
func Alone(s Start) proto.Access {
	first := sign(terms{Kind: charter, Under: anchor(s.Mesh), At: s.Now, Name: s.Name, Key: s.Signer.Key(), Count: 1}, s.Signer)
	own := sign(terms{Kind: admission, Under: idOf(first), At: s.Now, Name: s.Name, Key: s.Signer.Key()}, s.Signer)
	return proto.Access{Certificates: [][]byte{first, own}, Since: s.Now}
}

// Prepare checks what a runtime has stored, and adds its invite.
//
// An invite under another charter moves the runtime to that one, as after `meshd admin recover`.
// An older invite does not, since it may only have been left in the runtime's settings.
func Prepare(saved proto.Access, s Start) (Prepared, error) {
	empty := newLedger(s.Mesh, s.Signer)
	l, err := empty.with(saved.Certificates)
	if l.empty() && errors.Is(err, errOtherCharter) {
		saved = proto.Access{} // It never linked, and has moved to another mesh.
	} else if err != nil {
		return Prepared{}, fmt.Errorf("the stored certificates do not verify: %w", err)
	}
	prepared := Prepared{Access: saved}
	if len(s.Invite) > 0 {
		shown, err := empty.with(s.Invite)
		inv := find(shown.invites, func(inv *certificate) bool { return inv.Key == s.InviteKey.Key() })
		if err != nil || inv == nil {
			return Prepared{}, proto.Errorf(proto.NotAdmitted, "the invite is not signed by an admin of its mesh; %s", askAgain)
		}
		other := !l.has(s.Invite[0])
		if prepared.Ignored = other && !l.empty() && inv.At < saved.Since; !prepared.Ignored {
			if other {
				l, prepared.Access = empty, proto.Access{Since: s.Now}
			}
			if l, err = l.with(s.Invite); err != nil {
				return Prepared{}, err
			}
			// It has no date, so the same invite gives the same pass at every start.
			own := sign(terms{Kind: pass, Under: inv.id, Name: s.Name, Key: s.Signer.Key()}, s.InviteKey)
			if !slices.Equal(own, prepared.Pass) {
				prepared.Pass, prepared.Refused, prepared.Why = own, "", ""
			}
			prepared.Certificates = rawOf(l.all)
		}
	}
	p, _ := l.readPass(prepared.Pass)
	prepared.Member = l.membership(s.Name, s.Signer.Key()) != nil
	prepared.CI = !prepared.Member && p != nil && p.Key == s.Signer.Key() && p.invite.CI
	return prepared, nil
}
