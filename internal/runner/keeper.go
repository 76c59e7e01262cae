package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	retryInterval = 100 * time.Millisecond
	// lookInterval is the pause between two reads of the claim.
	lookInterval = time.Second
	// requestTimeout is longer than a renewal's round.
	requestTimeout = proto.RoundTimeout + 3*time.Second
	// patience is how long the sidecar may be gone before the command has
	// started, or after it has ended.
	patience = 10 * time.Second
)

// keeper gets a claim, renews it, and knows how long it is certain to last.
type keeper struct {
	mesh Mesh
	job  Job
	ttl  time.Duration
	// claim is as it was granted.
	claim  proto.Claim
	unseen []string
	// inUse is set if processes that could not be killed may still use the paths.
	inUse bool
	// releases is the watch of all releases, or nil if it could not be begun.
	releases <-chan proto.LogEvent

	mu sync.Mutex
	// since is when the last confirmed request was sent. The sidecar's lease began
	// later, at its write, so counting from here errs on the safe side.
	since time.Time
	// trouble is why the last renewal did not count.
	trouble error
}

// remaining returns what is left of the lease. Like the sidecar, it goes by the
// clock that has moved more: the monotonic one stops during sleep, and the wall
// clock may be set back.
func (k *keeper) remaining() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	return k.ttl - max(now.Sub(k.since), now.Round(0).Sub(k.since.Round(0)))
}

func (k *keeper) due() bool { return k.remaining() <= k.ttl*2/3 }

// acquire returns once the claim is held with most of its lease to run.
func (k *keeper) acquire(ctx context.Context) error {
	if err := k.refuseDeadlock(ctx); err != nil {
		return err
	}
	sent, reply, err := k.ask(ctx)
	if err != nil {
		return err
	}
	k.claim = reply.Claim
	err = k.confirm(sent, reply)
	// The lease began at some time during the wait. If the wait was long, only a
	// renewal tells how much is left.
	for giveUp := time.Now().Add(patience); err != nil || k.remaining() < k.ttl/2; {
		switch {
		case over(err):
			return fmt.Errorf("the command was not started: %w", err)
		case time.Now().After(giveUp):
			return proto.Errorf(proto.NotHeld, "the command was not started, because claim %s could not be confirmed: %v",
				k.claim.ID, cmp.Or(err, errSlow))
		case err != nil && !pause(ctx, retryInterval):
			return ctx.Err()
		}
		err = k.renew(ctx)
	}
	return nil
}

var errSlow = errors.New("the sidecar takes too long for so short a lease; give a longer --ttl")

// refuseDeadlock fails if the claim would wait for the run that started this one.
func (k *keeper) refuseDeadlock(ctx context.Context) error {
	if k.job.Enclosing == "" {
		return nil
	}
	want := &k.job.Claim
	check, err := k.mesh.Check(ctx, proto.CheckRequest{Paths: want.Paths, Session: want.Session, Mode: want.Mode})
	if err != nil {
		return nil // the claim's own answer will say what is wrong
	}
	for _, c := range check.Conflicts {
		if otherSlots := want.Slots > 1 && proto.SlotOf(c.Paths) > 0; c.ID == k.job.Enclosing && !otherSlots {
			// The refusal stands, recorded or not.
			_, _ = k.mesh.Refused(ctx, proto.RefusedRequest{Session: want.Session, Paths: want.Paths, Via: "nested run", InTheWay: []string{c.Owner().String()}})
			return proto.Errorf(proto.ClaimConflict, "claim %s is in the way, and belongs to the `meshd run` that started this one; "+
				"run the command directly, or claim all its paths there", c.ID)
		}
	}
	return nil
}

// ask claims, and queues again if a restart of the sidecar withdraws the claim.
func (k *keeper) ask(ctx context.Context) (sent time.Time, reply *proto.ClaimReply, err error) {
	req := k.job.Claim
	waitEnds := time.Now().Add(time.Duration(req.Wait))
	defer k.job.Observer.Asking(ctx, req)()
	var failingSince time.Time
	for {
		sent = time.Now()
		if reply, err = k.askOnce(ctx, req); !unavailable(err) {
			return sent, reply, err
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
			k.job.Observer.Warn(fmt.Sprintf("%v; trying again", err))
		}
		if time.Since(failingSince) > patience && time.Now().After(waitEnds) || !pause(ctx, retryInterval) {
			return sent, nil, err
		}
		req.Wait = proto.Duration(max(time.Until(waitEnds), 0))
	}
}

// askOnce lets a claim that does not wait finish, so that a grant is never
// left behind unknown. The client withdraws one that waits.
func (k *keeper) askOnce(ctx context.Context, req proto.ClaimRequest) (*proto.ClaimReply, error) {
	if req.Wait == 0 {
		ctx = context.WithoutCancel(ctx)
	}
	return k.mesh.Claim(ctx, req)
}

