package journal

import (
	"os"
	"testing"

	"github.com/meshd/meshd/internal/datadir"
)

func TestOnlyAHoleInABatchUnderWayIsNoLoss(t *testing.T) {
	for _, c := range []struct {
		name, note string
		lost       bool
	}{
		{"the batch was stored", "", true},
		{"the hole is before the batch", "6", true},
		{"the hole is in the batch", "5", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, Strict)
			r.cfg.Voter = true
			r.start().begin(newWriter(self, epoch))
			w := r.begin(newWriter(other, epoch))
			r.add(w.events(batchAbove + 1))
			r = r.kill()
			r.flip(w.at(5))
			note := unackedPath(r.cfg.files(other))
			if c.note != "" {
				must(t, os.WriteFile(note, []byte(c.note), 0o600))
			}
			if r = r.start(); r.found.LostReplica != c.lost {
				t.Fatalf("a start found %+v", r.found)
			}
			if datadir.Exists(note) {
				t.Fatal("the note is left, and would excuse later damage")
			}
		})
	}
}
