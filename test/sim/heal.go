package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

const (
	// settleWithin bounds each stage of healing, and lookEvery is how often it is looked at.
	settleWithin = 40 * time.Second
	lookEvery    = 150 * time.Millisecond
	// thinMesh is the most runtimes that must settle over the thinnest wires. Among more,
	// the acks alone can fill one, a limit that docs/NETWORKS.md states.
	thinMesh = 5
)

// heal ends every fault. The mesh must then agree and settle its contests by
// itself, and serve every waiter and message once the holders let go.
func (t *trial) heal() {
	t.healing = true
	for _, x := range t.wires {
		if len(t.present()) > thinMesh {
			x.usual.rate = 0
		}
		t.mend(x)
	}
	for _, h := range t.present() {
		t.note(h, "is healed")
		h.disk.failing, h.disk.slowness = "", 0
		clear(h.deaf)
		if h.paused {
			t.pause(h, false)
		}
		if h.process != nil {
			h.process.doomed = false
		}
	}
	if t.voting {
		t.sitOutLocks()
	}
	if t.jobs {
		t.awaitDropOuts()
	}
	// Over slow wires the renewals of waiters are always on their way somewhere.
	if t.farLatency == 0 {
		t.await("the mesh converges", t.disagreement)
	}
	t.await("every waiter and message is served", func() string {
		if work := t.drain(); work != "" {
			return work
		}
		return t.disagreement()
	})
	t.awaitUnanimity(pick(t.world, t.present()...))
	t.checkNoneVanished()
	if t.voting {
		t.awaitMajority()
	}
}

// awaitUnanimity checks that a claim can be confirmed by all again, once the
// runtimes that are gone are forgotten.
func (t *trial) awaitUnanimity(h *host) {
	last, asking := "it was never asked", false
	t.await("every member confirms a claim", func() string {
		if last == "" || h.gone {
			return ""
		}
		p := h.process
		if t.look(p); !asking && !t.forgetMissed(p) {
			asking = true
			t.ask(p, &proto.ClaimRequest{Session: "last", Paths: []string{"z"}, Mode: proto.Advisory, Require: proto.RequireAll}, func(reply node.Reply) {
				asking, last = false, describeReply(reply)[0]
				if granted, ok := reply.Body.(*proto.ClaimReply); ok && len(granted.UnseenBy) == 0 {
					last = ""
				}
			})
		}
		return h.label + " has this answer: " + last
	})
}

// forgetMissed reports whether p counts on a runtime that is gone, and has it forget that.
func (t *trial) forgetMissed(p *process) bool {
	for _, old := range t.hosts {
		if p.misses(old.name) && !slices.ContainsFunc(t.present(), func(h *host) bool { return h.name == old.name }) {
			t.ask(p, &proto.ForgetRequest{Runtime: old.name}, ignore)
			return true
		}
	}
	return false
}

// await lets time pass until unmet has nothing to say.
func (t *trial) await(check string, unmet func() string) {
	for deadline := t.now + settleWithin; ; t.run(lookEvery) {
		if t.forcing {
			t.run(20 * lookEvery)
		}
		t.operate()
		what := unmet()
		if what == "" {
			return
		}
		if t.now >= max(deadline, t.excusedUntil) {
			t.fail(check, "%v after healing, %s", settleWithin, what)
		}
	}
}

// operate does what an operator would: it keeps the hosts running and connected.
func (t *trial) operate() {
	present := t.present()
	for _, h := range present {
		t.start(h)
	}
	t.settleNames()
	t.forgetForks()
	if t.voting && t.healing && len(t.present()) > 0 {
		t.operateVoters()
		// That may have restarted a host, or let one stop or halt.
		for _, h := range t.present() {
			t.start(h)
		}
	}
	present = t.present()
	if len(present) == 0 {
		t.fail("no false halt", "no runtime is left")
	}
	reached := map[*host]bool{present[0]: true}
	for range present {
		for _, x := range t.wires {
			if a, b := x.hosts[0], x.hosts[1]; !a.gone && !b.gone && (reached[a] || reached[b]) && admitted(a, b) {
				reached[a], reached[b] = true, true
			}
		}
	}
	for _, a := range present {
		for _, b := range present {
			if reached[a] && !reached[b] && admitted(a, b) {
				t.connect(a, b)
				return
			}
		}
	}
}

