package test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func exclusively(session string, paths ...string) *proto.ClaimRequest {
	return &proto.ClaimRequest{Session: session, Paths: paths}
}

func leased(req *proto.ClaimRequest, ttl time.Duration) *proto.ClaimRequest {
	req.TTL = new(proto.Duration(ttl))
	return req
}

func patiently(req *proto.ClaimRequest) *proto.ClaimRequest {
	req.Wait = proto.Duration(10 * harness.Patience)
	return req
}

func granted(s *harness.Sidecar, req proto.Request) *proto.ClaimReply {
	return harness.Ask[*proto.ClaimReply](s, req)
}

// claimSeenByAll claims a path, and waits until it reads as held on the others.
// A round confirms the acquisition; the grant follows it, and may not be there yet.
func claimSeenByAll(s *harness.Sidecar, req *proto.ClaimRequest, others ...*harness.Sidecar) proto.Claim {
	claim := granted(s, req).Claim
	for _, other := range others {
		other.WaitClaim(claim.ID, proto.Held)
	}
	return claim
}

// pendingClaim is a request whose answer is held back.
type pendingClaim struct {
	id    string
	done  chan struct{}
	reply proto.Reply
	err   error
}

// beginClaim sends a request, and returns once its claim is stored as waiting.
func beginClaim(t *testing.T, s *harness.Sidecar, req *proto.ClaimRequest) *pendingClaim {
	t.Helper()
	p := &pendingClaim{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.reply, p.err = s.Try(req)
	}()
	harness.Eventually(t, req.Session+" waits on "+s.Name, func() error {
		if p.answered() {
			t.Fatalf("%s was answered without waiting: %+v, %v", req.Session, p.reply, p.err)
		}
		claims := harness.Ask[*proto.StateReply](s, &proto.StateRequest{Session: s.Name + "/" + req.Session}).Claims
		i := slices.IndexFunc(claims, func(c proto.Claim) bool { return c.State == proto.Waiting })
		if i < 0 {
			return fmt.Errorf("its claims are %+v", claims)
		}
		p.id = claims[i].ID
		return nil
	})
	return p
}

func (p *pendingClaim) answered() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *pendingClaim) wantGrant(t *testing.T) *proto.ClaimReply {
	t.Helper()
	<-p.done
	reply, ok := p.reply.(*proto.ClaimReply)
	if p.err != nil || !ok || reply.Claim.State != proto.Held {
		t.Fatalf("claim %s was answered with %+v and error %v, want a grant", p.id, p.reply, p.err)
	}
	return reply
}

func (p *pendingClaim) wantRefusal(t *testing.T, code proto.Code) {
	t.Helper()
	if <-p.done; !errors.Is(p.err, code) {
		t.Fatalf("claim %s was answered with %+v and error %v, want %s", p.id, p.reply, p.err, code)
	}
}

// wantReads checks how a claim reads right now on each sidecar.
func wantReads(t *testing.T, id string, state proto.ClaimState, reason proto.Reason, on ...*harness.Sidecar) {
	t.Helper()
	for _, s := range on {
		if claim := s.Get(id); claim.State != state || claim.Reason != reason {
			t.Fatalf("on %s the claim is %+v, want %s %s", s.Name, claim, state, reason)
		}
	}
}

func wantUnseenBy(t *testing.T, reply *proto.ClaimReply, runtimes ...string) {
	t.Helper()
	if !slices.Equal(reply.UnseenBy, runtimes) {
		t.Fatalf("unseen_by is %v, want %v: %+v", reply.UnseenBy, runtimes, reply.Claim)
	}
}

func wantBlockedBy(t *testing.T, s *harness.Sidecar, req *proto.ClaimRequest, ids ...string) {
	t.Helper()
	var got []string
	for _, claim := range s.Refused(proto.ClaimConflict, req).Conflicts {
		got = append(got, claim.ID)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(ids))) {
		t.Fatalf("on %s the conflicts are %v, want %v", s.Name, got, ids)
	}
}

// wantNothingWritten fails the test if the sidecar's journal grows during do, by more than the record of a refusal.
func wantNothingWritten(t *testing.T, s *harness.Sidecar, do func()) {
	t.Helper()
	changes := func() []proto.LogEvent {
		return slices.DeleteFunc(s.Events(s.Name), func(e proto.LogEvent) bool { return e.Kind == proto.ClaimRefused })
	}
	before := len(changes())
	do()
	// Whatever was queued behind an answer is stored no later than this write.
	marker := fmt.Sprint("marker-", before)
	s.Do(&proto.SessionOpenRequest{Session: marker})
	if written := changes()[before:]; len(written) != 1 || written[0].Session != marker {
		t.Fatalf("the journal of %s grew by %+v, want only the opening of %s", s.Name, written, marker)
	}
}
