package sidecar

import (
	"errors"
	"fmt"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/proto"
)

// RepairConfig says which directory to repair, and how.
type RepairConfig struct {
	Data string
	// NewIdentity gives the runtime a new key, and Name or a default one.
	NewIdentity bool
	Name        string
	Faults      Faults
}

// Repair is a plan to begin a new epoch from what verifies. It holds the data
// directory until it is closed.
type Repair struct {
	// Runtime is empty if the identity is lost, and with it the mesh.
	Runtime string `json:"runtime"`
	// NewName is set if the runtime gets a new identity.
	NewName string `json:"new_name,omitempty"`
	// Problem is why the sidecar does not start, if it does not.
	Problem string `json:"problem,omitempty"`
	// Saved counts the entries that verify, and Lost those known to follow them.
	Saved int    `json:"saved_entries"`
	Lost  uint64 `json:"lost_entries"`
	// Claims will end as rewound. Sessions and Messages are kept.
	Claims   int `json:"claims"`
	Sessions int `json:"sessions"`
	Messages int `json:"messages"`
	// Aside is where the old files are kept.
	Aside string `json:"aside,omitempty"`

	dir      *datadir.Dir
	clock    clock
	identity datadir.Identity
	journal  *journal.Repair
}

// PlanRepair reads a data directory and changes none of what it holds.
func PlanRepair(cfg RepairConfig) (*Repair, error) {
	// Opening would make a data directory of whatever was named by mistake.
	if _, err := datadir.ReadIdentity(cfg.Data); errors.Is(err, datadir.ErrNoIdentity) && !datadir.Used(cfg.Data) {
		return nil, fmt.Errorf("there is nothing to repair: no sidecar has run in %s; name the data directory with --data", cfg.Data)
	}
	dir, err := datadir.Open(cfg.Data)
	if err != nil {
		return nil, err
	}
	r := &Repair{dir: dir, clock: newClock(cfg.Faults.ClockOffset)}
	if err := r.plan(cfg); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return r, nil
}

func (r *Repair) plan(cfg RepairConfig) error {
	old, err := r.dir.LoadIdentity()
	missing := errors.Is(err, datadir.ErrNoIdentity)
	switch {
	case cfg.NewIdentity && (missing || errors.Is(err, datadir.ErrDamaged)):
		r.Problem, r.Aside = "its identity is missing or damaged", r.dir.AsidePath(r.clock.now().Wall)
		r.identity, err = datadir.NewIdentity(cfg.Name)
		r.NewName = r.identity.Name
		return err
	case missing:
		return fmt.Errorf("%s has no identity; restore it from a backup, or add --new-identity", r.dir.Path())
	case err != nil:
		return err
	}
	r.Runtime, r.Problem, r.identity = old.Name, old.Conflict, old
	r.identity.Conflict = ""
	if cfg.NewIdentity {
		fresh, err := datadir.NewIdentity(cfg.Name)
		if err != nil {
			return err
		}
		if fresh.Name == old.Name {
			return fmt.Errorf("the name %s stays with the old key; give another --name", old.Name)
		}
		r.identity.Name, r.identity.Seed, r.NewName = fresh.Name, fresh.Seed, fresh.Name
	}
	serve := Config{Faults: cfg.Faults}
	serve.setDefaults()
	if r.journal, err = journal.PlanRepair(journalConfig(r.dir, &serve, old)); err != nil {
		return err
	}
	r.describe()
	return nil
}

func (r *Repair) describe() {
	r.Saved, r.Lost, r.Aside = len(r.journal.Entries), r.journal.Lost, r.journal.Aside
	if damage := r.journal.Damage; damage != nil {
		r.Problem = fmt.Sprintf("stream %s is damaged at sequence %d: %s", damage.Stream, damage.Seq, damage.Problem)
	}
	var builder fold.Builder
	for _, entry := range r.journal.Entries {
		builder.Add(&entry.Entry)
	}
	if state := builder.State(); state != nil {
		r.Claims, r.Sessions, r.Messages = state.CountClaims(), state.CountSessions(), state.CountMessages()
	}
}

// Apply carries the plan out. The identity is written last, so a repair that is
// killed leaves a directory that can be repaired again.
func (r *Repair) Apply() error {
	var err error
	if r.journal == nil {
		err = r.dir.SetAside(r.Aside)
	} else {
		err = r.journal.Apply(r.firstEntries())
	}
	if err == nil && r.NewName != "" {
		err = keepAdmin(r.dir, r.identity, r.clock.now().Wall)
	}
	if err != nil {
		return err
	}
	return r.dir.SaveIdentity(r.identity)
}

// firstEntries returns the new epoch, as the core writes it after a loss.
func (r *Repair) firstEntries() []*proto.Sealed {
	now := r.clock.now()
	loader := node.NewLoader(coreConfig(r.identity), now)
	for _, entry := range r.journal.Entries {
		loader.AddOwn(entry)
	}
	return loader.Start(now, node.Recovery{Rewind: true, Epoch: r.journal.Epoch}).Step(now).Stores[0].Entries
}

// Close lets go of the data directory.
func (r *Repair) Close() error { return r.dir.Close() }
