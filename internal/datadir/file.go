package datadir

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/meshd/meshd/proto"
)

const (
	dirMode  = 0o700
	fileMode = 0o600

	tempSuffix = ".tmp"

	// maxFileBytes is well above the largest roster.
	maxFileBytes = 16 << 20
)

// ErrDamaged is wrapped by every error about a file that is there and does not
// hold what it should.
var ErrDamaged = errors.New("damaged")

// WriteFile replaces the file at path, readable by its owner alone. Whenever
// the machine stops, the file holds either all of data or what it held before;
// once WriteFile returns nil, it holds data. Calls for one path must not overlap.
func WriteFile(path string, data []byte) error {
	if err := replace(path, data, (*os.File).Sync); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// replace calls flush between writing data and giving it its name. The
// temporary name is fixed, so that crashes leave at most one file behind.
func replace(path string, data []byte, flush func(*os.File) error) error {
	temp := path + tempSuffix
	if err := remove(temp); err != nil {
		return err
	}
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = flush(f)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, remove(temp))
	}
	return nil
}

// SyncDir makes the creations, renames and removals in a directory durable.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a directory.
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// makeDir creates a directory and its missing parents durably.
func makeDir(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeDir(parent); err != nil {
			return err
		}
	}
	// Unlike Mkdir, this lets another process win the race to create it.
	if err := os.MkdirAll(path, dirMode); err != nil {
		return err
	}
	return SyncDir(parent)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is %w: it is larger than %d bytes", path, ErrDamaged, maxFileBytes)
	}
	return data, err
}

// saveJSON writes a file that people may read and correct. One that would not
// change is left alone, so that a sidecar can start on a full disk.
func saveJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	if old, err := readFile(path); err == nil && bytes.Equal(bytes.TrimSpace(old), data) {
		return nil
	}
	return WriteFile(path, append(data, '\n'))
}

// loadJSON returns the zero value if there is no file. flags names what the user
// must give again after deleting a damaged one.
func loadJSON[T any](path, flags string) (T, error) {
	var value, none T
	data, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	}
	if err != nil {
		return none, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &value); err != nil {
		return none, fmt.Errorf("%s is %w: %w; correct it, or delete it and give %s again", path, ErrDamaged, err, flags)
	}
	return value, nil
}

// saveRecord writes msgpack and its CRC-32. Without the sum, a flipped bit in
// a key would read as another key.
func saveRecord[T any](path string, record *T) error {
	data := proto.Marshal(record)
	return WriteFile(path, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func loadRecord[T any](path string) (T, error) {
	var record, none T
	data, err := readFile(path)
	if err != nil {
		return none, err
	}
	end := len(data) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return none, fmt.Errorf("%s is %w: its checksum does not match", path, ErrDamaged)
	}
	if _, err := proto.Unmarshal(data[:end], &record); err != nil {
		return none, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return record, nil
}
