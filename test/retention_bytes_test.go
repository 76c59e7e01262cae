package test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// streamBytes returns the size on a sidecar's disk of a runtime's journal.
func streamBytes(s *harness.Sidecar, runtime string) (size int64, err error) {
	err = filepath.WalkDir(filepath.Join(s.Dir, "store"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.Contains(path, "MESH_"+runtime) {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}

func TestAFewLargeMessagesKeepToTheRetainedBytes(t *testing.T) {
	t.Parallel()
	// The server frees the disk in blocks of 8 MiB, so that much may come on top.
	const limit, block, written = 2 << 20, 8 << 20, 14 << 20
	for name, writerFlags := range map[string][]string{"equal limits": {"--retain-bytes", "2MiB"}, "the writer keeps more": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			writer, follower := harness.New(t, "writer", writerFlags...), harness.New(t, "follower", "--retain-bytes", "2MiB")
			harness.Connect(t, harness.Line, writer, follower)
			for range written / proto.MaxBodyBytes / 8 {
				bodies := slices.Repeat([]string{strings.Repeat("x", proto.MaxBodyBytes)}, 8)
				writer.Do(&proto.AckRequest{Session: "reader", IDs: mail(writer, "writer/reader", bodies...)})
			}
			harness.WaitLevel(t, writer, follower)
			bounded := []*harness.Sidecar{follower}
			if writerFlags != nil {
				bounded = append(bounded, writer)
			}
			for _, s := range bounded {
				harness.Eventually(t, s.Name+" has trimmed the journal", func() error {
					size, err := streamBytes(s, "writer")
					if err == nil && (size == 0 || size > 2*limit+block) {
						err = fmt.Errorf("it takes %d KiB", size>>10)
					}
					return err
				})
			}
		})
	}
}
