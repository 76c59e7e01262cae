package fold

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"iter"

	"github.com/meshd/meshd/proto"
)

// Digest sums up the states of some runtimes, given in order of name. It takes
// constant time for each. Equal states give equal digests, however they were
// reached; it catches mistakes, but not forgery.
func Digest(states iter.Seq2[string, *State]) string {
	var f fields
	for name, s := range states {
		h := s.header
		f = f.text(name).number(uint64(h.Stamp), uint64(h.At), h.Supersedes).flag(h.Left).flag(h.Heir).
			number(s.claims.sum, s.ended.sum, s.sessions.sum, s.messages.sum, s.acks.sum, s.forgotten.sum)
	}
	sum := sha256.Sum256(f)
	return hex.EncodeToString(sum[:8])
}

// fields encodes values so that different ones never give the same bytes.
type fields []byte

func (f fields) number(numbers ...uint64) fields {
	for _, n := range numbers {
		f = binary.AppendUvarint(f, n)
	}
	return f
}

func (f fields) flag(set bool) fields {
	if set {
		return append(f, 1)
	}
	return append(f, 0)
}

func (f fields) text(texts ...string) fields {
	f = f.number(uint64(len(texts)))
	for _, text := range texts {
		f = append(f.number(uint64(len(text))), text...)
	}
	return f
}

func (f fields) hash() uint64 {
	sum := sha256.Sum256(f)
	return binary.BigEndian.Uint64(sum[:])
}

func hashClaim(c *proto.ClaimRecord) uint64 {
	t := c.Terms
	f := make(fields, 0, 256).
		text(c.ID, t.Session, string(t.Mode), t.Note, t.RequestID).text(t.Paths...).text(c.Renewals...).text(c.UnseenBy...).
		number(uint64(c.Stamp), uint64(t.Place), uint64(c.At), uint64(c.TTL), uint64(c.Fence), uint64(c.Seen), uint64(c.Until))
	if end := c.End; end != nil {
		f = f.text(string(end.Reason), end.Rival).number(uint64(end.Stamp), uint64(end.At))
	}
	return f.hash()
}

func hashMessage(m *proto.MessageRecord) uint64 {
	l := m.Letter
	f := fields{}.text(m.ID, l.From, l.To.Runtime, l.To.Session, l.Body, l.RequestID).number(uint64(m.Stamp), uint64(m.At))
	if n := l.Notice; n != nil {
		f = f.text(string(n.Kind), n.Claim, string(n.Reason), n.Rival, n.RivalClaim, n.Message, n.To)
	}
	return f.hash()
}
