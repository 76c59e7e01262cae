package catchup

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// queueFor is how long entries may wait in a link's buffers, beyond its own
	// round trip. A beat that is sent behind them waits no longer.
	queueFor = 300 * time.Millisecond
	// maxBaseTrip is the longest round trip that is put down to distance. Anything
	// longer is taken for a queue.
	maxBaseTrip = time.Second

	// slowestRate is that of the thinnest link that is provided for: 256 kbit/s,
	// in bytes a second.
	slowestRate = 32_000
	// minPartBytes keeps the cost of a frame and its ping small beside
	// the entries in it.
	minPartBytes = 8_000
	// minWindowBytes is what a link may have on its way, however many others there are.
	minWindowBytes = 4_000
	// maxWindowBytes stays below what package link will queue for one link.
	maxWindowBytes = 4 * proto.MaxRunBytes
	// maxGrowth bounds a window as a multiple of what was last seen to cross.
	maxGrowth = 4

	// pingAgainAfter is when a ping or its pong is taken for lost.
	pingAgainAfter = time.Second
	// forgetRateAfter is how long a link may be idle before it is measured anew.
	forgetRateAfter = 2 * time.Second
)

// window bounds the bytes of entries that are on their way over one link.
//
// Sockets, NATS servers and routers queue whatever they are given, and beats wait
// in the same queues. So entries are followed by a ping, whose pong shows how
// fast they crossed, and only as much is sent ahead as crosses in a round trip
// and queueFor.
type window struct {
	// sent counts the bytes that were sent, and crossed those that a pong has covered.
	sent, crossed uint64
	// since is when crossed last moved, or when sending began again after all had crossed.
	since time.Duration
	// pings await their pongs, oldest first. The last went, or went again, at pingedAt.
	pings    []ping
	pingedAt time.Duration

	// measured is the size that the last pong gave, and least what is allowed without one.
	measured, least int
	// trip is the last round trip, and baseTrip what one takes with nothing queued.
	trip, baseTrip time.Duration
}

// ping is a [proto.Ping] that was sent at a time, with its window's fields at that time.
type ping struct {
	sent, crossed uint64
	at, since     time.Duration
}

// refresh prepares the window for use by a runtime with so many links. They may
// all share one thin wire, so together they start with about a second's worth.
func (w *window) refresh(now time.Duration, links int) {
	w.least = max(minWindowBytes, slowestRate/max(links, 2))
	if len(w.pings) == 0 && now-w.since > forgetRateAfter {
		w.measured = 0
	}
}

func (w *window) size() int { return max(w.measured, w.least) }

// partBytes is the most that one frame should carry: a quarter of the window, so
// that the other parts cross while the pong for one comes back.
func (w *window) partBytes() int { return max(w.size()/4, min(w.size(), minPartBytes)) }

func (w *window) fits(bytes int) bool { return int(w.sent-w.crossed)+bytes <= w.size() }

func (w *window) add(now time.Duration, bytes int) {
	if w.sent == w.crossed {
		w.since = now
	}
	w.sent += uint64(bytes)
}

// awaits reports whether a pong is still to come for the bytes up to sent.
func (w *window) awaits(sent uint64) bool { return sent > w.crossed && len(w.pings) > 0 }

// nextPing returns the ping that is due, or nil. A few small entries are not worth one.
// The link is shared by as many journals as are waiting.
func (w *window) nextPing(now time.Duration, waiting int) *proto.Ping {
	pinged := w.crossed
	if n := len(w.pings); n > 0 {
		pinged = w.pings[n-1].sent
	}
	switch unpinged := int(w.sent - pinged); {
	case unpinged >= w.partBytes()*3/4, unpinged > 0 && waiting > 0 && len(w.pings) == 0:
		pinged = w.sent
		w.pings = append(w.pings, ping{sent: w.sent, crossed: w.crossed, at: now, since: w.since})
	case len(w.pings) == 0 || now-w.pingedAt < pingAgainAfter:
		return nil
	}
	w.pingedAt = now
	trip := w.trip
	if w.baseTrip == 0 {
		trip = crossingTime(w.least)
	}
	return &proto.Ping{Sent: pinged, Patience: trip * time.Duration(1+waiting)}
}

// takePong sizes the window by the rate at which the bytes before a ping crossed.
func (w *window) takePong(now time.Duration, sent uint64) {
	at := slices.IndexFunc(w.pings, func(p ping) bool { return p.sent == sent })
	if at < 0 {
		return
	}
	p := w.pings[at]
	w.pings, w.crossed, w.since = slices.Delete(w.pings, 0, at+1), sent, now
	w.trip = max(now-p.at, time.Microsecond)
	// If even the least window is slow to cross, the way has become longer.
	if w.baseTrip == 0 || w.trip < w.baseTrip || w.measured <= w.least && w.trip > w.baseTrip+queueFor {
		w.baseTrip = min(w.trip, maxBaseTrip)
	}
	bytes, took := int64(sent-p.crossed), max(now-p.since, time.Microsecond)
	size := int(min(bytes*int64(w.baseTrip+queueFor)/int64(took), bytes*maxGrowth))
	switch queued := w.trip - w.baseTrip; {
	case queued < queueFor/2:
		// The link has room to spare, so a low rate shows only that little was sent.
		size = max(size, w.measured, int(bytes)+minPartBytes)
	case queued <= queueFor:
		size = max(size, w.measured)
	}
	w.measured = min(size, maxWindowBytes)
}

// crossingTime is how long so many bytes take on the thinnest link.
func crossingTime(bytes int) time.Duration { return time.Duration(bytes) * time.Second / slowestRate }
