package claims

import (
	"maps"

	"github.com/meshd/meshd/proto"
)

type claimKey struct{ runtime, id string }

// Void makes another runtime's claim overdue, whether it is here already or arrives later.
// It returns the claim, or nil.
func (t *Table) Void(v *proto.Void, now proto.Now) *Claim {
	key := claimKey{v.Holder.Runtime, v.Claim}
	if known := t.voids[key]; known == nil || known.Until < v.Until {
		maps.DeleteFunc(t.voids, func(_ claimKey, old *proto.Void) bool { return old.Spent(now.Wall) })
		t.voids[key] = v
	}
	return t.Get(key.runtime, key.id)
}

// voided returns the void that applies to a runtime's claim, or nil. None applies to a
// lock, or to a lease that was renewed beyond the one that the breaker saw.
func (t *Table) voided(runtime string, record *proto.ClaimRecord) *proto.Void {
	if v := t.voids[claimKey{runtime, record.ID}]; v != nil && !record.Lock() && record.Expires() <= v.Until {
		return v
	}
	return nil
}
