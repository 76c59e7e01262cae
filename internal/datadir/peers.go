package datadir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/meshd/meshd/proto"
)

// Links are the settings of a runtime's links that outlast a restart.
type Links struct {
	Paused bool     `json:"paused"`
	Peers  []string `json:"peers,omitempty"`
	// Invite holds the addresses of the inviter, which make one link.
	Invite []string `json:"invite,omitempty"`
	Hubs   []string `json:"hubs,omitempty"`
	// The rest are the paths of files: NATS credentials, and what TLS needs.
	HubCreds string `json:"hub_creds,omitempty"`
	HubCA    string `json:"hub_ca,omitempty"`
	HubCert  string `json:"hub_cert,omitempty"`
	HubKey   string `json:"hub_key,omitempty"`
}

// ReadLinks returns the stored links of the directory at path, which are zero
// until some are saved. Damage is an error, since ignoring it would undo a pause.
func ReadLinks(path string) (Links, error) {
	return loadJSON[Links](filepath.Join(path, linksFile), "--peer, --hub or --join")
}

// LoadLinks is [ReadLinks] for this directory.
func (d *Dir) LoadLinks() (Links, error) { return ReadLinks(d.path) }

// SaveLinks stores links durably.
func (d *Dir) SaveLinks(links Links) error {
	return d.change(linksFile, func(path string) error { return saveJSON(path, links) })
}

// LoadRoster returns the stored roster. A missing or damaged one reads as
// empty, because peers restore it.
func (d *Dir) LoadRoster() (proto.Roster, error) {
	return loadOrZero[proto.Roster](d.file(rosterFile))
}

// SaveRoster stores roster durably.
func (d *Dir) SaveRoster(roster proto.Roster) error {
	return d.change(rosterFile, func(path string) error { return saveRecord(path, &roster) })
}

// beatsPerRun is how many counts one run of a sidecar reserves.
const beatsPerRun = 1 << 32

type beatRecord struct {
	Reserved uint64 `msgpack:"reserved"`
}

// NextBeatCount returns the count from which this run's beats rise. It is above
// the counts of earlier runs even if the clock went back. If it cannot be
// recorded, the count is still good for this run and comes with the error.
//
// The count follows the wall clock too, which covers a run that outlasts its
// reservation and a record that was lost or restored from a backup. Its unit is
// the nanosecond so that a reservation is worth four seconds, and quick restarts
// do not carry it far ahead of the clock.
func (d *Dir) NextBeatCount(now time.Time) (uint64, error) {
	last, err := loadOrZero[beatRecord](d.file(beatFile))
	base := max(last.Reserved, uint64(max(now.UnixNano(), 1)))
	if err != nil {
		return base, err
	}
	return base, d.change(beatFile, func(path string) error { return saveRecord(path, &beatRecord{Reserved: base + beatsPerRun}) })
}

// loadOrZero loads a record that a runtime can do without.
func loadOrZero[T any](path string) (T, error) {
	record, err := loadRecord[T](path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged) {
		return record, nil
	}
	return record, err
}
