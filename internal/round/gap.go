package round

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Gap is a reason why paths that are free here may be held elsewhere.
type Gap struct {
	Reason proto.Inactivity
	// Runtimes are those that the reason is about.
	Runtimes []string
	// Backlog are those whose entries are on their way, whatever the reason.
	Backlog []string
}

// Gap returns why a claim cannot be granted at a level, or nil. Excludes is false for an
// advisory claim. The outcome is that of its round, or nil before one.
func (rs *Rounds) Gap(level Level, excludes bool, o *Outcome) *Gap {
	if !level.Asks() {
		return nil
	}
	joining := excludes && rs.Peers.Joining
	if joining && (!rs.Peers.Linked || rs.WhyCutOff() != nil) {
		return &Gap{Reason: proto.NotJoined}
	}
	if level == Majority && !joining {
		// The votes show every lock, so no other member's entries are waited for.
		return nil
	}
	missing, backlog := level.Missing(rs.Peers, o), Backlog(rs.Peers, cmp.Or(o, &Outcome{}).Seen)
	silent := slices.DeleteFunc(slices.Clone(missing), func(name string) bool {
		m := rs.Peers.Get(name)
		return m.Heard() && (rs.Clock.Mono-m.Acks.MovedAt < proto.RoundTimeout || slices.Contains(backlog, name))
	})
	switch {
	case len(silent) > 0:
		return &Gap{proto.MemberAway, silent, backlog}
	case excludes && len(backlog) > 0:
		return &Gap{proto.CatchingUp, backlog, backlog}
	case len(missing) > 0 || joining:
		return &Gap{proto.CatchingUp, missing, backlog}
	}
	return nil
}

// Unsure says why a read may miss claims that a round would wait for, or is empty.
func (rs *Rounds) Unsure() string {
	switch g := rs.Gap(Linked, true, nil); {
	case g == nil:
		return ""
	case len(g.Runtimes) > 0:
		return "the journal of " + prose.Names(g.Runtimes) + " is still arriving"
	}
	return rs.WhyNotJoined().Message
}

// Unconfirmed returns who may hold paths that a round did not show: the members that
// did not confirm it, and forgotten runtimes whose leases are not yet here.
func (rs *Rounds) Unconfirmed(o Outcome) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.Unseen, Backlog(rs.Peers, o.Seen)))))
}

// Patience returns until when a request waits for a gap to close, given when it was
// made and when its wait ends. Without a wait that is zero.
func (rs *Rounds) Patience(g *Gap, since, deadline time.Duration) time.Duration {
	switch {
	case g.Reason == proto.CatchingUp:
		return cmp.Or(deadline, since+proto.CatchUpTimeout)
	case g.Reason == proto.NotJoined && rs.NeverLinked:
		return rs.LinkBy
	case g.Reason == proto.NotJoined:
		return max(deadline, rs.LinkBy)
	}
	return deadline
}

// Admit refuses a write whose level cannot be met now.
func (rs *Rounds) Admit(level Level) *proto.Error {
	if missing := level.Missing(rs.Peers, nil); len(missing) > 0 {
		return rs.Refusal(&Gap{Reason: proto.MemberAway, Runtimes: missing}, "nothing was written")
	}
	return nil
}

// Refusal explains a gap, and what has become of the request.
func (rs *Rounds) Refusal(g *Gap, consequence string) *proto.Error {
	const longer = "ask again with a longer wait, and see `meshd status` for the progress"
	refuse := func(reason proto.Inactivity, cause, remedy string) *proto.Error {
		err := proto.Errorf(proto.NotActive, "%s; %s; %s", cause, consequence, remedy)
		err.Reason = reason
		return err
	}
	names := prose.Names(g.Runtimes)
	short := func(reason proto.Inactivity, cause, remedy string) *proto.Error {
		return refuse(reason, "require is all, but "+cause, remedy+", or ask again with require linked")
	}
	switch linked, reason := rs.Peers.Active(); {
	case g.Reason == proto.NotJoined:
		why := rs.WhyNotJoined()
		return refuse(g.Reason, why.Message+", so it cannot know what others hold", why.Remedy)
	case g.Reason == proto.CatchingUp && names == "":
		return refuse(g.Reason, "the time ran out before a member had confirmed that this runtime has joined", rs.WhyNotJoined().Remedy)
	case g.Reason == proto.CatchingUp && len(g.Backlog) == 0:
		return short(g.Reason, names+" is catching up, or over "+proto.RoundTimeout.String()+" away and back", "wait longer while BEHIND in `meshd status` falls")
	case g.Reason == proto.CatchingUp:
		return refuse(g.Reason, "the time ran out while this runtime and "+names+" were still catching up, and the paths may be held there", longer)
	case reason == proto.Paused:
		return short(reason, "links are paused, so "+names+" cannot confirm", "run `meshd link resume`")
	case !linked:
		return short(reason, "no link is ready, so "+names+" cannot confirm", "see `meshd status` for the links, `meshd forget` runtimes that are gone for good")
	case len(rs.Peers.Names((*roster.Runtime).Away)) == 0:
		return short(g.Reason, names+" did not confirm in time", "queue with wait, see `meshd doctor` there")
	}
	return short(g.Reason, names+" did not answer", "queue with wait, `meshd forget` a runtime that is gone for good")
}
