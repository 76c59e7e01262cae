package sidecar

import (
	"errors"
	"fmt"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/proto"
)

// loadIdentity returns who this runtime is, having made it or moved it into an
// invite's mesh if need be.
func loadIdentity(dir *datadir.Dir, cfg *Config) (datadir.Identity, error) {
	stored, err := dir.LoadIdentity()
	id := stored
	switch {
	case errors.Is(err, datadir.ErrNoIdentity) && datadir.Used(dir.Path()):
		return id, fmt.Errorf("%s has been used but has no identity; restore it from a backup, "+
			"or run `meshd repair --new-identity` and join the mesh again", dir.Path())
	case errors.Is(err, datadir.ErrNoIdentity):
		if id, err = datadir.NewIdentity(cfg.Name); err != nil {
			return id, err
		}
	case err != nil:
		return id, err
	case id.Conflict != "":
		return id, proto.Errorf(proto.IdentityConflict, "%s; if the other is gone for good, `meshd repair` keeps this one's name", id.Conflict)
	case cfg.Name != "" && cfg.Name != id.Name:
		return id, fmt.Errorf("%s belongs to runtime %s, not %s; leave out --name, use another --data, "+
			"or rename it with `meshd repair --new-identity --name %[3]s`", dir.Path(), id.Name, cfg.Name)
	}
	if invite := cfg.Join; invite != nil && invite.Secret != id.Secret {
		switch {
		case id.Linked:
			return id, proto.Errorf(proto.MeshMismatch, "%s has linked with mesh %s, and the invite is to mesh %s; "+
				"join that one with another --data directory", dir.Path(), id.Secret.Mesh(), invite.Secret.Mesh())
		case invite.Inviter == id.Name:
			return id, proto.Errorf(proto.NameTaken, "the inviter is called %s too; start with another --name", id.Name)
		}
		if err := checkInvite(cfg, id); err != nil {
			return id, err
		}
		id.Secret, id.Inviter = invite.Secret, invite.Inviter
	}
	if id == stored {
		return id, nil
	}
	return id, dir.SaveIdentity(id)
}

func journalConfig(dir *datadir.Dir, cfg *Config, id datadir.Identity) journal.Config {
	return journal.Config{
		StoreDir: dir.StorePath(), Dir: dir.JournalPath(), OpenedBefore: datadir.HasRun(dir.Path()),
		Self: id.Name, Mesh: id.Secret.Mesh(), Signer: proto.NewSigner(id.Seed),
		Policy: cfg.Policy, Retention: *cfg.Retention, Log: cfg.Log, Fault: cfg.Faults.Write, Voter: cfg.Voter,
	}
}
