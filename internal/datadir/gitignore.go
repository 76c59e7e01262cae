package datadir

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const ignoreFile = ".gitignore"

// IgnoreInGit keeps `git add` from staging the directory, and with it the mesh's
// secret. It names each of our files, since the user's own may lie beside them,
// and only adds to a .gitignore that is already there.
func (d *Dir) IgnoreInGit() error {
	patterns := []string{ownerLock, runningLock, startLock, pidFile, leftFile, LogFile, LogFile + ".1", storeDir + "/jetstream/", journalDir + "/", orphanedPrefix + "[0-9]*/"}
	for _, name := range []string{formatFile, identityFile, linksFile, flagsFile, rosterFile, beatFile, endpointFile, SetupFile} {
		patterns = append(patterns, name, name+tempSuffix)
	}
	return d.change(ignoreFile, func(path string) error {
		old, err := readFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if len(old) == 0 {
			patterns = append(patterns, ignoreFile)
		}
		present := strings.Fields(string(old))
		patterns = slices.DeleteFunc(patterns, func(pattern string) bool { return slices.Contains(present, "/"+pattern) })
		if len(patterns) == 0 {
			return nil
		}
		added := "# meshd's files, which hold the mesh's secret\n/" + strings.Join(patterns, "\n/") + "\n"
		if len(old) > 0 {
			added = "\n" + added
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, fileMode)
		if err != nil {
			return err
		}
		_, err = file.WriteString(added)
		return errors.Join(err, file.Close())
	})
}
