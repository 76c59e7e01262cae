package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

const (
	editNote = proto.EditNote
	// editTimeout is longer than a round. It is shorter than the time that a claim
	// may wait for a catch-up, after which the agent would have given up on the hook.
	editTimeout = proto.RoundTimeout + 2*time.Second
)

func madeByHook(c *proto.Claim) bool { return strings.HasPrefix(c.Note, editNote) }

// Verdict says whether an edit may go ahead. It may if both lists of blocks are empty, and Stale does not stop it.
type Verdict struct {
	// Blocks are the claims of other sessions that hold the files, or are next in line for them.
	Blocks []Block
	// Shared are the session's claims that another agent works under. Each file stops an agent once.
	Shared []Block
	// Offered is a claim on the files that the session, or one that it runs inside, has offered to another. It is nil if there is none.
	Offered *proto.Claim
	// Stale is what the checkout lacks of the files, if the agent is to hear of it.
	Stale Stale
	// Claimed says that a claim was made or renewed, and UnseenBy who has not confirmed that.
	Claimed  bool
	UnseenBy []string
}

// cover is what became of the attempt to hold one file.
type cover struct {
	// reply is nil if the file needs no claim, or got none.
	reply   *proto.ClaimReply
	blocks  []proto.Claim
	offered *proto.Claim
	err     error
}

// Edit decides on an edit of files, which are in one checkout. It renews the session's
// claims that cover them, and claims the others. An error means that some file is not
// known to be protected.
func (a *Agent) Edit(ctx context.Context, call string, files []checkout.File, ttl *proto.Duration) (v Verdict, err error) {
	var names, paths []string
	for _, file := range files {
		names, paths = append(append(names, file.Name), file.Links...), append(paths, pathOf(file))
	}
	if v.Blocks, _, err = a.Blocks(ctx, names); len(v.Blocks) > 0 || err != nil {
		return v, err
	}
	var staleErr error
	if v.Stale, staleErr = a.staleToAgent(ctx, call, names); v.Stale.Stops() {
		return v, nil
	}
	// This comes before the renewal, so that a commit made just now cannot end the claim after it.
	task, bookErr := a.expectEdit(ctx, paths)
	note := editNote
	if a.Branch != "" {
		note += " on " + a.Branch
	}
	if task != "" {
		note += ": " + task
	}
	holding, cancel := context.WithTimeout(ctx, editTimeout)
	defer cancel()
	covers := inParallel(files, func(file checkout.File) cover {
		return a.hold(holding, file, proto.ClaimRequest{Session: a.Session, TTL: ttl, Note: note})
	})
	for i, c := range covers {
		if c.err != nil && err == nil {
			// Another session's claim may have just arrived.
			if c.blocks, _ = a.holders(ctx, []string{files[i].Name}); len(c.blocks) == 0 {
				err = a.whyNot(ctx, c.err)
			}
		}
		for _, claim := range c.blocks {
			v.Blocks = addBlock(v.Blocks, a.block(claim), files[i].Name)
		}
		if c.offered != nil {
			v.Offered = c.offered
		}
		if c.reply != nil {
			v.Claimed, v.UnseenBy = true, append(v.UnseenBy, c.reply.Unaware()...)
		}
	}
	v.UnseenBy = slices.Compact(slices.Sorted(slices.Values(v.UnseenBy)))
	if v.Claimed && bookErr == nil {
		v.Shared, bookErr = a.recordEdit(ctx, call, files, covers)
	}
	return v, firstOf([]error{err, bookErr, staleErr})
}

// expectEdit notes that the claims on some paths are about to be used, and returns the agent's task.
func (a *Agent) expectEdit(ctx context.Context, paths []string) (task string, err error) {
	claimed := func(p *pages) (files []*editedFile) {
		for _, c := range p.Claims {
			if c.File != nil && slices.Contains(paths, c.File.path()) {
				files = append(files, c.File)
			}
		}
		return files
	}
	p, _, err := a.Book.read()
	if len(claimed(&p)) > 0 {
		err = a.Book.update(ctx, func(p *pages, _ time.Time) {
			for _, file := range claimed(p) {
				file.allow()
			}
		})
	}
	return p.taskOf(a.ID), err
}

// recordEdit makes the agent a user of the claims that cover files, but for those that it is
// first to be warned of. A claim that no agent made is left to whoever did.
func (a *Agent) recordEdit(ctx context.Context, call string, files []checkout.File, covers []cover) (shared []Block, err error) {
	err = a.Book.update(ctx, func(p *pages, now time.Time) {
		if a.ID != "" && p.Agents[a.ID] == nil {
			a.enter(p, now)
		}
		for i, c := range covers {
			if c.reply == nil {
				continue
			}
			claim, record := c.reply.Claim, p.Claims[c.reply.Claim.ID]
			if record == nil && madeByHook(&claim) {
				r := repoOf(ctx, files[i].Checkout)
				record = &claimRecord{Session: a.Session, File: &editedFile{Repo: r, Name: files[i].InRepo(), Head: r.head()}}
				p.Claims[claim.ID] = record
			}
			if record == nil {
				record = &claimRecord{} // it is not kept
			}
			if record.Used = now; record.File != nil {
				record.File.allow()
			}
			if a.stopsAt(p, record, editKey(claim.ID, files[i].Name), call) {
				shared = addBlock(shared, Block{Claim: claim}, files[i].Name)
			} else {
				record.addUser(a.ID)
			}
		}
	})
	return shared, err
}

