package roster

import "github.com/meshd/meshd/proto"

// Status says how a runtime stands to the mesh. Whether it is heard is another matter.
//
//	Add       → Expected
//	Bind      Expected → Member
//	Depart    Expected, Member, Stale → Departed, or MarkOnly if there is no replica
//	Hear      Departed, MarkOnly → ForgottenButHeard, if it was forgotten, until it is silent again
//	Fold      MarkOnly → Departed;  Stale → Member
//	Retire    Departed → MarkOnly;  Stale → Member
//	Learn     any that departed → Member, once its journal is known to pass the departure
//	Deleted   Member → Stale
type Status int

// The statuses. Rounds reckon with those before Departed.
const (
	// Expected is known by name alone, as from an invite.
	Expected Status = iota
	Member
	// Stale came back after others had deleted its journal, and our replica is
	// no newer than its departure.
	Stale
	// ForgottenButHeard is alive after all, and will soon write to say so.
	ForgottenButHeard
	// Departed has left or is forgotten, and its replica is kept.
	Departed
	// MarkOnly has departed, and nothing of its journal is here but the last mark.
	MarkOnly
)

// Status returns how r stands now.
func (r *Runtime) Status() Status {
	switch d := r.Departure; {
	case d == nil && r.Key == proto.Key{}:
		return Expected
	case d == nil && !r.Folded.Bare && !r.Folded.Mark.After(r.deletedElsewhereAt):
		return Stale
	case d == nil:
		return Member
	case d.Forgotten && r.Heard() && r.heardAt > r.departedAt:
		return ForgottenButHeard
	case r.Folded.Bare:
		return MarkOnly
	}
	return Departed
}

// IsMember reports whether rounds have to reckon with r.
func (r *Runtime) IsMember() bool { return r.Departure == nil || r.Status() == ForgottenButHeard }

// Forgotten reports whether another runtime has said that r is gone.
func (r *Runtime) Forgotten() bool { return r.Departure != nil && r.Departure.Forgotten }

// MayHoldLeases reports whether r is forgotten, and a lease in its replica may still run.
// A proposal of voters counts as one, also if its runtime left.
func (r *Runtime) MayHoldLeases() bool {
	return (r.Forgotten() || r.Departure != nil && r.Folded.Proposes) && !r.Folded.Bare && !r.leasesOver
}

// Matters reports whether our beats name r: it has not departed, still listens for
// acks, has leases that a newcomer must not overlook, or has a name that one is using.
func (r *Runtime) Matters() bool {
	return r.Departure == nil || r.Heard() || r.MayHoldLeases() || r.roster.Now.Mono < r.namesakeUntil
}

// Add makes a runtime known by its name.
func (ro *Roster) Add(name string) *Runtime {
	r := &Runtime{Name: name, Folded: proto.Position{Runtime: name, Bare: true}, roster: ro}
	ro.byName[name] = r
	ro.include(r)
	return r
}

// Learn records that r's journal reaches mark, and reports whether that undoes a departure.
func (r *Runtime) Learn(mark proto.Mark) (returned bool) {
	if !mark.After(r.Known) {
		return false
	}
	r.Known, r.KnownSince, r.Departure, returned = mark, r.roster.Now.Mono, nil, r.Departure != nil
	if returned {
		r.roster.include(r)
	}
	return returned
}

// Describe takes what a position says of r's journal.
func (r *Runtime) Describe(p *proto.Position) {
	if p.Ephemeral && !r.Known.After(p.Mark) {
		r.ephemeralAt = p.Mark
	}
}

// Ephemeral reports whether r stops granting once it is out of touch. It may have started
// again as a lasting member, so only word of the furthest known mark counts.
func (r *Runtime) Ephemeral() bool { return !r.Known.IsZero() && r.ephemeralAt == r.Known }

// Unlearn takes r's journal to end at mark. Later entries were heard of, but nobody has them.
func (r *Runtime) Unlearn(mark proto.Mark) { r.Known = mark }

// Depart records that r left or was forgotten, unless its journal is known to go
// further, and reports whether that is news. Departures at one mark merge alike in
// any order. The caller has learned d's mark.
func (r *Runtime) Depart(d proto.Departure) bool {
	if r.Known.After(d.Mark) {
		return false
	}
	if old := r.Departure; old != nil {
		d = proto.Departure{Mark: old.Mark, Forgotten: old.Forgotten && d.Forgotten, Spent: old.Spent || d.Spent}
		if d == *old {
			return false
		}
	} else {
		r.departedAt, r.DepartedSince = r.roster.Now.Mono, r.roster.Now.Wall
	}
	r.Departure = &d
	return true
}

// Fold records how far r's replica is stored and folded.
func (r *Runtime) Fold(p proto.Position) {
	r.Forked = r.Forked && p.Mark.Epoch == r.Folded.Mark.Epoch
	r.Folded, r.leasesOver = p, false
	r.Describe(&p)
	r.roster.include(r)
}

// Deleted records that another runtime has deleted its replica of r at mark.
func (r *Runtime) Deleted(mark proto.Mark) {
	if mark.After(r.deletedElsewhereAt) {
		r.deletedElsewhereAt = mark
	}
}

// Retire returns the mark to keep when r's replica is deleted. Others then learn
// that they can do without its journal too.
func (r *Runtime) Retire() (last proto.Mark) {
	d := r.Departure
	if r.retiredAt = r.Folded.Mark; d == nil {
		return r.deletedElsewhereAt
	}
	r.Departure = &proto.Departure{Mark: d.Mark, Forgotten: d.Forgotten, Spent: true}
	return d.Mark
}

// KeepMarkOnly records that nothing of r's journal is here but its last mark, which
// keeps a stale peer from bringing the journal back.
func (r *Runtime) KeepMarkOnly(last proto.Mark) {
	r.Folded, r.Forked = proto.Position{Runtime: r.Name, Key: r.Key, Mark: last, Bare: true}, false
}

// Remove forgets even the last mark of r, which is not present.
func (ro *Roster) Remove(r *Runtime) { delete(ro.byName, r.Name) }

// ExpireLeases notes the forgotten runtimes whose last lease has become overdue.
func (ro *Roster) ExpireLeases() {
	for _, r := range ro.present {
		r.leasesOver = r.leasesOver || r.MayHoldLeases() && !ro.HasLeases(r.Name) && !r.keepsLocks()
	}
}
