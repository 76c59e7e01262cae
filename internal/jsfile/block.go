package jsfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"
	"os"
	"slices"
	"sort"

	"github.com/meshd/meshd/internal/datadir"
)

// A block file is a row of records, little-endian:
//
//	length(4) sequence(8) time(8) subject length(2) subject [header length(4) header] body checksum(8)
//
// The length's top bit says that there is a header. A sequence with one of its
// two top bits set is the server's note of a removal, and no message.
const (
	recordPrefix   = 22
	recordChecksum = 8
	hasHeaderBit   = 1 << 31
	removalBits    = 3 << 62
)

// Block is one block file, as far as its checksums hold.
type Block struct {
	Index   int
	path    string
	data    []byte
	Records []Record
}

// Record is one intact record of a block.
type Record struct {
	start, end int
	// Seq is zero for a note of a removal.
	Seq  uint64
	Body []byte
}

// ReadBlock reads a block file. Unlike the server it goes on after damage,
// because what follows tells a torn tail from a hole.
func (f Stream) ReadBlock(index int) (*Block, error) {
	b := &Block{Index: index, path: f.BlockPath(index)}
	var err error
	if b.data, err = os.ReadFile(b.path); err != nil {
		return nil, err
	}
	h := serverHash(fmt.Sprintf("%s-%d", f.Name, index))
	landmark := []byte(f.Subject)
	for at := 0; at+recordPrefix < len(b.data); {
		if r, ok := parseRecord(b.data, at, h); ok {
			b.Records = append(b.Records, r)
			at = r.end
			continue
		}
		skip := bytes.Index(b.data[at+recordPrefix+1:], landmark)
		if skip < 0 {
			break
		}
		at += skip + 1
	}
	return b, nil
}

// BlockWith returns the block that should have a sequence, without the notes of removals.
// It returns nil if there is none, or it cannot be read.
func (f Stream) BlockWith(seq uint64) *Block {
	indexes, _ := f.Blocks()
	after := sort.Search(len(indexes), func(i int) bool { return f.firstSeq(indexes[i]) > seq })
	if after == 0 {
		return nil
	}
	b, err := f.ReadBlock(indexes[after-1])
	if err != nil {
		return nil
	}
	b.Records = slices.DeleteFunc(b.Records, func(r Record) bool { return r.Seq == 0 })
	return b
}

// firstSeq is only a hint, since it tests no checksum. It is the highest for a block that is empty.
func (f Stream) firstSeq(index int) uint64 {
	file, err := os.Open(f.BlockPath(index))
	if err != nil {
		return math.MaxUint64
	}
	defer file.Close() //nolint:errcheck // it is only read
	var prefix [recordPrefix]byte
	if _, err := io.ReadFull(file, prefix[:]); err != nil {
		return math.MaxUint64
	}
	return binary.LittleEndian.Uint64(prefix[4:]) &^ removalBits
}

func parseRecord(data []byte, at int, h hash.Hash) (Record, bool) {
	le, rest := binary.LittleEndian, data[at:]
	hasHeader := le.Uint32(rest)&hasHeaderBit != 0
	length := int(le.Uint32(rest) &^ hasHeaderBit)
	subjectEnd := recordPrefix + int(le.Uint16(rest[20:]))
	headerStart, bodyEnd := subjectEnd, length-recordChecksum
	if hasHeader {
		headerStart += 4
	}
	if length > len(rest) || headerStart > bodyEnd {
		return Record{}, false
	}
	h.Reset()
	h.Write(rest[4:20])
	h.Write(rest[recordPrefix:subjectEnd])
	h.Write(rest[headerStart:bodyEnd])
	if !bytes.Equal(h.Sum(nil), rest[bodyEnd:length]) {
		return Record{}, false
	}
	body := rest[headerStart:bodyEnd]
	if hasHeader {
		size := le.Uint32(rest[subjectEnd:])
		if uint64(size) > uint64(len(body)) {
			return Record{}, false
		}
		body = body[size:]
	}
	r := Record{start: at, end: at + length, Seq: le.Uint64(rest[4:]), Body: body}
	if r.Seq&removalBits != 0 {
		r.Seq = 0
	}
	return r, true
}

// LastFlaw returns the position of the last record, up to the one at limit, that
// follows unreadable bytes.
func (b *Block) LastFlaw(limit int) (int, bool) {
	for i := limit; i > 0; i-- {
		if b.Records[i].start != b.Records[i-1].end {
			return i, true
		}
	}
	return 0, b.Records[0].start != 0
}

// HoldsOnly reports whether the file consists of these records and no other byte.
func (b *Block) HoldsOnly(records []Record) bool { return recordBytes(records) == len(b.data) }

// CleanAfter reports whether only intact records follow the one at a position.
func (b *Block) CleanAfter(at int) bool {
	return recordBytes(b.Records[at+1:]) == len(b.data)-b.Records[at].end
}

func recordBytes(records []Record) (n int) {
	for _, r := range records {
		n += r.end - r.start
	}
	return n
}

// KeepOnly makes the file hold these records, byte for byte, and nothing else.
func (b *Block) KeepOnly(records []Record) error {
	size := recordBytes(records)
	switch {
	case size == 0:
		return datadir.RemoveSynced(b.path)
	case size == records[len(records)-1].end:
		// Cutting needs no free space, and a full disk is what tears most tails.
		if err := os.Truncate(b.path, int64(size)); err != nil {
			return err
		}
		return datadir.SyncFile(b.path)
	}
	data := make([]byte, 0, size)
	for _, r := range records {
		data = append(data, b.data[r.start:r.end]...)
	}
	return datadir.WriteFile(b.path, data)
}

// Rewrite writes a record over itself. After a failed sync, reads may still return
// bytes that never reached the disk, and only a new write makes the OS store them.
func (b *Block) Rewrite(r Record) error {
	file, err := os.OpenFile(b.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(b.data[r.start:r.end], int64(r.start))
	return errors.Join(err, file.Close())
}
