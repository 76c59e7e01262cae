//go:build !unix

package guard

import (
	"os"
	"time"
)

// changedAt returns when a file was last written, or the zero time if there is none.
func changedAt(path string) time.Time {
	info, err := os.Lstat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
