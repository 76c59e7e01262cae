package access

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/proto"
)

// notice is how long doctor warns before an invite for CI expires, and after a cut is overruled.
const notice = 14 * 24 * time.Hour

// Invites lists every invite that is known.
func (k *Keeper) Invites() *proto.InvitesReply {
	reply := &proto.InvitesReply{Invites: []proto.IssuedInvite{}}
	for _, inv := range slices.SortedStableFunc(slices.Values(k.ledger.invites), func(a, b *certificate) int { return cmp.Compare(a.At, b.At) }) {
		reply.Invites = append(reply.Invites, k.ledger.describe(inv, k.now().Wall))
	}
	return reply
}

func (l *ledger) describe(inv *certificate, now proto.Micros) proto.IssuedInvite {
	row := proto.IssuedInvite{ID: inv.shortID(), By: inv.by(), State: proto.InviteOpen, Expires: inv.Expires.Time(), Uses: inv.Count, CI: inv.CI, Admitted: []string{}}
	if err := l.closed(inv, proto.Key{}, now); err != nil {
		row.State = proto.InviteState(strings.TrimPrefix(string(err.Code), "invite_"))
	}
	for _, c := range distinct(l.redeemed[inv], proto.Key{}) {
		row.Admitted = append(row.Admitted, c.Name)
	}
	slices.Sort(row.Admitted)
	return row
}

// Describe adds to a state reply each runtime's role, and who admitted it.
func (k *Keeper) Describe(state *proto.StateReply) {
	if state.Restricted, state.ShutOut = k.Restricted(), k.out; !state.Restricted {
		return
	}
	for i := range state.Runtimes {
		row := &state.Runtimes[i]
		key := k.keyOf(row.Name)
		// by is its admission or its pass.
		by, held := k.ledger.membership(row.Name, key), k.passes.byKey[key]
		switch {
		case k.ledger.expelled[key] != nil:
			row.Role = proto.RoleExpelled
		case k.ledger.office(row.Name, key) != nil:
			row.Role = proto.RoleAdmin
		case by != nil:
			row.Role = proto.RoleMember
		case held != nil && held.invite.CI:
			row.Role, by = proto.RoleCI, held.certificate
		case row.Name == k.peers.Self && k.pass != nil && k.pass.invite.CI:
			row.Role, by = proto.RoleCI, k.pass
		}
		switch {
		case by == nil:
		case by.invite != nil:
			row.AdmittedBy, row.Invite = by.invite.by(), by.invite.shortID()
		default:
			row.AdmittedBy = by.by()
		}
	}
}

// Findings returns what doctor says of access.
func (k *Keeper) Findings() (findings []proto.Finding) {
	l, self, now := k.ledger, k.peers.Self, k.now().Wall
	if k.out != nil {
		return []proto.Finding{doctor.ShutOut.On(self, "this runtime is shut out of its mesh, and claims nothing (%s)", k.out)}
	}
	if l.membership(self, k.peers.Key) == nil {
		return nil // It may have only the certificates of its invite.
	}
	present := func(name string) bool { r := k.peers.Get(name); return name == self || r != nil && r.Departure == nil }
	if !slices.ContainsFunc(l.admins(), present) {
		findings = append(findings, doctor.NoAdmin.On(self, "no member is an admin, so nobody can be invited or expelled"))
	}
	lasting := func(inv *certificate) bool { return inv.CI && l.closed(inv, proto.Key{}, now.Add(notice)) == nil }
	for _, inv := range l.invites {
		if inv.CI && inv.Expires.Sub(inv.At) > notice && l.closed(inv, proto.Key{}, now) == nil && !slices.ContainsFunc(l.invites, lasting) {
			findings = append(findings, doctor.InviteExpiring.On(inv.by(), "invite %s, for CI, expires on %s", inv.shortID(), date(inv.Expires)))
		}
	}
	for _, cut := range l.overruled {
		if what := l.undone(cut, now); what != "" && now.Sub(cut.At).Abs() < notice {
			findings = append(findings, doctor.Overruled.On(cut.by(), "%s %s, which does not count, because its own office was ended by an admin that had not heard of that", cut.by(), what))
		}
	}
	return findings
}

// undone says what an overruled cut was to do, unless that has been done in another way.
func (l *ledger) undone(cut *certificate, now proto.Micros) string {
	switch cut.Kind {
	case expulsion:
		if l.membership(cut.Name, cut.Key) != nil {
			return "expelled " + cut.Name
		}
	case revocation:
		if inv := find(l.invites, func(inv *certificate) bool { return inv.Key == cut.Key }); inv != nil && l.closed(inv, proto.Key{}, now) == nil {
			return "revoked invite " + inv.shortID()
		}
	default:
		if office := l.byID[*cut.Office]; office != nil && slices.Contains(l.offices[office.Key], office) {
			return "removed the admin " + office.Name
		}
	}
	return ""
}