// admitted reports whether a wire between two hosts can become a link.
func admitted(a, b *host) bool {
	return a.process.node.Admit(new(b.process.node.Greeting())) == nil && b.process.node.Admit(new(a.process.node.Greeting())) == nil
}

// settleNames deals with a name that has had two keys as refusals and doctor say
// to: it forgets the runtime that is gone, wherever that still counts, and has
// the messages received that keep its name taken.
func (t *trial) settleNames() {
	present := t.present()
	// Each is asked about all names at once, since one name may stay taken until another is forgotten.
	free := slices.DeleteFunc(slices.Clone(present), func(h *host) bool { return h.process.asleep || h.process.forgetting() })
	for _, old := range t.hosts {
		if !old.gone || !slices.ContainsFunc(t.hosts, func(h *host) bool { return h.name == old.name && h.signer != old.signer }) {
			continue
		}
		heir := slices.IndexFunc(present, func(h *host) bool { return h.name == old.name })
		for _, h := range present {
			t.listen(h.process)
		}
		for _, h := range free {
			p := h.process
			if h.name == old.name {
				continue
			}
			if heir < 0 && p.misses(old.name) || heir >= 0 && p.node.Admit(new(present[heir].process.node.Greeting())) != nil {
				t.ask(p, &proto.ForgetRequest{Runtime: old.name}, ignore)
				// The recipient of such a message may be gone too.
				t.forgetMissed(p)
			}
		}
	}
}

func (p *process) misses(runtime string) bool {
	return p.view != nil && slices.ContainsFunc(p.view.Runtimes, func(row proto.Runtime) bool { return row.Name == runtime && row.State == proto.StateAway })
}

func (p *process) forgetting() bool { return p.asks(proto.SubjectForget) }

// disagreement says how the running hosts differ, or what they still contest.
func (w *world) disagreement() string {
	present := w.present()
	for _, h := range present {
		if p := h.process; p == nil || p.asleep || p.stopping || p.view == nil && !w.lean || len(p.stores) > 0 {
			return h.label + " is busy"
		}
	}
	for _, writer := range w.hosts {
		if what := w.lag(writer, present); what != "" {
			return what
		}
	}
	var held []*lease
	for _, h := range present {
		for _, id := range slices.Sorted(maps.Keys(w.head(h, h.name).book.claims)) {
			l := w.ledger.leases[claimKey{h.name, id}]
			if l.fence == 0 {
				continue
			}
			if at := slices.IndexFunc(held, l.conflicts); at >= 0 {
				return fmt.Sprintf("%s and %s are both held", held[at].id, l.id)
			}
			held = append(held, l)
		}
	}
	for _, h := range present {
		w.look(h.process)
		if first := present[0]; h.process == nil || h.process.view.Digest != first.process.view.Digest {
			return fmt.Sprintf("%s and %s have different digests", first.label, h.label) + members(first) + members(h)
		}
		if here, there := h.process.reports(), present[0].process.reports(); here != there {
			return fmt.Sprintf("%s knows the reports %q, and %s knows %q", h.label, here, present[0].label, there)
		}
	}
	return ""
}

func members(h *host) (text string) {
	if h.process != nil {
		for _, row := range h.process.view.Runtimes {
			text += fmt.Sprintf("; %s has %s %s at %d, missing %d", h.label, row.Name, row.State, row.Seq, row.Missing)
		}
	}
	return text
}

// lag says who lacks some of a writer's journal. Of a writer that is gone they
// must all have the same, and of one that departed they need have nothing.
func (w *world) lag(writer *host, present []*host) string {
	if w.ledger.forgotten[writer.name] && w.leftAFork(writer) {
		return ""
	}
	var first *host
	if !writer.gone {
		first = writer
	}
	for _, h := range present {
		if w.head(h, writer.name) == nil && w.ledger.everDeparted(writer.name) && (writer.gone || w.head(writer, writer.name).state().left) {
			continue
		}
		if first == nil {
			first = h
		}
		if got, want := h.disk.streams[writer.name].mark(), first.disk.streams[writer.name].mark(); got != want {
			return fmt.Sprintf("%s has %s up to %v, and %s up to %v", h.label, writer.name, got, first.label, want)
		}
	}
	return ""
}

