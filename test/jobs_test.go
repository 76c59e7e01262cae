package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestDoctorSaysWhichKilledJobsDropOutByThemselves(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, "alpha", "--voter")
	alpha.Do(&proto.VotersSetRequest{Voters: []string{"alpha"}})
	old, current := harness.New(t, "old", "--ephemeral").Use(harness.ReleasedBinary(t)), harness.New(t, "new", "--ephemeral")
	for _, job := range []*harness.Sidecar{old, current} {
		job.Start("--join", alpha.Invite())
		job.Claim("s", job.Name)
	}
	harness.WaitLevel(t, alpha, old, current)
	old.Kill()
	current.Kill()

	want := map[string]string{"old": "it is not forgotten by itself", "new": "it is forgotten by itself"}
	harness.Eventually(t, "doctor finds both jobs away", func() error {
		said := map[string]string{}
		for _, f := range alpha.Doctor().Findings {
			if f.Code == proto.FindingMemberAway {
				said[f.Runtime] = f.Message + f.Remedy
			}
		}
		for job, advice := range want {
			if !strings.Contains(said[job], advice) {
				return fmt.Errorf("of %s it says %q", job, said[job])
			}
		}
		return nil
	})
}
