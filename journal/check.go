package journal

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// replayBudget bounds the stored bytes of the entries that are kept decoded from
// Check until Replay. Journals beyond it are decoded a second time instead.
const replayBudget = 32 << 20

// Checked says that the files are verified, so a server may start on them. It is good for one
// call of [Open], and needs no closing.
type Checked struct {
	cfg     Config
	streams map[string]*stream
	// unsynced is set if the last run may have left writes in the OS's cache.
	unsynced bool
	// wasFast is set if it also ran under fast.
	wasFast bool
	budget  int
}

// Check verifies every journal from its last whole checkpoint, and mends what the
// policy of the last run allows to be mended. No server may be running on the files.
//
// If the own journal is damaged it returns a *[DamageError] and has changed
// nothing. A damaged replica is cut back to what verifies, or dropped.
func Check(cfg Config) (*Checked, error) {
	if err := cfg.Policy.check(); err != nil {
		return nil, err
	}
	own, err := diagnose(&cfg)
	if err != nil {
		return nil, fmt.Errorf("checking stream %s: %w", streamName(cfg.Self), err)
	}
	if own.damage != nil {
		return nil, own.damage
	}
	if err := errors.Join(datadir.MakeDir(cfg.Dir), datadir.MakeDir(cfg.streamsDir())); err != nil {
		return nil, err
	}
	file, err := openState(cfg.statePath())
	if err != nil {
		return nil, err
	}
	c := &Checked{cfg: cfg, streams: map[string]*stream{}, budget: replayBudget}
	if err := errors.Join(c.mend(own, file), file.close()); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Checked) mend(own *diagnosis, file *stateFile) error {
	before := file.get()
	c.unsynced = !before.Clean
	c.wasFast = c.unsynced && before.policy() == Fast
	if err := c.mendOwn(own, file); err != nil {
		return fmt.Errorf("recovering stream %s: %w", streamName(c.cfg.Self), err)
	}
	stored, storedErr := runtimesIn(c.cfg.streamsDir())
	staged, err := runtimesIn(c.cfg.stageDir())
	if err := cmp.Or(storedErr, err); err != nil {
		return err
	}
	for _, runtime := range slices.Compact(slices.Sorted(slices.Values(append(stored, staged...)))) {
		if runtime == c.cfg.Self {
			continue
		}
		if err := c.mendReplica(runtime, before); err != nil {
			return fmt.Errorf("recovering stream %s: %w", streamName(runtime), err)
		}
	}
	return nil
}

// beginRun records this run's policy and boot in place of the last run's. [Open] calls
// it and not Check, or a start that fails on a taken port would count as an unclean stop.
func (c *Checked) beginRun(s *state) {
	s.setPolicy(c.cfg.Policy)
	s.Boot, s.Clean = currentBoot(), false
	if own := c.streams[c.cfg.Self]; own != nil && own.pending == nil {
		s.High, s.Synced = own.view.head, own.view.head.Seq
	}
}

func (c *Checked) mendOwn(own *diagnosis, file *stateFile) error {
	switch {
	case own.fresh:
		return nil
	case own.stage != nil:
		for _, retired := range own.stage.retires {
			if err := c.remove(retired); err != nil {
				return err
			}
		}
		return c.adoptStage(c.cfg.Self, own.stage)
	}
	if own.newEpoch {
		epoch := own.scan.head().Epoch
		c.cfg.Log.Warn().Uint64("epoch", epoch).Str("write_policy", string(own.state.policy())).
			Msg("the last run may have lost its latest entries; a new epoch begins")
		if err := file.commit(func(s *state) { s.Closed = max(s.Closed, epoch) }); err != nil {
			return err
		}
	}
	if own.scan.head().Seq < own.state.High.Seq {
		// The server's index would otherwise skip the sequences that were lost.
		if err := own.scan.files.ForgetIndex(); err != nil {
			return err
		}
	}
	if c.unsynced && own.state.policy() == Strict {
		if err := own.scan.rewriteAfter(own.state.High.Seq); err != nil {
			return err
		}
	}
	return c.adoptScan(own.scan)
}

