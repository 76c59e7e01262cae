package journal

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/jsfile"
	"github.com/meshd/meshd/proto"
)

// The entries of a batch share one sync, so lost power can keep later ones and leave a hole
// before them. A voter that took this for damage would give up its seat and its claims,
// though it had acked none of them. So it notes where a batch begins until that is stored.

// unackedPath is inside the stream's directory, so the note goes when the stream is replaced.
func unackedPath(files jsfile.Stream) string { return filepath.Join(files.Dir, "meshd-unacked") }

// publishUnacked is [Store.publish] with that note. After an error in a batch the stream must be rebuilt.
func (s *Store) publishUnacked(ctx context.Context, st *stream, entries []*proto.Sealed, batched bool) error {
	if !batched || !s.cfg.Voter {
		return s.publish(ctx, st, entries, batched)
	}
	path := unackedPath(st.files)
	if err := datadir.WriteFile(path, strconv.AppendUint(nil, entries[0].Seq, 10)); err != nil {
		return err
	}
	if err := s.publish(ctx, st, entries, batched); err != nil {
		return err
	}
	return datadir.RemoveSynced(path)
}

// tornBatch reports whether all that is missing from a replica was of a batch under way.
func tornBatch(found *scan) bool {
	note, _ := os.ReadFile(unackedPath(found.files)) // Without a readable note, a hole is damage.
	first, err := strconv.ParseUint(string(note), 10, 64)
	return err == nil && found.head().Seq+1 >= first
}
