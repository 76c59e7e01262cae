package journal

import (
	"cmp"
	"errors"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// diagnosis is what the files say about the own journal.
type diagnosis struct {
	// state is nil if there is no whole one.
	state *state
	// stage is set if a replacement was under way, and scan if not.
	stage *stage
	scan  *scan
	fresh bool
	// newEpoch is set if entries may have been lost that peers have seen.
	newEpoch bool
	damage   *DamageError
}

// diagnose only reads, so a refused start is refused again, and repair finds the files unchanged.
func diagnose(cfg *Config) (*diagnosis, error) {
	d := &diagnosis{}
	var err error
	if d.state, _, err = readState(cfg.statePath()); err != nil {
		return nil, err
	}
	if d.stage, err = cfg.readStage(cfg.Self); err != nil && !errors.As(err, &d.damage) {
		return nil, err
	}
	if d.stage != nil {
		if d.stage.entries[0].Key == cfg.Signer.Key() {
			return d, nil
		}
		d.stage, d.damage = nil, damaged(cfg.Self, 1, "its replacement is signed with another key")
	}

	files := cfg.files(cfg.Self)
	d.scan, err = cfg.scan(cfg.Self, func(e *proto.Sealed) bool {
		return e.Key == cfg.Signer.Key() && (d.state == nil || e.Epoch >= d.state.High.Epoch)
	})
	if err != nil {
		return nil, err
	}
	if d.scan.newer != nil {
		return nil, d.scan.newer
	}
	metaIntact, metaErr := files.MetaIntact()
	streams, err := runtimesIn(cfg.streamsDir())
	if err := cmp.Or(metaErr, err); err != nil {
		return nil, err
	}

	switch {
	case d.damage != nil:
	case d.state == nil && (cfg.OpenedBefore || len(streams) > 0 || datadir.Exists(cfg.statePath())):
		d.damage = damaged(cfg.Self, d.headSeq()+1, "its high-water mark in %s is missing or unreadable", cfg.statePath())
	case !files.Exists() && (d.state == nil || d.state.High.IsZero()):
		d.fresh = true
	case !files.Exists():
		d.damage = damaged(cfg.Self, 1, "the stream is missing")
	case !metaIntact:
		d.damage = damaged(cfg.Self, 1, "its meta file is missing or unreadable")
	case d.scan.head() == nil:
		d.damage = damaged(cfg.Self, d.lastBase(), "no whole checkpoint verifies under this runtime's key")
	default:
		d.judgeTail(cfg.Self)
	}
	return d, nil
}

// judgeTail compares what verifies with what the last run's policy promised.
func (d *diagnosis) judgeTail(self string) {
	st, head := d.state, d.scan.head()
	policy := st.policy()
	// A restart of the machine can lose any part of what was not synced, not just the end.
	cacheLost := policy != Strict && !st.Clean && st.Boot.restarted()

	promised := st.High.Seq
	switch {
	case head.Epoch != st.High.Epoch:
		d.damage = damaged(self, head.Seq, "it is of epoch %d, but its high-water mark is of epoch %d", head.Epoch, st.High.Epoch)
		return
	case policy == Fast:
		promised = 0
	case cacheLost:
		promised = st.Synced
	}
	holeAllowed := cacheLost && head.Seq >= st.Synced
	if later := d.scan.stranded(); later != nil && !holeAllowed {
		d.damage = damaged(self, head.Seq+1, "the entry is missing or does not verify, and entries up to %d follow it", later.Seq)
		return
	}
	if head.Seq < promised {
		d.damage = damaged(self, head.Seq+1, "the entry is missing or does not verify, and entries up to %d were answered for", promised)
		return
	}
	if head.Seq == st.High.Seq && head.Hash != st.High.Hash {
		d.damage = damaged(self, head.Seq, "the entry is not the one that was answered for")
		return
	}
	d.newEpoch = cacheLost || policy == Fast && (!st.Clean || head.Seq < st.High.Seq)
	if d.newEpoch && policy == Fast {
		d.scan.dropHalfCheckpoint()
	}
}

func (d *diagnosis) headSeq() uint64 {
	if head := d.scan.head(); head != nil {
		return head.Seq
	}
	return 0
}

// lastBase returns where the newest readable entry says that a checkpoint begins.
func (d *diagnosis) lastBase() uint64 {
	if e := d.scan.stranded(); e != nil {
		return e.Base
	}
	return 0
}

// verified returns the own entries from the last whole checkpoint on.
func (d *diagnosis) verified() []*proto.Sealed {
	if d.stage != nil {
		return fromBase(d.stage.entries)
	}
	return d.scan.verified()
}

// highest returns the furthest that the own journal is known to have come.
func (d *diagnosis) highest() (highest proto.Mark) {
	consider := func(mark proto.Mark) {
		if mark.After(highest) {
			highest = mark
		}
	}
	if d.state != nil {
		consider(d.state.High)
		consider(proto.Mark{Epoch: d.state.Closed})
	}
	if entries := d.verified(); len(entries) > 0 {
		consider(last(entries).Mark())
	}
	if d.scan != nil && d.scan.stranded() != nil {
		consider(d.scan.stranded().Mark())
	}
	return highest
}
