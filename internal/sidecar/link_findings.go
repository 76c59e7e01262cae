package sidecar

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/meshd/meshd/proto"
)

// addLinks adds to a state reply what only package link knows.
func addLinks(state *proto.StateReply, links []proto.Link) {
	state.Links = links
	for _, l := range links {
		at := slices.IndexFunc(state.Runtimes, func(r proto.Runtime) bool { return r.Name == l.Runtime })
		if l.State == proto.LinkRejected && at >= 0 {
			state.Runtimes[at].Refusal = fmt.Sprintf("%s: %s", l.Code, l.Error)
		}
	}
}

// linkFindings returns what doctor says of the links that were refused.
func linkFindings(self string, links []proto.Link) (findings []proto.Finding) {
	for _, l := range links {
		if l.State != proto.LinkRejected {
			continue
		}
		// It is only a warning if nobody configured the link here.
		severity := proto.SeverityError
		if l.Kind == proto.LinkAccepted || l.Kind == proto.LinkDiscovered {
			severity = proto.SeverityWarning
		}
		findings = append(findings, proto.Finding{
			Code: proto.FindingLinkRejected, Severity: severity, Runtime: cmp.Or(l.Runtime, self), Remedy: linkRemedy(l.Code),
			Message: fmt.Sprintf("the link with %s was rejected (%s): %s", cmp.Or(l.Address, l.Runtime), l.Code, l.Error),
		})
	}
	return findings
}

func linkRemedy(code proto.Code) string {
	switch code {
	case proto.MeshMismatch:
		return "The two ends are in different meshes. Drop the address with `meshd link remove`, or join with that mesh's invite in a new data directory."
	case proto.NameTaken:
		return "Rename the newcomer with `meshd repair --new-identity`, or run `meshd forget` on a member if the name's owner is gone for good."
	case proto.IdentityConflict:
		return "A data directory was copied. Stop one of the two sidecars and run `meshd repair --new-identity` on it."
	case proto.ProtocolMismatch:
		return "Upgrade meshd on the older of the two runtimes."
	case proto.HubUntrusted, proto.Unauthorized:
		return "Do what the message says. A changed file or hub is tried within 30 s. To change a flag, run `meshd restart` with it."
	case proto.HubLimit, proto.TooLarge:
		return "Raise the limit in the hub's configuration and reload it. The hub is tried again within 30 s."
	default:
		return "Mend what the message names; the link is tried again within 30 s."
	}
}
