package node

import (
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// trouble is what only doctor needs to know.
type trouble struct {
	// newer holds the runtimes whose entries say things that are not understood.
	newer map[string]bool
	// replicas holds why the last store of a replica failed.
	replicas      map[string]error
	namesakeUntil time.Duration
}

func (n *Node) noteFormat(runtime string, e *proto.Sealed) {
	if e.Newer {
		n.trouble.newer[runtime] = true
	}
}

func (n *Node) doctor() *proto.DoctorReply {
	self := n.config.Name
	findings := slices.Concat(n.access.Findings(), n.examineLinks(), n.examineHolders(), n.examineStorage(), n.voters.Findings(), n.post.Findings(), n.grants.Deadlock(n.claimsAfter("", "", "")))
	for m := range n.tracker.Members() {
		findings = append(findings, n.tracker.Findings(m)...)
	}
	if contested := n.grants.Contested(); contested > 0 {
		findings = append(findings, doctor.Contest.On(self, "%s here conflict with claims that were granted out of sight", prose.Count(contested, "claim")))
	}
	for c := range n.claimsAfter("", "", "") {
		if c.Uncompared() {
			findings = append(findings, doctor.Uncompared.On(c.Runtime, "claim %s was too costly to compare with the others, so it may conflict with one unseen", c.ID))
		}
	}
	if n.clock.Mono < n.trouble.namesakeUntil {
		findings = append(findings, doctor.OwnNameTaken.On(self, "other members know another runtime by the name %s", self))
	}
	for _, runtime := range slices.Sorted(maps.Keys(n.trouble.newer)) {
		findings = append(findings, doctor.NewerFormat.On(runtime,
			"%s writes events or fields that this release does not know; they are stored and relayed, but not acted on", runtime))
	}
	return doctor.Report(findings)
}

func (n *Node) examineLinks() (findings []proto.Finding) {
	self := n.config.Name
	linked, reason := n.peers.Active()
	if n.peers.Joining && (!linked || n.rounds.WhyCutOff() != nil || n.clock.Mono >= n.rounds.LinkBy && len(round.Backlog(n.peers, nil)) == 0) {
		findings = append(findings, n.rounds.WhyNotJoined())
	}
	switch away := n.peers.Names((*roster.Runtime).Away); {
	case linked || len(away) == 0:
	case reason == proto.Paused:
		findings = append(findings, doctor.Paused.On(self, "links are paused, so claims are granted without %s, and those that require all are refused", prose.Names(away)))
	default:
		findings = append(findings, doctor.NoLink.On(self, "no link is ready, so claims are granted without %s, and those that require all are refused", prose.Names(away)))
	}
	if n.peers.Full() {
		findings = append(findings, doctor.MeshFull.On(self, "the mesh has %d other members, the most it may have, so nobody can join", proto.MaxMembers))
	}
	return findings
}

// examineHolders names each runtime whose claims could end without the others
// hearing of it.
func (n *Node) examineHolders() (findings []proto.Finding) {
	self, reached := n.config.Name, false
	for m := range n.peers.Members() {
		if name := m.Name; m.Heard() {
			reached = true
		} else if n.holdsClaims(name) {
			problem := doctor.HolderAway
			if m.Ephemeral() {
				problem = doctor.HolderJobAway
			}
			findings = append(findings, problem.On(name, "%s holds claims while it is away, so they may have been released without this runtime knowing", name))
		}
	}
	if reached || n.peers.Alone() || !n.holdsClaims(self) {
		return findings
	}
	problem, cause := doctor.HolderUnlinked, "it hears no other member"
	if _, reason := n.peers.Active(); reason == proto.Paused {
		problem, cause = doctor.HolderPaused, "its links are paused"
	}
	return slices.Insert(findings, 0, problem.On(self, "%s holds claims while %s, so the others will not see them renewed or released", self, cause))
}

// holdsClaims reports whether a runtime holds a claim that has not lapsed.
func (n *Node) holdsClaims(runtime string) bool {
	reader := n.grants.Reader()
	for c := range n.claimsAfter(runtime, "", "") {
		if c.Stored().Held() && !reader.Lapsed(c) {
			return true
		}
	}
	return false
}

func (n *Node) examineStorage() (findings []proto.Finding) {
	if err := n.journal.Failure; err != nil {
		findings = append(findings, doctor.WriteFails.On(n.config.Name, "the journal cannot be written, so writes are refused: %v", err))
	}
	for _, runtime := range slices.Sorted(maps.Keys(n.trouble.replicas)) {
		findings = append(findings, doctor.WriteFails.On(runtime, "the replica of %s cannot be written, so its entries are not acked: %v", runtime, n.trouble.replicas[runtime]))
	}
	return findings
}
