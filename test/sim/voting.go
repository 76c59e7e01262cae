package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/internal/voters"
	"github.com/meshd/meshd/proto"
)

// longestLock stands in for [proto.MaxLockTTL] in random runs, so that they can sit out
// a dead holder and a forced change.
const longestLock = 4 * time.Second

// election is the part of a trial that only one with voters has.
type election struct {
	voting bool
	// unsound says what the operator last found wrong with the voters.
	unsound string
	// forcing is set while a forced change waits, when there is little to look at.
	forcing bool
	// forces are those that healing has waited for.
	forces []proto.SetID
	// lateLocks are the replicas whose locks it has waited for.
	lateLocks []replicaAt
}

type replicaAt struct {
	host *host
	head *record
}

// chooseVoting makes locks most of a trial's claims, and adds the faults that bear on them.
func (t *trial) chooseVoting() {
	t.tuning.Voting.MaxTTL = longestLock
	t.requires = pick(t.world, []proto.Require{proto.RequireMajority}, []proto.Require{proto.RequireMajority},
		[]proto.Require{proto.RequireMajority, proto.RequireMajority, proto.RequireLocal, proto.RequireLinked, proto.RequireAll})
	t.requests = append(t.requests, (*trial).keepLock, (*trial).keepLock, (*trial).touch)
	for range 1 + t.rand.IntN(3) {
		t.faults = append(t.faults, pick(t.world, (*trial).changeVoters, (*trial).changeVoters, (*trial).changeVoters,
			(*trial).dieLocking, (*trial).dieLocking, (*trial).loseVoters, (*trial).damageReplica, (*trial).partition))
	}
}

// elect settles the first set, for which two runtimes may compete.
func (t *trial) elect() {
	t.await("the first set of voters settles", func() string {
		if t.ledger.settled > 0 {
			return ""
		}
		for _, h := range t.hosts {
			if h.eligible && t.chance(0.3) {
				t.changeVoters(h)
			}
		}
		return "none has"
	})
}

func (t *trial) eligible() []*host {
	return slices.DeleteFunc(t.present(), func(h *host) bool { return !h.eligible })
}

// changeVoters proposes some eligible runtimes. Claims, a rival change or a fault may follow at once.
func (t *trial) changeVoters(h *host) {
	eligible := t.eligible()
	if len(eligible) == 0 {
		return
	}
	if !h.eligible {
		h = pick(t.world, eligible...)
	}
	req := &proto.VotersSetRequest{Protect: pick(t.world, nil, proto.Strings{}, proto.Strings{"a"}, proto.Strings{"a/x"}, proto.Strings{"."})}
	for range pick(t.world, 1, 1, 3, 6) {
		req.Voters = append(req.Voters, pick(t.world, eligible...).name)
	}
	if h.process != nil {
		t.ask(h.process, req, ignore)
	}
	if t.ledger.settled == 0 {
		return
	}
	for range 3 {
		t.later(0, 80*time.Millisecond, func() {
			switch other := pick(t.world, t.present()...); {
			case t.chance(0.15):
				t.changeVoters(other)
			case t.chance(0.3):
				pick(t.world, (*trial).partition, (*trial).partition, (*trial).failDisk, (*trial).crash)(t, other)
			case other.process != nil:
				t.keepLock(other.process)
			}
		})
	}
}

// keepLock claims, and renews again and again, as `meshd run` does.
func (t *trial) keepLock(p *process) {
	req := &proto.ClaimRequest{Session: t.session(), Paths: t.paths[:1], TTL: t.ttl(), Require: proto.RequireMajority, Wait: proto.Duration(pick(t.world, 0, long))}
	var keep func(id string)
	keep = func(id string) {
		t.later(100*time.Millisecond, 1200*time.Millisecond, func() {
			if again := p.process; again != nil && t.chance(0.85) {
				t.ask(again, &proto.RenewRequest{Claim: id, TTL: t.ttl()}, ignore)
				keep(id)
			}
		})
	}
	t.ask(p, req, func(reply node.Reply) {
		if granted, ok := reply.Body.(*proto.ClaimReply); ok {
			keep(granted.Claim.ID)
		}
	})
}

func (t *trial) touch(p *process) { t.ask(p, &proto.TouchRequest{Session: t.session()}, ignore) }

// dieLocking has a host, whose clock may be ahead, vanish just as it is granted a lock.
// It may be forgotten and its name reused, while others queue for the lock.
func (t *trial) dieLocking(h *host) {
	if h.process == nil || len(t.present()) < 3 {
		return
	}
	req := proto.ClaimRequest{Session: t.session(), Paths: t.paths[:1], TTL: t.ttl(), Require: proto.RequireMajority, Wait: proto.Duration(long)}
	t.ask(h.process, new(req), func(reply node.Reply) {
		if reply.Err != nil || t.healing || len(t.present()) < 3 {
			return
		}
		t.unplug(h)
		h.mortal = true
		t.vanish(h)
		if p := pick(t.world, t.present()...).process; p != nil {
			t.ask(p, new(req), ignore)
		}
		t.later(0, time.Second, func() { t.follow(h, req) })
	})
	if t.chance(0.5) {
		t.later(0, 10*time.Millisecond, func() { t.stepClock(h) })
	}
}

