package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// maxBusySteps is how often a process may ask for another step at once.
const maxBusySteps = 50

var (
	errDisk = errors.New("the disk is full")
	errDeaf = errors.New("nobody answered")
)

// process is one run of a sidecar: the core, and the loop around it.
type process struct {
	*host
	node *node.Node
	// origin is the true time at which its monotonic clock read zero.
	origin time.Duration
	// readings says when each step truly was.
	readings []reading

	inputs []node.Input
	due    time.Duration
	busy   int
	// skips is what the core last said of the beats that are left out.
	skips int

	// ready is set once it has tried to store its start, and may link.
	ready, asleep, stopping bool
	// doomed makes it die partway through its next step that has several effects.
	doomed bool

	calls      map[node.RequestID]*call
	stores     map[string]*pendingStore
	delivering map[string]bool
	// listening holds the sessions that healing has opened.
	listening map[string]bool
	// heads holds the last entry of each journal that the core was told is stored.
	heads map[string]*record
	// folds says when each came to be there.
	folds []folding
	// heard holds the beats to everyone that the core was given, and unlinkedAt is
	// when it last lost a link.
	heard      []heardBeat
	unlinkedAt time.Duration
	// view is its latest answer to a state request.
	view *proto.StateReply
}

type reading struct {
	wall proto.Micros
	at   time.Duration
}

type folding struct {
	head *record
	at   time.Duration
}

type heardBeat struct {
	beatID
	at time.Duration
}

// pendingStore is a store that the core has not been told has succeeded.
type pendingStore struct {
	node.Store
	landed, failed bool
}

func (p *process) alive() bool { return p.process == p }

func (w *world) clock(p *process) proto.Now {
	return proto.Now{Wall: w.wall(p.host), Mono: w.now - p.origin}
}

// trueTime returns when p's wall clock showed the time on one of its events.
func (p *process) trueTime(wall proto.Micros) time.Duration {
	for _, r := range slices.Backward(p.readings) {
		if r.wall == wall {
			return r.at
		}
	}
	return wall.Sub(dawn) - p.skew
}

// give queues an input. Those that come close together share a step.
func (w *world) give(p *process, input node.Input) {
	if p.alive() {
		p.inputs, p.due = append(p.inputs, input), min(p.due, w.now+w.between(0, time.Millisecond))
	}
}

func (w *world) step(p *process) {
	now, inputs := w.clock(p), p.batch(w.lean)
	p.readings = append(p.readings, reading{now.Wall, w.now})
	if w.noteInputs(p, inputs) && !w.lean {
		// What readers see changes only with a store, so this misses nothing.
		inputs = append(inputs, w.newCall(p, &proto.StateRequest{}, nil).request())
	}
	effects := p.node.Step(now, inputs...)
	if p.busy++; effects.Wake > now.Mono {
		p.busy = 0
	} else if p.busy > maxBusySteps {
		w.fail("no spinning", "%s keeps asking for a step at once", p.label)
	}
	if p.due = p.origin + effects.Wake; len(p.inputs) > 0 {
		p.due = w.now
	}
	if effects.Halt != nil {
		w.halt(p, effects.Halt)
		return
	}
	p.skips = effects.Skips
	w.checkEffects(p, &effects)
	if w.watch != nil {
		w.watch(p, &effects)
	}
	w.carryOut(p, &effects)
	if !p.alive() || !p.node.Idle() {
		return
	}
	if len(p.calls) > 0 && len(p.inputs) == 0 {
		w.fail(oneReply, "%s is idle with %d requests unanswered", p.label, len(p.calls))
	}
	if p.stopping && len(p.inputs) == 0 {
		w.count(cleanStop, true)
		w.kill(p.host)
	}
}

// batch takes the inputs of one step. Unless it takes all, a store's result comes only
// first, so that every reply of the step can be compared with one state of the disk.
func (p *process) batch(all bool) []node.Input {
	n := min(1, len(p.inputs))
	for ; n < len(p.inputs); n++ {
		if _, stored := p.inputs[n].(node.Stored); stored && !all {
			break
		}
	}
	batch := p.inputs[:n:n]
	p.inputs = p.inputs[n:]
	return batch
}

// noteInputs keeps track of what the core is about to be told, and reports
// whether a store is among it.
func (w *world) noteInputs(p *process, inputs []node.Input) (stored bool) {
	for _, input := range inputs {
		switch in := input.(type) {
		case node.Request:
			c := p.calls[in.ID]
			c.takenAt, c.view = w.now, p.view
			if req, forgets := c.body.(*proto.ForgetRequest); forgets {
				p.toldToForget, p.askedToForget = true, append(p.askedToForget, req.Runtime)
			}
		case node.Received:
			for _, b := range in.Frame.Beats {
				if b.To == "" && !w.lean {
					p.heard = append(p.heard, heardBeat{beatID{b.Runtime, b.Count}, w.now})
				}
			}
		case node.LinkDown:
			p.unlinkedAt = w.now
		case node.Delivered:
			delete(p.delivering, in.Session)
		case node.Stored:
			p.ready = p.ready || in.Runtime == p.name
			if in.Err != nil {
				p.stores[in.Runtime].failed = true
				continue
			}
			delete(p.stores, in.Runtime)
			w.noteFolded(p, in.Runtime)
			w.settle(p)
			stored = true
		}
	}
	return stored
}

