package test

import (
	"fmt"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestAMemberThatBeatsSeldomStaysLinked(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.New(t, "alpha"), harness.New(t, "beta", "--beat-rate", "1")
	others := []*harness.Sidecar{harness.New(t, "c"), harness.New(t, "d"), harness.New(t, "e")}
	harness.Connect(t, harness.Star, append([]*harness.Sidecar{alpha, beta}, others...)...)
	// It hears four, and so beats every 5 s, which is longer than a link may otherwise be silent.
	harness.Eventually(t, "beta has skipped four beats", func() error {
		row := alpha.Runtime("beta")
		if row.State != proto.StateLinked {
			t.Fatalf("alpha shows %+v", row)
		}
		if silent := time.Since(row.LastHeard); silent < 4500*time.Millisecond {
			return fmt.Errorf("it was heard %v ago", silent)
		}
		return nil
	})
	wantUnseenBy(t, granted(alpha, &proto.ClaimRequest{Session: "s", Paths: []string{"src"}, Require: proto.RequireAll}))
}
