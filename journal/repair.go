package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// Repair is a plan to begin a new epoch from what verifies of the own journal.
type Repair struct {
	// Damage is why a start is refused, or nil if it is not.
	Damage *DamageError
	// Fresh is set if there never was an own journal.
	Fresh bool
	// Entries are the latest whole checkpoint that verifies and the unbroken chain
	// after it. There may be none.
	Entries []*proto.Sealed
	// Epoch is the highest own epoch that is known here, or zero.
	Epoch uint64
	// Lost is how many entries are known to have come after Entries.
	Lost uint64
	// Aside is the directory that the old files will be copied to, if there are any.
	Aside string

	cfg     Config
	retires []string
}

// PlanRepair reads the own journal's files and changes nothing. No server may be
// running on them.
func PlanRepair(cfg Config) (*Repair, error) {
	own, err := diagnose(&cfg)
	if err != nil {
		return nil, fmt.Errorf("checking stream %s: %w", streamName(cfg.Self), err)
	}
	highest := own.highest()
	r := &Repair{Damage: own.damage, Fresh: own.fresh, Entries: own.verified(), Epoch: highest.Epoch, Lost: highest.Seq, cfg: cfg}
	if len(r.Entries) > 0 && last(r.Entries).Epoch == highest.Epoch {
		r.Lost -= last(r.Entries).Seq
	}
	if own.stage != nil {
		r.retires = own.stage.retires
	}
	if cfg.files(cfg.Self).Exists() {
		for n := 1; r.Aside == "" || datadir.Exists(r.Aside); n++ {
			r.Aside = filepath.Join(cfg.Dir, "repaired", fmt.Sprintf("%s-%d", streamName(cfg.Self), n))
			if _, err := os.Lstat(r.Aside); datadir.IgnoreMissing(err) != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

// Apply copies the old files aside and stages entries, a whole checkpoint of an
// epoch above the plan's, for the next start to put in the journal's place. Until
// its last step the journal is as it was, so it can be stopped and planned again.
//
// Entries under a new name and key take effect when the caller stores that identity:
// a start under it removes the old stream, and one under the old discards the entries.
func (r *Repair) Apply(entries []*proto.Sealed) error {
	if len(entries) == 0 {
		return errors.New("a repair needs a checkpoint to begin the new epoch with")
	}
	cfg, first := &r.cfg, entries[0]
	if err := checkWhole(first.Runtime, entries); err != nil {
		return err
	}
	staged := stage{entries: entries, own: true, retires: r.retires}
	switch renamed := first.Runtime != cfg.Self; {
	case first.Epoch <= r.Epoch:
		return fmt.Errorf("epoch %d is not above epoch %d", first.Epoch, r.Epoch)
	case !renamed && first.Key != cfg.Signer.Key():
		return fmt.Errorf("the name %s belongs to the old key; choose a new name", cfg.Self)
	case renamed && (cfg.files(first.Runtime).Exists() || slices.Contains(r.retires, first.Runtime)):
		return fmt.Errorf("the name %s belongs to another runtime; choose a new name", first.Runtime)
	case renamed:
		staged.retires = append(slices.Clone(r.retires), cfg.Self)
	}
	if err := cfg.fault("repair", cfg.Self); err != nil {
		return err
	}
	if r.Aside != "" {
		if err := r.keepAside(); err != nil {
			return fmt.Errorf("copying the old files to %s: %w", r.Aside, err)
		}
	}
	if err := cfg.fault("repair.stage", cfg.Self); err != nil {
		return err
	}
	return staged.write(cfg.stagePath(first.Runtime))
}

// keepAside gives the copy its name only once it is whole.
func (r *Repair) keepAside() error {
	parent := filepath.Dir(r.Aside)
	partial := filepath.Join(parent, "partial")
	if err := errors.Join(datadir.MakeDir(parent), os.RemoveAll(partial), os.Mkdir(partial, 0o700)); err != nil {
		return err
	}
	if err := os.CopyFS(partial, os.DirFS(r.cfg.files(r.cfg.Self).Dir)); err != nil {
		return err
	}
	err := filepath.WalkDir(partial, func(path string, item fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case item.IsDir():
			return datadir.SyncDir(path)
		}
		return datadir.SyncFile(path)
	})
	if err != nil {
		return err
	}
	if err := r.cfg.fault("repair.rename", r.cfg.Self); err != nil {
		return err
	}
	if err := os.Rename(partial, r.Aside); err != nil {
		return err
	}
	return datadir.SyncDir(parent)
}
