package link

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"slices"
)

// nonce is a random name, for a process or for one of its connections.
type nonce [16]byte

func newNonce() (n nonce) {
	_, _ = rand.Read(n[:]) // It never fails.
	return n
}

func (n nonce) String() string { return hex.EncodeToString(n[:]) }

func parseNonce(text string) (nonce, bool) {
	data, err := hex.DecodeString(text)
	if err != nil || len(data) != len(nonce{}) {
		return nonce{}, false
	}
	return nonce(data), true
}

// requestID names a registration, and then the link that it opened. A message
// for an earlier link of the same two runtimes has another id, and is ignored.
type requestID [8]byte

func newRequestID() (id requestID) {
	_, _ = rand.Read(id[:]) // It never fails.
	return id
}

// messageKind says what a message's body holds. An unknown kind is ignored.
type messageKind byte

const (
	kindHello    messageKind = 'H' // nothing: somebody is on the hub
	kindRegister messageKind = 'R' // a signed statement
	kindReply    messageKind = 'A' // a signed statement
	kindFrame    messageKind = 'F' // a proto.Frame
	kindGoodbye  messageKind = 'G' // a refusal, or nothing
	kindAskSize  messageKind = 'Q' // the size of a piece that was sent (4)
	kindTellSize messageKind = 'S' // that size (4), and that of the largest piece received (4)
)

// message is what two ends say to each other:
//
//	kind (1) | number of ids (2) | ids (8 each) | body
//
// Numbers are big-endian, here and below. Only a frame on a hub has several ids.
type message struct {
	kind messageKind
	ids  []requestID
	body []byte
}

const messageHeaderBytes = 3

func (m message) appendTo(data []byte) []byte {
	data = append(data, byte(m.kind))
	data = binary.BigEndian.AppendUint16(data, uint16(len(m.ids))) // At most maxPeers.
	for _, id := range m.ids {
		data = append(data, id[:]...)
	}
	return append(data, m.body...)
}

func parseMessage(data []byte) (message, bool) {
	if len(data) < messageHeaderBytes {
		return message{}, false
	}
	count, rest := int(binary.BigEndian.Uint16(data[1:])), data[messageHeaderBytes:]
	size := count * len(requestID{})
	if size > len(rest) {
		return message{}, false
	}
	m := message{kind: messageKind(data[0]), ids: make([]requestID, 0, count), body: rest[size:]}
	for id := range slices.Chunk(rest[:size], len(requestID{})) {
		m.ids = append(m.ids, requestID(id))
	}
	return m, true
}

// A message travels as one or more pieces, each a NATS message:
//
//	format (1) | message number (4) | message length (4) | offset (4) | bytes
//
// A sender finishes one message before it begins the next.
const (
	pieceFormat      = 1
	pieceHeaderBytes = 13
)

// split yields the pieces of a message, of at most size bytes each. It builds
// them all in buf.
func split(buf []byte, number uint32, data []byte, size int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		room := size - pieceHeaderBytes
		for offset := 0; offset < len(data); offset += room {
			buf = append(buf[:0], pieceFormat)
			buf = binary.BigEndian.AppendUint32(buf, number)
			buf = binary.BigEndian.AppendUint32(buf, uint32(len(data))) // At most maxMessageBytes.
			buf = binary.BigEndian.AppendUint32(buf, uint32(offset))    // Less than the length.
			buf = append(buf, data[offset:min(offset+room, len(data))]...)
			if !yield(buf) {
				return
			}
		}
	}
}

// assembler joins one sender's pieces. If one is lost, only its own message is.
type assembler struct {
	number  uint32
	partial []byte
}

// add returns the message that piece completes, if any.
func (a *assembler) add(piece []byte) []byte {
	partial := a.partial
	a.partial = nil
	if len(piece) <= pieceHeaderBytes || piece[0] != pieceFormat {
		return nil
	}
	var (
		number = binary.BigEndian.Uint32(piece[1:])
		length = int64(binary.BigEndian.Uint32(piece[5:]))
		offset = int64(binary.BigEndian.Uint32(piece[9:]))
		data   = piece[pieceHeaderBytes:]
	)
	switch {
	case length > int64(maxMessageBytes) || offset+int64(len(data)) > length:
		return nil
	case offset == 0:
		partial = slices.Clip(data)
	case number == a.number && offset == int64(len(partial)):
		// append grows a large slice by a quarter, and would copy a run many times.
		if len(partial)+len(data) > cap(partial) {
			partial = append(make([]byte, 0, min(length, 2*(offset+int64(len(data))))), partial...)
		}
		partial = append(partial, data...)
	default:
		return nil
	}
	if int64(len(partial)) == length {
		return partial
	}
	a.number, a.partial = number, partial
	return nil
}
