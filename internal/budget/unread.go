package budget

import (
	"container/list"
	"time"
)

const (
	// Large replies are held back while more than waitingAbove bytes are unread.
	// Nothing else waits, and beyond mostUnread no client is given time.
	waitingAbove, mostUnread = 96 << 20, 128 << 20
	// timeToRead is what a client is given to read before it loses its connection
	// to a large reply that waits.
	timeToRead = 250 * time.Millisecond
)

// Unread is what one client has been sent and has not read.
type Unread struct {
	budget *Budget
	hangUp func()

	bytes int
	since time.Time
	place *list.Element // nil while bytes is zero
}

// NewUnread begins to count for a client. hangUp must free the client's bytes and
// may not use the budget. It is called only while some bytes are set.
func (b *Budget) NewUnread(hangUp func()) *Unread { return &Unread{budget: b, hangUp: hangUp} }

// Set says how many bytes are unread now, and whether the client has read what it
// had at the last call.
func (u *Unread) Set(bytes int, hasRead bool) {
	b := u.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if hasRead || bytes == 0 {
		u.clear()
	}
	if u.place == nil && bytes > 0 {
		u.since, u.place = time.Now(), b.unread.PushBack(u)
	}
	b.unreadBytes, u.bytes = b.unreadBytes+bytes-u.bytes, bytes
	b.makeRoom(mostUnread, 0)
}

func (u *Unread) clear() {
	if u.place != nil {
		u.budget.unread.Remove(u.place)
		u.budget.unreadBytes -= u.bytes
		u.bytes, u.place = 0, nil
	}
}

// AwaitRoom returns once a large reply may be sent, which takes about timeToRead
// at most.
func (b *Budget) AwaitRoom() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.makeRoom(waitingAbove, timeToRead) {
		b.mu.Unlock()
		time.Sleep(timeToRead / 50)
		b.mu.Lock()
	}
}

// makeRoom hangs up on clients that have not read for patience, until at most
// limit bytes are unread. It reports whether that was reached.
func (b *Budget) makeRoom(limit int, patience time.Duration) bool {
	for b.unreadBytes > limit {
		oldest := b.unread.Front().Value.(*Unread)
		if time.Since(oldest.since) < patience {
			return false
		}
		oldest.hangUp()
		oldest.clear()
	}
	return true
}