func (w *world) noteFolded(p *process, runtime string) {
	head := w.head(p.host, runtime)
	if p.heads[runtime] = head; head != nil {
		p.folds = append(p.folds, folding{head, w.now})
	}
}

// foldedBefore returns the last entry of a journal that p had folded before a time, or
// nil. Several steps may share a time, so what was folded in one of those is left out.
func (p *process) foldedBefore(runtime string, at time.Duration) *record {
	for _, f := range slices.Backward(p.folds) {
		if f.head.Runtime == runtime && f.at < at {
			return f.head
		}
	}
	return nil
}

// carryOut does a step's effects. The core allows any order, so a process that
// is doomed does an arbitrary part of them.
func (w *world) carryOut(p *process, effects *node.Effects) {
	dies := p.doomed && len(effects.Stores)+len(effects.Sends)+len(effects.Replies)+len(effects.Deliveries) > 1
	done := func() bool { return !dies || w.chance(0.5) }
	rosterSaved := effects.Roster == nil || done()
	if effects.Roster != nil && rosterSaved {
		p.disk.roster = effects.Roster
	}
	accessSaved := effects.Access == nil || done()
	if effects.Access != nil && accessSaved {
		p.disk.access = *effects.Access
	}
	for _, s := range effects.Stores {
		if done() && accessSaved && (rosterSaved || s.Op != catchup.Drop) {
			w.store(p, s)
		}
	}
	for _, load := range effects.Loads {
		w.load(p, load)
	}
	for _, send := range effects.Sends {
		for _, id := range send.Links {
			if done() {
				w.send(p, id, send.Frame)
			}
		}
	}
	w.unlink(p, effects.Unlinks)
	for _, d := range effects.Deliveries {
		if done() {
			w.deliver(p, d)
		}
	}
	for _, reply := range effects.Replies {
		w.answer(p, reply)
	}
	if dies {
		w.count(crashBetweenEffects, true)
		w.kill(p.host)
	}
}

func (w *world) store(p *process, store node.Store) {
	if old := p.stores[store.Runtime]; old != nil && (!old.failed || old.Op != store.Op || !slices.Equal(old.Entries, store.Entries)) {
		w.fail(diskContract, "%s began a store of %s that does not repeat the one before", p.label, store.Runtime)
	}
	s := &pendingStore{Store: store}
	p.stores[store.Runtime] = s
	w.after(w.diskTime(p.disk), func() {
		switch {
		case !p.alive():
		case p.disk.fails(store.Runtime):
			w.count(failedWrite, true)
			w.note(p.host, "fails to store %s", store.Runtime)
			w.give(p, node.Stored{Runtime: store.Runtime, Err: errDisk})
		default:
			s.landed = true
			w.land(p, store)
			w.give(p, node.Stored{Runtime: store.Runtime})
		}
	})
}

func (w *world) load(p *process, load node.Load) {
	w.after(w.diskTime(p.disk), func() {
		loaded := node.Loaded{Load: load}
		if !p.disk.fails(load.Runtime) || p.disk.readable || !w.steady && w.chance(0.5) {
			loaded.Entries = p.disk.streams[load.Runtime].read(load.After, p.disk.runLength)
		}
		w.give(p, loaded)
	})
}

// deliver hands a message to a session. One that is deaf may get it all the same.
func (w *world) deliver(p *process, d node.Delivery) {
	if p.delivering[d.Session] {
		w.fail(promise6, "%s has two deliveries to %s under way", p.label, d.Session)
	}
	p.delivering[d.Session] = true
	if p.deaf[d.Session] {
		w.count(failedDelivery, true)
		w.after(w.between(time.Millisecond, time.Second), func() { w.give(p, node.Delivered{Session: d.Session, Err: errDeaf}) })
		return
	}
	w.after(w.between(time.Millisecond, 20*time.Millisecond), func() {
		w.receive(p, &d.Message)
		w.give(p, node.Delivered{Session: d.Session})
	})
}

// halt stops a runtime for good, which only another with its name may cause.
func (w *world) halt(p *process, cause *proto.Error) {
	if !slices.ContainsFunc(w.hosts, func(h *host) bool { return h != p.host && h.name == p.name }) {
		w.fail("no false halt", "%s has no namesake, yet stopped: %v", p.label, cause)
	}
	w.count(halted, true)
	w.say(p.host, "halts: %s", cause.Code)
	w.retire(p.host)
}

// dropping reports whether p has let go of a replica that is still on its disk.
func (p *process) dropping(runtime string) bool {
	s := p.stores[runtime]
	return s != nil && s.Op == catchup.Drop
}
