//go:build unix

package guard

import (
	"time"

	"golang.org/x/sys/unix"
)

// changedAt returns when a file last changed, or the zero time if there is none. Unlike
// the time of modification, this moves with `mv` and `cp -p` too.
func changedAt(path string) time.Time {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return time.Time{}
	}
	return time.Unix(stat.Ctim.Unix())
}
