package catchup

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/proto"
)

const (
	// maxQueuedBytes bounds the entries that wait to be stored, for each journal.
	// A checkpoint is stored whole, so it may take maxCheckpointBytes.
	maxQueuedBytes     = 4 << 20
	maxCheckpointBytes = 1 << 30
	// gapPause keeps the pushes behind a lost one from each causing a request.
	gapPause = 100 * time.Millisecond
	// RetryStoreAfter is the pause before a store that failed is repeated.
	RetryStoreAfter = 500 * time.Millisecond
)

// intake takes one journal's entries from the wire to the replica.
type intake struct {
	source  *link
	askedAt time.Duration
	// askAgain is set while the source waits for us to have room.
	askAgain bool
	stallAt  time.Duration
	stalls   int
	// partial is the beginning of an entry that the source sends in slices.
	partial *proto.Slice
	// moreQueued is set if the last run said that the next only waits for room on its link.
	moreQueued bool

	// tip is the last entry that was verified. It is zero if there is nothing
	// to continue from.
	tip proto.Mark
	// queue holds the verified entries that are not yet being stored. If rebase
	// is set, they begin with a checkpoint and will replace the replica.
	queue  []*proto.Sealed
	bytes  int
	rebase bool
	// queuedAt is when the queue was last empty.
	queuedAt time.Duration
	// sourceBase is the [proto.Run.Base] of the last run.
	sourceBase uint64

	// store is under way if issued, and otherwise due at retryAt.
	store   *Store
	issued  bool
	retryAt time.Duration

	// rejection says what was wrong with the last bad run, and rejected who sent it.
	rejection, rejected string
}

func (in *intake) busy() bool { return in.store != nil || len(in.queue) > 0 }

// storable reports whether the queue can be stored as it is. Until a new
// checkpoint is whole, the old replica is what we have acked, so it stays.
func (m *Member) storable() bool {
	q := m.intake.queue
	if len(q) == 0 {
		return false
	}
	last := q[len(q)-1]
	return !m.intake.rebase || last.Base >= q[0].Seq && last.Mark().After(m.r.Folded.Mark)
}

// room returns how many more bytes may be queued, or by how many the queue is over.
func (in *intake) room() int {
	switch {
	case in.rebase && in.store == nil:
		return maxCheckpointBytes - in.bytes
	case in.lacksCheckpoint():
		return maxHeldBytes - in.bytes
	}
	return maxQueuedBytes - in.bytes
}

func (in *intake) full() bool { return in.room() <= 0 }

// takeSlice joins the slices of an entry, and takes the entry once it is whole.
func (t *Tracker) takeSlice(from *link, s *proto.Slice) {
	m := t.members[s.Runtime]
	if m == nil || m.intake.source != from {
		return
	}
	in := &m.intake
	if in.partial == nil || in.partial.ID != s.ID {
		in.partial = &proto.Slice{ID: s.ID}
	}
	switch have := len(in.partial.Bytes); {
	case s.Offset < have:
		return
	case s.Offset > have:
		m.noteGap(t.now.Mono)
		return
	}
	in.partial.Bytes, in.stallAt, in.stalls = append(in.partial.Bytes, s.Bytes...), 0, 0
	if entry := in.partial.Bytes; len(entry) == s.Size {
		in.partial = nil
		t.takeRun(from, &proto.Run{Runtime: s.Runtime, Entries: [][]byte{entry}, More: s.More, Rebase: s.Rebase, Base: s.Base})
	}
}

// noteGap has the source asked again, because something that it sent was lost.
func (m *Member) noteGap(now time.Duration) {
	in := &m.intake
	in.askAgain = in.askAgain || !m.r.Forked && now-in.askedAt >= gapPause
}

func (t *Tracker) takeRun(from *link, run *proto.Run) {
	m := t.members[run.Runtime]
	if m == nil || len(run.Entries) == 0 {
		return
	}
	in := &m.intake
	// What was asked for while there was room may come as several runs.
	if in.room() <= -proto.MaxRunBytes {
		in.askAgain = true
		return
	}
	entries, err := m.verify(run, t.Mesh, t.Signer)
	if err != nil {
		in.rejection, in.rejected = err.Error(), from.peer
		return
	}
	if in.rejected == from.peer {
		in.rejection, in.rejected = "", ""
	}
	last := entries[len(entries)-1].Mark()
	if last.After(from.has[m.name]) {
		from.has[m.name] = last
	}
	fresh := slices.IndexFunc(entries, func(e *proto.Sealed) bool { return e.Mark().After(in.tip) })
	if fresh >= 0 && !t.enqueue(m, entries[fresh:], run.Rebase && fresh == 0) {
		// Only the source's runs show a loss. Asking again restarts its time to answer,
		// so another link's runs could keep a source that has nothing from being replaced.
		if from == in.source {
			m.noteGap(t.now.Mono)
		}
		return
	}
	in.askAgain, in.moreQueued = in.askAgain || run.More && from == in.source, run.Queued
	if fresh >= 0 {
		in.sourceBase = run.Base
	}
}

