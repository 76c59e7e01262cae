package claims

import (
	"cmp"
	"iter"
	"slices"

	"github.com/meshd/meshd/proto"
)

const (
	// A search of a listing ends after listingSteps, or once it has found listingFinds claims.
	listingSteps = 100_000
	listingFinds = 64
)

// Listing relates the claims that a client has read to each other, by the rules of a
// [Table]. It leaves out those that have lapsed. It is not safe for concurrent use.
type Listing struct {
	table *Table
	shown map[*Claim]*proto.Claim
}

// NewListing indexes live claims, which must not change afterwards.
func NewListing(shown iter.Seq[*proto.Claim]) *Listing {
	l := &Listing{table: NewTable(""), shown: map[*Claim]*proto.Claim{}}
	for s := range shown {
		if s.State == proto.Lapsed {
			continue
		}
		record := &proto.ClaimRecord{ID: s.ID, Stamp: EndOfQueue, Terms: &proto.Terms{Session: s.Session, Paths: s.Paths, Mode: s.Mode}}
		if !s.WaitingSince.IsZero() {
			record.Stamp = proto.Stamp(s.WaitingSince.UnixMicro())
		}
		l.shown[l.table.add(s.Runtime, record)] = s
		// The fence comes last, or add would search for rivals, which the sidecar has named already.
		record.Fence = s.Fence
	}
	return l
}

// Blockers returns the claims that a waiter waits for: holders, and then earlier waiters.
// Unless all is set, there may be more.
func (l *Listing) Blockers(waiter *proto.Claim) (found []*proto.Claim, all bool) {
	c := l.table.Get(waiter.Runtime, waiter.ID)
	if c == nil {
		return nil, true
	}
	// A sidecar of an older release does not say in which order its waiters queue.
	unordered := func(other *Claim) bool { return !other.Held() && other.Stamp == EndOfQueue }
	return l.search(func() iter.Seq[*Claim] { return l.table.BlockersOf(c, unordered) })
}

// Overlapping returns the claims of any mode that overlap a scope, holders first.
// Unless all is set, there may be more.
func (l *Listing) Overlapping(scope Scope) (found []*proto.Claim, all bool) {
	return l.search(func() iter.Seq[*Claim] { return l.table.Overlapping(scope) })
}

func (l *Listing) search(begin func() iter.Seq[*Claim]) (found []*proto.Claim, all bool) {
	var met []*Claim
	verdict := l.table.metered(proto.Now{}, listingSteps, listingSteps, func() {
		for c := range begin() {
			if met = append(met, c); len(met) == listingFinds {
				break
			}
		}
	})
	granted := func(c *Claim) proto.Stamp { return cmp.Or(c.Fence, EndOfQueue) }
	slices.SortFunc(met, func(a, b *Claim) int { return cmp.Or(cmp.Compare(granted(a), granted(b)), CompareQueue(a, b)) })
	for _, c := range met {
		found = append(found, l.shown[c])
	}
	return found, verdict == Done && len(met) < listingFinds
}
