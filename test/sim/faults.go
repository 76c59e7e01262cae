package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// outage is the longest that a fault lasts, unless healing ends it first.
const outage = 5 * time.Second

func (t *trial) chooseFaults() {
	// These keep the assumptions of every promise, unless the trial is reckless.
	faults := []func(*trial, *host){
		(*trial).partition, (*trial).partition, (*trial).oneWay, (*trial).addNoise, (*trial).pauseLinks,
		(*trial).crash, (*trial).restart, (*trial).nap, (*trial).stepClock, (*trial).failDisk, (*trial).slowDisk,
		(*trial).trimDisks, (*trial).deafen, (*trial).newcomer, (*trial).leave, (*trial).vanish,
		(*trial).partition, (*trial).addNoise, (*trial).crash, (*trial).throttle, (*trial).throttle, (*trial).replaceHolder,
		(*trial).dieWaiting,
	}
	for range 2 + t.rand.IntN(3) {
		t.faults = append(t.faults, pick(t.world, faults...))
	}
	if t.reckless {
		for range 2 {
			t.faults = append(t.faults, pick(t.world, (*trial).losePower, (*trial).damageReplica, (*trial).restoreBackup, (*trial).copyDirectory, (*trial).forget))
		}
	}
}

func (t *trial) fault() {
	if present := t.present(); len(present) > 0 {
		pick(t.world, t.faults...)(t, pick(t.world, present...))
	}
}

// partition cuts h, and perhaps others with it, off from the rest.
func (t *trial) partition(h *host) { t.isolate(h, 0, outage) }

// isolate is a partition that lasts from least to most.
func (t *trial) isolate(h *host, least, most time.Duration) {
	side := map[*host]bool{}
	for _, other := range t.hosts {
		side[other] = other == h || t.chance(0.2)
	}
	var crossing []*wire
	for _, x := range t.wires {
		if side[x.hosts[0]] != side[x.hosts[1]] {
			crossing = append(crossing, x)
		}
	}
	// The ends may be told, as by a reset, or be left to notice the silence.
	told := t.chance(0.6)
	for _, x := range crossing {
		t.note(x.hosts[0], "is cut off from %s", x.hosts[1].label)
		if x.cut = [2]bool{true, true}; told {
			t.closeEnd(x, 0, false)
			t.closeEnd(x, 1, false)
		}
	}
	for _, x := range crossing[:min(1, len(crossing))] {
		t.tempt(x.hosts[0])
		t.tempt(x.hosts[1])
	}
	t.later(least, most, func() {
		for _, x := range crossing {
			t.mend(x)
		}
	})
}

// tempt has a host make a claim soon, while a fault can still mislead it.
func (t *trial) tempt(h *host) {
	t.later(0, 1500*time.Millisecond, func() {
		if h.process != nil {
			t.claim(h.process)
		}
	})
}

func (w *world) mend(x *wire) {
	if x.cut != [2]bool{} || x.noise != (noise{}) || x.speed != x.usual {
		w.note(x.hosts[0], "has a sound wire to %s", x.hosts[1].label)
	}
	x.cut, x.noise, x.speed = [2]bool{}, noise{}, x.usual
}

func (t *trial) oneWay(*host) {
	x, side := pick(t.world, t.wires...), t.rand.IntN(2)
	t.note(x.hosts[side], "is not heard by %s", x.hosts[1-side].label)
	x.cut[side] = true
	t.tempt(x.hosts[side])
	t.tempt(x.hosts[1-side])
	t.later(0, outage, func() { t.mend(x) })
}

func (t *trial) addNoise(h *host) {
	n := noise{loss: pick(t.world, 0, 0.1, 0.4), repeat: pick(t.world, 0, 0.3), jitter: pick(t.world, 20*time.Millisecond, 300*time.Millisecond, 2500*time.Millisecond)}
	t.note(h, "has noisy wires: %+v", n)
	for _, x := range t.wires {
		if slices.Contains(x.hosts[:], h) {
			x.noise = n
		}
	}
}

