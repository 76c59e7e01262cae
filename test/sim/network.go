package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

const (
	// tendEvery is how often idle wires are dialled and silent links closed.
	tendEvery = 100 * time.Millisecond
	// silenceLimit closes a link that has carried nothing for so long.
	silenceLimit = 4 * time.Second
)

// wire is a way between two hosts, over which they keep trying to link.
type wire struct {
	hosts [2]*host
	// cut says of each host that what it sends vanishes.
	cut [2]bool
	speed
	// usual is its speed when nothing is wrong with it.
	usual speed
	noise noise
	// drops, if set, says of each host which of its frames vanish.
	drops [2]func(*proto.Frame) bool

	// ends are those of the latest link. An end is nil once it is closed.
	ends   [2]*end
	dialAt time.Duration
}

// speed is how a wire carries frames, each way: one after the other at so many bytes
// a second, if a rate is set, and each then takes the latency to arrive.
type speed struct {
	latency time.Duration
	rate    int
}

// noise is what a wire does to frames. Jitter reorders them.
type noise struct {
	loss, repeat float64
	jitter       time.Duration
}

// end is one process's end of a link.
type end struct {
	process *process
	id      proto.LinkID
	upAt    time.Duration
	heardAt time.Duration
	// queuedUntil is when a wire with a rate will have carried all that was sent to this end.
	queuedUntil time.Duration
}

// connect returns the wire between two hosts, and lays one if there is none.
func (w *world) connect(a, b *host) *wire {
	for _, x := range w.wires {
		if x.hosts == [2]*host{a, b} || x.hosts == [2]*host{b, a} {
			return x
		}
	}
	return w.lay(a, b)
}

func (w *world) lay(a, b *host) *wire {
	w.note(a, "is wired to %s", b.label)
	x := &wire{hosts: [2]*host{a, b}, usual: speed{w.farLatency + w.between(time.Millisecond, 15*time.Millisecond), w.farRate}}
	x.speed = x.usual
	w.wires = append(w.wires, x)
	return x
}

func (w *world) tendWires() {
	w.after(tendEvery, w.tendWires)
	for _, x := range w.wires {
		for side, e := range x.ends {
			if e != nil && w.now-max(e.heardAt, e.queuedUntil) >= silenceLimit*time.Duration(1+e.process.skips) {
				w.closeEnd(x, side, false)
			}
		}
		// A host that lost its end dials again while the other may still hold
		// the old one. That is closed first, as a second registration would.
		if (x.ends[0] == nil || x.ends[1] == nil) && w.now >= x.dialAt && x.open() {
			x.dialAt = w.now + w.between(tendEvery, time.Second)
			w.dial(x)
		}
	}
}

// open reports whether a registration would get through.
func (x *wire) open() bool {
	for side, h := range x.hosts {
		if p := h.process; x.cut[side] || h.paused || p == nil || !p.ready || p.asleep {
			return false
		}
	}
	return true
}

// dial passes the gate. Each end is up in its own time, once both have admitted
// the other, and by then the greetings are old.
func (w *world) dial(x *wire) {
	processes := [2]*process{x.hosts[0].process, x.hosts[1].process}
	greetings := [2]proto.Greeting{processes[0].node.Greeting(), processes[1].node.Greeting()}
	for side, p := range processes {
		if refusal := cmp.Or(w.knock(p, processes[1-side], &greetings[1-side]), p.node.Admit(&greetings[1-side])); refusal != nil {
			w.count(refusedLink, true)
			w.note(p.host, "refuses %s: %s", x.hosts[1-side].label, refusal.Code)
			return
		}
	}
	w.links = append(w.links, x)
	for side, p := range processes {
		w.closeEnd(x, side, false)
		delay := w.between(x.latency, 3*x.latency)
		e := &end{process: p, id: proto.LinkID(len(w.links)), upAt: w.now + delay, heardAt: w.now}
		x.ends[side] = e
		w.after(delay, func() {
			if x.ends[side] == e {
				w.note(p.host, "has link %d to %s", e.id, x.hosts[1-side].label)
				p.disk.linked = true
				w.give(p, node.LinkUp{Link: e.id, Kind: w.linkKind, Peer: &greetings[1-side]})
			}
		})
	}
}

// closeEnd closes one end of a link. The other learns of it if the wire carries.
func (w *world) closeEnd(x *wire, side int, reconfigured bool) {
	e, far := x.ends[side], x.ends[1-side]
	if e == nil {
		return
	}
	x.ends[side] = nil
	w.note(x.hosts[side], "loses link %d", e.id)
	w.give(e.process, node.LinkDown{Link: e.id, Reconfigured: reconfigured})
	if far != nil && far.id == e.id && !x.cut[side] {
		w.after(x.latency, func() {
			if x.ends[1-side] == far {
				w.closeEnd(x, 1-side, false)
			}
		})
	}
}

func (w *world) closeLinks(p *process, reconfigured bool) {
	for _, x := range w.wires {
		if side := slices.Index(x.hosts[:], p.host); side >= 0 {
			w.closeEnd(x, side, reconfigured)
		}
	}
}

func (w *world) send(p *process, id proto.LinkID, frame *proto.Frame) {
	x := w.links[id-1]
	for side, e := range x.ends {
		if e != nil && e.id == id && e.process == p {
			w.carry(x, side, frame)
			if w.chance(x.noise.repeat) {
				w.carry(x, side, frame)
			}
		}
	}
}

func (w *world) carry(x *wire, from int, frame *proto.Frame) {
	to := x.ends[1-from]
	if to == nil || to.id != x.ends[from].id || x.cut[from] || w.chance(x.noise.loss) {
		return
	}
	if drops := x.drops[from]; drops != nil && drops(frame) {
		return
	}
	delay := x.latency
	if x.rate > 0 {
		to.queuedUntil = max(to.queuedUntil, w.now) + time.Duration(len(frame.Encode())*1e6/x.rate)*time.Microsecond
		delay += to.queuedUntil - w.now
	}
	if w.encode {
		var err error
		if frame, err = proto.DecodeFrame(frame.Encode()); err != nil {
			w.fail("frames decode", "%s sent a frame that does not: %v", x.hosts[from].label, err)
		}
	}
	w.after(max(delay, to.upAt-w.now)+w.between(0, x.noise.jitter), func() {
		if x.ends[1-from] == to {
			to.heardAt = w.now
			w.count(unreadBeat, len(frame.Unread) > 0)
			if w.meter != nil {
				w.meter(to.process.host, frame)
			}
			w.noteFrame(to.process.host, x.hosts[from], frame)
			w.give(to.process, node.Received{Link: to.id, Frame: frame})
		}
	})
}
