// Package jsfile is the one place that knows the private files of a JetStream stream.
// They are no API of nats-server: this was checked against 2.15.3, and
// TestTheLinkedServer… fail when another version changes them.
package jsfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/highwayhash"

	"github.com/meshd/meshd/internal/datadir"
)

// Stream is the directory in which the server keeps a stream of one subject.
type Stream struct{ Dir, Name, Subject string }

// StreamsDir returns the directory that holds an account's streams, each under its name.
func StreamsDir(storeDir, account string) string {
	return filepath.Join(storeDir, "jetstream", account, "streams")
}

// BlocksDir and BlockPath say where the messages are.
func (f Stream) BlocksDir() string { return filepath.Join(f.Dir, "msgs") }

func (f Stream) BlockPath(index int) string {
	return filepath.Join(f.BlocksDir(), strconv.Itoa(index)+".blk")
}

func (f Stream) Exists() bool { return datadir.Exists(f.Dir) }

// Blocks returns the numbers of the block files, oldest first.
func (f Stream) Blocks() ([]int, error) {
	items, err := os.ReadDir(f.BlocksDir())
	if err != nil {
		return nil, datadir.IgnoreMissing(err)
	}
	var indexes []int
	for _, item := range items {
		number, ok := strings.CutSuffix(item.Name(), ".blk")
		if index, err := strconv.Atoi(number); ok && err == nil && !item.IsDir() {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, nil
}

// MetaIntact reports whether the server will load the stream. It passes over
// one whose meta file does not match its checksum.
func (f Stream) MetaIntact() (bool, error) {
	meta, metaErr := os.ReadFile(filepath.Join(f.Dir, "meta.inf"))
	sum, err := os.ReadFile(filepath.Join(f.Dir, "meta.sum"))
	if err := cmp.Or(metaErr, err); err != nil {
		return false, datadir.IgnoreMissing(err)
	}
	h := serverHash(f.Name)
	h.Write(meta)
	return hex.EncodeToString(h.Sum(nil)) == string(sum), nil
}

func serverHash(name string) hash.Hash {
	key := sha256.Sum256([]byte(name))
	h, err := highwayhash.New64(key[:])
	if err != nil {
		panic(err) // only a key of another length fails
	}
	return h
}

// ForgetIndex makes the next server derive the stream's state from its blocks.
func (f Stream) ForgetIndex() error {
	return datadir.RemoveSynced(filepath.Join(f.BlocksDir(), "index.db"))
}

// RemoveBlocks removes blocks, and first the index that lists them.
func (f Stream) RemoveBlocks(indexes []int) error {
	err := f.ForgetIndex()
	for i := 0; i < len(indexes) && err == nil; i++ {
		err = datadir.RemoveSynced(f.BlockPath(indexes[i]))
	}
	return err
}

// ForgetBatches keeps the next server from completing an interrupted batch,
// which would add entries that were not checked.
func (f Stream) ForgetBatches() error { return os.RemoveAll(filepath.Join(f.Dir, "batches")) }

// ForgetDeleted removes what is left of an earlier stream of this name. The server
// does so in the background, and until then cannot delete another.
func (f Stream) ForgetDeleted() error {
	return os.RemoveAll(filepath.Join(filepath.Dir(f.Dir), "."+f.Name))
}

// SyncBlocks makes the blocks numbered from on durable, with their names, and
// returns the number of the newest.
func (f Stream) SyncBlocks(from int) (int, error) {
	indexes, err := f.Blocks()
	if err != nil {
		return from, err
	}
	newest := from
	for _, index := range indexes {
		if index < from {
			continue
		}
		// A block that has gone since the listing was trimmed.
		if err := datadir.IgnoreMissing(datadir.SyncFile(f.BlockPath(index))); err != nil {
			return from, err
		}
		newest = index
	}
	return newest, datadir.SyncDir(f.BlocksDir())
}

// SyncAll makes the whole stream durable, and returns its newest block's number.
func (f Stream) SyncAll() (int, error) {
	newest, err := f.SyncBlocks(0)
	// A server without streams removes the two directories above this one, and syncs nothing when it makes them anew.
	streams := filepath.Dir(f.Dir)
	account := filepath.Dir(streams)
	return newest, errors.Join(err,
		datadir.SyncFile(filepath.Join(f.Dir, "meta.inf")), datadir.SyncFile(filepath.Join(f.Dir, "meta.sum")),
		datadir.SyncDir(f.Dir), datadir.SyncDir(streams), datadir.SyncDir(account), datadir.SyncDir(filepath.Dir(account)))
}
