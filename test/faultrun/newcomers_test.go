//go:build unix

package faultrun

import (
	"context"
	"fmt"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// newcomer is a runtime like a CI job's: it joins in the middle of an episode,
// claims from its first moment, and leaves once the mesh has recovered.
type newcomer struct {
	*harness.Sidecar
	role        proto.Role
	stopClients func()
}

// thinFor is how long a newcomer's link stays thin. On a fast machine the clients write about
// as much as it carries, and a member behind such a link never catches up.
const thinFor = 15 * time.Second

// invite starts two newcomers. The second has a slow and thin link. In a restricted mesh the
// first is a job, and the second a member, whose admission has to spread during the faults.
func (r *run) invite(inviters []*harness.Sidecar) (mend func()) {
	for i, role := range []proto.Role{proto.RoleCI, proto.RoleMember} {
		inviter := inviters[i%len(inviters)]
		s := harness.New(r.t, fmt.Sprint("job", r.clients), "--ephemeral")
		link := harness.NewProxy(r.t, inviter.PeerAddress)
		if i == 1 {
			link.Limit(4 * thinRate)
			link.Delay(50 * time.Millisecond)
			time.AfterFunc(thinFor, func() { link.Limit(0) })
		}
		s.Start("--join", r.inviteVia(inviter, link.Address(), role))
		var stops []func()
		for _, require := range []proto.Require{lockLevel(), proto.RequireLinked} {
			stops = append(stops, r.startClientsOn([]*harness.Sidecar{s}, func(_ context.Context, w *worker) {
				w.inviter = inviter.Name
				w.hold(require)
			}))
		}
		n := newcomer{s, role, func() { together(stops) }}
		r.t.Cleanup(n.stopClients)
		r.newcomers = append(r.newcomers, n)
	}
	return func() {}
}

// dismissNewcomers has them leave, once all that the checkers will look for has
// reached every member. Nobody fetches the journal of a runtime that has left.
func (r *run) dismissNewcomers() {
	for _, n := range r.newcomers {
		harness.Eventually(r.t, n.Name+" has been granted a claim", func() error {
			if !r.history.wasGranted(n.Name) {
				return fmt.Errorf("its doctor finds %+v", n.Doctor().Findings)
			}
			return nil
		})
		n.stopClients()
	}
	for _, n := range r.newcomers {
		harness.Eventually(r.t, "the claims of "+n.Name+" have ended, and all members know", func() error {
			for _, c := range n.State().Claims {
				if c.Runtime == n.Name {
					return fmt.Errorf("it has %+v", c)
				}
			}
			head := n.Head()
			for _, s := range r.mesh.Sidecars {
				if row := s.Runtime(n.Name); row.Seq < head {
					return fmt.Errorf("%s has it as %+v", s.Name, row)
				}
			}
			return nil
		})
		r.awaitAdmitted(n.Name, n.role)
		n.Stop()
	}
	r.newcomers = nil
}
