//go:build unix

package runner

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

// scripted is a sidecar whose answers a test dictates: slow, contested or none.
type scripted struct {
	claim, renew func(context.Context) (*proto.ClaimReply, error)
	linger       time.Duration

	mu       sync.Mutex
	calls    []string
	warnings string
}

func answer(state proto.ClaimState) func(context.Context) (*proto.ClaimReply, error) {
	return func(context.Context) (*proto.ClaimReply, error) {
		claim := proto.Claim{ID: "c-1", Session: "s", Fence: 7, State: state, Rival: "c-2"}
		if state == proto.Released {
			claim.Reason = proto.ReasonLost
		}
		return &proto.ClaimReply{Claim: claim}, nil
	}
}

func (s *scripted) note(call string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
}

func (s *scripted) Claim(ctx context.Context, _ proto.ClaimRequest) (*proto.ClaimReply, error) {
	s.note("claim")
	return s.claim(ctx)
}

func (s *scripted) Renew(ctx context.Context, _ proto.RenewRequest) (*proto.ClaimReply, error) {
	s.note("renew")
	return s.renew(ctx)
}

func (s *scripted) Release(context.Context, proto.ReleaseRequest) (*proto.ClaimReply, error) {
	s.note("release")
	return &proto.ClaimReply{}, nil
}

func (*scripted) Refused(context.Context, proto.RefusedRequest) (*proto.RefusedReply, error) {
	return &proto.RefusedReply{}, nil
}

func (*scripted) Check(context.Context, proto.CheckRequest) (*proto.CheckReply, error) {
	return &proto.CheckReply{Free: true}, nil
}

func (*scripted) Get(context.Context, proto.GetRequest) (*proto.GetReply, error) {
	return nil, client.ErrNoSidecar
}

func (*scripted) Watch(context.Context, ...proto.Kind) (<-chan proto.LogEvent, error) {
	return nil, client.ErrNoSidecar
}

func (*scripted) Asking(context.Context, proto.ClaimRequest) func() { return func() {} }
func (*scripted) Unseen([]string)                                   {}

func (s *scripted) Warn(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warnings += text + "\n"
}

func (s *scripted) run(ctx context.Context, ttl time.Duration, script string, args ...string) (Result, error) {
	return Run(ctx, s, Job{
		Claim:   proto.ClaimRequest{Session: "s", Paths: []string{"p"}, TTL: new(proto.Duration(ttl))},
		Command: append([]string{"sh", "-c", script, "sh"}, args...),
		Env:     os.Environ(),
		Linger:  s.linger, LingerAfterExit: s.linger,
		Observer: s,
	})
}

// stubborn has a grandchild that ignores SIGTERM, and keeps the pipe $1 open.
const stubborn = `sh -c 'trap "" TERM; exec sleep 60' >"$1" & wait`

// lifeline makes a named pipe, and reports when its last writer has gone.
func lifeline(t *testing.T) (path string, gone func() time.Time) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "lifeline")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	closed := make(chan time.Time, 1)
	go func() {
		if pipe, err := os.Open(path); err == nil {
			_, _ = io.Copy(io.Discard, pipe)
			closed <- time.Now()
			_ = pipe.Close()
		}
	}()
	return path, func() time.Time {
		select {
		case at := <-closed:
			return at
		case <-time.After(20 * time.Second):
			t.Fatal("the grandchild is still running, or never ran")
			return time.Time{}
		}
	}
}

func TestTheCommandGetsTheClaimAndGivesItsStatus(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]int{
		`[ "$MESHD_CLAIM $MESHD_FENCE $MESHD_SESSION" = "c-1 7 s" ] && exit 42`: 42,
		`kill -TERM $$`: 128 + int(syscall.SIGTERM),
	} {
		mesh := &scripted{claim: answer(proto.Held)}
		result, err := mesh.run(t.Context(), time.Minute, script)
		if err != nil || result.Status != want || !slices.Equal(mesh.calls, []string{"claim", "release"}) {
			t.Errorf("%s: status %d, %v, after %v", script, result.Status, err, mesh.calls)
		}
	}
}