// slowDown makes a host's wires slow, thin or both.
func (t *trial) slowDown(h *host) {
	s := speed{pick(t.world, 5*time.Millisecond, 150*time.Millisecond, 600*time.Millisecond), pick(t.world, 0, 4000, 4000, 16_000)}
	t.note(h, "has wires of %v and %d bytes a second", s.latency, s.rate)
	for _, x := range t.wires {
		if slices.Contains(x.hosts[:], h) {
			x.speed = s
		}
	}
}

// throttle slows a host's wires. A claim may then be stuck behind its bulky entries.
func (t *trial) throttle(h *host) {
	t.slowDown(h)
	if p := h.process; p != nil && t.chance(0.6) {
		t.swell(p)
		t.claim(p)
	}
	t.later(0, 2*time.Second, func() { t.tempt(pick(t.world, t.hosts...)) })
}

// replaceHolder has a host take a long lease at the end of a long journal. It may
// then die and be forgotten, and a newcomer asks for the same path at once.
func (t *trial) replaceHolder(h *host) {
	p := h.process
	if p == nil {
		return
	}
	t.swell(p)
	hold := proto.ClaimRequest{Session: t.session(), Paths: []string{pick(t.world, t.paths[0], "own")}, TTL: new(proto.Duration(t.longTTL())), Require: t.require()}
	t.ask(p, new(hold), func(node.Reply) {
		// It may die before anyone has its grant.
		t.later(0, pick(t.world, time.Millisecond, 500*time.Millisecond), func() {
			if len(t.present()) > 1 && !h.gone && t.chance(0.7) {
				t.unplug(h)
				t.retire(h)
				t.forget(h)
			}
			t.later(0, 300*time.Millisecond, func() { t.follow(h, hold) })
		})
	})
}

// unplug ends a host's links at both ends, so that the frames on their way are lost.
func (t *trial) unplug(h *host) {
	for _, x := range t.wires {
		if slices.Contains(x.hosts[:], h) {
			t.closeEnd(x, 0, false)
			t.closeEnd(x, 1, false)
		}
	}
}

// follow starts a newcomer that makes a holder's request at once. It may be unable
// to store the holder's journal for a while.
func (t *trial) follow(holder *host, req proto.ClaimRequest) {
	h := t.invite()
	if h == nil {
		return
	}
	if t.chance(0.5) {
		h.disk.failing = holder.name
		t.later(0, outage, func() { h.disk.failing = "" })
	}
	t.ask(h.process, &req, ignore)
}

// dieWaiting has a host queue for a long lease and die, with another behind it.
func (t *trial) dieWaiting(h *host) {
	other := pick(t.world, t.present()...)
	queue := func(h *host, session string, ttl time.Duration) {
		if h.process != nil {
			t.ask(h.process, &proto.ClaimRequest{Session: session, Paths: t.paths[:1], TTL: new(proto.Duration(ttl)), Wait: proto.Duration(long), Require: t.require()}, ignore)
		}
	}
	queue(other, "s1", time.Second)
	t.later(0, 100*time.Millisecond, func() { queue(h, "s2", t.longTTL()) })
	t.later(100*time.Millisecond, 500*time.Millisecond, func() {
		if !other.gone && other != h {
			t.retire(h)
			queue(other, "s2", t.longTTL())
		}
	})
}

func (t *trial) pauseLinks(h *host) {
	t.pause(h, true)
	t.later(0, outage, func() { t.pause(h, false) })
}

func (t *trial) startLater(h *host) { t.later(50*time.Millisecond, outage/2, func() { t.start(h) }) }

func (t *trial) crash(h *host) {
	if p := h.process; p != nil && t.chance(0.7) {
		p.doomed = true
	} else {
		t.kill(h)
	}
	t.startLater(h)
}

func (t *trial) restart(h *host) {
	t.stop(h)
	t.startLater(h)
}

func (t *trial) nap(h *host) { t.sleep(h, t.between(0, outage), t.chance(0.5)) }

func (t *trial) stepClock(h *host) {
	limit := pick(t.world, time.Second, proto.MaxClockSkew/2)
	if t.wildClocks {
		limit = 3 * proto.MaxClockSkew
	}
	t.setSkew(h, t.between(-limit, limit))
}

func (t *trial) failDisk(h *host) {
	h.disk.failing = pick(t.world, everyStream, h.name, pick(t.world, t.hosts...).name)
	t.later(0, outage/2, func() { h.disk.failing = "" })
}

