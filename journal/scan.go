package journal

import (
	"bytes"
	"errors"
	"slices"

	"github.com/meshd/meshd/internal/jsfile"
	"github.com/meshd/meshd/proto"
)

// scan is what a stream's files hold, read from the newest block back only as
// far as the last checkpoint that verifies.
type scan struct {
	runtime string
	files   jsfile.Stream
	signer  proto.Signer
	// belongs reports whether an entry can be of the journal that is sought.
	belongs func(*proto.Sealed) bool

	unread   []int           // the numbers of the older blocks
	blocks   []*jsfile.Block // oldest first
	messages []*message      // oldest first
	// messages[from:to] verify: a whole checkpoint and the chain after it.
	from, to int
	// newer is set if a message is in a format that this release does not know.
	newer error
}

// message is a record that should hold an entry.
type message struct {
	block *jsfile.Block
	at    int // its position among the block's records
	// entry stays nil if the record holds no entry of this journal.
	entry  *proto.Sealed
	opened bool
}

func (m *message) record() jsfile.Record { return m.block.Records[m.at] }

// scan reads a runtime's stream from its files, and changes nothing.
func (c *Config) scan(runtime string, belongs func(*proto.Sealed) bool) (*scan, error) {
	s := &scan{runtime: runtime, files: c.files(runtime), signer: c.Signer, belongs: belongs}
	var err error
	if s.unread, err = s.files.Blocks(); err != nil {
		return nil, err
	}
	for len(s.unread) > 0 {
		added, err := s.readOlderBlock()
		if err != nil {
			return nil, err
		}
		for i := added - 1; i >= 0; i-- {
			if e := s.entry(i); e != nil && e.BeginsCheckpoint() && s.verifyFrom(i) {
				return s, nil
			}
		}
	}
	return s, nil
}

// readOlderBlock returns how many messages it put in front of the others.
func (s *scan) readOlderBlock() (int, error) {
	b, err := s.files.ReadBlock(last(s.unread))
	if err != nil {
		return 0, err
	}
	var messages []*message
	for at, r := range b.Records {
		if r.Seq != 0 {
			messages = append(messages, &message{block: b, at: at})
		}
	}
	s.unread = s.unread[:len(s.unread)-1]
	s.blocks = slices.Insert(s.blocks, 0, b)
	s.messages = slices.Insert(s.messages, 0, messages...)
	return len(messages), nil
}

func (s *scan) entry(i int) *proto.Sealed {
	m := s.messages[i]
	if m.opened {
		return m.entry
	}
	m.opened = true
	// The copy lets the entry outlive the block without holding on to all of it.
	e, err := proto.Open(bytes.Clone(m.record().Body))
	switch {
	case errors.Is(err, proto.ErrNewerFormat):
		s.newer = err
	case err == nil && e.Seq == m.record().Seq && e.Runtime == s.runtime && s.belongs(e):
		m.entry = e
	}
	return m.entry
}

// verifyFrom follows the chain from a checkpoint's first part. It reports whether
// the checkpoint is whole, and vouched for by a signature at or after its end.
func (s *scan) verifyFrom(from int) bool {
	var c chain
	to := from
	for to < len(s.messages) && s.entry(to) != nil && c.add(s.entry(to)) == nil {
		to++
	}
	if c.base == 0 {
		return false
	}
	for ; to > from && s.entry(to-1).Base >= s.entry(from).Seq; to-- {
		if s.entry(to - 1).Verify(s.signer) {
			s.from, s.to = from, to
			return true
		}
	}
	return false
}

// head returns the last entry that verifies, or nil if none does.
func (s *scan) head() *proto.Sealed {
	if s.to == 0 {
		return nil
	}
	return s.entry(s.to - 1)
}

// verified returns the entries from the last whole checkpoint to the head.
func (s *scan) verified() []*proto.Sealed {
	if s.to == 0 {
		return nil
	}
	entries := make([]*proto.Sealed, 0, s.to-s.from)
	for i := s.from; i < s.to; i++ {
		entries = append(entries, s.entry(i))
	}
	return fromBase(entries)
}

// stranded returns the newest signed entry of the journal beyond the head, or nil.
// If there is one, what ends the chain is a hole and no torn tail.
func (s *scan) stranded() *proto.Sealed {
	head := s.head()
	for i := len(s.messages) - 1; i >= s.to; i-- {
		if e := s.entry(i); e != nil && (head == nil || sameJournal(head, e)) && e.Verify(s.signer) {
			return e
		}
	}
	return nil
}

// dropHalfCheckpoint moves the head before the parts of an unfinished checkpoint
// that end the journal. Parts that events follow must stay, or the chain would break.
func (s *scan) dropHalfCheckpoint() {
	for head := s.head(); head.Part != nil && !head.Part.Last; head = s.head() {
		s.to--
	}
}

// mending says what mend removed.
type mending struct {
	// tail is set if something went after the head.
	tail bool
	// history is the oldest entry that is left, if damage before it was trimmed away.
	history uint64
}

// mend leaves files that the server will load as they are, and that end with the
// head. If it is killed at any point, the next scan verifies the same entries.
func (s *scan) mend() (mending, error) {
	first, head := s.messages[s.from], s.messages[s.to-1]
	// With a torn tail, the server's notes of trimming after the head go too: the
	// checkpoint that allowed the trimming may have been in that tail.
	torn := s.to < len(s.messages) || slices.ContainsFunc(s.blocks, func(b *jsfile.Block) bool {
		if b == head.block {
			return !b.CleanAfter(head.at)
		}
		return b.Index > head.block.Index && !b.HoldsOnly(b.Records)
	})
	done := mending{tail: torn}
	// The server would cut the checkpoint's block at a flaw in the history before it.
	start, flawed := first.block.LastFlaw(first.at)
	if flawed {
		at := slices.IndexFunc(first.block.Records[start:], func(r jsfile.Record) bool { return r.Seq != 0 })
		done.history = first.block.Records[start+at].Seq
		if err := s.files.RemoveBlocks(s.unread); err != nil {
			return done, err
		}
	}
	for _, b := range slices.Backward(s.blocks) {
		keep := b.Records
		switch {
		case b.Index > head.block.Index && torn:
			keep = nil
		case b == head.block && torn:
			keep = keep[:head.at+1]
		}
		if b == first.block {
			keep = keep[start:]
		}
		if b.HoldsOnly(keep) {
			continue
		}
		if err := s.files.ForgetIndex(); err != nil {
			return done, err
		}
		if err := b.KeepOnly(keep); err != nil {
			return done, err
		}
	}
	return done, s.files.ForgetBatches()
}

// rewriteAfter writes the verified entries above seq over themselves.
func (s *scan) rewriteAfter(seq uint64) error {
	for _, m := range s.messages[s.from:s.to] {
		if r := m.record(); r.Seq > seq {
			if err := m.block.Rewrite(r); err != nil {
				return err
			}
		}
	}
	return nil
}
