package datadir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/meshd/meshd/proto"
)

// keyDigits of the key tell apart the runtimes of one host.
const keyDigits = 6

// ErrNoIdentity is wrapped by the error about a directory that has no identity.
var ErrNoIdentity = errors.New("no identity")

// Identity is who a runtime is, and which mesh it belongs to.
type Identity struct {
	Name string `msgpack:"name"`
	// Seed is the runtime's private key.
	Seed   [32]byte     `msgpack:"seed"`
	Secret proto.Secret `msgpack:"secret"`
	// Inviter is the runtime whose invite this one joined by, if any.
	Inviter string `msgpack:"inviter,omitempty"`
	// Linked is set once a link has been ready. From then on the mesh is fixed.
	Linked bool `msgpack:"linked,omitempty"`
	// Conflict says why, once an identity conflict has stopped the runtime.
	Conflict string `msgpack:"conflict,omitempty"`
}

// NewIdentity returns a runtime with a fresh key, alone in a fresh mesh. An
// empty name stands for the host's name and a few digits of the key.
func NewIdentity(name string) (Identity, error) {
	id := Identity{Name: name}
	// rand.Read never fails.
	_, _ = rand.Read(id.Seed[:])
	_, _ = rand.Read(id.Secret[:])
	if name == "" {
		host, _ := os.Hostname() // defaultName copes without one.
		id.Name = defaultName(host, proto.NewSigner(id.Seed).Key())
	}
	if err := checkName(id.Name); err != nil {
		return Identity{}, err
	}
	return id, nil
}

func checkName(name string) error {
	if proto.ValidRuntime(name) {
		return nil
	}
	return fmt.Errorf("%q cannot name a runtime; use at most %d lower-case letters, digits and dashes, and do not begin with a dash",
		name, proto.MaxRuntimeName)
}

func defaultName(host string, key proto.Key) string {
	host, _, _ = strings.Cut(strings.ToLower(host), ".")
	words := strings.FieldsFunc(host, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	stem := strings.Join(words, "-")
	stem = strings.TrimRight(stem[:min(len(stem), proto.MaxRuntimeName-keyDigits-1)], "-")
	if stem == "" {
		stem = "runtime"
	}
	return stem + "-" + key.String()[:keyDigits]
}

// ReadIdentity reads the identity of the directory at path, whoever holds it.
// The error wraps [ErrNoIdentity] if there is none, and [ErrDamaged] if it
// does not verify.
func ReadIdentity(path string) (Identity, error) {
	id, err := loadRecord[Identity](filepath.Join(path, identityFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return id, fmt.Errorf("data directory %s has %w; `meshd serve` creates one", path, ErrNoIdentity)
	case errors.Is(err, ErrDamaged):
		return id, fmt.Errorf("%w; restore it from a backup, or run `meshd repair --new-identity` and join the mesh again", err)
	}
	return id, err
}

// LoadIdentity is [ReadIdentity] for this directory.
func (d *Dir) LoadIdentity() (Identity, error) { return ReadIdentity(d.path) }

// SaveIdentity stores id durably.
func (d *Dir) SaveIdentity(id Identity) error {
	if err := checkName(id.Name); err != nil {
		return err
	}
	return d.change(identityFile, func(path string) error { return saveRecord(path, &id) })
}