// stopsAt records an edit under a claim, and reports whether it is to be stopped with a warning:
// once, if the claim is another agent's, or if they share it and the other has edited the file.
func (a *Agent) stopsAt(p *pages, c *claimRecord, key, call string) bool {
	if a.ID == "" {
		return false
	}
	// An agent and its subagent work together, but two subagents do not know of each other.
	stranger := func(id AgentID) bool { return id != "" && !id.within(a.ID) && !a.ID.within(id) }
	stop := !slices.Contains(c.Users, a.ID) && slices.ContainsFunc(c.Users, stranger)
	for id, other := range p.Agents {
		if edit, ok := other.Edits[key]; ok && !edit.Stopped && stranger(id) {
			stop = true
		}
	}
	me := p.Agents[a.ID]
	last, known := me.Edits[key]
	if known {
		stop = last.Stopped && call != "" && call == last.Call // a host may run two hooks for one call
	} else if len(me.Edits) >= mostRemembered {
		clear(me.Edits)
	}
	switch {
	case stop:
		put(&me.Edits, key, editRecord{Stopped: true, Call: call})
	case c.File == nil:
		put(&me.Edits, key, editRecord{})
	default:
		delete(me.Edits, key) // the claim is on this one file, so its users say who edits it
	}
	return stop
}

// whyNot replaces a timeout with the link or the catch-up that the claim waited for.
func (g *Guard) whyNot(ctx context.Context, cause error) error {
	if !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	state, err := g.Mesh.State(ctx, proto.StateRequest{Session: g.Session, Limit: 1})
	if err != nil {
		return cause
	}
	if state.Reason == proto.NoLink {
		return errors.New("the sidecar waits for a link with its mesh; `meshd link ls` shows why there is none")
	}
	for _, r := range state.Runtimes {
		if r.Missing > 0 && r.State != proto.StateLeft {
			return fmt.Errorf("the sidecar is catching up on %s, which may hold the file; `meshd status --all` shows how far it is", r.Name)
		}
	}
	return cause
}

func isOffered(c proto.Claim) bool { return holds(c) && c.OfferedTo != "" }

// hold renews the session's claim that covers file, or else makes req for it.
func (g *Guard) hold(ctx context.Context, file checkout.File, req proto.ClaimRequest) cover {
	own, err := client.OwnClaims(ctx, g.Mesh.State, proto.StateRequest{Session: g.Session, Path: probe(file.Name)})
	if err != nil {
		return cover{err: err}
	}
	if at := slices.IndexFunc(own, isOffered); at >= 0 {
		return cover{offered: &own[at]}
	}
	for _, c := range own {
		if c.State == proto.Held && c.Mode == proto.Exclusive {
			// A claim from before its paths were protected is not renewed, and a lock is taken instead.
			reply, err := g.Mesh.Renew(ctx, proto.RenewRequest{Claim: c.ID, Session: g.Session})
			if errors.Is(err, proto.Broken) {
				// It covers the file until it ends, and a message tells the agent when that is.
				return cover{reply: &proto.ClaimReply{Claim: c}}
			}
			if !errors.Is(err, proto.NotHeld) && !errors.Is(err, proto.InvalidRequest) {
				return cover{reply: reply, err: err}
			}
		}
	}
	if Ignored(ctx, file.Repo, file.InRepo()) {
		return cover{} // each worktree has its own copy of such a file, which is never merged
	}
	// If nothing that covers the file refuses the first scope, a wildcard for other files did.
	for _, name := range []string{scope(file.Name), probe(file.Name)} {
		req.Paths = []string{name}
		var reply *proto.ClaimReply
		if reply, err = g.Mesh.Claim(ctx, req); !errors.Is(err, proto.ClaimConflict) {
			return cover{reply: reply, err: err}
		}
		outer, others, _, err := g.conflicts(ctx, []string{file.Name})
		switch {
		case err != nil:
			return cover{err: err}
		case slices.ContainsFunc(outer, isOffered):
			return cover{offered: &outer[slices.IndexFunc(outer, isOffered)]}
		case slices.ContainsFunc(outer, holds):
			return cover{}
		case len(others) > 0:
			// Those who only wait count too. The file cannot be claimed past them, and
			// without a claim a second agent could edit it.
			return cover{blocks: others}
		}
	}
	return cover{err: err}
}
