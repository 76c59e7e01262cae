package sim

import (
	"slices"
	"time"

	"github.com/meshd/meshd/internal/presence"
	"github.com/meshd/meshd/proto"
)

// shortPresence stands in for the minutes that a job's membership lasts, in the runs that sit it out.
var shortPresence = presence.Terms{WithVoters: 3 * time.Second, WithoutVoters: 4 * time.Second}

// longOutage is long enough for a job to be forgotten.
const longOutage = 10 * time.Second

// hasJobs picks two seeds in 25, of which one has voters.
func hasJobs(seed uint64) bool { return seed%25 == 6 || seed%25 == 3 }

// playJobs starts a job or two, which claim all the time, and puts them out of touch.
func (t *trial) playJobs() {
	for range pick(t.world, 1, 1, 2) {
		if len(t.hosts) < maxRuntimes {
			job := t.join(tangle, true)
			job.mortal = true
			t.work(job)
			t.later(200*time.Millisecond, 2*time.Second, func() { t.loseJob(job) })
		}
	}
	t.later(longOutage/2, longOutage, func() { t.tempt(pick(t.world, t.hosts...)) })
	t.later(0, longOutage, t.fault)
	t.play()
	t.run(longOutage / 2)
}

// work has a job claim and renew, at a level that a runtime meets while it is cut off.
func (t *trial) work(job *host) {
	t.later(200*time.Millisecond, 2*time.Second, func() {
		if p := job.process; p != nil {
			t.claimAs(p, &proto.ClaimRequest{Session: t.session(), Paths: []string{pick(t.world, t.paths[0], job.name)}, TTL: new(proto.Duration(long))})
		}
		if !job.gone {
			t.work(job)
		}
	})
}

// loseJob kills a job, or does something that others can mistake for that.
func (t *trial) loseJob(job *host) {
	if job.gone || len(t.present()) < 2 {
		return
	}
	switch t.rand.IntN(8) {
	case 0, 1:
		t.retire(job)
	case 2:
		// It is another that hears nothing, and must forget nobody.
		t.isolate(pick(t.world, t.present()...), longOutage/2, longOutage)
	case 3:
		t.sleep(job, t.between(0, longOutage), t.chance(0.5))
		t.isolate(job, longOutage/2, longOutage)
	case 4:
		t.isolate(job, longOutage/2, longOutage)
		t.later(0, longOutage, func() {
			t.kill(job)
			job.ephemeral = job.ephemeral && t.chance(0.5)
			t.start(job)
		})
	case 5:
		side := t.rand.IntN(2)
		for _, x := range t.wires {
			if at := slices.Index(x.hosts[:], job); at >= 0 {
				x.cut[at^side] = true
				t.later(longOutage/2, longOutage, func() { t.mend(x) })
			}
		}
	default:
		t.isolate(job, shortPresence.WithVoters/2, longOutage)
	}
}

// awaitDropOuts checks that the jobs which are gone are forgotten, though nobody asks for that.
func (t *trial) awaitDropOuts() {
	t.await("killed jobs drop out", func() string {
		present := slices.DeleteFunc(t.present(), func(h *host) bool { return t.head(h, h.name).state().left })
		if len(present) == 1 && !t.voting && (present[0].ephemeral || t.missesLasting(present[0].process)) {
			// It has nobody to ask, and cannot tell that it is not the one cut off.
			return ""
		}
		for _, job := range t.hosts {
			for _, h := range present {
				if head := t.head(h, job.name); !job.gone || !t.onlyJob(job) || head == nil || !head.book.ephemeral || h.process == nil {
					continue
				}
				if t.look(h.process); h.process != nil && h.process.misses(job.name) {
					return h.label + " still counts on " + job.label
				}
			}
		}
		return ""
	})
}

// onlyJob reports whether a host is ephemeral, and no other has had its name.
func (w *world) onlyJob(job *host) bool {
	return job.ephemeral && !slices.ContainsFunc(w.hosts, func(h *host) bool { return h != job && h.name == job.name })
}

// missesLasting reports whether p counts on a runtime that it cannot know to be a job.
func (t *trial) missesLasting(p *process) bool {
	if p == nil {
		return false
	}
	t.look(p)
	return slices.ContainsFunc(t.hosts, func(h *host) bool { return p.misses(h.name) && (!t.onlyJob(h) || !p.heads[h.name].state().ephemeral) })
}
