package test

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestAGrantSurvivesAKillBetweenItsAnswerAndItsEntry(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	answer := alpha.KillAfterEarlyGrant("src")
	if got := beta.Get(answer.Claim.ID); got.State != proto.Waiting {
		t.Fatalf("beta has %+v, so the grant had been stored", got)
	}
	alpha.Start()
	alpha.WantRestored(answer, beta)

	alpha.Release(answer.Claim.ID)
	harness.WaitLevel(t, alpha, beta)
	if next := beta.Claim("next", "src").Claim; next.Fence <= answer.Claim.Fence {
		t.Fatalf("the fence went from %d to %d", answer.Claim.Fence, next.Fence)
	}
}

// The released binary would take an early grant for a waiter, and withdraw it.
func TestAStartRaisesTheFormatAndTheReleasedBinaryThenRefusesIt(t *testing.T) {
	t.Parallel()
	released := harness.ReleasedBinary(t)
	s := harness.New(t, "alpha").Use(released)
	wantFormat := func(want string) {
		t.Helper()
		if got, err := os.ReadFile(filepath.Join(s.Dir, "format")); string(got) != want+"\n" {
			t.Fatalf("the format is %q, with error %v; want %s", got, err, want)
		}
	}
	wantHeld := func(want proto.Claim) {
		t.Helper()
		s.Start()
		if got := s.Get(want.ID); got.State != proto.Held || got.Fence != want.Fence {
			t.Fatalf("%+v has become %+v", want, got)
		}
		s.Stop()
	}
	s.Start()
	claim := s.Claim("s1", "src").Claim
	s.Stop()
	wantFormat("1")
	backup := s.Backup()

	s.Use(harness.Binary(t))
	wantHeld(claim)
	wantFormat("2")

	before := harness.Files(t, s.Dir)
	s.Use(released).FailToStart().Want(t, 1, "it has format 2 and this release reads 1", "written by a newer meshd")
	if !maps.Equal(before, harness.Files(t, s.Dir)) {
		t.Fatal("the refused start changed the directory")
	}

	s.Restore(backup)
	wantHeld(claim)
}
