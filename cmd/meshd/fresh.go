package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
)

// freshPoll is the pause between two looks at work that is waited for.
const freshPoll = 500 * time.Millisecond

// claimFresh makes a claim only if the checkout lacks no change to its paths. With a wait it
// makes it once every such change is on a trunk that can be pulled. It holds nothing
// meanwhile, since whoever has the work may need the paths to finish it.
func (a *app) claimFresh(ctx context.Context, mesh *client.Client, req proto.ClaimRequest) answer {
	if req.Worktree == "" {
		return answer{err: usagef("--fresh compares a git checkout with the work of others; run it inside one")}
	}
	waits, deadline := req.Wait > 0, time.Now().Add(time.Duration(req.Wait))
	inTheWay := func(u proto.Unlanded) bool { return !waits || u.State != proto.OnTrunk || u.Command == nil }
	if req.RequestID == "" {
		req.RequestID = rand.Text()
	}
	lines := &waitLines{to: a.stderr}
	for {
		check, err := mesh.Check(ctx, proto.CheckRequest{Paths: req.Paths, Session: req.Session, Mode: req.Mode, Worktree: req.Worktree})
		if err != nil {
			return refused(err)
		}
		if check.Unlanded == nil {
			return refused(a.errOlderSidecar())
		}
		lacks := check.Unlanded
		if !slices.ContainsFunc(lacks, inTheWay) {
			if waits {
				req.Wait = proto.Duration(max(time.Until(deadline), time.Millisecond))
			}
			got := a.claim(ctx, mesh, req)
			granted, ok := got.reply.(*proto.ClaimReply)
			if !ok || granted.Claim.State == proto.Released || !slices.ContainsFunc(granted.Unlanded, inTheWay) {
				return got
			}
			// The last holder has left work behind. A claim that the session had before stays.
			if lacks = granted.Unlanded; granted.Claim.RequestID == req.RequestID {
				if _, err := mesh.Release(context.WithoutCancel(ctx), proto.ReleaseRequest{Claim: granted.Claim.ID}); err != nil {
					return refused(err)
				}
			}
			req.RequestID = rand.Text()
		}
		if !time.Now().Before(deadline) {
			_, _ = mesh.Refused(ctx, guard.StaleRefusal(req.Session, "flag --fresh", lacks)) // it stands, recorded or not
			return refused(staleRefusal(lacks, waits))
		}
		first := lacks[slices.IndexFunc(lacks, inTheWay)]
		lines.show(obstacle{id: first.Session + first.Branch, text: safe(whoseChange(&first) + " " + first.Path)}, time.Now())
		select {
		case <-ctx.Done():
			return answer{err: fmt.Errorf("nothing was claimed: %w", ctx.Err())}
		case <-time.After(min(freshPoll, time.Until(deadline))):
		}
	}
}

func staleRefusal(lacks []proto.Unlanded, waited bool) *proto.Error {
	next := "get them, wait for them to land with --wait, or claim without --fresh"
	if waited {
		next = "they have not landed in time; get them, wait again, or claim without --fresh"
	}
	refusal := proto.Errorf(proto.Stale, "this checkout lacks changes to the paths; %s", next)
	refusal.Unlanded = lacks
	return refusal
}

// refused returns an error as an answer, with the JSON that a sidecar would have sent.
func refused(err error) answer {
	got := answer{err: err}
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		got.raw, _ = json.Marshal(proto.ErrorReply{Error: refusal}) // it was JSON before
	}
	return got
}
