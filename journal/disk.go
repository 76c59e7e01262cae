package journal

import (
	"fmt"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/proto"
)

const (
	// diskReserve is left free, because a stream that has met a full disk takes
	// no more writes until it is rebuilt, and trimming needs room too.
	diskReserve = 16 << 20
	// diskLow is where doctor begins to warn, and every write measures.
	diskLow = 256 << 20
)

// disk keeps track of the free space without a system call for each write.
type disk struct {
	mu       sync.Mutex
	measure  func() (int64, error)
	free     int64
	measured time.Time
}

// take counts n bytes as written, or refuses them.
func (d *disk) take(n int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.free-int64(n) < diskLow || time.Since(d.measured) > time.Second {
		d.refresh()
	}
	if d.free-int64(n) < diskReserve {
		return fmt.Errorf("the disk is full: %d MiB are free and %d MiB stay in reserve; writes resume once there is room",
			d.free>>20, diskReserve>>20)
	}
	d.free -= int64(n)
	return nil
}

func (d *disk) refresh() {
	free, err := d.measure()
	if err != nil {
		// A file system that does not say must not stop writes.
		free = 1 << 62
	}
	d.free, d.measured = free, time.Now()
}

func (d *disk) finding(self string) (proto.Finding, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	problem := doctor.DiskLow
	if d.free < diskReserve {
		problem = doctor.DiskFull
	}
	return problem.On(self, "%d MiB are free on the data directory's disk; writes are refused below %d MiB", d.free>>20, diskReserve>>20), d.free < diskLow
}
