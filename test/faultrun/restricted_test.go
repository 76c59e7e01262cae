//go:build unix

package faultrun

import (
	"flag"
	"fmt"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

var restricted = flag.Bool("faults.restricted", false, "restrict the mesh, and admit every runtime and newcomer by an invite of its admin")

// restrict starts the first sidecar as the admin, before any other joins. It returns an
// invite for each role of a newcomer, since the admin may be down when one comes.
func restrict(admin *harness.Sidecar) (invites map[proto.Role]string) {
	admin.Start()
	admin.Do(&proto.RestrictRequest{})
	issue := func(req *proto.InviteRequest) string { return harness.Ask[*proto.InviteReply](admin, req).Token }
	// A member's invite would otherwise last a day, which a long run may outlast.
	life := new(proto.Duration(*length + 24*time.Hour))
	return map[proto.Role]string{
		proto.RoleCI:     issue(&proto.InviteRequest{CI: true}),
		proto.RoleMember: issue(&proto.InviteRequest{Expires: life}),
	}
}

// inviteVia returns an invite that leads to an address of the inviter. In a restricted mesh
// it is the admin's invite for the role, and the inviter only lets the newcomer in.
func (r *run) inviteVia(inviter *harness.Sidecar, address string, role proto.Role) string {
	if !*restricted {
		return inviter.InviteVia(address)
	}
	invite, err := proto.ParseInvite(r.invites[role])
	if err != nil {
		r.t.Fatal(err)
	}
	invite.Addresses = []string{address}
	return invite.Token()
}

// awaitAdmitted waits until every sidecar of a restricted mesh knows a runtime in its role.
func (r *run) awaitAdmitted(runtime string, role proto.Role) {
	if !*restricted {
		return
	}
	harness.Eventually(r.t, fmt.Sprintf("all know %s as %s", runtime, role), func() error {
		for _, s := range r.mesh.Sidecars {
			if row := s.Runtime(runtime); row.Role != role {
				return fmt.Errorf("%s has it as %+v", s.Name, row)
			}
		}
		return nil
	})
	r.history.count("admitted: " + string(role))
}