// keep renews until ctx or the claim ends, and returns the reason.
func (k *keeper) keep(ctx context.Context) error {
	released := k.hints()
	for failing := false; ; {
		next := min(k.remaining()-k.ttl*2/3, lookInterval)
		if failing {
			next = min(k.ttl/10, lookInterval)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case reason := <-released:
			// A sidecar that is stopping may answer no more reads.
			return fmt.Errorf("stopped the command: %w", cmp.Or(k.look(ctx), ending(&proto.Claim{ID: k.claim.ID, Reason: reason})))
		case <-time.After(next):
		}
		if !k.due() {
			if err := k.look(ctx); over(err) {
				return fmt.Errorf("stopped the command: %w", err)
			}
			continue
		}
		err := k.renew(ctx)
		switch {
		case over(err):
			return fmt.Errorf("stopped the command: %w", cmp.Or(k.look(ctx), err))
		case err != nil && !failing && ctx.Err() == nil:
			k.job.Observer.Warn(fmt.Sprintf("claim %s was not renewed: %v; trying again while its lease lasts", k.claim.ID, err))
		case err == nil && failing:
			k.job.Observer.Warn(fmt.Sprintf("claim %s is renewed again", k.claim.ID))
		}
		failing = err != nil
	}
}

// hints returns a channel that is ready when the watch reports the claim's release.
// If the watch has failed or misses it, the next look finds out.
func (k *keeper) hints() <-chan proto.Reason {
	hints := make(chan proto.Reason, 1)
	if k.releases == nil {
		return hints
	}
	go func() {
		for event := range k.releases {
			if event.Claim == k.claim.ID && len(hints) == 0 {
				hints <- event.Reason
			}
		}
	}()
	return hints
}

// look reads the claim, and fails only if it has ended.
func (k *keeper) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, min(k.ttl/10, lookInterval))
	defer cancel()
	reply, err := k.mesh.Get(ctx, proto.GetRequest{Claim: k.claim.ID})
	switch {
	case over(err):
		return proto.Errorf(proto.NotHeld, "the sidecar no longer knows claim %s", k.claim.ID)
	case err == nil && reply.Claim.State == proto.Released:
		return ending(&reply.Claim)
	}
	return nil
}

func (k *keeper) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent := time.Now()
	reply, err := k.mesh.Renew(ctx, proto.RenewRequest{
		Claim: k.claim.ID, Session: k.claim.Session, TTL: k.job.Claim.TTL, Require: k.job.Claim.Require,
	})
	if err == nil {
		err = k.confirm(sent, reply)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.trouble = err
	return err
}

// confirm restarts the lease if reply says that the claim is ours alone. A
// contested claim has a second holder, so its renewal does not count: the contest
// is won before the lease ends, or the command stops. The renewal of a lock is refused
// unless most voters confirm it, so a lock needs no further check.
func (k *keeper) confirm(sent time.Time, reply *proto.ClaimReply) error {
	switch c := &reply.Claim; c.State {
	case proto.Held:
	case proto.Released:
		return ending(c)
	case proto.Contested:
		return fmt.Errorf("it is contested by claim %s", c.Rival)
	default:
		return fmt.Errorf("it is %s", c.State)
	}
	k.mu.Lock()
	k.since = sent
	k.mu.Unlock()
	if len(reply.Unaware()) > 0 && !slices.Equal(reply.Unaware(), k.unseen) {
		k.job.Observer.Unseen(reply.Unaware())
	}
	k.unseen = reply.Unaware()
	return nil
}

func (k *keeper) notRenewed() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return fmt.Errorf("stopped the command: %w", proto.Errorf(proto.NotHeld, "claim %s could not be renewed before its lease of %v ran out: %v",
		k.claim.ID, k.ttl, cmp.Or(k.trouble, errNoAnswer)))
}

var errNoAnswer = errors.New("the sidecar did not answer, or this process was suspended")

// release ends the claim, if there is one. It never requires all members: a
// refusal would only leave the claim to expire.
func (k *keeper) release(ctx context.Context) {
	if k.claim.ID == "" || k.inUse {
		return
	}
	req := proto.ReleaseRequest{Claim: k.claim.ID, Session: k.claim.Session}
	if k.job.Claim.Require == proto.RequireLocal {
		req.Require = proto.RequireLocal
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		_, err := k.mesh.Release(ctx, req)
		if err == nil || over(err) {
			return
		}
		if !unavailable(err) || k.remaining() <= 0 || !pause(ctx, retryInterval) {
			k.job.Observer.Warn(fmt.Sprintf("claim %s was not released, and is left to expire: %v", k.claim.ID, err))
			return
		}
	}
}

func ending(c *proto.Claim) error {
	if c.Rival != "" {
		return proto.Errorf(proto.NotHeld, "claim %s was %s to claim %s; `meshd get %[3]s` shows whose that is", c.ID, c.Reason, c.Rival)
	}
	return proto.Errorf(proto.NotHeld, "claim %s has ended (%s)", c.ID, c.Reason)
}

// over reports whether err means that the claim will never be held again.
func over(err error) bool {
	return errors.Is(err, proto.NotHeld) || errors.Is(err, proto.NotFound) || errors.Is(err, proto.NotOwn)
}

// unavailable reports whether err is what a restarting or busy sidecar causes.
func unavailable(err error) bool {
	return errors.Is(err, client.ErrNoSidecar) || errors.Is(err, client.ErrConnectionLost) ||
		errors.Is(err, proto.ShuttingDown) || errors.Is(err, proto.Overloaded)
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