func TestTheGroupIsGoneBeforeTheLeaseEndsHoweverLateTheAnswerCame(t *testing.T) {
	t.Parallel()
	const ttl = 8 * time.Second
	var written time.Time
	mesh := &scripted{
		claim: func(ctx context.Context) (*proto.ClaimReply, error) {
			written = time.Now()
			pause(ctx, ttl/4)
			return answer(proto.Held)(ctx)
		},
		renew: func(ctx context.Context) (*proto.ClaimReply, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
	}
	pipe, gone := lifeline(t)
	if _, err := mesh.run(t.Context(), ttl, stubborn, pipe); !errors.Is(err, proto.NotHeld) {
		t.Errorf("got %v", err)
	}
	if lived := gone().Sub(written); lived >= ttl || lived < ttl*3/4 {
		t.Errorf("the grandchild lived %v into a lease of %v", lived, ttl)
	}
}

func TestALostOrContestedClaimStopsTheGroup(t *testing.T) {
	t.Parallel()
	for state, why := range map[proto.ClaimState]string{proto.Released: "lost to claim c-2", proto.Contested: "contested by claim c-2"} {
		t.Run(string(state), func(t *testing.T) {
			t.Parallel()
			mesh := &scripted{claim: answer(proto.Held), renew: answer(state)}
			pipe, gone := lifeline(t)
			if _, err := mesh.run(t.Context(), 3*time.Second, stubborn, pipe); !errors.Is(err, proto.NotHeld) || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v; want %q", err, why)
			}
			gone()
		})
	}
}

func TestAnOutageAndAContestThatIsWonAreRiddenOut(t *testing.T) {
	t.Parallel()
	done := filepath.Join(t.TempDir(), "done")
	renewals := 0
	mesh := &scripted{claim: answer(proto.Held), renew: func(ctx context.Context) (*proto.ClaimReply, error) {
		switch renewals++; renewals {
		case 1:
			return nil, client.ErrConnectionLost
		case 2:
			return answer(proto.Contested)(ctx)
		case 5: // past the end of the first lease
			if err := os.WriteFile(done, nil, 0o600); err != nil {
				return nil, err
			}
		}
		return answer(proto.Held)(ctx)
	}}
	if result, err := mesh.run(t.Context(), 6*time.Second, `until [ -e "$1" ]; do sleep 0.1; done; exit 3`, done); err != nil || result.Status != 3 {
		t.Errorf("status %d, %v, after %v", result.Status, err, mesh.calls)
	}
}

func TestAGrantAfterALongWaitIsConfirmedBeforeTheCommandStarts(t *testing.T) {
	t.Parallel()
	started := filepath.Join(t.TempDir(), "started")
	mesh := &scripted{renew: answer(proto.Released), claim: func(ctx context.Context) (*proto.ClaimReply, error) {
		pause(ctx, time.Second)
		return answer(proto.Held)(ctx)
	}}
	_, err := mesh.run(t.Context(), time.Second, `: >"$1"`, started)
	if _, absent := os.Stat(started); absent == nil || !errors.Is(err, proto.NotHeld) || !strings.Contains(err.Error(), "not started") {
		t.Errorf("got %v, after %v", err, mesh.calls)
	}
}

func TestAMissingCommandClaimsNothing(t *testing.T) {
	t.Parallel()
	mesh := &scripted{}
	result, err := Run(t.Context(), mesh, Job{Command: []string{filepath.Join(t.TempDir(), "absent")}, Observer: mesh})
	if err == nil || result.Status != statusNotFound || len(mesh.calls) > 0 {
		t.Errorf("status %d, %v, after %v", result.Status, err, mesh.calls)
	}
}
