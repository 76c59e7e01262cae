//go:build unix

package faultrun

import (
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

const (
	killedAfterAnswer = "fault: SIGKILL between an answer and its entry"
	// episodesPerEarlyKill is how many episodes pass from one such kill to the next.
	episodesPerEarlyKill = 3
)

// killAfterAnswer kills a sidecar that has answered a grant and not yet stored it, and
// starts it again. That takes a mesh in which all are linked, so it comes between episodes.
func (r *run) killAfterAnswer(victim *harness.Sidecar) {
	mayDropOut := func(row proto.Runtime) bool { return r.wasKilled(row.Name) && row.State != proto.StateForgotten }
	if slices.ContainsFunc(victim.State().Runtimes, mayDropOut) {
		return
	}
	w := &worker{sidecar: victim, history: r.history}
	o := operation{verb: acquire, resource: fmt.Sprint("early-", r.history.counted(killedAfterAnswer)), runtime: victim.Name, call: now()}
	answer := func() *proto.ClaimReply {
		// Under load another event nearly always follows the acquisition, and no grant is early.
		r.history.quiet.Lock()
		defer r.history.quiet.Unlock()
		return victim.KillAfterEarlyGrant(o.resource)
	}()
	grant := w.conclude(o, proto.RequireLinked, answer, nil)
	r.t.Logf("%s SIGKILL after the answer for %s: [%s]", time.Now().UTC().Format("15:04:05.000"), grant.claim, victim.Name)

	victim.Start()
	r.restarts[victim] = append(r.restarts[victim], time.Now())
	victim.WantRestored(answer, slices.DeleteFunc(slices.Clone(r.mesh.Sidecars), func(s *harness.Sidecar) bool { return s == victim })...)
	victim.Release(grant.claim)
	r.history.count(killedAfterAnswer)
}