func (t *trial) slowDisk(h *host) { h.disk.slowness = t.between(0, 1500*time.Millisecond) }

func (t *trial) trimDisks(*host) {
	for _, h := range t.hosts {
		t.note(h, "trims its streams")
		h.disk.trim()
	}
	if !t.chance(0.3) {
		t.later(0, time.Second, func() { t.trimDisks(nil) })
	}
}

func (t *trial) deafen(h *host) {
	session := t.session()
	h.deaf[session] = true
	if p := h.process; p != nil {
		t.ask(p, &proto.SessionOpenRequest{Session: session}, ignore)
		t.ask(p, &proto.SendRequest{Session: t.session(), To: session, Body: "hello"}, ignore)
	}
	t.later(0, outage, func() { delete(h.deaf, session) })
}

// invite starts a newcomer, often on poor wires, unless the mesh is full.
func (t *trial) invite() *host {
	if len(t.hosts) >= maxRuntimes {
		return nil
	}
	h := t.join(tangle, t.chance(0.5))
	if h.mortal = t.chance(0.5); t.chance(0.5) {
		t.slowDown(h)
	}
	return h
}

func (t *trial) newcomer(*host) {
	h := t.invite()
	if h != nil && t.chance(0.7) {
		t.claim(h.process)
	}
	if h != nil && h.ephemeral && t.chance(0.3) {
		t.partition(h)
	}
}

// leave takes a runtime out of the mesh. It may write again, restart, or go for good.
func (t *trial) leave(h *host) {
	if h.process == nil {
		return
	}
	t.ask(h.process, &proto.LeaveRequest{}, func(reply node.Reply) {
		switch {
		case reply.Err != nil || t.healing:
		case t.chance(0.5):
			t.partition(h)
			t.tempt(h)
		case t.chance(0.9):
			t.later(0, 100*time.Millisecond, func() { t.vanish(h) })
		}
	})
}

// vanish ends a mortal host for good. It may be forgotten, and its name reused.
func (t *trial) vanish(h *host) {
	if !h.mortal || h.gone || len(t.present()) < 2 {
		return
	}
	t.retire(h)
	t.later(0, time.Second, func() {
		if !t.head(h, h.name).state().left || t.chance(0.2) {
			t.forget(h)
		}
	})
	if len(t.hosts) < maxRuntimes && t.chance(0.5) {
		t.later(0, 2*time.Second, func() { t.succeed(h) })
	}
}

// succeed starts a new runtime under the name of one that is gone.
func (t *trial) succeed(old *host) {
	others := t.present()
	if slices.ContainsFunc(others, func(h *host) bool { return h.name == old.name }) {
		return
	}
	inviter := pick(t.world, others...)
	h := t.addHost(old.name+strconv.Itoa(len(t.hosts)), old.name, inviter.name)
	h.mortal, h.eligible = true, old.eligible
	t.connect(h, inviter)
	t.equip(h)
}

func (t *trial) forget(h *host) {
	if p := pick(t.world, t.present()...).process; p != nil {
		t.ask(p, &proto.ForgetRequest{Runtime: h.name}, ignore)
	}
}

func (t *trial) losePower(h *host) {
	t.powerCut(h, 6)
	t.startLater(h)
}

func (t *trial) damageReplica(h *host) {
	t.kill(h)
	runtime := pick(t.world, t.hosts...).name
	if s, held := h.disk.streams[runtime]; held && runtime != h.name {
		t.cutBack(h, runtime, t.rand.IntN(len(s.entries)))
	}
	t.startLater(h)
}

func (t *trial) restoreBackup(h *host) {
	backup := h.disk.clone()
	t.later(0, outage/2, func() {
		if t.restore(h, backup); t.chance(0.5) {
			t.partition(h)
		}
		t.later(0, 200*time.Millisecond, func() { t.start(h) })
	})
}

func (t *trial) copyDirectory(h *host) {
	others := slices.DeleteFunc(t.present(), func(other *host) bool { return other.name == h.name })
	if len(others) == 0 || len(t.hosts) >= maxRuntimes {
		return
	}
	twin := t.copyHost(h, h.name+strconv.Itoa(len(t.hosts)))
	twin.mortal = h.mortal
	t.connect(twin, pick(t.world, others...))
	t.equip(twin)
}
