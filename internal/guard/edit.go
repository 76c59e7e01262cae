package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	editNote = "being edited by a coding agent"
	// editTimeout is longer than a round. It is shorter than the time that a claim
	// may wait for a catch-up, after which the agent would have given up on the hook.
	editTimeout = proto.RoundTimeout + 2*time.Second
)

// Edit returns the claims that forbid editing file, which is relative to the
// worktree at root. If there are none, it renews the session's claim that
// covers the file, or else claims it. An error means that the file is not known
// to be free.
func (g *Guard) Edit(ctx context.Context, root, file string, ttl *proto.Duration) ([]Block, error) {
	if blocks, _, err := g.Blocks(ctx, []string{file}); len(blocks) > 0 || err != nil {
		return blocks, err
	}
	err := g.hold(ctx, root, file, ttl)
	if err == nil {
		return nil, nil
	}
	// Another session may have been quicker, or its claim may have just arrived.
	blocks, _, checkErr := g.Blocks(ctx, []string{file})
	switch {
	case len(blocks) > 0:
		return blocks, nil
	case errors.Is(err, proto.ClaimConflict):
		// What refused the claim is no reason to deny the edit: a waiter, an outer
		// session, or a wildcard for other files.
		return nil, checkErr
	case errors.Is(err, context.DeadlineExceeded):
		return nil, g.whyNoAnswer(ctx, err)
	}
	return nil, err
}

// whyNoAnswer returns the link or the catch-up that a claim waits for, or else timeout.
func (g *Guard) whyNoAnswer(ctx context.Context, timeout error) error {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	state, err := g.Mesh.State(ctx, proto.StateRequest{Session: g.Session, Limit: 1})
	if err != nil {
		return timeout
	}
	if state.Reason == proto.NoLink {
		return errors.New("the sidecar waits for a link with its mesh; `meshd link ls` shows why there is none")
	}
	for _, r := range state.Runtimes {
		if r.Missing > 0 && r.State != proto.StateLeft {
			return fmt.Errorf("the sidecar is catching up on %s, which may hold the file; `meshd status --all` shows how far it is", r.Name)
		}
	}
	return timeout
}

// hold renews or takes the session's claim on file.
func (g *Guard) hold(ctx context.Context, root, file string, ttl *proto.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, editTimeout)
	defer cancel()
	own, err := client.OwnClaims(ctx, g.Mesh.State, proto.StateRequest{Session: g.Session, Path: probe(file)})
	if err != nil {
		return err
	}
	for _, c := range own {
		if c.State == proto.Held && c.Mode == proto.Exclusive {
			if _, err := g.Mesh.Renew(ctx, proto.RenewRequest{Claim: c.ID, Session: g.Session}); !errors.Is(err, proto.NotHeld) {
				return err
			}
		}
	}
	if Ignored(ctx, root, file) {
		return nil // each worktree has its own copy of such a file, which is never merged
	}
	_, err = g.Mesh.Claim(ctx, proto.ClaimRequest{Session: g.Session, Paths: []string{scope(file)}, TTL: ttl, Note: editNote})
	return err
}