// look brings a process's view up to date.
func (w *world) look(p *process) {
	w.give(p, w.newCall(p, &proto.StateRequest{}, nil).request())
	for p.alive() && len(p.inputs) > 0 {
		w.step(p)
	}
}

// drain releases what is held and listens on the sessions that are owed
// something. It says what is still to be done.
func (t *trial) drain() (work string) {
	waiting := slices.ContainsFunc(t.present(), func(h *host) bool { return len(h.process.calls) > 0 })
	for _, h := range t.present() {
		p := h.process
		if len(p.calls) > 0 {
			work = fmt.Sprintf("%s has not answered request %d", h.label, slices.Min(slices.Collect(maps.Keys(p.calls))))
			t.unblock(p)
		}
		own := p.heads[h.name].state()
		for _, id := range slices.Sorted(maps.Keys(own.claims)) {
			if waiting && !t.keepsPlace(own.claims[id]) && (own.claims[id].fence != 0 || t.hopeless(p, t.ledger.leases[claimKey{h.name, id}])) {
				t.ask(p, &proto.ReleaseRequest{Claim: id, Require: proto.RequireLocal}, ignore)
			}
		}
		work = cmp.Or(t.listen(p), work)
		for _, id := range slices.Sorted(maps.Keys(own.messages)) {
			m := own.messages[id]
			if m.Notice == nil && slices.ContainsFunc(t.present(), func(to *host) bool { return to.name == m.To.Runtime }) {
				work = fmt.Sprintf("%s still holds %s for %s", h.label, id, m.To)
			}
		}
	}
	return work
}

// unblock does what doctor says to a runtime whose claims wait for the dead. It
// forgets those that are away, or one that left if no other can confirm its return.
func (t *trial) unblock(p *process) {
	if p.asleep {
		return // Looking would step it, and its monotonic clock would go back when it wakes.
	}
	if t.look(p); !p.forgetting() && !t.forgetMissed(p) && len(t.present()) == 1 && len(p.view.Runtimes) > 1 {
		t.ask(p, &proto.ForgetRequest{Runtime: p.view.Runtimes[1].Name}, ignore)
	}
}

// hopeless reports whether a waiter is behind a dead runtime's lease that outlasts
// the run. A dead waiter's is short, and is sat out.
func (t *trial) hopeless(p *process, waiter *lease) bool {
	for _, h := range t.hosts {
		head := p.heads[h.name]
		if !h.gone || head == nil || head.Key != h.signer.Key() || t.runs(h) {
			continue
		}
		for id, c := range head.book.claims {
			if c.ttl < proto.WaitingTTL || !t.ledger.leases[claimKey{h.name, id}].conflicts(waiter) {
				continue
			}
			if c.ttl > proto.WaitingTTL {
				return true
			}
			t.outwait()
		}
	}
	return false
}

// runs reports whether a host that is gone lives on in a copy.
func (t *trial) runs(old *host) bool {
	return slices.ContainsFunc(t.present(), func(h *host) bool { return h.signer == old.signer })
}

func (t *trial) outwait() {
	t.count(outwaited, true)
	if t.outwaitedAt = cmp.Or(t.outwaitedAt, t.now); t.outwaitedAt == t.now {
		t.excusedUntil = max(t.excusedUntil, t.now+proto.WaitingTTL+10*time.Second)
	}
}

// listen opens the sessions that are owed a message, and says what one is owed.
func (t *trial) listen(p *process) (work string) {
	for _, session := range sessions {
		owed := p.owed(session)
		if !slices.ContainsFunc(owed, func(id string) bool { return t.ledger.sent[id].book.messages[id].Notice == nil }) {
			continue
		}
		work = fmt.Sprintf("%s/%s is owed %v", p.label, session, owed)
		if !p.listening[session] {
			p.listening[session] = true
			t.ask(p, &proto.SessionOpenRequest{Session: session}, func(reply node.Reply) { p.listening[session] = reply.Err == nil })
		}
	}
	return work
}