// loseVoters ends some eligible runtimes for good, and has another force a change.
func (t *trial) loseVoters(*host) {
	for _, h := range t.eligible() {
		if len(t.eligible()) > 1 && t.chance(0.6) {
			t.retire(h)
		}
	}
	t.later(0, outage, func() {
		if eligible := t.eligible(); len(eligible) > 0 {
			t.mendVoters(pick(t.world, eligible...))
			t.tempt(pick(t.world, t.present()...))
		}
	})
}

// operateVoters does what an operator would until all voters vote.
func (t *trial) operateVoters() {
	t.sitOutLateLocks()
	// An heir is kept out while its predecessor's proposal stands, so it cannot be the one to end that.
	keptOut := func(h *host) bool { return h.cause == nameReused && !h.disk.linked && h != t.present()[0] }
	if eligible := slices.DeleteFunc(t.eligible(), keptOut); len(eligible) > 0 {
		t.mendVoters(eligible[0])
	} else {
		h := t.present()[0]
		h.eligible, h.ephemeral, t.unsound = true, false, "nobody is eligible"
		t.kill(h)
	}
}

// mendVoters reads the voters on a host, and sets or forces them if that is needed.
func (t *trial) mendVoters(h *host) {
	p := h.process
	if t.unsound, t.forcing = h.label+" is busy", false; p == nil || p.asleep || p.asks(proto.SubjectVotersSet, proto.SubjectVotersForce) {
		return
	}
	view := t.readVoters(p)
	if view == nil {
		return
	}
	var names, unseated []string
	sound := view.Reachable && len(view.Changes) == 0 && !t.leaverStillProposes()
	for _, voter := range view.Voters {
		names, sound = append(names, voter.Name), sound && voter.State == proto.Voting && !t.lost(voter.Name)
		if voter.State == proto.Unseated {
			unseated = append(unseated, voter.Name)
		}
	}
	for _, change := range view.Changes {
		names, t.forcing = append(names, change.Voters...), t.forcing || !change.InForceAt.IsZero()
		for _, seat := range cmp.Or(t.ledger.proposals[change.By], &proto.VoterSet{}).Seats {
			if slices.Contains(change.Voters, seat.Runtime) && !t.seated(seat) && slices.Contains(view.Eligible, seat.Runtime) {
				unseated = append(unseated, seat.Runtime)
			}
		}
	}
	t.unsound = when(!sound, h.label+" has "+describeVoters(view))
	switch lost := slices.Concat(unseated, slices.DeleteFunc(names, func(name string) bool { return !t.lost(name) })); {
	case sound:
	case len(view.Voters)+len(view.Changes) == 0 && t.lostAll():
		for _, l := range t.ledger.locks {
			l.orphaned = true
		}
		if h.inviter != "" && !h.disk.linked && len(t.present()) == 1 {
			// The mesh that invited it is gone, so it begins one.
			h.inviter = ""
			t.kill(h)
			return
		}
		t.forgetMissed(p)
		fallthrough
	case view.Reachable:
		t.ask(p, &proto.VotersSetRequest{Voters: view.Eligible}, func(reply node.Reply) {
			// With clocks minutes apart, the proposer may wait for a dead holder's journal that a new voter has done with.
			if reply.Err != nil && reply.Err.Reason == proto.NoMajority && slices.ContainsFunc(t.eligible(), func(h *host) bool { return h.wild.since(0) }) {
				t.sitOut(longestLock + proto.MaxClockSkew)
			}
		})
	case t.forcing:
		t.sitOutForces(view)
	case len(lost) > 0:
		t.forgetMissed(p)
		// One that has lost its seat in one set may vote in another, and is then not lost.
		t.ask(p, &proto.VotersForceRequest{Lost: lost[pick(t.world, 0, min(len(unseated), len(lost)-1)):]}, ignore)
	}
}

func (t *trial) readVoters(p *process) (view *proto.VotersReply) {
	t.ask(p, &proto.VotersRequest{}, func(reply node.Reply) { view, _ = reply.Body.(*proto.VotersReply) })
	t.look(p)
	return view
}

// leaverStillProposes reports whether some host shows a change by a runtime that has left.
// The others may have deleted the journal that says how it ended.
func (t *trial) leaverStillProposes() bool {
	left := func(change proto.VotersChange) bool {
		return slices.ContainsFunc(t.hosts, func(h *host) bool { return h.name == change.By && t.head(h, h.name).state().left })
	}
	return slices.ContainsFunc(t.hosts, func(h *host) bool { return left(proto.VotersChange{By: h.name}) }) &&
		slices.ContainsFunc(t.present(), func(h *host) bool {
			if h.process == nil || h.process.asleep {
				return false
			}
			view := t.readVoters(h.process)
			return view != nil && slices.ContainsFunc(view.Changes, left)
		})
}

