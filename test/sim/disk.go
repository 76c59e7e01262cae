package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// everyStream makes every write of a disk fail.
const everyStream = "*"

// disk is a data directory. It keeps the contract of package journal.
type disk struct {
	streams map[string]stream
	roster  *proto.Roster
	access  proto.Access
	starts  uint64
	// linked is set once the runtime has had a link.
	linked bool
	// rewind is set from an unclean stop under a weak policy until the own
	// journal is replaced.
	rewind bool
	// lostReplica is set from when a replica loses entries until then.
	lostReplica bool

	// failing names the stream that cannot be written, if one cannot.
	failing string
	// readable lets that stream be read all the same, as on a full disk.
	readable bool
	// A write or a read takes delay, and up to slowness more.
	delay, slowness time.Duration
	// runLength, if set, makes reads end early, as large entries would.
	runLength int
}

// stream is a value: its entries are never changed in place.
type stream struct {
	entries []*proto.Sealed
	// synced counts the entries that survive a power cut under any policy.
	synced int
}

func (d *disk) clone() *disk {
	return &disk{streams: maps.Clone(d.streams), roster: d.roster, access: d.access, starts: d.starts, linked: d.linked, rewind: d.rewind, lostReplica: d.lostReplica}
}

func (d *disk) runtimes() []string { return slices.Sorted(maps.Keys(d.streams)) }

func (d *disk) fails(runtime string) bool { return d.failing == everyStream || d.failing == runtime }

// diskTime returns how long a write or a read takes.
func (w *world) diskTime(d *disk) time.Duration {
	return d.delay + w.between(time.Millisecond, time.Millisecond+d.slowness)
}

// cut keeps a stream's first entries, or none if they hold no whole checkpoint.
func (d *disk) cut(runtime string, keep int) {
	if s := (stream{entries: d.streams[runtime].entries[:keep]}); s.whole() {
		d.streams[runtime] = stream{s.entries, keep}
	} else {
		delete(d.streams, runtime)
	}
}

// trim removes all before the last whole checkpoint of each stream.
func (d *disk) trim() {
	for runtime, s := range d.streams {
		d.streams[runtime] = stream{s.replay(), len(s.replay())}
	}
}

func (s stream) last() *proto.Sealed { return s.entries[len(s.entries)-1] }

func (s stream) whole() bool { return len(s.entries) > 0 && s.last().Base >= s.entries[0].Seq }

func (s stream) mark() proto.Mark {
	if len(s.entries) == 0 {
		return proto.Mark{}
	}
	return s.last().Mark()
}

func (s stream) replay() []*proto.Sealed { return s.entries[s.last().Base-s.entries[0].Seq:] }

// read returns the next run for a follower at after.
func (s stream) read(after proto.Mark, limit int) (run [][]byte) {
	if !s.mark().After(after) {
		return nil
	}
	entries := s.replay()
	if first := s.entries[0]; after.Epoch == first.Epoch && after.Seq+1 >= first.Seq {
		entries = s.entries[after.Seq+1-first.Seq:]
	}
	if limit > 0 {
		entries = entries[:min(limit, len(entries))]
	}
	for _, e := range entries {
		run = append(run, e.Raw)
	}
	return run
}

// land puts a store on the disk, and into the ledger.
func (w *world) land(p *process, store node.Store) {
	d, runtime := p.disk, store.Runtime
	before, s := w.head(p.host, runtime), d.streams[runtime]
	switch store.Op {
	case catchup.Drop:
		w.note(p.host, "drops its replica of %s", runtime)
		w.count(droppedReplica, true)
		if delete(d.streams, runtime); p.wild.since(p.origin) {
			w.mistime(runtime)
		}
		return
	case catchup.Replace:
		if first := store.Entries[0]; !first.BeginsCheckpoint() || !(stream{entries: store.Entries}).whole() {
			w.fail(diskContract, "%s replaces %s with entries that do not begin with a whole checkpoint", p.label, runtime)
		}
		if to := (stream{entries: store.Entries}).mark(); !to.After(s.mark()) {
			w.fail(promise5, "%s takes %s back from %v to %v", p.label, runtime, s.mark(), to)
		}
		w.count(followFromCheckpoint, store.Entries[0].Seq > 1)
		s = stream{store.Entries[:1], len(store.Entries)}
		store.Entries = store.Entries[1:]
		d.rewind, d.lostReplica = d.rewind && runtime != p.name, d.lostReplica && runtime != p.name
	case catchup.Append:
	}
	fresh := len(s.entries)
	if store.Op == catchup.Replace {
		fresh = 0
	}
	s.entries = slices.Clip(s.entries)
	for _, e := range store.Entries {
		if e.Runtime != runtime || !e.Follows(s.mark()) {
			w.fail(promise5, "%s stores entry %v of %s after %v", p.label, e.Mark(), runtime, s.mark())
		}
		if e.Skimmed() {
			w.count(skimmed, true)
			e = w.ledger.records[e.Hash].Sealed
		}
		s.entries = append(s.entries, e)
	}
	d.streams[runtime] = s
	w.enter(p, before, s.entries[fresh:])
}

// landPart leaves on the disk what a store that was cut short may.
func (w *world) landPart(p *process, store node.Store) {
	_, held := p.disk.streams[store.Runtime]
	if store.Op == catchup.Append || store.Op == catchup.Replace && !held && store.Runtime != p.name {
		store.Entries = store.Entries[:1+w.rand.IntN(len(store.Entries))]
	}
	if store.Op != catchup.Replace || (stream{entries: store.Entries}).whole() {
		w.land(p, store)
	}
}
