package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/meshd/meshd/proto"
)

// ErrAccessLost is wrapped by the error about a restricted directory whose certificates are
// missing or damaged. To start without them would let in whoever has the mesh's secret.
var ErrAccessLost = errors.New("the certificates of this restricted mesh are lost")

// ReadAccess returns what the directory at path keeps of its restricted mesh, which is zero if it is in none.
func ReadAccess(path string) (proto.Access, error) {
	saved, err := loadRecord[proto.Access](filepath.Join(path, accessFile))
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && !hasFormat(path, restrictedFormat):
		return saved, nil
	case missing || errors.Is(err, ErrDamaged):
		return saved, fmt.Errorf("%w (%w); start with --join and a new invite from an admin, or restore that file from a backup; "+
			"if this was the only admin, first run `meshd admin recover` on another member", ErrAccessLost, err)
	}
	return saved, err
}

// SaveAccess stores saved durably. While it has certificates, a release that would ignore them
// refuses the directory.
func (d *Dir) SaveAccess(saved proto.Access) error {
	if err := d.change(accessFile, func(path string) error { return saveRecord(path, &saved) }); err != nil {
		return err
	}
	if len(saved.Certificates) == 0 {
		return d.setFormat(formatVersion)
	}
	return d.setFormat(restrictedFormat)
}

func (d *Dir) setFormat(version int) error {
	if hasFormat(d.path, version) {
		return nil
	}
	return d.change(formatFile, func(path string) error { return WriteFile(path, fmt.Appendln(nil, version)) })
}

func hasFormat(path string, version int) bool {
	data, _ := readFile(filepath.Join(path, formatFile))
	return strings.TrimSpace(string(data)) == fmt.Sprint(version)
}
