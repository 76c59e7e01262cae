package sidecar

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/meshd/meshd/internal/doctor"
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
		if l.State == proto.LinkRejected {
			findings = append(findings, doctor.LinkRejected(l).On(cmp.Or(l.Runtime, self),
				"the link with %s was rejected (%s): %s", cmp.Or(l.Address, l.Runtime), l.Code, l.Error))
		}
	}
	return findings
}
