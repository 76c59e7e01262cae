package sim

import (
	"time"

	"github.com/meshd/meshd/proto"
)

// runResult is how a run went.
type runResult struct {
	// Violation is nil if every check held.
	Violation *failedCheck
	Reached   branchCounts
	Grants    grantCounts
	Locks     grantCounts
	Story     []string
}

// runSeed plays the mesh, the clients and the faults that a seed gives, then heals
// the mesh and checks that it settles.
func runSeed(seed uint64, detail verbosity) runResult {
	w := newWorld(seed)
	w.story = &story{detail: detail}
	if seed%8 == 0 {
		// The wires then say which of a hub's clients can reach each other.
		w.linkKind = proto.LinkHub
	}
	if seed%7 == 3 {
		// Beats are then skipped, and changes wait for their turn, as in a large mesh.
		w.tuning.BeatRate, w.tuning.BeatBudget = 2+int(seed%2), 5
	}
	violation := w.firstViolation(func() {
		t := newTrial(w, hasVoters(seed), hasJobs(seed))
		if t.jobs {
			t.playJobs()
		} else {
			for range t.acts {
				t.play()
			}
		}
		t.heal()
	})
	return runResult{Violation: violation, Reached: w.reached, Grants: w.ledger.countGrants(), Locks: w.countLocks(), Story: w.story.lines}
}

// hasVoters picks one seed in five, some of them on a hub.
func hasVoters(seed uint64) bool { return seed%5 == 1 }

// trial is a random run. Each has a few kinds of fault and of request, and lacks
// the rest: a mix of everything would seldom go deep into anything.
type trial struct {
	*world
	// acts is how often it plays before it heals.
	acts     int
	faults   []func(*trial, *host)
	requests []func(*trial, *process)
	requires []proto.Require
	paths    []string
	// reckless lets it break the assumptions of [promise2] and [promise3].
	reckless bool
	// wildClocks lets clocks differ by more than they may.
	wildClocks bool
	// jobs has it sit out the time after which ephemeral runtimes are forgotten.
	jobs    bool
	healing bool
	// excusedUntil is when the dead waiters that are being sat out must be out of the way.
	excusedUntil, outwaitedAt time.Duration
	// satOut counts the times that healing has had to wait for locks to run out.
	satOut int
	election
}

const maxRuntimes = 7

func newTrial(w *world, voting, jobs bool) *trial {
	t := &trial{world: w, jobs: jobs, election: election{voting: voting}, acts: 1, reckless: w.chance(0.35)}
	if w.chance(0.04) {
		t.acts = 4
	}
	t.wildClocks = w.chance(0.15)
	if jobs {
		w.tuning.Presence = shortPresence
	} else if w.chance(0.06) {
		// Every wire is slow and thin for the whole run, healing included. The longest
		// line must still answer within a round.
		w.farLatency, w.farRate = pick(w, 50*time.Millisecond, 100*time.Millisecond), 32_000
	}
	w.encode = w.chance(0.08)
	w.tuning.CheckpointEvents = pick(w, 2, 5, 10_000)
	w.tuning.PartWeight = pick(w, 800, 2000, 0)
	w.tuning.Retention = pick(w, 0, time.Second, time.Hour)
	t.paths = pick(w, []string{"a"}, []string{"a", "a/x"}, []string{".", "a", "a/x", "a/y", "b"})
	t.requires = pick(w,
		[]proto.Require{proto.RequireAll}, []proto.Require{proto.RequireLinked},
		[]proto.Require{proto.RequireLocal, proto.RequireLinked, proto.RequireLinked, proto.RequireAll})
	t.chooseRequests()
	t.chooseFaults()

	// A run's cost grows with the cube of its size, and most bugs need few runtimes.
	size := pick(w, 2, 2, 2, 3, 3, 3, 3, 4)
	if w.chance(0.06) {
		size = 5 + w.rand.IntN(maxRuntimes-4)
	}
	if jobs {
		// They are about to join.
		size = pick(w, 1, 2, 2, 3)
	}
	if voting {
		t.chooseVoting()
		if !jobs {
			size = max(size, pick(w, 3, 3, 4, 5))
		}
	}
	shape, mortal := w.rand.IntN(shapes), 1+w.rand.IntN(size)
	for i := range size {
		h := t.join(shape, false)
		h.mortal = i == mortal%size
	}
	if shape == ring && size > 2 {
		w.connect(w.hosts[0], w.hosts[size-1])
	}
	if voting {
		t.elect()
	}
	return t
}

// The shapes of a mesh.
const (
	line = iota
	ring
	star
	full
	tangle
	shapes
)

// join starts a new runtime, invited by one that it is wired to.
func (t *trial) join(shape int, ephemeral bool) *host {
	name, others := string(rune('a'+len(t.hosts))), t.present()
	h := t.addHost(name, name, "")
	h.ephemeral, h.eligible = ephemeral, t.voting && !ephemeral && (len(others) == 0 || t.chance(0.6))
	if len(others) > 0 {
		inviter := pick(t.world, others...)
		switch shape {
		case line, ring:
			inviter = others[len(others)-1]
		case star:
			inviter = others[0]
		}
		h.inviter = inviter.name
		for _, other := range others {
			if other == inviter || shape == full || shape == tangle && t.chance(0.3) {
				t.connect(h, other)
			}
		}
	}
	t.equip(h)
	return h
}

// equip gives a new host its quirks, and starts it.
func (t *trial) equip(h *host) {
	h.disk.slowness = pick(t.world, 0, 5*time.Millisecond, 40*time.Millisecond)
	h.disk.runLength = pick(t.world, 0, 0, 3)
	if t.chance(0.4) {
		t.stepClock(h)
	}
	t.start(h)
}

// present returns the hosts that are not gone.
func (w *world) present() (hosts []*host) {
	for _, h := range w.hosts {
		if !h.gone {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// play schedules bursts of requests and the faults, and lets them happen.
func (t *trial) play() {
	length := t.between(2*time.Second, 7*time.Second)
	for range 4 + t.rand.IntN(8) {
		at := t.between(0, length)
		for range 1 + t.rand.IntN(3) {
			t.after(at+t.between(0, 30*time.Millisecond), t.request)
		}
		// Faults do most harm while something is under way.
		if t.chance(0.3) {
			t.after(at+t.between(0, 60*time.Millisecond), t.fault)
		}
	}
	for range 1 + t.rand.IntN(5) {
		t.after(t.between(0, length), t.fault)
	}
	t.run(length + 100*time.Millisecond)
}

// later does something after a time, unless the faults have ended by then.
func (t *trial) later(least, most time.Duration, do func()) {
	t.after(t.between(least, most), func() {
		if !t.healing {
			do()
		}
	})
}
