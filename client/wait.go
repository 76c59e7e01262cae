package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// withdrawTimeout is longer than a round, so that a claim which is granted
	// instead of withdrawn is answered within it.
	withdrawTimeout = proto.RoundTimeout + time.Second
	// withdrawAgain is the first pause before a cancellation is repeated.
	withdrawAgain = 50 * time.Millisecond
)

type answer struct {
	reply proto.Reply
	raw   []byte
	err   error
}

// waitForClaim sends a claim that may queue, and takes it out of the queue if
// ctx ends first. The request outlives ctx so that a grant is never missed.
func (c *Client) waitForClaim(ctx context.Context, req proto.ClaimRequest) (proto.Reply, []byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	if req.RequestID == "" {
		req.RequestID = rand.Text()
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	answered := make(chan answer, 1)
	go func() {
		reply, raw, err := c.exchange(detached, &req)
		answered <- answer{reply, raw, err}
	}()
	select {
	case a := <-answered:
		return a.reply, a.raw, a.err
	case <-ctx.Done():
	}

	bounded, cancel := context.WithTimeout(detached, withdrawTimeout)
	defer cancel()
	withdrawn := fmt.Errorf("the claim was withdrawn: %w", ctx.Err())
	release := proto.ReleaseRequest{Session: req.Session, RequestID: req.RequestID, Require: proto.RequireLocal, IfWaiting: true}
	// One release is enough unless it overtakes the claim, which travels on another
	// subject. Only the claim's own answer shows that it did not.
	for pause := withdrawAgain; ; pause *= 2 {
		_, err := c.Release(bounded, release)
		if refusal, ok := errors.AsType[*proto.Error](err); ok && refusal.Field == "if_waiting" && c.releaseIfSeenWaiting(bounded, release) {
			return nil, nil, withdrawn
		}
		select {
		case a := <-answered:
			if errors.Is(a.err, proto.NotHeld) {
				return nil, nil, withdrawn
			}
			return a.reply, a.raw, a.err
		case <-bounded.Done():
			return nil, nil, fmt.Errorf("%w, and the claim may still be waiting; release it by its request id %s", ctx.Err(), req.RequestID)
		case <-time.After(pause):
		}
	}
}

// releaseIfSeenWaiting is for sidecars that do not know if_waiting. It looks first,
// because the request may have renewed a claim that the session relies on.
func (c *Client) releaseIfSeenWaiting(ctx context.Context, release proto.ReleaseRequest) bool {
	own, _ := OwnClaims(ctx, c.State, proto.StateRequest{Session: release.Session}) // the caller tries again
	if !slices.ContainsFunc(own, func(c proto.Claim) bool { return c.State == proto.Waiting && c.RequestID == release.RequestID }) {
		return false
	}
	release.IfWaiting = false
	_, err := c.Release(ctx, release)
	return err == nil
}
