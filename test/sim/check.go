package sim

import (
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// The checks that are made in more than one place.
const (
	promise1     = "promise 1, equal marks give equal states"
	promise2     = "promise 2, an uncontested claim excludes those who confirmed it"
	promise3     = "promise 3, claims that all confirmed never overlap, and their fences rise"
	promise4     = "promise 4, a claim that ended counts for nothing"
	promise5     = "promise 5, entries are folded everywhere, once and in order"
	promise6     = "promise 6, a message is delivered or stays pending"
	promiseBreak = "a broken claim is not renewed"

	leaseHonoured = "a lease that is known, or announced, is honoured"
	joinedFirst   = "a runtime that nobody waits for grants nothing"
	shortWait     = "a parked waiter has a short lease, and a grant the whole ttl"
	storedFirst   = "nothing is shown, sent or acked before it is stored"
	oneReply      = "each request gets one reply"
	diskContract  = "the disk is used as it must be"
)

// checkEntry checks an entry that p has just stored in its own journal.
func (w *world) checkEntry(p *process, r *record) {
	w.checkMessages(p, r)
	w.checkBreaks(p, r)
	w.noteReturn(p, r)
	if r.book.left {
		w.ledger.depart(p.name, r.Mark())
	}
	for _, e := range r.Events {
		w.countEvent(e)
		if e.Kind == proto.RuntimeForgotten {
			w.ledger.forget(e.Runtime, *e.Mark)
		}
	}
	// A new epoch's checkpoint takes the place of the events that were queued.
	if r.Part != nil {
		for _, f := range r.Part.Forgotten {
			w.ledger.forget(f.Runtime, f.Mark)
		}
	}
	w.checkLeases(p, r)
	w.checkEarlyKept(p, r)
	w.checkLocks(p, r)
	w.checkDropOuts(p, r)
	w.checkHandovers(p, r)
	for _, e := range r.Events {
		if e.Reason == proto.ReasonLost {
			w.checkLoss(p, e)
		}
	}
	if r.Part != nil && r.Part.Last && r.Part.First > 1 {
		w.checkCheckpoint(p, r)
	}
}

// noteReturn keeps the entry with which p came back after leaving, if it knew
// anyone who could confirm that.
func (w *world) noteReturn(p *process, r *record) {
	if r.book.left || !r.before.state().left || len(r.Events) == 0 {
		return
	}
	at := p.trueTime(r.Events[0].At)
	p.returned = nil
	if slices.ContainsFunc(w.hosts, func(h *host) bool {
		return h.name != p.name && !w.ledger.forgotten[h.name] && p.foldedBefore(h.name, at) != nil
	}) {
		p.returned = r
	}
}

// checkCheckpoint compares the checkpoint that r ends with the events before it.
func (w *world) checkCheckpoint(p *process, r *record) {
	first, parts := r.Part.First, []*proto.Sealed(nil)
	for ; r.Seq >= first; r = r.before {
		if r.Part != nil {
			parts = slices.Insert(parts, 0, r.Sealed)
		} else {
			w.count(eventsBetweenParts, true)
		}
	}
	got, want := bookOf(parts), r.book
	same := got.left == want.left && got.voters.ID() == want.voters.ID() && maps.Equal(got.acks, want.acks) &&
		maps.EqualFunc(got.messages, want.messages, func(a, b message) bool { return a.stamp == b.stamp && a.Body == b.Body }) &&
		maps.EqualFunc(got.claims, want.claims, func(a, b claim) bool {
			return a.at == b.at && a.ttl == b.ttl && a.fence == b.fence && a.locked == b.locked
		})
	if !same {
		w.fail(promise1, "checkpoint %d of %s holds %v, and its events say %v", first, p.label, *got, want)
	}
}

// checkEffects checks what a step shows to watchers, sessions and peers.
func (w *world) checkEffects(p *process, effects *node.Effects) {
	for _, e := range effects.Folded {
		w.mustHave(p, e.Runtime, e.Mark(), "folds")
	}
	for _, d := range effects.Deliveries {
		w.checkDelivery(p, &d)
	}
	for _, send := range effects.Sends {
		if run := send.Frame.Run; run != nil {
			r := w.ledger.records[sha256.Sum256(run.Entries[len(run.Entries)-1])]
			if r == nil {
				w.fail(storedFirst, "%s sends an entry of %s that nobody has stored", p.label, run.Runtime)
			}
			// It may have dropped the replica since it read the entry.
			if head := p.foldedBefore(run.Runtime, w.now+1); head == nil || r.Mark().After(head.Mark()) {
				w.fail(storedFirst, "%s sends entry %v of %s", p.label, r.Mark(), run.Runtime)
			}
		}
		// Decoding is most of a run's cost. In other runs a false ack is caught
		// by the answer that rests on it.
		for _, beat := range send.Frame.Beats {
			if beat.Runtime != p.name || beat.Hops > 0 {
				continue
			}
			if beat.To == "" {
				w.ledger.beats[beatID{p.name, beat.Count}] = p.heads[p.name]
			}
			if w.encode {
				w.checkBeat(p, beat)
			}
		}
	}
}

func (w *world) checkBeat(p *process, beat *proto.Beat) {
	report, err := proto.DecodeReport(beat.Report)
	if err != nil {
		w.fail("frames decode", "%s sent a report that does not: %v", p.label, err)
	}
	for _, position := range report.Carried() {
		if !position.Bare {
			w.mustHave(p, position.Runtime, position.Mark, "acks")
		}
	}
}

// mustHave checks that p has been told that its disk has a journal up to mark.
func (w *world) mustHave(p *process, runtime string, mark proto.Mark, verb string) {
	if head := p.heads[runtime]; !mark.IsZero() && (head == nil || mark.After(head.Mark())) {
		w.fail(storedFirst, "%s %s entry %v of %s", p.label, verb, mark, runtime)
	}
}

// checkView compares a state reply with the disk, and with other runtimes' replies.
func (w *world) checkView(p *process, view *proto.StateReply) {
	p.view = view
	listed := map[string]int{}
	for i := range view.Claims {
		w.checkShown(p, &view.Claims[i])
		listed[view.Claims[i].Runtime]++
	}
	var marks proto.Hash
	comparable := p.heads[p.name] != nil
	for _, row := range view.Runtimes {
		head := p.heads[row.Name]
		departed := row.State == proto.StateLeft || row.State == proto.StateForgotten
		if head == nil || departed || p.dropping(row.Name) {
			continue
		}
		if row.Epoch != head.Epoch || row.Seq != head.Seq || listed[row.Name] != len(head.book.claims) || row.Unacknowledged != len(head.book.messages) {
			w.fail(promise1, "%s shows %+v with %d claims, and has stored %v: %v", p.label, row, listed[row.Name], head.Mark(), head.book)
		}
		// A runtime that is heard where it was forgotten is listed, but not digested.
		if w.ledger.departedAt(row.Name, head.Mark()) {
			comparable = false
		}
		for i := range marks {
			marks[i] ^= head.Hash[i]
		}
	}
	if !comparable {
		return
	}
	if other, seen := w.ledger.digests[marks]; seen && other != view.Digest {
		w.fail(promise1, "%s has digest %s where the same marks gave %s", p.label, view.Digest, other)
	}
	w.ledger.digests[marks] = view.Digest
}

// checkShown checks a claim that a reply shows.
func (w *world) checkShown(p *process, shown *proto.Claim) {
	w.count(lapse, shown.State == proto.Lapsed)
	w.count(contest, shown.State == proto.Contested)
	stored, live := p.heads[shown.Runtime].state().claims[shown.ID]
	if p.showsEarly(shown) {
		stored.fence = shown.Fence
	}
	switch {
	case shown.State == proto.Released:
		if live {
			w.fail(storedFirst, "%s shows %s as released", p.label, shown.ID)
		}
	case !live || stored.fence != shown.Fence || !shown.ExpiresAt.Equal(stored.at.Add(stored.ttl).Time()):
		w.fail(storedFirst, "%s shows %+v, and has stored %+v", p.label, *shown, stored)
	case p.released[claimKey{shown.Runtime, shown.ID}] && p.heads[shown.Runtime] == w.head(p.host, shown.Runtime):
		w.fail(promise4, "%s shows %s as %s after it folded the release", p.label, shown.ID, shown.State)
	}
}
