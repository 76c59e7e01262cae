package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestALostDirectoryIsLeftToItsNextOwner(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open directory cannot be moved")
	}
	path := filepath.Join(t.TempDir(), "data")
	old := must(Open(path))(t)
	serverStore := old.ServerStorePath()
	check(t, old.Check())
	check(t, os.Rename(path, path+".moved"))
	next := open(t, path)
	check(t, next.SaveEndpoint(testEndpoint))
	before := must(os.ReadDir(path))(t)

	_, beatErr := old.NextBeatCount(time.Now())
	for _, err := range []error{
		beatErr, old.SaveIdentity(must(NewIdentity(""))(t)), old.SaveLinks(Links{}), old.SaveFlags(Flags{}), old.SaveRoster(proto.Roster{}),
		old.SaveEndpoint(Endpoint{}), old.RecordLeft(), old.IgnoreInGit(), old.SetAside(old.AsidePath(1)),
	} {
		wantError(t, err, ErrLost, path)
	}
	if runtime.GOOS == "linux" {
		check(t, os.WriteFile(filepath.Join(serverStore, "index.db"), nil, fileMode))
		wantEqual(t, len(must(os.ReadDir(next.StorePath()))(t)), 0)
	}
	wantError(t, old.Close(), ErrLost, path)
	wantEqual(t, len(must(os.ReadDir(path))(t)), len(before))
	wantEqual(t, must(ReadEndpoint(path))(t), testEndpoint)
}

func TestLosingAnyPartLosesTheDirectoryForGood(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open directory cannot be moved")
	}
	for _, part := range []string{ownerLock, storeDir, journalDir} {
		d := must(Open(t.TempDir()))(t)
		check(t, os.Rename(d.file(part), d.file("elsewhere")))
		wantError(t, d.Check(), ErrLost, "moved")
		check(t, os.Rename(d.file("elsewhere"), d.file(part)))
		wantEqual(t, errors.Is(d.Close(), ErrLost), true)
	}
}
