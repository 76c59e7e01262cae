// Package sim runs the production core, package node, against a fake clock, disk
// and network. All that happens follows from one seed or one script, so every
// run can be repeated exactly.
//
// The checks may not use the core's own reasoning. They read what a client or a
// peer could, which is replies and frames, and compare it with what is on the
// fake disks.
package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// dawn is the true wall time at which every run begins.
const dawn = proto.Micros(1_800_000_000_000_000)

// world is one run: some hosts, the wires between them, and the true time.
type world struct {
	rand   *rand.Rand
	now    time.Duration
	agenda agenda

	hosts []*host
	wires []*wire
	// tuning holds the limits that every runtime is started with.
	tuning node.Config
	// steady takes the chance out of every delay, so that a script reads alike
	// after a change to the core.
	steady bool
	// encode sends frames as bytes. Most runs spare themselves the time.
	encode bool
	// lean is for a large mesh. Stores then share a step, as in a sidecar, and are not each
	// followed by a check of the state. Nor are the beats that were heard kept.
	lean bool
	// farLatency and farRate, if set, are added to every wire.
	farLatency time.Duration
	farRate    int
	// linkKind is what the runtimes are told of every link.
	linkKind proto.LinkKind
	// meter, if set, is shown each frame that arrives.
	meter func(to *host, f *proto.Frame)

	// links holds the wire of each link there has been. Their ids count from 1.
	links       []*wire
	lastRequest node.RequestID

	ledger  ledger
	reached branchCounts
	// story, if set, is told what happens.
	story *story
	// watch, if set, sees the effects of every step.
	watch func(*process, *node.Effects)
}

func newWorld(seed uint64) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), ledger: newLedger(), reached: branchCounts{}, linkKind: proto.LinkDialled}
	w.tuning = node.Config{CheckpointEvents: 10_000, Retention: time.Hour}
	w.tendWires()
	return w
}

// after does something once d has passed.
func (w *world) after(d time.Duration, do func()) {
	w.agenda.added++
	heap.Push(&w.agenda, &appointment{at: w.now + d, order: w.agenda.added, do: do})
}

// run lets d pass.
func (w *world) run(d time.Duration) {
	for end := w.now + d; ; {
		at := w.agenda.items[0].at
		var first *process
		for _, h := range w.hosts {
			if p := h.process; p != nil && !p.asleep && p.due < at {
				at, first = p.due, p
			}
		}
		if at > end {
			w.now = end
			return
		}
		w.now = max(w.now, at)
		if first != nil {
			w.step(first)
		} else {
			next, _ := heap.Pop(&w.agenda).(*appointment)
			next.do()
		}
	}
}

// between returns a time from least to most, in whole microseconds.
func (w *world) between(least, most time.Duration) time.Duration {
	if w.steady {
		return least
	}
	return least + time.Duration(w.rand.Int64N((most-least).Microseconds()+1))*time.Microsecond
}

func (w *world) chance(p float64) bool { return p > 0 && w.rand.Float64() < p }

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

// failedCheck is a check that failed.
type failedCheck struct {
	// Check names the promise or the rule.
	Check  string
	At     time.Duration
	Detail string
}

func (v *failedCheck) Error() string { return fmt.Sprintf("%s, at %v: %s", v.Check, v.At, v.Detail) }

// fail ends the run.
func (w *world) fail(check, format string, args ...any) {
	panic(&failedCheck{Check: check, At: w.now, Detail: fmt.Sprintf(format, args...)})
}

// firstViolation returns the violation that ends play, if one does. A panic is one too.
func (w *world) firstViolation(play func()) (violation *failedCheck) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *failedCheck:
			violation = cause
		default:
			violation = &failedCheck{Check: "no panic", At: w.now, Detail: fmt.Sprintf("%v\n%s", cause, debug.Stack())}
		}
	}()
	play()
	return nil
}

type appointment struct {
	at    time.Duration
	order uint64
	do    func()
}

// agenda is a heap of what is to happen, by time and then by when it was added.
type agenda struct {
	items []*appointment
	added uint64
}

func (a *agenda) Len() int      { return len(a.items) }
func (a *agenda) Swap(i, j int) { a.items[i], a.items[j] = a.items[j], a.items[i] }

func (a *agenda) Less(i, j int) bool {
	x, y := a.items[i], a.items[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) Push(x any) {
	item, _ := x.(*appointment)
	a.items = append(a.items, item)
}

func (a *agenda) Pop() any {
	last := a.items[len(a.items)-1]
	a.items = a.items[:len(a.items)-1]
	return last
}
