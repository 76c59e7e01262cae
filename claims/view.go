package claims

import (
	"iter"
	"slices"

	"github.com/meshd/meshd/proto"
)

// Reader shows claims as clients see them: only what is stored, and as it
// stands at one moment.
type Reader struct {
	Table *Table
	Now   proto.Now
	// Absent reports whether a runtime is away or no member.
	Absent func(runtime string) bool
}

// Lapsed reports whether c is overdue and its owner is not there to say so.
func (r Reader) Lapsed(c *Claim) bool {
	if c.Runtime == r.Table.self {
		// Only a failing disk keeps our own expiry from being stored for long.
		return c.End != nil && c.End.Reason == proto.ReasonExpired
	}
	return r.Table.Overdue(c, r.Now) && r.Absent(c.Runtime)
}

// Rival returns a held claim that conflicts with c and has not lapsed, or nil.
func (r Reader) Rival(c *Claim) *Claim {
	for other := range r.Table.granted(c) {
		if other.stored != nil && other.stored.Held() && !r.Lapsed(other) && !other.passed(c) {
			return other
		}
	}
	return nil
}

// Show returns a runtime's claim as of a record.
func (r Reader) Show(runtime string, record *proto.ClaimRecord) proto.Claim {
	c := r.Table.Get(runtime, record.ID)
	if c != nil && record.Fence == 0 && record.End == nil && c.stored != nil && c.stored.Held() {
		record = c.stored // Its grant was answered early.
	}
	terms := record.Terms
	out := proto.Claim{
		ID: record.ID, Runtime: runtime, Session: terms.Session, Paths: terms.Paths, Mode: terms.Mode,
		State: proto.Held, Fence: record.Fence, TTL: proto.Duration(record.TTL), ExpiresAt: record.Expires().Time(),
		Note: terms.Note, RequestID: terms.RequestID, Lock: record.Locked != 0, BrokenBy: record.BrokenBy, HandedFrom: terms.From,
	}
	if o := record.Offer; o != nil {
		out.OfferedTo, out.OfferedUntil = o.To.String(), o.Until.Time()
	}
	if v := r.Table.voided(runtime, record); v != nil {
		out.BrokenBy = v.By.String()
	}
	switch {
	case record.End != nil:
		out.State, out.Reason, out.Rival, out.ReleasedAt = proto.Released, record.End.Reason, record.End.Rival, record.End.At.Time()
		out.HandedTo = record.End.HandedTo
	case c != nil && r.Lapsed(c):
		out.State = proto.Lapsed
	case !record.Held():
		out.State, out.WaitingSince = proto.Waiting, proto.Micros(record.Stamp).Time()
	case c != nil:
		if rival := r.Rival(c); rival != nil {
			out.State, out.Rival = proto.Contested, rival.ID
		}
	}
	return out
}

// Stored returns the record of c that readers may see, or nil.
func (c *Claim) Stored() *proto.ClaimRecord { return c.stored }

// Conflicts yields the stored claims that conflict with w and have not lapsed.
func (r Reader) Conflicts(w Want) iter.Seq[*Claim] {
	return r.standing(r.Table.conflicting(w, r.Table.work), w)
}

// Advisories yields other sessions' advisory claims on w's scopes.
func (r Reader) Advisories(w Want) iter.Seq[*Claim] {
	return r.standing(overlapping(w, r.Table.work, &r.Table.advisory), w)
}

func (r Reader) standing(claims iter.Seq[*Claim], w Want) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for c := range claims {
			if c.stored != nil && c.owner() != w.owner && !r.Lapsed(c) && !yield(c) {
				return
			}
		}
	}
}

// Overlapping yields the claims of any mode that overlap a scope.
func (t *Table) Overlapping(scope Scope) iter.Seq[*Claim] {
	return overlapping(Want{scopes: []Scope{scope}}, t.work, &t.exclusive, &t.shared, &t.advisory)
}

// Overlaps reports whether any of c's scopes overlaps one.
func (c *Claim) Overlaps(scope Scope) bool { return c.overlaps(scope, nil) }

// Overlaps is [Claim.Overlaps] as a part of a search. It says no once that is out of steps.
func (t *Table) Overlaps(c *Claim, scope Scope) bool { return c.overlaps(scope, t.work) }

func (c *Claim) overlaps(scope Scope, work *meter) bool {
	return slices.ContainsFunc(c.scopes(), func(own Scope) bool { return scope.overlaps(own, work) })
}
