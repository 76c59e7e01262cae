package voters

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Shortfall is a reason why the voters cannot confirm an event.
type Shortfall struct {
	reason        proto.Inactivity
	cause, remedy string
	// slow says that enough voters answer, so that another try may succeed.
	slow bool
}

// Refusal explains the shortfall, and what has become of the request.
func (s *Shortfall) Refusal(consequence string) *proto.Error {
	err := proto.Errorf(proto.NotActive, "%s; %s; %s", s.cause, consequence, s.remedy)
	err.Reason = s.reason
	return err
}

// Shortfall returns why a poll is sure to fail now, or nil.
func (v *Voters) Shortfall() *Shortfall {
	const restore = "restore the link to the voters; `meshd voters` and `meshd status` show what is missing"
	switch linked, why := v.peers.Active(); {
	case !v.Exist() && (linked || why == proto.Alone):
		return &Shortfall{reason: proto.NoVoters, cause: "require is majority, but this mesh has no voters",
			remedy: "start one or three runtimes with --voter, and run `meshd voters set` with their names on one of them"}
	case !v.Exist() || len(v.set.Seats) == 0:
		return &Shortfall{reason: proto.NoMajority, cause: "a lock needs most voters, and this runtime has yet to hear who they are", remedy: restore, slow: linked}
	}
	for _, set := range v.deciding() {
		if most(set, v.voting) {
			continue
		}
		s := &Shortfall{reason: proto.NoMajority, cause: "a lock needs most of " + v.describe(set) + ", and " + v.notVoting(set), remedy: restore}
		if most(set, func(seat *proto.Seat) bool { return v.state(seat) == proto.Unseated }) {
			s.remedy = "most seats are void, so run `meshd voters force --lost` with their names, even if those runtimes run"
		}
		if v.peers.Paused {
			s.remedy = "run `meshd link resume`"
		}
		if v.outwaiting() {
			s.remedy = fmt.Sprintf("the forced change of voters is in force in %v", (v.change.dueAt - v.clock.Mono).Round(time.Second))
		}
		return s
	}
	return nil
}

// OutOfReach says which voters keep a majority from answering, or is empty.
func (v *Voters) OutOfReach() string {
	for _, set := range v.deciding() {
		if len(set.Seats) > 0 && !most(set, v.voting) {
			return v.notVoting(set)
		}
	}
	return ""
}

// Unconfirmed returns why a poll has just failed.
func (v *Voters) Unconfirmed() *Shortfall {
	return cmp.Or(v.Shortfall(), &Shortfall{
		reason: proto.NoMajority, cause: "most voters answer, but did not confirm within " + proto.RoundTimeout.String(),
		remedy: "ask again with a wait, and see `meshd doctor` here and on the voters", slow: true,
	})
}

// Patience returns until when a request waits for a shortfall to pass, given when it was
// made and when its wait ends. Without a wait that is zero.
func (v *Voters) Patience(s *Shortfall, since, deadline time.Duration) time.Duration {
	switch {
	case s.reason == proto.NoVoters:
		return 0
	case !v.peers.Linked && !v.peers.Paused:
		// Just after a start, the first link may be on its way.
		return max(deadline, v.rounds.LinkBy)
	case s.slow:
		return cmp.Or(deadline, since+proto.CatchUpTimeout)
	}
	return deadline
}

func (v *Voters) outwaiting() bool { return v.change != nil && v.change.stage == outwaiting }

// beingForced reports whether a proposal is a forced one whose runtime is still there to settle it.
func (v *Voters) beingForced(set *proto.VoterSet) bool {
	return set.Lost != nil && (set.ID().By == v.peers.Self || !v.peers.Absent(set.ID().By))
}

func (v *Voters) describe(set *proto.VoterSet) string {
	text := "the voters (" + strings.Join(set.Names(), ", ") + ")"
	if set != v.set {
		text += " that " + set.ID().By + " has proposed"
	}
	return text
}

func (v *Voters) notVoting(set *proto.VoterSet) string {
	var parts []string
	for _, seat := range set.Seats {
		if state := v.state(seat); state != proto.Voting {
			parts = append(parts, seat.Runtime+" is "+string(state))
		}
	}
	return strings.Join(parts, ", ")
}

// InForceAt reports whether a member is known to have the same set in force as we have.
func (v *Voters) InForceAt(m *roster.Runtime) bool {
	return m.Acks.Votes.Latest.Set == v.set.ID() || v.settled[m.Name] == v.set.ID()
}

