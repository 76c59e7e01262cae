package test

import (
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestAForcedReleaseWorksOnASidecarOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	alpha := harness.New(t, "alpha").Use(harness.ReleasedBinary(t))
	alpha.Start()
	id := alpha.Claim("holder", "src").Claim.ID
	result := alpha.Use(harness.Binary(t)).CLI("release", "--force", "--json", id).Want(t, 0, "has not told the holder")
	if strings.Count(result.Stdout, "\n") != 1 || alpha.Get(id).State != proto.Released {
		t.Fatal(result)
	}
}