func (c *Checked) mendReplica(runtime string, before state) error {
	staged, err := c.cfg.readStage(runtime)
	if _, isDamage := errors.AsType[*DamageError](err); err != nil && !isDamage {
		return err
	}
	// A stage marked own was left by a `repair --new-identity` that never finished.
	if staged != nil && !staged.own && staged.entries[0].Mesh == c.cfg.Mesh {
		return c.adoptStage(runtime, staged)
	}
	if err := datadir.RemoveSynced(c.cfg.stagePath(runtime)); err != nil {
		return err
	}

	files := c.cfg.files(runtime)
	if !files.Exists() {
		return nil
	}
	found, err := c.cfg.scan(runtime, func(e *proto.Sealed) bool { return e.Mesh == c.cfg.Mesh })
	if err != nil || found.head() == nil || found.stranded() != nil && !tornBatch(found) {
		if err := c.cfg.noteLostReplica(before); err != nil {
			return err
		}
	}
	if err != nil || found.head() == nil {
		c.cfg.Log.Warn().Err(err).Str("stream", streamName(runtime)).
			Msg("dropped a replica in which no checkpoint verifies; it will be fetched again")
		return c.remove(runtime)
	}
	if c.wasFast {
		found.dropHalfCheckpoint()
	}
	if intact, err := files.MetaIntact(); intact && err == nil {
		if err := c.adoptScan(found); err != nil {
			return err
		}
		return datadir.RemoveSynced(unackedPath(files))
	}
	c.cfg.Log.Warn().Str("stream", streamName(runtime)).Msg("rebuilding a replica whose meta file is unreadable")
	staged = &stage{entries: found.verified()}
	if err := staged.write(c.cfg.stagePath(runtime)); err != nil {
		return err
	}
	return c.adoptStage(runtime, staged)
}

// noteLostReplica records, before the damage is mended, that the own epoch has acked
// entries which are no longer here. The record is an empty directory.
func (c *Config) noteLostReplica(s state) error { return datadir.MakeDir(c.lostReplicaPath(s)) }

func (c *Config) lostReplicaPath(s state) string {
	return filepath.Join(c.Dir, fmt.Sprint("lost-replica-", s.High.Epoch))
}

func (c *Checked) remove(runtime string) error {
	if err := datadir.RemoveSynced(c.cfg.files(runtime).Dir); err != nil {
		return err
	}
	return datadir.RemoveSynced(c.cfg.stagePath(runtime))
}

// adoptStage removes the stream, for Open to build it anew from the stage.
func (c *Checked) adoptStage(runtime string, staged *stage) error {
	st := c.cfg.newStream(runtime)
	st.pending = staged.entries
	c.keep(st, fromBase(staged.entries))
	return datadir.RemoveSynced(st.files.Dir)
}

func (c *Checked) adoptScan(found *scan) error {
	st := c.cfg.newStream(found.runtime)
	done, err := found.mend()
	if err != nil {
		return err
	}
	if done.tail {
		c.cfg.Log.Warn().Str("stream", st.name).Uint64("seq", found.head().Seq).Msg("cut a stream back to its last whole entry")
	}
	if done.history != 0 {
		st.noteTrimmedDamage(&c.cfg.Log, done.history)
	}
	st.named = last(found.blocks).Index
	if c.unsynced || done != (mending{}) {
		if st.named, err = st.files.SyncAll(); err != nil {
			return err
		}
	}
	st.synced = st.named
	st.view = viewOf(found.head(), 0)
	c.keep(st, found.verified())
	return nil
}

func (c *Checked) keep(st *stream, entries []*proto.Sealed) {
	c.streams[st.runtime] = st
	// One journal may overshoot the budget: verifying it took that memory already.
	if c.budget > 0 {
		c.budget -= rawBytes(entries)
		st.decoded = entries
	}
}

func rawBytes(entries []*proto.Sealed) (n int) {
	for _, e := range entries {
		n += len(e.Raw)
	}
	return n
}
