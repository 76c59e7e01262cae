package access

import (
	"cmp"
	"slices"

	"github.com/meshd/meshd/proto"
)

// standing is what a ledger's certificates add up to.
//
// A certificate stands unless a cut that counts disowns it, or one that it rests on. A cut
// counts unless an undisputed one undermines it. Where cuts undermine each other in a circle, as
// when two admins expel each other, nobody can tell which came first. So all count, but as disputed
// ones, and so do the other cuts that they undermine: an expelled admin must not bring a key back.
type standing struct {
	// cuts are those that count, and overruled the others.
	cuts, overruled []*certificate
	// fallen gives the cut by which a certificate does not stand.
	fallen map[*certificate]*certificate
	// expelled gives a key's expulsion, and revoked the cut that ended an invite.
	expelled map[proto.Key]*certificate
	revoked  map[*certificate]*certificate
	// offices holds those that are in force, and admissions all of a key's, fallen or not.
	offices, admissions map[proto.Key][]*certificate
	// redeemed holds the admissions that each invite led to. Those without an invite are under nil.
	redeemed map[*certificate][]*certificate
	invites  []*certificate
}

func reckon(all []*certificate) standing {
	s := standing{
		fallen: map[*certificate]*certificate{}, expelled: map[proto.Key]*certificate{}, revoked: map[*certificate]*certificate{},
		offices: map[proto.Key][]*certificate{}, admissions: map[proto.Key][]*certificate{}, redeemed: map[*certificate][]*certificate{},
	}
	s.cuts, s.overruled = settle(slices.DeleteFunc(slices.Clone(all), func(c *certificate) bool { return !c.isCut() }))
	revocations, dismissed := map[proto.Key]*certificate{}, map[proto.Hash]bool{}
	for _, cut := range s.cuts {
		switch cut.Kind {
		case expulsion:
			s.expelled[cut.Key] = cut
		case revocation:
			revocations[cut.Key] = cut
		default:
			dismissed[*cut.Office] = true
		}
	}
	for _, c := range all {
		fallen := cmp.Or(s.fallen[c.under], s.fallen[c.invite], find(s.cuts, func(cut *certificate) bool { return cut.disowns(c) }))
		if fallen != nil {
			s.fallen[c] = fallen
		}
		switch {
		case c.isOffice() && fallen == nil && !dismissed[c.id] && s.expelled[c.Key] == nil:
			s.offices[c.Key] = append(s.offices[c.Key], c)
		case c.Kind == invite:
			// Whoever is expelled may have kept an invite that it issued or joined by.
			s.invites, s.revoked[c] = append(s.invites, c), cmp.Or(revocations[c.Key], fallen, s.expelled[c.Signer])
		case c.Kind == admission:
			s.admissions[c.Key], s.redeemed[c.invite] = append(s.admissions[c.Key], c), append(s.redeemed[c.invite], c)
			if c.invite != nil {
				s.revoked[c.invite] = cmp.Or(s.revoked[c.invite], s.expelled[c.Key])
			}
		}
	}
	return s
}

// settle says which cuts count. It decides them in groups that no undecided cut outside the
// group undermines. Such a group is one cut, or a circle.
func settle(cuts []*certificate) (count, overruled []*certificate) {
	victims, attackers := map[*certificate][]*certificate{}, map[*certificate][]*certificate{}
	for _, a := range cuts {
		for _, b := range cuts {
			if a != b && a.undermines(b) {
				victims[a], attackers[b] = append(victims[a], b), append(attackers[b], a)
			}
		}
	}
	counts, decided := map[*certificate]bool{}, map[*certificate]bool{}
	decide := func(group ...*certificate) {
		for _, c := range group {
			counts[c], decided[c] = true, true
		}
		for _, c := range group {
			if slices.ContainsFunc(attackers[c], func(attacker *certificate) bool { return counts[attacker] }) {
				continue
			}
			for _, victim := range victims[c] {
				decided[victim] = true
			}
		}
	}
	for _, c := range cuts {
		if len(attackers[c]) == 0 {
			decide(c)
		}
	}
	for {
		// A depth-first walk ends in a group that nothing else leads to.
		walked := walk(cuts, victims, decided)
		if len(walked) == 0 {
			break
		}
		decide(walk(walked[len(walked)-1:], attackers, decided)...)
	}
	for _, c := range cuts {
		if counts[c] {
			count = append(count, c)
		} else {
			overruled = append(overruled, c)
		}
	}
	return count, overruled
}

// walk returns all that can be reached from some certificates without passing one that is
// skipped, each after those that it leads to.
func walk(from []*certificate, next map[*certificate][]*certificate, skip map[*certificate]bool) (walked []*certificate) {
	seen := map[*certificate]bool{}
	var visit func([]*certificate)
	visit = func(some []*certificate) {
		for _, c := range some {
			if !seen[c] && !skip[c] {
				seen[c] = true
				visit(next[c])
				walked = append(walked, c)
			}
		}
	}
	visit(from)
	return walked
}

func find(some []*certificate, match func(*certificate) bool) *certificate {
	if at := slices.IndexFunc(some, match); at >= 0 {
		return some[at]
	}
	return nil
}

// bearsCut reports whether c is a cut that counts, or an office on which one rests.
func (s *standing) bearsCut(c *certificate) bool {
	for _, cut := range s.cuts {
		for under := cut; under != nil; under = under.under {
			if under == c {
				return true
			}
		}
	}
	return false
}

// membership returns the admission by which a runtime is a member, or nil.
func (s *standing) membership(name string, key proto.Key) *certificate {
	return find(s.admissions[key], func(c *certificate) bool { return c.Name == name && s.admits(c) })
}

func (s *standing) admits(c *certificate) bool { return s.fallen[c] == nil && s.expelled[c.Key] == nil }

// office returns one under which a runtime is an admin, or nil.
func (s *standing) office(name string, key proto.Key) *certificate {
	if s.membership(name, key) == nil {
		return nil
	}
	return find(s.offices[key], func(c *certificate) bool { return c.Name == name })
}

// admins returns their names, in order.
func (s *standing) admins() []string {
	names := []string{}
	for key, offices := range s.offices {
		for _, office := range offices {
			if s.office(office.Name, key) != nil {
				names = append(names, office.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// out reports whether a key is expelled, or was admitted and no longer is.
func (s *standing) out(key proto.Key) bool {
	return s.expelled[key] != nil || len(s.admissions[key]) > 0 && !slices.ContainsFunc(s.admissions[key], s.admits)
}
