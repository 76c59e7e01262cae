package history

import (
	"bytes"
	"encoding/binary"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Decoding takes most of a search's time, and most entries have nothing that is wanted. So
// a search first skims an entry's bytes for the keys under which paths and ids are stored.
// Bytes that only look like such a key cost a needless decoding, and nothing else.
var pathKey, idKey = []byte("\xa2pa"), []byte("\xa2id")

// skim reports whether a text, or one in a list of texts, follows key somewhere and matches.
func skim(raw, key []byte, match func([]byte) bool) bool {
	for {
		var found bool
		if _, raw, found = bytes.Cut(raw, key); !found {
			return false
		}
		count, rest := 1, raw
		if n, items, isList := sized(raw, msgpcode.IsFixedArray, msgpcode.FixedArrayMask, 0, msgpcode.Array16); isList {
			count, rest = n, items
		}
		for range count {
			n, text, isText := sized(rest, msgpcode.IsFixedString, msgpcode.FixedStrMask, msgpcode.Str8, msgpcode.Str16)
			if !isText {
				break
			}
			if match(text[:n]) {
				return true
			}
			rest = text[n:]
		}
	}
}

// sized reads the size of a list or a text. It is in the code itself, or in the one or two bytes
// that follow. No path, id or list of paths needs more. A type without a code of one byte has 0 for it.
func sized(data []byte, fixed func(byte) bool, mask, code8, code16 byte) (n int, rest []byte, ok bool) {
	switch {
	case len(data) > 0 && fixed(data[0]):
		n, rest = int(data[0]&mask), data[1:]
	case len(data) > 1 && data[0] == code8 && code8 != 0:
		n, rest = int(data[1]), data[2:]
	case len(data) > 2 && data[0] == code16:
		n, rest = int(binary.BigEndian.Uint16(data[1:])), data[3:]
	default:
		return 0, nil, false
	}
	return n, rest, n <= len(rest)
}
