package catchup

import (
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Status returns m's row in a state reply, as far as this package knows it.
func (t *Tracker) Status(m *Member) proto.Runtime {
	mark := m.r.Folded.Mark
	row := proto.Runtime{Name: m.name, State: proto.StateAway, Version: m.r.Version, Epoch: mark.Epoch, Seq: mark.Seq, Missing: roster.Distance(mark, m.r.Known)}
	if m.r.LastHeard != 0 {
		row.LastHeard = m.r.LastHeard.Time()
	}
	switch {
	case !m.r.IsMember() && m.r.Departure.Forgotten:
		row.State = proto.StateForgotten
		return row
	case !m.r.IsMember():
		row.State = proto.StateLeft
		return row
	case m.r.Heard():
		row.State, row.Via = proto.StateLinked, via(m, t.route(m))
	}
	row.Behind = m.r.Behind(t.own.position.Mark)
	return row
}

func via(m *Member, l *link) string {
	switch {
	case l == nil:
		return ""
	case l.peer != m.name:
		return "relay " + l.peer
	case l.kind == proto.LinkHub:
		return "hub"
	}
	return "direct"
}

// Findings returns what is wrong between this runtime and m.
func (t *Tracker) Findings(m *Member) (findings []proto.Finding) {
	add := func(problem doctor.Problem, format string, args ...any) {
		findings = append(findings, problem.On(m.name, format, args...))
	}
	away := m.r.Away()
	const isAway = "%s is away, so claims are granted without it, and those that require all are refused"
	switch {
	case !away:
	case m.r.Ephemeral():
		add(doctor.JobAway, isAway, m.name)
	case m.r.Lacks(proto.FeatureForgottenLeases):
		add(doctor.MemberAway, isAway+"; it runs the first release, so it is not forgotten by itself even if it is ephemeral", m.name)
	default:
		add(doctor.MemberAway, isAway, m.name)
	}
	if behind := m.r.Behind(t.own.position.Mark); behind > 0 && !round.Linked.Awaits(m.r) {
		problem := doctor.UnseenWhileHeard
		if away {
			problem = doctor.UnseenWhileAway
		}
		add(problem, "%s has not acked the last %d entries of this runtime's journal", m.name, behind)
	}
	// A beat's time on the way counts as skew, so small values mean nothing.
	if skew := m.r.Skew.Abs(); m.r.Heard() && skew >= proto.MaxClockSkew/6 {
		problem, direction := doctor.ClockDrifts, "ahead of"
		if skew >= proto.MaxClockSkew {
			problem = doctor.ClockWrong
		}
		if m.r.Skew < 0 {
			direction = "behind"
		}
		add(problem, "the clock of %s is %v %s this one", m.name, skew.Round(time.Second), direction)
	}
	if m.r.NameShared {
		add(doctor.NameShared, "two runtimes with different keys call themselves %s; only the first is followed here", m.name)
	}
	if in := &m.intake; in.rejection != "" {
		add(doctor.EntryRejected, "%s passed on entries of %s that do not verify: %s", in.rejected, m.name, in.rejection)
	}
	if in := &m.intake; in.stalls == maxStalls && in.source != nil && in.rejection == "" && !m.r.Forked && m.r.Heard() {
		add(doctor.Stalled, "entries of %s were asked of %s again and again, and do not arrive", m.name, in.source.peer)
	}
	if !away && m.r.Lacks(proto.FeatureForgottenLeases|proto.FeatureShortWaits) {
		add(doctor.OlderRelease, "%s runs the first release: it may grant paths while it catches up, and if it dies its waiters block for their whole ttl; "+
			"it neither forgets killed CI jobs, nor drops out if it is one; "+
			"it cannot accept a hand-over or act on a break, and keeps out of a forgotten holder's claim that others have broken", m.name)
	}
	return findings
}