func (p *process) asks(subjects ...string) bool {
	for _, c := range p.calls {
		if slices.Contains(subjects, c.body.Subject()) {
			return true
		}
	}
	return false
}

// lost reports whether none of the seats that a name ever had can vote again.
func (t *trial) lost(name string) bool {
	return !slices.ContainsFunc(t.ledger.seats, func(seat *proto.Seat) bool { return seat.Runtime == name && t.seated(seat) })
}

// seated reports whether a host that is not gone still has a seat's key and epoch.
func (t *trial) seated(seat *proto.Seat) bool {
	return slices.ContainsFunc(t.present(), func(h *host) bool {
		return h.signer.Key() == seat.Key && h.disk.streams[seat.Runtime].mark().Epoch == seat.Epoch
	})
}

// lostAll reports whether every runtime that knew of voters is gone, so that a first set is needed again.
func (t *trial) lostAll() bool {
	return !slices.ContainsFunc(t.present(), func(h *host) bool { return t.head(h, h.name).state().voters != nil })
}

// sitOut lets healing take d longer, a bounded number of times.
func (t *trial) sitOut(d time.Duration) {
	if t.satOut++; t.satOut <= 3 {
		t.excusedUntil = max(t.excusedUntil, t.now+d+settleWithin)
	}
}

// sitOutForces allows once for each forced change that is seen to wait, and for at most three.
func (t *trial) sitOutForces(view *proto.VotersReply) {
	for _, change := range view.Changes {
		if id := t.ledger.proposals[change.By].ID(); t.healing && !change.InForceAt.IsZero() && !slices.Contains(t.forces, id) && len(t.forces) < 3 {
			t.forces = append(t.forces, id)
			t.excusedUntil = max(t.excusedUntil, t.now+longestLock+proto.MaxClockSkew+settleWithin)
		}
	}
}

// sitOutLateLocks allows once for each replica of a name's last owner that holds a lock, from when
// healing first sees it. Its runtime keeps the heir out until the lock is long overdue by its own count.
func (t *trial) sitOutLateLocks() {
	for _, h := range t.present() {
		for _, heir := range t.present() {
			if head := t.head(h, heir.name); head != nil && head.Key != heir.signer.Key() && head.book.holdsLock() && !slices.Contains(t.lateLocks, replicaAt{h, head}) {
				t.lateLocks = append(t.lateLocks, replicaAt{h, head})
				t.excusedUntil = max(t.excusedUntil, t.now+longestLock+voters.KeepOverdue+settleWithin)
			}
		}
	}
}

// sitOutLocks allows for an heir that is refused while its predecessor's lock is kept.
func (t *trial) sitOutLocks() {
	if slices.ContainsFunc(t.hosts, func(h *host) bool {
		return slices.ContainsFunc(t.hosts, func(old *host) bool { return old.name == h.name && old.signer != h.signer })
	}) {
		t.sitOut(longestLock + voters.KeepOverdue)
	}
}

// awaitMajority checks that a runtime is granted a lock at its first try, while it
// reaches most voters and nobody else.
func (t *trial) awaitMajority() {
	t.await("all voters vote", func() string {
		for _, h := range t.present() {
			if h.process != nil && t.head(h, h.name).state().returning {
				t.unblock(h.process)
				return h.label + " has yet to return"
			}
		}
		return cmp.Or(t.unsound, t.disagreement())
	})
	present := t.present()
	asker := pick(t.world, present...)
	needed := t.head(asker, asker.name).book.voters
	if t.head(asker, asker.name).book.left || slices.ContainsFunc(asker.process.view.Claims, func(c proto.Claim) bool { return slices.Contains(c.Paths, ".") }) {
		return
	}
	reached := []*host{asker}
	for _, at := range t.rand.Perm(len(needed.Seats))[:len(needed.Seats)/2+1] {
		reached = append(reached, present[slices.IndexFunc(present, func(h *host) bool { return h.signer.Key() == needed.Seats[at].Key })])
	}
	for _, h := range present {
		if !slices.Contains(reached, h) {
			t.kill(h)
		} else if h != asker {
			t.connect(asker, h)
		}
	}
	t.run(time.Second + 6*t.farLatency)
	answer := "no answer"
	t.ask(asker.process, &proto.ClaimRequest{Session: "last", Paths: []string{"y"}, TTL: new(proto.Duration(longestLock)), Require: proto.RequireMajority}, func(reply node.Reply) {
		answer = when(reply.Err != nil, describeReply(reply)[0])
	})
	if t.run(time.Second + 10*t.farLatency); answer != "" {
		t.fail("a lock needs only most voters", "%s has %s", asker.label, answer)
	}
}
