package roster

import (
	"time"

	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/proto"
)

// MayForget refuses to forget r while a member would then grant the paths that it
// holds: one of the first release, which has yet to fetch its journal.
func (r *Runtime) MayForget() *proto.Error {
	older := r.roster.Names(func(m *Runtime) bool {
		p := m.Acks.Marks.Of(r.Name)
		return m != r && m.Heard() && m.Lacks(proto.FeatureForgottenLeases) && (p == nil || r.Folded.Mark.After(p.Mark))
	})
	if len(older) == 0 || !r.roster.HasLeases(r.Name) {
		return nil
	}
	return proto.Errorf(proto.UpgradeNeeded, "%s holds claims that %s would overlook once it is forgotten; nothing was written; "+
		"upgrade meshd on %[2]s, or ask again when `meshd status` there shows all of its journal", r.Name, prose.Names(older))
}

// Exhausted reports whether r has departed, and all of its journal that can be had is
// folded. Its last entries may have died with it. Fetching says that more is on its way.
func (r *Runtime) Exhausted(fetching bool) bool {
	return !r.IsMember() && (r.Level() || !fetching && r.roster.Now.Mono-r.departedAt >= r.roster.Stretch(proto.AwayAfter))
}

// Retired reports whether r's replica has been kept for long enough. That is at once
// if others have deleted the journal, so that ours can never reach its end.
func (r *Runtime) Retired(retention time.Duration, fetching bool) bool {
	switch r.Status() {
	case Stale:
		return r.Away() && r.roster.Linked && !fetching
	case Departed:
		if r.Forgotten() && !r.Level() {
			// The entries that we lack may hold a lease.
			retention = max(retention, proto.MaxTTL)
		}
		return r.Exhausted(fetching) && (r.Departure.Spent && !r.Level() || r.roster.Now.Wall.Sub(r.DepartedSince) >= retention)
	default:
		return false
	}
}

// Outlived reports whether another runtime has deleted r's journal at a mark beyond our replica.
func (r *Runtime) Outlived() bool { return r.deletedElsewhereAt.After(r.Folded.Mark) }

// Dispensable reports whether deleting r's replica loses no lease that still runs and
// no message that can still be delivered.
func (r *Runtime) Dispensable() bool {
	if r.roster.ChangesVoters(r.Name) || r.roster.Withdrew(r.Name) {
		return false
	}
	if d := r.Departure; d != nil && d.Spent && !d.Forgotten && !r.Level() {
		// In the entries that we lack, it released its claims and settled its messages.
		return true
	}
	if r.Outlived() {
		// Whoever deleted its journal waited for its leases. It did not wait for our
		// sessions to read their messages if it had forgotten us too.
		return !r.owedHere()
	}
	return !r.roster.HasLeases(r.Name) && !r.roster.HasLocks(r.Name) && r.owedAnywhere() == nil
}
