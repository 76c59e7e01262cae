package journal

import (
	"cmp"
	"context"
	"slices"

	"github.com/meshd/meshd/internal/jsfile"
	"github.com/meshd/meshd/proto"
)

// longRead is the number of entries from which on a search reads the block files.
const longRead = 300

// search fetches entries for one request. The server takes many times as long to send an
// entry as a search takes to skim one, so long stretches are read from the block files.
type search struct {
	store *Store
	// block is the last that was read, of a stream in an epoch.
	block *jsfile.Block
	of    *stream
	epoch uint64
}

// fetch is [Store.fetch]. It leaves to the server what the files do not give at once, and so
// all that concerns damage. The caller is reading the stream, and to is at most its head.
func (s *search) fetch(ctx context.Context, st *stream, v view, from, to uint64) ([][]byte, error) {
	if s.of != st || s.epoch != v.head.Epoch {
		s.block = nil
	}
	run := s.run(from, to)
	if len(run) == 0 && to-from >= longRead {
		s.of, s.epoch, s.block = st, v.head.Epoch, st.files.BlockWith(from)
		run = s.run(from, to)
	}
	if len(run) == 0 || ctx.Err() != nil {
		return s.store.fetch(ctx, st, from, to)
	}
	return run, nil
}

func (s *search) run(from, to uint64) (run [][]byte) {
	if s.block == nil {
		return nil
	}
	at, _ := slices.BinarySearchFunc(s.block.Records, from, func(r jsfile.Record, seq uint64) int { return cmp.Compare(r.Seq, seq) })
	size := 0
	for _, r := range s.block.Records[at:] {
		if r.Seq != from+uint64(len(run)) || r.Seq > to || size >= proto.MaxRunBytes {
			break
		}
		run, size = append(run, r.Body), size+len(r.Body)
	}
	return run
}
