package access

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// status is how a runtime stands to a ledger.
type status int

const (
	// stranger has neither an admission nor a pass that the ledger knows of.
	stranger status = iota
	// barred is known to be shut out.
	barred
	// applicant has a good pass, for which a member has yet to sign an admission.
	applicant
	// job has a good pass for CI, and needs no admission.
	job
	member
)

func (s status) mayLink() bool { return s >= job }

const askAgain = "get a new invite from an admin with `meshd invite`, and give it to --join"

// judge says how a runtime stands, given its pass if it has one. The error says why it is
// barred or a stranger.
func (l *ledger) judge(name string, key proto.Key, p *certificate, now proto.Micros) (status, *proto.Error) {
	switch cut := l.expelled[key]; {
	case cut != nil:
		return barred, proto.Errorf(proto.Expelled, "%s was expelled by %s on %s; to return it needs a new key and a new invite: "+
			"run `meshd stop`, `meshd repair --new-identity`, and `meshd restart --join` with that invite", name, cut.by(), date(cut.At))
	case l.membership(name, key) != nil:
		return member, nil
	case p != nil && p.Name == name && p.Key == key:
		if err := l.closed(p.invite, key, now); err != nil {
			return barred, err
		} else if p.invite.CI {
			return job, nil
		}
		return applicant, nil
	case l.out(key):
		return barred, proto.Errorf(proto.NotAdmitted, "the admission of %s no longer stands, because %s had not heard of it when it ended "+
			"the invite or the admin behind it; %s", name, l.fallen[l.admissions[key][0]].by(), askAgain)
	}
	return stranger, proto.Errorf(proto.InviteRevoked, "%s has not been admitted, and %s revoked all earlier invites when it restricted the mesh on %s; %s",
		name, l.all[0].Name, date(l.all[0].At), askAgain)
}

// closed says why an invite does not admit a key, if it does not.
func (l *ledger) closed(inv *certificate, key proto.Key, now proto.Micros) *proto.Error {
	switch cut := l.revoked[inv]; {
	case cut != nil && cut.Kind != dismissal && cut.Name != "":
		return proto.Errorf(proto.InviteRevoked, "invite %s was revoked when %s expelled %s; %s", inv.shortID(), cut.by(), cut.Name, askAgain)
	case cut != nil:
		return proto.Errorf(proto.InviteRevoked, "invite %s was revoked by %s on %s; %s", inv.shortID(), cut.by(), date(cut.At), askAgain)
	case inv.Count > 0 && len(distinct(l.redeemed[inv], key)) >= inv.Count:
		return proto.Errorf(proto.InviteUsedUp, "invite %s is used up; %s", inv.shortID(), askAgain)
	case now >= inv.Expires:
		return proto.Errorf(proto.InviteExpired, "invite %s expired on %s; %s", inv.shortID(), date(inv.Expires), askAgain)
	}
	return nil
}

// distinct returns one admission for each key but one. Several members may have admitted a key at once.
func distinct(admissions []*certificate, except proto.Key) []*certificate {
	seen := map[proto.Key]bool{except: true}
	return slices.DeleteFunc(slices.Clone(admissions), func(c *certificate) bool {
		repeated := seen[c.Key]
		seen[c.Key] = true
		return repeated
	})
}

// evidence returns the certificates that bear on a key and its pass.
func (l *ledger) evidence(key proto.Key, p *certificate) []*certificate {
	about := []*certificate{l.expelled[key]}
	for _, c := range l.admissions[key] {
		about = append(about, c, l.fallen[c])
	}
	if p != nil {
		about = append(about, l.revoked[p.invite])
	}
	// Whether a cut counts depends on those that undermine it, and on theirs.
	cuts := slices.Concat(l.cuts, l.overruled)
	for i := 0; i < len(about); i++ {
		for _, cut := range cuts {
			if c := about[i]; c != nil && c.isCut() && cut.undermines(c) && !slices.Contains(about, cut) {
				about = append(about, cut)
			}
		}
	}
	return about
}

func date(at proto.Micros) string { return at.Time().Format(time.DateTime) + " UTC" }
