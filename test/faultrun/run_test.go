//go:build unix

package faultrun

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

var (
	length = flag.Duration("faults.for", 15*time.Second, "how long the fault run goes on beginning faults")
	seed   = flag.Uint64("faults.seed", 1, "the seed of the faults and of the clients' choices")
)

var runtimes = []string{"alpha", "beta", "gamma", "delta", "epsilon"}

// locksBetweenFaults is how many locks must be granted after each episode. It
// shows that the mesh has recovered, and paces the faults to the machine.
const locksBetweenFaults = 20

// mostEpisodesForLeast is how many episodes a slow machine is given to reach least.
const mostEpisodesForLeast = 20

// least is what a history must hold to mean anything.
var least = map[string]int{
	"lock: acquire": 100, "lock: renew": 20, "lock: release": 50,
	"linked: acquire": 100, "linked: renew": 20, "linked: acquire, unseen by some": 5,
	"messages: accepted":      100,
	"refused: claim_conflict": 20, "refused: not_active": 5, "refused: not_held": 1,
	killedAfterAnswer: 1,
}

func TestMain(m *testing.M) { harness.Main(m) }

func TestFaultRun(t *testing.T) {
	var sidecars []*harness.Sidecar
	for _, name := range runtimes {
		// Restarts then fold from checkpoints, and the checkers can read every event.
		voter := fmt.Sprint("--voter=", *withVoters && slices.Contains(voters, name))
		sidecars = append(sidecars, harness.New(t, name, "--checkpoint-events", "200", "--retain-bytes", "16GiB", voter))
	}
	var invites map[proto.Role]string
	if *restricted {
		invites = restrict(sidecars[0])
	}
	r := &run{t: t, mesh: harness.Connect(t, harness.Full, sidecars...), history: &history{counts: make(map[string]int)}, began: time.Now()}
	r.invites, r.killed, r.restarts = invites, map[string]time.Time{}, map[*harness.Sidecar][]time.Time{}
	defer func() { t.Logf("seed %d, %s:%s", *seed, time.Since(r.began).Round(time.Second), r.history.summary()) }()

	for _, name := range runtimes[1:] {
		r.awaitAdmitted(name, proto.RoleMember)
	}
	if r.faults = faults; *withVoters {
		r.faults = append(slices.Clone(faults), fault{"a job is killed", (*run).killJob})
		r.elect()
	}
	stopReceivers := r.startClients(1, func(ctx context.Context, w *worker) { w.receive(ctx) })
	defer stopReceivers()
	stopWriters := r.startWriters()
	defer stopWriters()
	r.inflictFaults()
	stopWriters()
	r.awaitDropOuts()
	r.settle()
	stopReceivers()
	r.check()
}

type run struct {
	t       *testing.T
	mesh    *harness.Mesh
	history *history
	began   time.Time
	clients uint64
	// invites are those for newcomers to a restricted mesh.
	invites map[proto.Role]string
	// newcomers are those of the current episode.
	newcomers []newcomer
	faults    []fault
	// killed says when each job was killed for good, and restarts when each sidecar started again.
	killed   map[string]time.Time
	restarts map[*harness.Sidecar][]time.Time
}

// startClients has some clients on every sidecar take turns until they are stopped.
func (r *run) startClients(perSidecar int, turn func(context.Context, *worker)) (stop func()) {
	return r.startClientsOn(slices.Repeat(r.mesh.Sidecars, perSidecar), turn)
}

