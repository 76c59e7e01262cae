package harness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

// Patience bounds every wait. It is there to end a hang, and no measure of speed.
const Patience = 60 * time.Second

// Eventually polls check until it returns nil. After [Patience] it fails the
// test with what it waited for and check's last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s until %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

// WaitLevel waits until the sidecars are linked, each has folded and acked the
// whole journal of every other, and their digests agree.
func WaitLevel(t testing.TB, sidecars ...*Sidecar) {
	t.Helper()
	Eventually(t, "the sidecars are level", func() error {
		states := summaries(sidecars)
		if err := linked(states); err != nil {
			return err
		}
		if err := level(states); err != nil {
			return err
		}
		return agreed(states)
	})
}

// WaitAgreed waits until the sidecars' digests are equal, linked or not.
func WaitAgreed(t testing.TB, sidecars ...*Sidecar) {
	t.Helper()
	Eventually(t, "the digests agree", func() error { return agreed(summaries(sidecars)) })
}

func summaries(sidecars []*Sidecar) []*proto.StateReply {
	states := make([]*proto.StateReply, len(sidecars))
	for i, s := range sidecars {
		states[i] = s.settled()
	}
	return states
}

func linked(states []*proto.StateReply) error {
	for _, here := range states {
		for _, there := range states {
			// Just after a start nobody is away, though nobody has been heard.
			row := runtimeIn(here, there.Runtime)
			if here != there && (!here.Active || row.State != proto.StateLinked || row.LastHeard.IsZero()) {
				return fmt.Errorf("%s has %s as %+v, and links %+v", here.Runtime, there.Runtime, row, here.Links)
			}
		}
	}
	return nil
}

func level(states []*proto.StateReply) error {
	for _, here := range states {
		for _, there := range states {
			row, head := runtimeIn(here, there.Runtime), runtimeIn(there, there.Runtime)
			if row.Epoch != head.Epoch || row.Seq != head.Seq || row.Behind != 0 {
				return fmt.Errorf("%s has %s as %+v, whose head is %d in epoch %d", here.Runtime, there.Runtime, row, head.Seq, head.Epoch)
			}
		}
	}
	return nil
}

func agreed(states []*proto.StateReply) error {
	for _, state := range states[1:] {
		if first := states[0]; state.Digest != first.Digest {
			return fmt.Errorf("%s has digest %s of %+v, and %s has %s of %+v",
				first.Runtime, first.Digest, first.Runtimes, state.Runtime, state.Digest, state.Runtimes)
		}
	}
	return nil
}

// WaitRuntime waits until a runtime reads as state here.
func (s *Sidecar) WaitRuntime(name string, state proto.RuntimeState) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%s is %s on %s", name, state, s.Name), func() error {
		if row := s.Runtime(name); row.State != state {
			return fmt.Errorf("it is %+v", row)
		}
		return nil
	})
}

// WaitLink waits for a link that matches, and returns it.
func (s *Sidecar) WaitLink(what string, match func(proto.Link) bool) (link proto.Link) {
	s.t.Helper()
	Eventually(s.t, s.Name+" has "+what, func() error {
		links := s.summary().Links
		i := slices.IndexFunc(links, match)
		if i < 0 {
			return fmt.Errorf("its links are %+v", links)
		}
		link = links[i]
		return nil
	})
	return link
}

// WaitLinkReady waits for a ready link with a neighbour.
func (s *Sidecar) WaitLinkReady(neighbour string) {
	s.t.Helper()
	s.WaitLink("a ready link with "+neighbour, func(link proto.Link) bool {
		return link.Runtime == neighbour && link.State == proto.LinkReady
	})
}

// WaitClaim waits until a claim reads as state here, and returns it.
func (s *Sidecar) WaitClaim(id string, state proto.ClaimState) (claim proto.Claim) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%s is %s on %s", id, state, s.Name), func() error {
		reply, err := s.Client().Get(s.t.Context(), proto.GetRequest{Claim: id})
		if err != nil {
			return err
		}
		if claim = reply.Claim; claim.State != state {
			return fmt.Errorf("it is %+v", claim)
		}
		return nil
	})
	return claim
}

// WaitFinding waits until doctor has a finding about a runtime, and returns it.
func (s *Sidecar) WaitFinding(code proto.FindingCode, runtime string) (finding proto.Finding) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("doctor on %s finds %s of %s", s.Name, code, runtime), func() error {
		findings := s.Doctor().Findings
		i := slices.IndexFunc(findings, func(f proto.Finding) bool { return f.Code == code && f.Runtime == runtime })
		if i < 0 {
			return fmt.Errorf("it finds %+v", findings)
		}
		finding = findings[i]
		return nil
	})
	return finding
}

// WaitOutput waits until the process has printed text, on either stream.
func (p *Process) WaitOutput(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%s prints %q", p.command(), text), func() error {
		if output := p.Stdout() + p.Stderr(); !strings.Contains(output, text) {
			return fmt.Errorf("it has printed:\n%s", output)
		}
		return nil
	})
}
