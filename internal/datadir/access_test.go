package datadir

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/meshd/meshd/proto"
)

func TestARestrictedDirectoryNeverFallsOpen(t *testing.T) {
	path := t.TempDir()
	d, file := open(t, path), filepath.Join(path, accessFile)
	_, err := ReadAccess(path)
	check(t, err)
	check(t, d.SaveAccess(proto.Access{Certificates: [][]byte{{1}}}))
	check(t, d.Close())

	d = open(t, path)
	wantEqual(t, hasFormat(path, restrictedFormat), true)
	check(t, os.WriteFile(file, []byte("damaged"), fileMode))
	_, err = ReadAccess(path)
	wantError(t, err, ErrAccessLost, "--join")
	check(t, os.Remove(file))
	_, err = ReadAccess(path)
	wantError(t, err, ErrAccessLost, "--join")

	// A repair that sets everything aside leaves a runtime in a new mesh.
	check(t, d.SetAside(d.AsidePath(1)))
	_, err = ReadAccess(path)
	check(t, err)
}
