package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/meshd/meshd/proto"
)

// KillAfterEarlyGrant claims the path that has the session's name, and kills the sidecar
// after the answer and before the grant is stored. It returns that answer.
//
// A grant is early only if every member is linked and nothing else is written during
// its round. One that was stored first is released, and asked for again.
func (s *Sidecar) KillAfterEarlyGrant(session string) (answer *proto.ClaimReply) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.faults, "hold."+session), nil, 0o600); err != nil {
		s.t.Fatal(err)
	}
	heldBack := func() bool {
		_, err := os.Stat(filepath.Join(s.faults, "held."+session))
		return err == nil
	}
	Eventually(s.t, s.Name+" answers a grant early", func() error {
		answer = s.Claim(session, session)
		Eventually(s.t, "the grant is stored or held back", func() error {
			if heldBack() || s.storedGrant(answer.Claim) != nil {
				return nil
			}
			return errors.New("it is neither")
		})
		if heldBack() {
			return nil
		}
		s.Release(answer.Claim.ID)
		return fmt.Errorf("%+v was stored first", answer)
	})
	s.Kill()
	return answer
}

// WantRestored fails the test unless the start after [Sidecar.KillAfterEarlyGrant] has
// granted the claim as it was answered, and the others keep out of it.
func (s *Sidecar) WantRestored(answer *proto.ClaimReply, others ...*Sidecar) {
	s.t.Helper()
	want := answer.Claim
	if got := s.Get(want.ID); got.State != proto.Held || got.Fence != want.Fence || !got.ExpiresAt.Equal(want.ExpiresAt) {
		s.t.Fatalf("%s answered %+v, and after its restart has %+v", s.Name, want, got)
	}
	// Only the grant of a start names as unseen those who had confirmed the claim.
	if stored := s.storedGrant(want); stored == nil || len(stored.UnseenBy) == 0 || len(answer.UnseenBy) > 0 {
		s.t.Fatalf("%s was not killed between its answer %+v and the grant %+v", s.Name, answer, stored)
	}
	for _, other := range others {
		if got := other.WaitClaim(want.ID, proto.Held); got.Fence != want.Fence {
			s.t.Fatalf("%s answered fence %d, and %s has %d", s.Name, want.Fence, other.Name, got.Fence)
		}
		other.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "rival", Paths: want.Paths})
	}
}

// storedGrant returns a claim's claim_held from the journal, or nil.
func (s *Sidecar) storedGrant(c proto.Claim) *proto.LogEvent {
	s.t.Helper()
	events := Ask[*proto.EventsReply](s, &proto.EventsRequest{Runtime: c.Runtime, Path: c.Paths[0], Latest: true, Limit: 2}).Events
	if i := slices.IndexFunc(events, func(e proto.LogEvent) bool { return e.Kind == proto.ClaimHeld && e.Claim == c.ID }); i >= 0 {
		return &events[i]
	}
	return nil
}
