package datadir

import (
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
)

// Flags are the flags of `meshd serve` that later starts use again: each one's
// value by its name, and a list with commas between its items.
type Flags map[string]string

// KeepPeerPort replaces a peer port of 0 with the one that the system chose, in
// bound. Invites and members name that port, so later starts must bind it too.
func (f Flags) KeepPeerPort(bound string) {
	if host, port, _ := net.SplitHostPort(f["peer-listen"]); port == "0" {
		_, port, _ = net.SplitHostPort(bound)
		f["peer-listen"] = net.JoinHostPort(host, port)
	}
}

// WithoutPeer returns a copy of the flags whose --peer does not name address.
func (f Flags) WithoutPeer(address string) Flags {
	changed := maps.Clone(f)
	peers := slices.DeleteFunc(strings.Split(f["peer"], ","), func(peer string) bool { return peer == address })
	if changed["peer"] = strings.Join(peers, ","); changed["peer"] == "" {
		delete(changed, "peer")
	}
	return changed
}

// ReadFlags returns the stored flags of the directory at path, whoever holds it.
// They are nil if no start has stored any. Damage is an error, since ignoring it
// would close a port or drop a token.
func ReadFlags(path string) (Flags, error) {
	return loadJSON[Flags](filepath.Join(path, flagsFile), "every flag of `meshd serve`")
}

// SaveFlags stores flags durably.
func (d *Dir) SaveFlags(flags Flags) error {
	return d.change(flagsFile, func(path string) error { return saveJSON(path, flags) })
}

// ForgetFlags removes stored flags from a directory that no sidecar holds.
func ForgetFlags(path string, names []string) error {
	flags, err := ReadFlags(path)
	if err != nil || flags == nil {
		return err
	}
	maps.DeleteFunc(flags, func(name, _ string) bool { return slices.Contains(names, name) })
	return saveJSON(filepath.Join(path, flagsFile), flags)
}

// AdoptFlags stores the flags of a running sidecar that is too old to store them
// itself. Such a sidecar never touches the file, so its lock is not needed.
func AdoptFlags(path string, flags Flags) error {
	return saveJSON(filepath.Join(path, flagsFile), flags)
}