func (r *run) startClientsOn(sidecars []*harness.Sidecar, turn func(context.Context, *worker)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	for _, s := range sidecars {
		r.clients++
		w := &worker{name: fmt.Sprint("w", r.clients), sidecar: s, history: r.history, random: rand.New(rand.NewPCG(*seed, r.clients)), began: r.began}
		running.Go(func() { w.repeat(ctx, func() { turn(ctx, w) }) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (r *run) startWriters() (stop func()) {
	stops := []func(){
		r.startClients(2, func(_ context.Context, w *worker) { w.hold(lockLevel()) }),
		r.startClients(2, func(_ context.Context, w *worker) { w.hold(proto.RequireLinked) }),
		r.startClients(1, func(_ context.Context, w *worker) { w.send(runtimes) }),
	}
	return func() { together(stops) }
}

// together runs the functions at the same time, and waits for all.
func together(functions []func()) {
	var running sync.WaitGroup
	for _, f := range functions {
		running.Go(f)
	}
	running.Wait()
}

func (r *run) inflictFaults() {
	s := schedule{random: rand.New(rand.NewPCG(*seed, 0)), sidecars: r.mesh.Sidecars, faults: r.faults}
	for time.Since(r.began) < *length || r.lacking() != nil && s.episodes < mostEpisodesForLeast {
		if s.episodes%episodesPerEarlyKill == 0 {
			r.killAfterAnswer(s.sidecars[s.random.IntN(len(s.sidecars))])
		}
		r.inflict(s.next())
		for range locksBetweenFaults {
			before := r.history.counted("lock: acquire")
			harness.Eventually(r.t, "another lock is granted", func() error {
				if r.history.counted("lock: acquire") == before {
					return fmt.Errorf("there are still %d", before)
				}
				return nil
			})
		}
		r.dismissNewcomers()
	}
	if err := r.lacking(); err != nil {
		r.t.Errorf("too little happened for the run to mean anything: %v", err)
	}
}

func (r *run) inflict(e episode) {
	var mends []func()
	for _, b := range e.blows {
		var names []string
		for _, victim := range b.victims {
			names = append(names, victim.Name)
		}
		r.t.Logf("%s %s: %v", time.Now().UTC().Format("15:04:05.000"), b.name, names)
		mends = append(mends, b.harm(r, b.victims))
		r.history.count("fault: " + b.name)
		time.Sleep(e.step)
	}
	if *withVoters {
		r.probe(e)
	}
	for _, mend := range mends {
		mend()
	}
}

func (r *run) lacking() error {
	for _, f := range r.faults {
		if r.history.counted("fault: "+f.name) == 0 {
			return fmt.Errorf("there was no %s", f.name)
		}
	}
	for what, want := range least {
		if got := r.history.counted(what); got < want {
			return fmt.Errorf("%q was counted %d times, not %d", what, got, want)
		}
	}
	return nil
}

// settle waits until every claim has ended, the receivers are owed nothing, and
// the digests agree.
func (r *run) settle() {
	harness.Eventually(r.t, "no claim is left and no message owed", func() error {
		for _, s := range r.mesh.Sidecars {
			ofKilledJob := func(c proto.Claim) bool { return c.State == proto.Lapsed && r.wasKilled(c.Runtime) }
			if claims := slices.DeleteFunc(s.State().Claims, ofKilledJob); len(claims) > 0 {
				return fmt.Errorf("%s has %+v", s.Name, claims)
			}
		}
		harness.WaitLevel(r.t, r.mesh.Sidecars...)
		for _, s := range r.mesh.Sidecars {
			if owed := harness.Ask[*proto.MessagesReply](s, &proto.PendingRequest{Session: inbox, Limit: 1}).Messages; len(owed) > 0 {
				return fmt.Errorf("%s owes %+v", s.Name, owed)
			}
		}
		return nil
	})
	harness.WaitLevel(r.t, r.mesh.Sidecars...)
}

func (r *run) check() {
	h, began := r.history, time.Now()
	operations := slices.Concat(h.locks, h.claims)
	r.report("answers", h.surprises)
	r.report("locks", checkLocks(h.locks))
	r.report("releases", checkGhosts(operations, h.conflicts))
	r.report("messages", checkDelivered(h.accepted, h.delivered))

	taken, turnedAway, violations := checkRegisters(h.accesses)
	h.counts["register: writes taken"], h.counts["register: stale writes turned away"] = taken, turnedAway
	r.report("fences", violations)

	// The last entries of a killed job may have died with it.
	surviving := slices.DeleteFunc(slices.Clone(operations), func(o operation) bool { return r.wasKilled(o.runtime) })
	var stored *journals
	for _, s := range r.mesh.Sidecars {
		stored = newJournals()
		for req := (proto.EventsRequest{}); ; {
			page := harness.Ask[*proto.EventsReply](s, &req)
			stored.add(page.Events...)
			if req.Cursor = page.Next; req.Cursor == "" {
				break
			}
		}
		r.report("journals on "+s.Name, checkStored(stored, surviving, h.accepted))
	}
	r.report("killed jobs", r.checkDropOuts(stored.forgottenAt))
	r.report("linked claims", checkExclusion(h.claims, stored.releasedAt))
	r.t.Logf("checked %d operations on claims in %s", len(operations), time.Since(began).Round(time.Millisecond))
}

func (r *run) report(what string, violations []error) {
	const shown = 3
	for i, violation := range violations[:min(shown, len(violations))] {
		r.t.Errorf("%s, violation %d of %d: %v", what, i+1, len(violations), violation)
	}
}
