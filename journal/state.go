package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// state is kept outside the streams, so that a start notices what they lost. Its
// fields are stored in this order; a change needs a new stateVersion.
type state struct {
	Version uint32
	// Count rises with every write, and tells the newest slot.
	Count uint64
	// Policy, as a position in storedPolicies, and Boot are those of the last run.
	Policy uint8
	Boot   boot
	Clean  bool
	// Closed is the highest own epoch that must not be continued.
	Closed uint64
	// High is the high-water mark: no later own entry was answered for.
	High proto.Mark
	// Synced is the sequence, in High's epoch, up to which entries are known to
	// be on the disk. It is not kept up under strict, where all are.
	Synced uint64
}

var storedPolicies = []Policy{Strict, Buffered, Fast}

func (s *state) policy() Policy { return storedPolicies[s.Policy] }

func (s *state) setPolicy(p Policy) { s.Policy = uint8(slices.Index(storedPolicies, p)) } // there are three

// boot names one run of the machine. It is zero where the OS does not say.
type boot [sha256.Size]byte

func currentBoot() boot {
	id, err := bootID()
	if err != nil || id == "" {
		return boot{}
	}
	return sha256.Sum256([]byte(id))
}

// restarted reports whether the OS may have lost its cache since b.
func (b boot) restarted() bool { return b == boot{} || b != currentBoot() }

// The file has three slots, each a state and its checksum in a page of its own.
// One takes the writes, one may be on its way to the disk, and the third is at
// rest, so that a torn write always leaves a whole state.
const (
	stateVersion = 1
	slotCount    = 3
	slotBytes    = 4096
)

func (c *Config) statePath() string { return filepath.Join(c.Dir, "state") }

func (s *state) encode() []byte {
	data, err := binary.Append(nil, binary.LittleEndian, s)
	if err != nil {
		panic(err) // only a field without a fixed size fails
	}
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// readState returns the newest whole state and its slot, or nil if there is none.
func readState(path string) (newest *state, slot int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, datadir.IgnoreMissing(err)
	}
	for i := 0; i < slotCount && i*slotBytes < len(data); i++ {
		var s state
		page := data[i*slotBytes:]
		if _, err := binary.Decode(page, binary.LittleEndian, &s); err != nil || !bytes.HasPrefix(page, s.encode()) {
			continue
		}
		if s.Version > stateVersion || int(s.Policy) >= len(storedPolicies) {
			return nil, 0, fmt.Errorf("%s: %w", path, proto.ErrNewerFormat)
		}
		if newest == nil || s.Count > newest.Count {
			newest, slot = &s, i
		}
	}
	return newest, slot, nil
}

// stateFile writes the state in place, which also works on a full disk.
type stateFile struct {
	file    *os.File
	syncing sync.Mutex

	mu    sync.Mutex
	state state
	slot  int
	dirty bool
}

// openState opens the file. One without a whole state is begun anew.
func openState(path string) (*stateFile, error) {
	found, slot, err := readState(path)
	if err != nil {
		return nil, err
	}
	if found == nil {
		found = &state{Version: stateVersion}
		data := make([]byte, slotCount*slotBytes)
		copy(data, found.encode())
		if err := datadir.WriteFile(path, data); err != nil {
			return nil, err
		}
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return &stateFile{file: file, state: *found, slot: (slot + 1) % slotCount}, nil
}

func (f *stateFile) get() state {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

// write hands a changed state to the OS, where it outlives the process.
func (f *stateFile) write(change func(*state)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
	f.state.Count++
	f.dirty = true
	_, err := f.file.WriteAt(f.state.encode(), int64(f.slot)*slotBytes)
	return err
}

// sync makes the writes so far durable, and holds up none meanwhile.
func (f *stateFile) sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	dirty := f.dirty
	if dirty {
		f.slot, f.dirty = (f.slot+1)%slotCount, false
	}
	f.mu.Unlock()
	if !dirty {
		return nil
	}
	return f.file.Sync()
}

// commit makes a change durable in two slots, so that damage to one cannot undo it.
func (f *stateFile) commit(change func(*state)) error {
	for range 2 {
		if err := errors.Join(f.write(change), f.sync()); err != nil {
			return fmt.Errorf("recording the state of the journal: %w", err)
		}
	}
	return nil
}

func (f *stateFile) close() error { return f.file.Close() }
