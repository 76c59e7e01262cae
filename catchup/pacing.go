package catchup

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// maxPatience bounds how long a source may ask to be waited for.
const maxPatience = 30 * time.Second

// pacing is what keeps entries from crowding the beats out of one link.
type pacing struct {
	// paced is set once the peer has said that it answers pings. One that does not
	// is sent every run whole and at once.
	paced  bool
	window window
	// turns are the feeds that have entries queued. Each sends a part in its turn,
	// so that a claim in one journal never waits for the backlog of another.
	turns []*feed

	// heardAt is when a frame last arrived, and patience is that of the last ping.
	heardAt, patience time.Duration
}

// queue holds the entries of one feed that its link has had no room for.
type queue struct {
	// run's Rebase goes with its first entry, and More with its last.
	run   proto.Run
	bytes int
	// offset is how much of the first entry has gone in slices, which have sliceID.
	offset  int
	sliceID uint64
}

func (q *queue) empty() bool { return len(q.run.Entries) == 0 }

func (q *queue) hasRoom(entries, bytes int) bool {
	return len(q.run.Entries)+entries <= proto.MaxRunEntries && q.bytes+bytes <= proto.MaxRunBytes
}

// next returns how much the next frame carries, in at most limit bytes: some whole
// entries, or else a slice of the first.
func (q *queue) next(limit int) (entries, bytes int) {
	if first := len(q.run.Entries[0]); q.offset > 0 || first > limit {
		return 0, min(first-q.offset, limit)
	}
	for _, raw := range q.run.Entries {
		if bytes+len(raw) > limit {
			break
		}
		entries, bytes = entries+1, bytes+len(raw)
	}
	return entries, bytes
}

// takeEntries removes the first n entries, and returns them as a run.
func (q *queue) takeEntries(n int) *proto.Run {
	all := q.run.Entries
	run := &proto.Run{Runtime: q.run.Runtime, Entries: all[:n:n], Rebase: q.run.Rebase, More: q.run.More && n == len(all), Queued: n < len(all), Base: q.run.Base}
	q.run.Entries, q.run.Rebase, q.bytes, q.offset = all[n:], false, q.bytes-runBytes(run.Entries), 0
	return run
}

// takeSlice removes the next n bytes of the first entry. If they begin it, id names its slices.
func (q *queue) takeSlice(n int, id uint64) *proto.Slice {
	if q.offset == 0 {
		q.sliceID = id
	}
	entry := q.run.Entries[0]
	s := &proto.Slice{Runtime: q.run.Runtime, ID: q.sliceID, Size: len(entry), Offset: q.offset, Bytes: entry[q.offset : q.offset+n]}
	if q.offset += n; q.offset == len(entry) {
		run := q.takeEntries(1)
		s.More, s.Rebase, s.Base = run.More, run.Rebase, run.Base
	}
	return s
}

func (p *pacing) enqueue(f *feed, run *proto.Run) {
	q := &f.queue
	if q.empty() {
		q.run = proto.Run{Runtime: run.Runtime, More: run.More, Rebase: run.Rebase, Base: run.Base}
		p.turns = append(p.turns, f)
	}
	q.run.Entries, q.bytes = append(q.run.Entries, run.Entries...), q.bytes+runBytes(run.Entries)
}

// dropQueue forgets what is queued for f, which may be nil.
func (p *pacing) dropQueue(f *feed) {
	if at := slices.Index(p.turns, f); at >= 0 {
		p.turns, f.queue = slices.Delete(p.turns, at, at+1), queue{}
	}
}

// sendsAtOnce reports whether new entries of f need not be queued, and if so counts
// them as sent. Those share one frame with other links, which a hub fans out.
func (p *pacing) sendsAtOnce(f *feed, bytes int, now time.Duration, links int) bool {
	if !p.paced {
		return true
	}
	p.window.refresh(now, links)
	if len(p.turns) > 0 || !p.window.fits(bytes) {
		return false
	}
	p.window.add(now, bytes)
	f.end = p.window.sent
	return true
}

// sendQueued sends as much as l's window has room for.
func (t *Tracker) sendQueued(l *link) {
	w, now := &l.window, t.now.Mono
	w.refresh(now, len(t.links))
	for len(l.turns) > 0 {
		f := l.turns[0]
		entries, bytes := f.queue.next(w.partBytes())
		if !w.fits(bytes) {
			break
		}
		frame := new(proto.Frame)
		if entries > 0 {
			frame.Run = f.queue.takeEntries(entries)
		} else {
			frame.Slice = f.queue.takeSlice(bytes, w.sent)
		}
		w.add(now, bytes)
		f.end = w.sent
		t.endTurn(l, f)
		frame.Ping = w.nextPing(now, len(l.turns))
		t.out.send(frame, l.id)
	}
	if ping := w.nextPing(now, len(l.turns)); ping != nil {
		t.out.send(&proto.Frame{Ping: ping}, l.id)
	}
}

// endTurn takes f off the front of the turns, and puts it at the back if it has more queued.
func (t *Tracker) endTurn(l *link, f *feed) {
	l.turns = slices.Delete(l.turns, 0, 1)
	if !f.queue.empty() {
		l.turns = append(l.turns, f)
		return
	}
	runtime := f.queue.run.Runtime
	f.queue = queue{}
	if f.state == lagging {
		t.resume(l, runtime, f)
	}
}

// takePacing takes what any frame says of its link.
func (t *Tracker) takePacing(l *link, f *proto.Frame) {
	l.heardAt = t.now.Mono
	if f.Ping != nil {
		l.outbox.Pong, l.patience = max(l.outbox.Pong, f.Ping.Sent), min(max(f.Ping.Patience, 0), maxPatience)
	}
	if f.Pong != 0 {
		l.window.takePong(t.now.Mono, f.Pong)
		// One large entry can take many rounds' time to cross, and is acked only then.
		if r, ours := t.peers.Get(l.peer), l.feeds[t.Name]; r != nil && ours != nil && !ours.queue.empty() {
			r.Acks.MovedAt = t.now.Mono
		}
	}
}