// verify decodes a run and checks that it is one chain, signed by m.
func (m *Member) verify(run *proto.Run, mesh proto.MeshID, signer proto.Signer) ([]*proto.Sealed, error) {
	entries, err := run.Open()
	if err != nil {
		return nil, err
	}
	for i, e := range entries {
		switch {
		case e.Mesh != mesh || e.Runtime != m.name || e.Key != m.r.Key:
			return nil, fmt.Errorf("entry %d is of another mesh, runtime or key", e.Seq)
		case i > 0 && !e.Follows(entries[i-1].Mark()):
			return nil, fmt.Errorf("entry %d does not follow the one before", e.Seq)
		}
	}
	if !entries[len(entries)-1].Verify(signer) {
		return nil, errors.New("the signature is wrong")
	}
	return entries, nil
}

// enqueue reports whether entries, which are beyond the tip, can go on from it.
func (t *Tracker) enqueue(m *Member, entries []*proto.Sealed, rebase bool) bool {
	in, first := &m.intake, entries[0]
	switch {
	case first.Follows(in.tip):
	case first.Epoch == in.tip.Epoch && first.Seq == in.tip.Seq+1:
		t.noteFork(m)
		return false
	case rebase && first.BeginsCheckpoint():
		if m.r.Folded.Bare && m.r.Departure != nil && m.r.Departure.Spent && !entries[len(entries)-1].Mark().After(m.r.Departure.Mark) {
			return true
		}
		in.queue, in.bytes, in.rebase = nil, 0, true
	default:
		return false
	}
	if len(in.queue) == 0 {
		in.queuedAt = t.now.Mono
	}
	for _, e := range entries {
		in.queue, in.bytes = append(in.queue, e), in.bytes+len(e.Raw)
	}
	in.tip, in.stallAt, in.stalls, m.skipsHistory = entries[len(entries)-1].Mark(), 0, 0, false
	t.activate(m)
	return true
}

// storeNext stores what is queued, and asks for more once there is room.
func (t *Tracker) storeNext(m *Member) {
	in := &m.intake
	switch {
	case in.store != nil:
	case in.holds(t.now.Mono):
		t.chooseAt = min(t.chooseAt, in.queuedAt+holdFor)
	case m.storable():
		t.takeQueue(m)
	}
	if in.store != nil && !in.issued {
		if t.now.Mono >= in.retryAt {
			in.issued, t.out.Stores = true, append(t.out.Stores, *in.store)
		} else {
			t.chooseAt = min(t.chooseAt, in.retryAt)
		}
	}
	if in.askAgain && in.source != nil && !in.full() {
		m.follow(in.source, t.now.Mono)
	}
}

// takeQueue empties the queue into a store, unless its entries must be rejected.
func (t *Tracker) takeQueue(m *Member) {
	in := &m.intake
	store := &Store{Runtime: m.name, Entries: in.queue, Covered: in.covered()}
	if in.rebase {
		store.Op = Replace
	}
	in.queue, in.bytes, in.rebase = nil, 0, false
	err := readInFull(store.Entries[store.Covered:])
	switch {
	case err != nil:
		in.tip, in.rejection, in.rejected = t.head(m.name), err.Error(), m.name
	case store.Op == Replace && !m.r.Folded.Bare && in.tip.Epoch == m.r.Folded.Mark.Epoch && t.Contradicts != nil && t.Contradicts(store.Entries):
		// It would replace the replica with another history of the same epoch.
		in.tip = m.r.Folded.Mark
		t.noteFork(m)
	default:
		in.store = store
	}
}

// StoreFailed takes the failure of a replica's [Store], which will be repeated.
func (t *Tracker) StoreFailed(runtime string) {
	in := &t.members[runtime].intake
	in.issued, in.retryAt = false, t.now.Mono+RetryStoreAfter
}

// Stored returns a replica's [Store] that has succeeded. The caller folds its
// entries, if it has any, and then calls [Tracker.Folded].
func (t *Tracker) Stored(runtime string) Store {
	in := &t.members[runtime].intake
	assert.That(in.issued, "a result is that of a store under way")
	store := *in.store
	in.store, in.issued = nil, false
	return store
}

// Folded takes entries of a replica that are stored and folded, with the header
// of the state that they lead to, and the stamp of our own last queued event.
func (t *Tracker) Folded(entries []*proto.Sealed, header proto.Header, stamp proto.Stamp) {
	last := entries[len(entries)-1]
	m := t.members[last.Runtime]
	assert.That(last.Mark().After(m.r.Folded.Mark), "a replica only grows")
	m.r.Fold(positionOf(last, header))
	m.base = last.Base
	for _, e := range entries {
		m.stamp = stampAfter(e, m.stamp)
	}
	t.learn(m, m.r.Folded.Mark)
	m.confirm()
	wasDue := m.ackDue
	m.held = append(m.held[:min(len(m.held), maxPendingAcks-1)], heldAck{m.r.Folded, stamp})
	t.releaseAcks(m)
	// An ack for each small run would take much of a thin link. The last run gets one,
	// and until then our routine beats carry the mark.
	m.ackDue = wasDue || m.ackDue && !m.intake.moreQueued
	t.push(m.name, entries)
}
