package journal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/jsfile"
	"github.com/meshd/meshd/proto"
)

// Config says where journals are kept, whose they are, and how they are written.
type Config struct {
	// StoreDir is the server's store directory.
	StoreDir string
	// Dir holds this package's own files. It is created if it is missing.
	Dir string
	// OpenedBefore is set if something outside both directories shows that an earlier
	// [Open] succeeded. Finding them empty is then damage, and no first start.
	OpenedBefore bool

	Self   string
	Mesh   proto.MeshID
	Signer proto.Signer

	Policy    Policy
	Retention Retention
	Log       zerolog.Logger

	// Fault, if set, is asked before each step of a write, and an error ends the
	// write there. A write's first step is "append", "replace", "drop", "trim"
	// or "repair", and its later ones add a suffix, as in "append.stored".
	Fault func(op, runtime string) error
	// Voter has new replicas staged too. Otherwise a kill can leave half of one, which looks like a loss, and would cost a voter its seat.
	Voter bool
}

// Retention bounds each journal's history: the entries before its last whole
// checkpoint. A zero in either field keeps none.
type Retention struct {
	Age time.Duration
	// Bytes is the size of a stream above which history goes.
	Bytes int64
}

// CheckpointBytes returns how much may be written before a checkpoint is due. Only
// what precedes a checkpoint can be trimmed, so it is half of Bytes. It is at most
// 8 MiB, which bounds what a start folds, and lets a follower with a smaller limit
// trim its replica too.
func (r Retention) CheckpointBytes() int { return int(min(max(r.Bytes/2, 256<<10), 8<<20)) }

// The retention of a sidecar that is given none.
const (
	DefaultRetainAge   = 7 * 24 * time.Hour
	DefaultRetainBytes = 256 << 20
)

const (
	// account is the server's account that holds the streams.
	account       = "CORE"
	summaryHeader = "Meshd-Summary"
)

func streamName(runtime string) string { return proto.StreamPrefix + runtime }

func subject(runtime string) string { return "journal." + runtime }

func (c *Config) fault(op, runtime string) error {
	if c.Fault == nil {
		return nil
	}
	return c.Fault(op, runtime)
}

func (c *Config) streamsDir() string { return jsfile.StreamsDir(c.StoreDir, account) }

func (c *Config) files(runtime string) jsfile.Stream {
	return jsfile.Stream{Name: streamName(runtime), Subject: subject(runtime), Dir: filepath.Join(c.streamsDir(), streamName(runtime))}
}

// runtimesIn returns the runtimes that dir has an item for, named as their streams are.
func runtimesIn(dir string) ([]string, error) {
	items, err := os.ReadDir(dir)
	if datadir.IgnoreMissing(err) != nil {
		return nil, fmt.Errorf("listing journals: %w", err)
	}
	var runtimes []string
	for _, item := range items {
		if runtime, ok := strings.CutPrefix(item.Name(), proto.StreamPrefix); ok && proto.ValidRuntime(runtime) {
			runtimes = append(runtimes, runtime)
		}
	}
	return runtimes, nil
}

// Policy says how far an entry has come when a write returns, and so what an
// unclean stop may lose.
type Policy string

// The write policies.
const (
	// Strict syncs every write before it returns.
	Strict Policy = "strict"
	// Buffered hands every write to the OS, and syncs each second.
	Buffered Policy = "buffered"
	// Fast leaves writes in memory and syncs them rarely. It promises nothing
	// about the tail of a journal after an unclean stop.
	Fast Policy = "fast"
)

func (p Policy) check() error {
	switch p {
	case Strict, Buffered, Fast:
		return nil
	}
	return fmt.Errorf("%.40q is not a write policy; give strict, buffered or fast", string(p))
}

// SyncAlways reports whether the server must sync before it acknowledges.
func (p Policy) SyncAlways() bool { return p == Strict }

// SyncInterval is the pause that the server must keep between background syncs.
func (p Policy) SyncInterval() time.Duration {
	if p == Buffered {
		return time.Second
	}
	return 30 * time.Second
}