func (v *Voters) unseenBy() []string {
	return v.peers.Names(func(m *roster.Runtime) bool { return !v.InForceAt(m) })
}

// Show answers a [proto.VotersRequest].
func (v *Voters) Show() *proto.VotersReply {
	reply := &proto.VotersReply{
		Voters: []proto.Voter{}, Protected: []string{}, UnseenBy: []string{}, Reachable: v.Shortfall() == nil,
		Eligible: v.peers.Names(func(m *roster.Runtime) bool { return m.Heard() && m.Acks.Votes.Latest.Eligible }),
	}
	if v.Eligible {
		reply.Eligible = append(reply.Eligible, v.peers.Self)
		slices.Sort(reply.Eligible)
	}
	for _, set := range v.proposals() {
		change := proto.VotersChange{By: set.ID().By, Voters: set.Names(), Lost: set.Lost}
		if v.outwaiting() && set == v.change.set {
			change.InForceAt = v.clock.Wall.Add(v.change.dueAt - v.clock.Mono).Time()
		}
		reply.Changes = append(reply.Changes, change)
	}
	if !v.Exist() {
		return reply
	}
	for _, seat := range v.set.Seats {
		reply.Voters = append(reply.Voters, proto.Voter{Name: seat.Runtime, State: v.state(seat)})
	}
	reply.Protected, reply.UnseenBy = append(reply.Protected, v.set.Protect...), v.unseenBy()
	if n := len(v.set.Seats); n > 0 && n%2 == 0 && len(reply.Changes) == 0 {
		reply.Warnings = append(reply.Warnings, fmt.Sprintf("%d voters survive no more losses than %d would. Name an odd number with `meshd voters set`.", n, n-1))
	}
	for _, f := range v.Findings() {
		reply.Warnings = append(reply.Warnings, f.Message+". "+f.Remedy)
	}
	return reply
}

// Findings returns what is wrong with the voters.
func (v *Voters) Findings() (findings []proto.Finding) {
	self := v.peers.Self
	for _, set := range v.proposals() {
		switch by := set.ID().By; {
		case v.beingForced(set):
			findings = append(findings, doctor.VotersForced.On(by, "%s is replacing the lost voters %s, once the locks that they knew of have run out", by, prose.Names(set.Lost)))
		case by != self && v.peers.Absent(by):
			findings = append(findings, doctor.ChangeUnfinished.On(by, "%s went away while changing the voters, so locks also need most of %s", by, prose.Names(set.Names())))
		}
	}
	if !v.Exist() {
		return findings
	}
	switch short := v.Shortfall(); {
	case short != nil && slices.ContainsFunc(v.proposals(), v.beingForced):
		findings = append(findings, doctor.NoMajorityYet.On(self, "no lock can be granted or renewed here: %s", short.cause))
	case short != nil && (v.peers.Linked || v.peers.Alone() || v.Eligible):
		findings = append(findings, doctor.NoMajority.On(self, "no lock can be granted or renewed here: %s", short.cause))
	case short != nil:
		findings = append(findings, doctor.VotersOutOfReach.On(self, "no lock can be granted or renewed here: %s", short.cause))
	case len(v.set.Seats) == 1:
		findings = append(findings, doctor.OneVoter.On(v.set.Seats[0].Runtime, "%s is the only voter, so locks stop whenever it does", v.set.Seats[0].Runtime))
	case spare(v.set, v.voting) == 0:
		findings = append(findings, doctor.MajorityAtRisk.On(self, "locks stop if one more of %s is lost", v.describe(v.set)))
	}
	for _, seat := range v.set.Seats {
		switch name := seat.Runtime; v.state(seat) {
		case proto.Unseated:
			findings = append(findings, doctor.Unseated.On(name, "%s has lost stored entries or is a new runtime, so its votes no longer count", name))
		case proto.Ineligible:
			findings = append(findings, doctor.Ineligible.On(name, "%s is a voter, but runs without --voter, so it does not vote", name))
		case proto.Voting, proto.VoterAway:
		}
	}
	for _, name := range v.unseenBy() {
		switch m := v.peers.Get(name); {
		case m.Lacks(proto.FeatureLocks):
			findings = append(findings, doctor.OlderRelease.On(name, "%s runs a release without locks: it cannot vote or take one, "+
				"and grants protected paths without the voters", name))
		case m.Away() && len(v.set.Protect) > 0:
			findings = append(findings, doctor.ProtectionUnseen.On(name, "%s is away and may not know the protected scopes, so it may grant them without the voters", name))
		}
	}
	return findings
}
