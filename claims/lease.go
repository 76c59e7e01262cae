package claims

import (
	"container/heap"
	"math"
	"time"

	"github.com/meshd/meshd/proto"
)

// clockStep is how far the two clocks must move apart to count as a step or a
// sleep, and not as the jitter of reading one after the other.
const clockStep = time.Millisecond

// Leased returns when c's lease began, on our monotonic clock.
func (c *Claim) Leased() time.Duration { return c.leased }

// LeasedAfter reports whether this process wrote our lease after stamp.
func (c *Claim) LeasedAfter(stamp proto.Stamp) bool { return c.written > stamp }

// ShortenedAfter reports whether a renewal after stamp made our lease end sooner.
func (c *Claim) ShortenedAfter(stamp proto.Stamp) bool { return c.readRare().shortened > stamp }

// RanOut reports whether the whole of c's ttl has passed on our monotonic clock.
// For another runtime's claim that is counted from when we stored its lease, so
// its owner's count has run out too, whatever the wall clocks say.
func (c *Claim) RanOut(now proto.Now) bool { return now.Mono >= c.leased+c.TTL }

// Expired reports whether the lease of our own claim is over, by either clock.
func (c *Claim) Expired(now proto.Now) bool { return c.RanOut(now) || now.Wall >= c.Expires() }

// OverdueAt returns when, on our monotonic clock, another runtime should have
// released c as expired. Our own claims are never overdue: we release them.
func (t *Table) OverdueAt(c *Claim, now proto.Now) time.Duration {
	if c.Runtime == t.self {
		return math.MaxInt64
	}
	if t.voided(c.Runtime, c.ClaimRecord) != nil {
		return now.Mono
	}
	// The wall clock matters for a lease that was fetched long after it ended.
	return min(c.leased+c.TTL, now.Mono+min(c.Expires().Sub(now.Wall), proto.MaxTTL)+proto.MaxClockSkew)
}

// Overdue reports whether that time has come.
func (t *Table) Overdue(c *Claim, now proto.Now) bool { return now.Mono >= t.OverdueAt(c, now) }

// NextExpiry returns our held claim whose lease ends first, and when it does on
// our monotonic clock. The claim is nil if we hold none.
func (t *Table) NextExpiry(now proto.Now) (*Claim, time.Duration) {
	t.leases.follow(now)
	if len(t.leases.claims) == 0 {
		return nil, math.MaxInt64
	}
	c := t.leases.claims[0]
	return c, t.leases.end(c)
}

// leases is a heap of our held claims, by when each ends on whichever clock
// gets there first.
type leases struct {
	claims []*Claim
	// origin is the wall time at which the monotonic clock read zero.
	origin proto.Micros
}

func (l *leases) end(c *Claim) time.Duration {
	mono, wall := c.leased+c.TTL, c.Expires()
	if c.Locked != 0 {
		// A lock ends with its confirmed lease. Others may never see a later one.
		mono, wall = c.readRare().locked, c.Locked
	}
	return min(mono, time.Duration(wall-l.origin)*time.Microsecond)
}

// follow puts the heap in order again if the wall clock has stepped.
func (l *leases) follow(now proto.Now) {
	if origin := now.Wall.Add(-now.Mono); origin.Sub(l.origin).Abs() >= clockStep {
		l.origin = origin
		heap.Init(l)
	}
}

func (l *leases) update(c *Claim) {
	switch {
	case c.Held() && c.slot == 0:
		heap.Push(l, c)
	case c.Held():
		heap.Fix(l, int(c.slot)-1)
	case c.slot != 0:
		heap.Remove(l, int(c.slot)-1)
	}
}

func (l *leases) Len() int           { return len(l.claims) }
func (l *leases) Less(i, j int) bool { return l.end(l.claims[i]) < l.end(l.claims[j]) }

func (l *leases) Swap(i, j int) {
	l.claims[i], l.claims[j] = l.claims[j], l.claims[i]
	l.claims[i].slot, l.claims[j].slot = int32(i+1), int32(j+1)
}

func (l *leases) Push(x any) {
	c, _ := x.(*Claim)
	l.claims = append(l.claims, c)
	c.slot = int32(len(l.claims))
}

func (l *leases) Pop() any {
	last := len(l.claims) - 1
	c := l.claims[last]
	l.claims[last], l.claims, c.slot = nil, l.claims[:last], 0
	return c
}
