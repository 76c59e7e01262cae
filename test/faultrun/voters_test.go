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
// Nobody is asked to forget it.
func (r *run) killJob(inviters []*harness.Sidecar) (mend func()) {
	s := harness.New(r.t, fmt.Sprint("job", r.clients), "--ephemeral")
	s.Start("--join", r.inviteVia(inviters[0], inviters[0].PeerAddress(), proto.RoleCI))
	stop := r.startClientsOn([]*harness.Sidecar{s, s}, func(_ context.Context, w *worker) {
		w.inviter = inviters[0].Name
		w.hold(lockLevel())
	})
	return func() {
		s.Kill()
		r.killed[s.Name] = time.Now()
		stop()
	}
}

func (r *run) wasKilled(runtime string) bool { return !r.killed[runtime].IsZero() }

// dropOutWithin is how long a killed job may stay a member.
const dropOutWithin = 2 * time.Minute

// dropOutBy returns when a job must be forgotten. A sidecar that starts counts the silence anew.
func (r *run) dropOutBy(job string) time.Time {
	var watches []time.Time
	for _, s := range r.mesh.Sidecars {
		since := r.killed[job]
		for _, restart := range r.restarts[s] {
			if restart.After(since) && restart.Sub(since) < dropOutWithin {
				since = restart
			}
		}
		watches = append(watches, since)
	}
	return slices.MinFunc(watches, time.Time.Compare).Add(dropOutWithin)
}

// awaitDropOuts waits until no sidecar counts on a killed job.
func (r *run) awaitDropOuts() {
	for job := range r.killed {
		for _, s := range r.mesh.Sidecars {
			for away := func(row proto.Runtime) bool { return row.Name == job && row.State == proto.StateAway }; slices.ContainsFunc(s.State().Runtimes, away); {
				if time.Now().After(r.dropOutBy(job)) {
					r.t.Fatalf("%s still counts on %s, which was killed %s ago", s.Name, job, time.Since(r.killed[job]).Round(time.Second))
				}
				time.Sleep(proto.BeatInterval)
			}
		}
	}
}

// checkDropOuts demands that only killed jobs were forgotten, and each in time.
func (r *run) checkDropOuts(forgottenAt map[string]time.Time) (violations []error) {
	var took []time.Duration
	for name, at := range forgottenAt {
		switch killed := r.killed[name]; {
		case killed.IsZero() || at.Before(killed):
			violations = append(violations, fmt.Errorf("%s was forgotten while it ran", name))
		case at.After(r.dropOutBy(name)):
			violations = append(violations, fmt.Errorf("%s was forgotten only %s after it was killed", name, at.Sub(killed).Round(time.Second)))
		default:
			took = append(took, at.Sub(killed).Round(time.Second))
		}
	}
	if len(took) > 0 {
		r.t.Logf("of %d killed jobs, %d had joined, and dropped out after %s to %s", len(r.killed), len(took), slices.Min(took), slices.Max(took))
	} else if len(r.killed) > 0 {
		violations = append(violations, fmt.Errorf("none of %d killed jobs was forgotten", len(r.killed)))
	}
	return violations
}
