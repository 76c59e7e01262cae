package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// renewOften has a host take a claim, and renew it in so many entries.
func (s *script) renewOften(h *host, entries int) {
	for range entries {
		s.ask(h.process, &proto.ClaimRequest{Session: "s", Paths: []string{"held"}, Require: proto.RequireLocal}, ignore)
		s.run(2 * time.Millisecond)
	}
	s.run(breath)
}

// fetched starts a host, which must then be refused what renewOften holds. It returns
// how many entries of a's journal the host was sent.
func (s *script) fetched(h *host) (entries int) {
	s.meter = func(to *host, f *proto.Frame) {
		if to == h && f.Run != nil && f.Run.Runtime == "a" {
			entries += len(f.Run.Entries)
		}
	}
	s.start(h)
	s.run(2 * time.Second)
	var refusal *proto.Error
	s.ask(h.process, &proto.ClaimRequest{Session: "s", Paths: []string{"held"}}, func(reply node.Reply) { refusal = reply.Err })
	s.run(breath)
	if what := s.disagreement(); refusal == nil || refusal.Code != proto.ClaimConflict || what != "" {
		s.fail("catching up", "%s is answered %v; %s", h.label, refusal, what)
	}
	return entries
}

func TestOnlyAnEphemeralRuntimeSkipsHistory(t *testing.T) {
	const history = 450
	for _, c := range []struct {
		name, via        string
		checkpointEvents int
		returns          bool
	}{
		{name: "a writer makes a checkpoint for it", via: "a", checkpointEvents: 10_000},
		{name: "a writer makes a checkpoint when it returns", via: "a", checkpointEvents: 10_000, returns: true},
		{name: "a relay passes over what it missed", via: "b", checkpointEvents: 10, returns: true},
	} {
		for _, ephemeral := range []bool{false, true} {
			t.Run(fmt.Sprint(c.name, ", ephemeral ", ephemeral), func(t *testing.T) {
				steadily(t, func(s *script) {
					s.tuning.CheckpointEvents = c.checkpointEvents
					s.found([]string{"a", "b"}, true)
					job := s.addHost("job", "job", c.via)
					job.ephemeral = ephemeral
					s.connect(job, s.host(c.via))
					if c.returns {
						s.renewOften(s.host("a"), 1)
						s.fetched(job)
						s.kill(job)
					}
					s.renewOften(s.host("a"), history)
					if got := s.fetched(job); ephemeral && got > 12 || !ephemeral && got < history {
						t.Errorf("it fetched %d entries, behind %d", got, history)
					}
					if first := s.host("b").disk.streams["a"].entries[0].Seq; first != 1 {
						t.Errorf("b's history of a begins at entry %d", first)
					}
				})
			})
		}
	}
}

func TestAJobIsNotKeptWaitingForACheckpointThatCannotBeStored(t *testing.T) {
	steadily(t, func(s *script) {
		s.found([]string{"a"}, true)
		a, job := s.host("a"), s.addHost("job", "job", "a")
		s.renewOften(a, 450)
		a.disk.failing, a.disk.readable, job.ephemeral = "a", true, true
		s.connect(job, a)
		s.start(job)
		s.run(3 * time.Second)
		if got, want := job.disk.streams["a"].mark(), a.disk.streams["a"].mark(); got != want {
			t.Errorf("the job has a's journal up to %v, of %v", got, want)
		}
	})
}
