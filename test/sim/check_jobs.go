package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const stoppedFirst = "a job is forgotten unasked only once it has stopped granting"

// dropOut is a forgetting that no operator asked for.
type dropOut struct {
	job, by *host
	mark    proto.Mark
	at      time.Duration
	// voters says that whoever decided it knew of voters.
	voters bool
}

// checkDropOuts checks the forgettings in an entry that p has just stored.
func (w *world) checkDropOuts(p *process, r *record) {
	for _, e := range r.Events {
		w.count(cutOff, e.Reason == proto.ReasonCutOff)
		if e.Kind != proto.RuntimeForgotten || slices.Contains(p.askedToForget, e.Runtime) {
			continue
		}
		last := w.ledger.records[e.Mark.Hash]
		if last == nil || !last.book.ephemeral {
			w.fail(stoppedFirst, "%s forgets %s at %v, where that is not ephemeral", p.label, e.Runtime, *e.Mark)
		}
		job := w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.signer.Key() == last.Key })]
		d := dropOut{job: job, by: p.host, mark: *e.Mark, at: p.trueTime(e.At), voters: r.book.voters != nil}
		w.ledger.dropOuts = append(w.ledger.dropOuts, d)
		w.count(droppedOut, !d.voters)
		w.count(votedOut, d.voters)
		for _, l := range w.ledger.asked {
			w.checkRejoined(d, l)
			w.checkEnded(d, l)
		}
	}
}

// checkJobGrant takes a grant to a request that requires other members.
func (w *world) checkJobGrant(l *lease) {
	w.ledger.asked = append(w.ledger.asked, l)
	for _, d := range w.ledger.dropOuts {
		w.checkRejoined(d, l)
	}
}

// excuses reports whether l is none of the job's, or a limit that docs/MEMBERS.md states applies.
func (w *world) excuses(d dropOut, l *lease) bool {
	job := d.job
	return l.owner != job || w.ledger.lossy[job.name] || w.ledger.voterRestored || job.setBackAt != 0 && job.stoppedAt >= job.setBackAt ||
		job.toldToForget || w.ledger.everDeparted(d.by.name)
}

// heardSince reports whether another host had stored an entry of the job past the forgetting by a time.
func (w *world) heardSince(d dropOut, by time.Duration) bool {
	for r := w.head(d.job, d.job.name); r != nil && r.Mark().After(d.mark); r = r.before {
		for h, at := range r.arrived {
			if h != d.job && at <= by {
				return true
			}
		}
	}
	return false
}

// checkRejoined checks that a job which grants after it was forgotten has joined anew.
func (w *world) checkRejoined(d dropOut, l *lease) {
	if w.excuses(d, l) || l.decided <= d.at {
		return
	}
	if !w.heardSince(d, l.decided) {
		w.fail(stoppedFirst, "%s is granted %s, and nobody has heard of it since %s forgot it", d.job.label, l.id, d.by.label)
	}
	w.count(grantAfterDropOut, true)
	// Without voters, a job that keeps a link elsewhere goes on. One that had yet to join need not say that it does.
	joined := slices.ContainsFunc(w.ledger.asked, func(other *lease) bool { return other.owner == d.job && !other.grant.Mark().After(d.mark) })
	if !d.voters || l.grant.book.voters == nil || !joined {
		return
	}
	for r := l.grant; r != nil && r.Mark().After(d.mark); r = r.before {
		if r.Seq == 1 || slices.ContainsFunc(r.Events, func(e *proto.Event) bool { return e.Kind == proto.RuntimeStarted }) {
			return
		}
	}
	w.fail(stoppedFirst, "%s is granted %s, and never stopped, though %s forgot it", d.job.label, l.id, d.by.label)
}

// checkEnded checks that a job which runs has ended a lease that nobody else knows of.
func (w *world) checkEnded(d dropOut, l *lease) {
	p, term := d.job.process, cmp.Or(w.tuning.Presence.WithoutVoters, proto.PresenceTTLWithoutVoters)
	if d.voters && w.head(d.job, d.job.name).book.voters != nil {
		term = cmp.Or(w.tuning.Presence.WithVoters, proto.PresenceTTL)
	}
	if w.excuses(d, l) || p == nil || p.asleep || len(p.stores) > 0 || w.now-p.stoppedAt < term+2*proto.BeatInterval {
		return
	}
	if !w.holds(l) || l.locked != 0 || w.heardSince(d, w.now) {
		return
	}
	for _, written := range l.writes {
		// After it has stopped, only a renewal that requires nobody is written.
		if written.Mark().After(d.mark) && !written.book.returning {
			w.fail(stoppedFirst, "%s forgets %s, which holds %s under a lease that nobody has seen", d.by.label, d.job.label, l.id)
		}
	}
}
