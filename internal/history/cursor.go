package history

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/meshd/meshd/proto"
)

// cursor says where the reading of each runtime's events goes on.
type cursor map[string]position

// position is the place of a journal's next event.
type position struct {
	epoch, seq uint64
	// index counts the events of entry seq that were read.
	index uint64
	// stamp is at most that event's. A journal is not read until the merge has
	// come this far, which is what keeps a page's work small in a large mesh.
	stamp proto.Stamp
}

const cursorVersion = 1

func (c cursor) String() string {
	data := []byte{cursorVersion}
	for _, runtime := range slices.Sorted(maps.Keys(c)) {
		p := c[runtime]
		data = append(append(data, runtime...), 0)
		for _, number := range []uint64{p.epoch, p.seq, p.index, uint64(p.stamp)} {
			data = binary.AppendUvarint(data, number)
		}
	}
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func parseCursor(text string) (cursor, error) {
	c := cursor{}
	if text == "" {
		return c, nil
	}
	invalid := proto.FieldErrorf(proto.InvalidRequest, "cursor", "is not one that mesh.events returned; pass it unchanged, or leave it out")
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(data) <= crc32.Size {
		return nil, invalid
	}
	for rest := data[1 : len(data)-crc32.Size]; len(rest) > 0; {
		var runtime []byte
		runtime, rest, _ = bytes.Cut(rest, []byte{0})
		var numbers [4]uint64
		for i := range numbers {
			var n int
			if numbers[i], n = binary.Uvarint(rest); n <= 0 {
				return nil, invalid
			}
			rest = rest[n:]
		}
		c[string(runtime)] = position{numbers[0], numbers[1], numbers[2], proto.Stamp(numbers[3])}
	}
	// Encoding it again checks the version and the checksum.
	if c.String() != text {
		return nil, invalid
	}
	return c, nil
}
