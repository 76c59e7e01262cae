// Package clock is the core's time: the reading that the current step was given,
// and the timers that its parts have set. It is pure, and never reads a real clock.
package clock

import (
	"math"
	"time"

	"github.com/google/btree"

	"github.com/meshd/meshd/proto"
)

// Never is a monotonic time that does not come.
const Never = time.Duration(math.MaxInt64)

// Clock calls functions when the monotonic time reaches theirs, in the order of
// those times and then of being set.
type Clock struct {
	proto.Now
	timers *btree.BTreeG[*Timer]
	set    uint64
}

// Timer is a call that is to come.
type Timer struct {
	at    time.Duration
	order uint64
	call  func()
}

// New returns a clock without timers.
func New(now proto.Now) *Clock {
	const degree = 16
	return &Clock{Now: now, timers: btree.NewG(degree, func(a, b *Timer) bool { return a.at < b.at || a.at == b.at && a.order < b.order })}
}

// At sets a timer.
func (c *Clock) At(at time.Duration, call func()) *Timer {
	c.set++
	t := &Timer{at, c.set, call}
	c.timers.ReplaceOrInsert(t)
	return t
}

// Stop cancels a timer, which may be nil or have fired.
func (c *Clock) Stop(t *Timer) {
	if t != nil {
		c.timers.Delete(t)
	}
}

// Next returns when the first timer is due.
func (c *Clock) Next() time.Duration {
	if first, ok := c.timers.Min(); ok {
		return first.at
	}
	return Never
}

// Fire calls the timers that are due.
func (c *Clock) Fire() {
	for c.Next() <= c.Mono {
		first, _ := c.timers.DeleteMin()
		first.call()
	}
}
