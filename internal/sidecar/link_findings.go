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
	linked := slices.ContainsFunc(links, func(l proto.Link) bool { return l.State == proto.LinkReady })
	for _, l := range links {
		// An invite has several addresses, so one that fails matters only while there is no link.
		failing := l.Error != "" && l.State == proto.LinkConnecting && (l.Kind == proto.LinkHub && l.Runtime == "" || l.Kind == proto.LinkDialled && !linked)
		if failing {
			findings = append(findings, doctor.LinkFails.On(self, "%s cannot be reached: %s", l.Address, l.Error))
		}
		if l.State == proto.LinkRejected {
			findings = append(findings, doctor.LinkRejected(l).On(cmp.Or(l.Runtime, self),
				"the link with %s was rejected (%s): %s", cmp.Or(l.Address, l.Runtime), l.Code, l.Error))
		}
	}
	return findings
}
