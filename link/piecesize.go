package link

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A hub tells us its own max_payload, but not that of a server behind it, such as
// the upstream of a leaf node. There a larger piece is lost without a word. So
// whoever sends a peer a larger piece than ever before asks whether it arrived,
// and makes its pieces smaller if it did not.

const (
	// leastPieceBytes passes every hub that meshd can use.
	leastPieceBytes = minHubPayload - envelopeBytes
	// questionTicks is how long a silent peer is remembered for the sake of that
	// question. A piece that is too large cuts a leaf node off for a while.
	questionTicks = 16 * silentTicks
)

// pieceSizes is what is known of the pieces between us and one peer on a hub.
type pieceSizes struct {
	// received is the largest that came from it, and proven the largest that it has had from us.
	received, proven int
	// unproven, if not zero, is a larger one that it was sent.
	unproven int
	// linkedBefore is set once a registration or a link with it has ended.
	linkedBefore bool
}

// pieceBytes is the size of the largest piece to send now. The server's limit is
// read each time, because it may send a lower one after its greeting.
func (c *carrier) pieceBytes() int {
	size := min(int(min(c.nc.MaxPayload(), maxPieceBytes))-c.overhead, int(c.pieceLimit.Load()))
	return max(size, pieceHeaderBytes+1)
}

// putStatement queues a registration or a reply. After one that may have been lost,
// it goes in the least pieces: without a link, nobody can be asked what arrived.
func (c *carrier) putStatement(p *peer, m message) {
	c.out.putControlParcel(parcel{to: p.origin, message: m, leastPieces: p.sizes.linkedBefore})
}

// askSize asks a linked peer whether the largest piece that it was sent has arrived.
// The question follows the piece on the same way, and is repeated until it is answered.
func (c *carrier) askSize(p *peer) {
	s := &p.sizes
	if sent := int(p.link.largestPiece.Swap(0)); sent > max(s.proven, s.unproven, leastPieceBytes) && p.said.TellsSizes {
		s.unproven = sent
	}
	if s.unproven > 0 {
		c.out.putControl(p.origin, message{kind: kindAskSize, ids: []requestID{p.link.request}, body: sizeBytes(s.unproven)})
	}
}

func (c *carrier) tellSize(p *peer, question []byte) {
	if len(question) == 4 {
		c.out.putControl(p.origin, message{kind: kindTellSize, ids: []requestID{p.link.request}, body: slices.Concat(question, sizeBytes(p.sizes.received))})
	}
}

func (c *carrier) takeSize(p *peer, answer []byte) {
	s := &p.sizes
	if len(answer) != 8 || s.unproven == 0 || int(binary.BigEndian.Uint32(answer)) != s.unproven {
		return
	}
	c.settleSize(p, int(binary.BigEndian.Uint32(answer[4:])))
}

// settleSize takes the piece in question for lost, unless p has had one as large. A new link
// goes by what p said at the gate, since another piece of that size would end it before an answer came.
func (c *carrier) settleSize(p *peer, received int) {
	s := &p.sizes
	sent := s.unproven
	s.proven = max(s.proven, min(received, maxPieceBytes))
	if s.unproven = 0; s.proven >= sent || sent > c.pieceBytes() {
		return
	}
	// Limits tend to be powers of two. Each try that fails cuts a leaf node off, so
	// the steps are large.
	payload := 1 << bits.Len(uint(sent+c.overhead)) / 8
	size := max(payload-c.overhead, s.proven, leastPieceBytes)
	c.pieceLimit.Store(int64(size))
	c.m.log.Warn().Str("peer", p.link.runtime).Int("lost", sent+c.overhead).Int("now", size+c.overhead).
		Msg("a message did not cross the hub, perhaps for a max_payload further on; sending smaller ones")
}

func sizeBytes(size int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(size)) }
