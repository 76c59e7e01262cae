package voters

import (
	"slices"

	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

const nothingWritten = "nothing was written"

// Set proposes a set of voters. The request's scopes are clean.
func (v *Voters) Set(call *answer.Call, req *proto.VotersSetRequest) *proto.Error {
	if err := v.mayPropose(); err != nil {
		return err
	}
	set := &proto.VoterSet{Protect: req.Protect}
	if req.Protect == nil && v.Exist() {
		set.Protect = v.set.Protect
	}
	for _, name := range req.Voters {
		seat, err := v.seat(name)
		if err != nil {
			return err
		}
		set.Seats = append(set.Seats, seat)
	}
	switch away := v.peers.Names((*roster.Runtime).Away); {
	case !v.Exist() && v.invited && !slices.ContainsFunc(v.peers.All(), func(r *roster.Runtime) bool { return r.Key != proto.Key{} }):
		return (&Shortfall{
			reason: proto.NotJoined, cause: "this runtime was invited and has met no member, so its mesh may have voters already",
			remedy: "see `meshd status` for the links; if that mesh is gone for good, begin a new one in an empty data directory",
		}).Refusal(nothingWritten)
	case !v.Exist() && len(away) > 0:
		return (&Shortfall{
			reason: proto.MemberAway, cause: "the first set of voters needs every member, and " + prose.Names(away) + " did not answer",
			remedy: "bring them back, or `meshd forget` them; one that still runs is a member again when it is heard",
		}).Refusal(nothingWritten)
	case v.Exist() && v.Shortfall() != nil:
		return v.Shortfall().Refusal(nothingWritten)
	case !most(set, v.voting):
		return proto.FieldErrorf(proto.InvalidRequest, "voters", "most of %s do not answer, so no lock could be granted; name runtimes that do", prose.Names(req.Voters))
	}
	v.propose(call, set)
	return nil
}

// Force proposes the voters that are left once some are lost, or this runtime if none is.
func (v *Voters) Force(call *answer.Call, req *proto.VotersForceRequest) *proto.Error {
	if ch := v.change; ch != nil && ch.call == nil && slices.Equal(ch.set.Lost, req.Lost) {
		call.Reply(v.Show())
		return nil
	}
	if err := v.mayPropose(); err != nil {
		return err
	}
	switch short := v.Shortfall(); {
	case short == nil:
		return proto.Errorf(proto.InvalidRequest, "most voters answer, so nothing needs forcing; `meshd voters set` changes them at once")
	case len(v.deciding()) == 0 || len(v.deciding()[0].Seats) == 0:
		return short.Refusal(nothingWritten)
	}
	for _, name := range req.Lost {
		if !slices.ContainsFunc(v.deciding(), func(set *proto.VoterSet) bool { return slices.Contains(set.Names(), name) }) {
			return proto.FieldErrorf(proto.InvalidRequest, "lost", "%s is not a voter; `meshd voters` lists them, and `meshd forget` is for other members", name)
		}
	}
	if err := v.checkLost(req.Lost); err != nil {
		return err
	}
	old := v.deciding()[0]
	set := &proto.VoterSet{Protect: old.Protect, Lost: req.Lost}
	silent := slices.DeleteFunc(v.unconfirmed(set, v.journal.NextStamp()), func(name string) bool { return v.peers.Get(name) != nil && !v.peers.Get(name).Away() })
	if len(silent) > 0 {
		return errSilent(silent, nothingWritten)
	}
	for _, name := range old.Names() {
		if seat, err := v.seat(name); err == nil && !slices.Contains(req.Lost, name) {
			set.Seats = append(set.Seats, seat)
		}
	}
	if len(set.Seats) == 0 {
		set.Seats = append(set.Seats, v.ownSeat())
	}
	v.propose(call, set)
	return nil
}

func (v *Voters) mayPropose() *proto.Error {
	switch {
	case !v.Eligible:
		return proto.Errorf(proto.InvalidRequest, "only a runtime that was started with --voter changes the voters, and %s was not; "+
			"ask one that was, or run `meshd restart --voter` here", v.peers.Self)
	case v.change != nil && v.change.call != nil, v.journal.ChangingEpoch(), v.journal.Queued.Header().Voters.ID().After(v.set.ID()):
		return proto.Errorf(proto.Reconfiguring, "this runtime is still making another change; %s, so ask again shortly", nothingWritten)
	}
	return nil
}

// checkLost refuses to do without a runtime that still votes.
func (v *Voters) checkLost(lost []string) *proto.Error {
	for _, set := range v.deciding() {
		for _, seat := range set.Seats {
			r := v.peers.Get(seat.Runtime)
			heard := seat.Runtime == v.peers.Self || r != nil && r.Heard() && r.Acks.Votes.Latest.Epoch != 0
			if set != v.journal.Queued.Header().Proposal && slices.Contains(lost, seat.Runtime) && heard && v.voting(seat) {
				return proto.FieldErrorf(proto.InvalidRequest, "lost", "%s answers and votes, so it is not lost; the voters are as before; see `meshd voters`", seat.Runtime)
			}
		}
	}
	return nil
}

func (v *Voters) ownSeat() *proto.Seat {
	return &proto.Seat{Runtime: v.peers.Self, Key: v.peers.Key, Epoch: v.journal.Head.Epoch}
}

// seat returns the seat that a runtime would get in a new set. A voter that is away keeps its own.
func (v *Voters) seat(name string) (*proto.Seat, *proto.Error) {
	if name == v.peers.Self {
		return v.ownSeat(), nil
	}
	r, err := v.peers.Find(name)
	if err != nil {
		return nil, err
	}
	latest := r.Acks.Votes.Latest
	switch heard := r.Heard() && latest.Epoch != 0; {
	case heard && latest.Eligible:
		return &proto.Seat{Runtime: name, Key: r.Key, Epoch: latest.Epoch}, nil
	case r.Heard() && r.Lacks(proto.FeatureLocks):
		return nil, proto.Errorf(proto.UpgradeNeeded, "%s runs a release that cannot vote; %s; upgrade meshd on %[1]s, and start it with --voter", name, nothingWritten)
	case heard:
		return nil, proto.FieldErrorf(proto.InvalidRequest, "voters", "%s was not started with --voter; run `meshd restart --voter` there", name)
	case v.Exist() && slices.Contains(v.set.Names(), name):
		return v.set.Seats[slices.Index(v.set.Names(), name)], nil
	}
	return nil, (&Shortfall{reason: proto.MemberAway, cause: name + " does not answer", remedy: "start it with --voter, or restore its link"}).Refusal(nothingWritten)
}
