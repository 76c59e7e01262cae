package journal

import (
	"fmt"
	"sync"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/jsfile"
	"github.com/meshd/meshd/proto"
)

// stream is one journal of a Store. Its locks are taken in the order in which
// they stand here.
type stream struct {
	runtime, name, subject string
	files                  jsfile.Stream

	// write is held by Append, Replace and Drop.
	write sync.Mutex
	// pending is a replacement that is staged and not yet in place.
	pending []*proto.Sealed
	// named is the newest block whose name is known to be durable.
	named int

	// shape is shared by readers and held exclusively to remove entries, so any
	// gap that a reader meets is damage. Appends do not take it.
	shape sync.RWMutex

	// syncing is held while blocks are synced. Those numbered below synced are durable.
	syncing sync.Mutex
	synced  int

	mu   sync.Mutex
	view view
	// dirty is set while the server may hold writes that are not synced.
	dirty bool
	state writeState
	// syncFailure is set from a failed sync until the stream is written anew.
	syncFailure error
	// decoded is what Check verified, until it is replayed or out of date.
	decoded []*proto.Sealed
	finding *proto.Finding
}

// view is what readers may see of a stream. The server may also hold entries
// whose write has not returned. Without a head there is nothing to read.
type view struct {
	first, base uint64
	head        proto.Mark
}

func viewOf(head *proto.Sealed, first uint64) view {
	return view{first: first, base: head.Base, head: head.Mark()}
}

// writeState says how far a stream can be trusted after a failed write.
type writeState int

const (
	// sound: the stream ends with its head.
	sound writeState = iota
	// mayHaveMore: entries of a failed write may follow its head, and any that do are stored.
	mayHaveMore
	// mustRebuild: reads may return what a failed sync lost, or the server may refuse all writes.
	mustRebuild
)

func (c *Config) newStream(runtime string) *stream {
	return &stream{runtime: runtime, name: streamName(runtime), subject: subject(runtime), files: c.files(runtime)}
}

func (st *stream) look() view {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.view
}

func (st *stream) update(change func()) {
	st.mu.Lock()
	defer st.mu.Unlock()
	change()
}

func (st *stream) condition() writeState {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.state
}

func (st *stream) worsen(to writeState) { st.update(func() { st.state = max(st.state, to) }) }

// sync makes the stream durable up to the mark that it returns. The caller holds shape.
func (st *stream) sync() (proto.Mark, error) {
	st.syncing.Lock()
	defer st.syncing.Unlock()
	var head proto.Mark
	var dirty bool
	st.update(func() { head, dirty, st.dirty = st.view.head, st.dirty, false })
	if !dirty || head.IsZero() {
		return head, nil
	}
	var err error
	if st.synced, err = st.files.SyncBlocks(st.synced); err != nil {
		err = fmt.Errorf("syncing stream %s: %w", st.name, err)
		st.update(func() { st.state, st.syncFailure = mustRebuild, err })
		return proto.Mark{}, err
	}
	return head, nil
}

func (st *stream) findings() (findings []proto.Finding) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.syncFailure != nil {
		findings = append(findings, doctor.SyncFails.On(st.runtime, "a restart of the machine can lose answered writes: %v", st.syncFailure))
	}
	if st.finding != nil {
		findings = append(findings, *st.finding)
	}
	return findings
}

func (st *stream) noteTrimmedDamage(log *zerolog.Logger, first uint64) {
	log.Warn().Str("stream", st.name).Uint64("first_seq", first).Msg("trimmed damaged history away")
	st.update(func() {
		st.finding = new(doctor.HistoryDamaged.On(st.runtime, "stream %s was damaged before sequence %d, and that history was trimmed away; no state is lost", st.name, first))
	})
}
