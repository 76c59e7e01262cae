package catchup

import "github.com/meshd/meshd/proto"

// A CI job needs each journal's state, and must not wait for its history. So it starts
// from the last checkpoint, as a follower does that is behind what its source keeps.

// skipHistory moves a feed past the entries that a checkpoint covers. If most of our own
// entries since the last one would have to be sent too, a new one may be cheaper.
func (t *Tracker) skipHistory(runtime string, f *feed) {
	head, base := t.head(runtime), t.base(runtime)
	if !head.After(f.sent) {
		return
	}
	if f.sent.Epoch != head.Epoch || f.sent.Seq+1 < base {
		f.sent = proto.Mark{}
	}
	lacksMost := f.sent.Seq < base+(head.Seq-base)/2
	if runtime == t.Name && lacksMost && f.state != loading && t.Checkpoint != nil && t.Checkpoint() {
		f.sent, f.state = proto.Mark{}, expecting
	}
}

// serveCheckpoint sends the checkpoint that was just stored to the followers that expect it.
func (t *Tracker) serveCheckpoint() {
	for _, l := range t.links {
		if f := l.feeds[t.Name]; f != nil && f.state == expecting {
			t.resume(l, t.Name, f)
		}
	}
}
