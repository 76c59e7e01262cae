package catchup

import (
	"time"

	"github.com/meshd/meshd/proto"
)

// feed is a neighbour's subscription to one journal.
type feed struct {
	// sent is the last entry that the follower has, was sent, or will be from queue.
	sent  proto.Mark
	state feedState
	queue queue
	// end is the count of the link's window after the last bytes of this journal.
	end uint64

	// These two are for a follower that is not paced. The last run that it was sent
	// begins after loadedAfter, and has crossed even the thinnest link by crossedAt.
	loadedAfter proto.Mark
	crossedAt   time.Duration
}

type feedState int

const (
	// pushing: the follower has all that we have, and is sent each new entry.
	pushing feedState = iota
	// lagging: its next run will be read once its queue is empty.
	lagging
	// loading: its next run is being read from the stream.
	loading
	// waiting: it was sent a full run, and asks when it has room for more.
	waiting
	// expecting: it will be sent the checkpoint that is being written.
	expecting
)

// head returns how far we can serve a journal.
func (t *Tracker) head(runtime string) proto.Mark {
	if runtime == t.Name {
		return t.own.position.Mark
	}
	if m := t.members[runtime]; m != nil && !m.r.Folded.Bare {
		return m.r.Folded.Mark
	}
	return proto.Mark{}
}

func (t *Tracker) takeFollow(l *link, follow *proto.Follow) {
	f := l.feeds[follow.Runtime]
	switch {
	case follow.Stop:
		l.dropQueue(f)
		delete(l.feeds, follow.Runtime)
		return
	case f == nil && len(l.feeds) >= proto.MaxMembers+proto.MaxDeparted:
		return
	case f == nil:
		f = new(feed)
		l.feeds[follow.Runtime] = f
	case l.onItsWay(f, follow, t.now.Mono):
		return
	}
	l.paced = follow.Paced
	l.dropQueue(f)
	f.sent = follow.After
	if f.state == expecting {
		f.state = lagging
	}
	if follow.StateOnly {
		t.skipHistory(follow.Runtime, f)
	}
	if f.state != loading && f.state != expecting {
		t.resume(l, follow.Runtime, f)
	}
}

// onItsWay reports whether a follower asks for what has not had time to arrive.
// Sending that again would only make a slow link slower.
func (l *link) onItsWay(f *feed, follow *proto.Follow, now time.Duration) bool {
	if !follow.Paced {
		return follow.After == f.loadedAfter && now < f.crossedAt
	}
	return follow.Again && (!f.queue.empty() || l.window.awaits(f.end))
}

// resume reads what a follower lacks, if it lacks anything.
func (t *Tracker) resume(l *link, runtime string, f *feed) {
	switch {
	case !t.head(runtime).After(f.sent):
		f.state = pushing
	case !f.queue.empty():
		f.state = lagging
	default:
		f.state = loading
		t.out.Loads = append(t.out.Loads, Load{Link: l.id, Runtime: runtime, After: f.sent})
	}
}

// Loaded takes the result of a [Load]. One that failed has no entries, and is
// left to the follower to ask for again.
func (t *Tracker) Loaded(load Load, entries [][]byte) {
	l := t.links.get(load.Link)
	if l == nil {
		return
	}
	f := l.feeds[load.Runtime]
	if f == nil || f.state != loading {
		return
	}
	if f.sent != load.After {
		t.resume(l, load.Runtime, f)
		return
	}
	f.state = pushing
	head := t.head(load.Runtime)
	entries, last := upTo(head, entries)
	if len(entries) == 0 {
		return
	}
	continues := last.Epoch == f.sent.Epoch && last.Seq-uint64(len(entries)) == f.sent.Seq
	full := len(entries) >= proto.MaxRunEntries || runBytes(entries) > proto.MaxRunBytes/2
	run := &proto.Run{Runtime: load.Runtime, Entries: entries, Rebase: !continues, More: full && head.After(last)}
	if continues {
		run.Base = t.base(load.Runtime)
	}
	if l.paced {
		l.enqueue(f, run)
	} else {
		t.out.send(&proto.Frame{Run: run}, l.id)
		f.loadedAfter, f.crossedAt = load.After, t.now.Mono+crossingTime(runBytes(entries))
	}
	f.sent, f.state = last, waiting
	if !run.More {
		t.resume(l, load.Runtime, f)
	}
}

// upTo cuts off the entries beyond head, and returns the mark of the last that
// is left. A stream can show an entry before its store has been reported.
func upTo(head proto.Mark, entries [][]byte) ([][]byte, proto.Mark) {
	for len(entries) > 0 {
		last, err := proto.Open(entries[len(entries)-1])
		if err != nil || last.Epoch != head.Epoch {
			break
		}
		if last.Seq <= head.Seq {
			return entries, last.Mark()
		}
		entries = entries[:uint64(len(entries))-min(uint64(len(entries)), last.Seq-head.Seq)]
	}
	return nil, proto.Mark{}
}

// push sends entries that were just stored to the followers that lack only those.
// For the others, it has the missing entries read from the stream.
func (t *Tracker) push(runtime string, entries []*proto.Sealed) {
	if len(t.links) == 0 {
		return
	}
	run := &proto.Run{Runtime: runtime}
	for _, e := range entries {
		run.Entries = append(run.Entries, e.Raw)
	}
	bytes, last := runBytes(run.Entries), entries[len(entries)-1].Mark()
	var level []proto.LinkID
	for _, l := range t.links {
		switch f := l.feeds[runtime]; {
		case f == nil || f.state != pushing:
		case !entries[0].Follows(f.sent) || !f.queue.hasRoom(len(entries), bytes):
			t.resume(l, runtime, f)
		case l.sendsAtOnce(f, bytes, t.now.Mono, len(t.links)):
			f.sent, level = last, append(level, l.id)
		default:
			f.sent = last
			l.enqueue(f, run)
		}
	}
	t.out.send(&proto.Frame{Run: run}, level...)
}

func runBytes(entries [][]byte) (n int) {
	for _, raw := range entries {
		n += len(raw)
	}
	return n
}
