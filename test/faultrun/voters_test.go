//go:build unix

package faultrun

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// voters are the runtimes that vote in a run with voters. The others stand for laptops.
var voters = runtimes[:3]

func isVoter(s *harness.Sidecar) bool { return slices.Contains(voters, s.Name) }

func (r *run) elect() {
	harness.Eventually(r.t, "the voters are set", func() error {
		_, err := r.mesh.Sidecars[0].Try(&proto.VotersSetRequest{Voters: voters})
		return err
	})
}

// probe asks every runtime that an episode has spared for a lock that nobody else wants,
// once and without a wait. If most voters are spared too, each must be granted.
func (r *run) probe(e episode) {
	spared := slices.DeleteFunc(slices.Clone(r.mesh.Sidecars), func(s *harness.Sidecar) bool {
		return slices.ContainsFunc(e.blows, func(b blow) bool { return slices.Contains(b.victims, s) })
	})
	if len(slices.DeleteFunc(slices.Clone(spared), func(s *harness.Sidecar) bool { return !isVoter(s) })) <= len(voters)/2 {
		return
	}
	var probes []func()
	for _, s := range spared {
		probes = append(probes, func() {
			began := time.Now()
			path := fmt.Sprintf("probe/%s/%d", s.Name, began.UnixNano())
			_, err := s.Client().Claim(r.t.Context(), proto.ClaimRequest{
				Session: "probe", Paths: []string{path}, TTL: new(proto.Duration(proto.AwayAfter)), Require: proto.RequireMajority,
			})
			if err != nil {
				r.t.Errorf("%s reaches most voters, and has no lock: %v", s.Name, err)
			}
			r.history.count("probes: during a fault")
			if time.Since(began) > time.Second {
				r.history.count("probes: of those, over 1s")
			}
		})
	}
	together(probes)
}

// killJob lets a newcomer fight for locks until the episode ends, and then kills it.
// Nobody forgets it.
func (r *run) killJob(inviters []*harness.Sidecar) (mend func()) {
	s := harness.New(r.t, fmt.Sprint("job", r.clients), "--ephemeral")
	s.Start("--join", inviters[0].Invite())
	stop := r.startClientsOn([]*harness.Sidecar{s, s}, func(_ context.Context, w *worker) {
		w.inviter = inviters[0].Name
		w.hold(lockLevel())
	})
	return func() {
		s.Kill()
		r.killed = append(r.killed, s.Name)
		stop()
	}
}
