package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

// repo is a worktree or a submodule.
type repo struct {
	Root      string `json:"root"`
	GitDir    string `json:"git_dir"`
	CommonDir string `json:"common_dir"`
}

func repoOf(ctx context.Context, c *checkout.Checkout) repo {
	if c.Repo == c.Root {
		return repo{c.Root, c.GitDir, c.CommonDir}
	}
	out, _ := git(ctx, c.Repo, "rev-parse", "--absolute-git-dir") // without it no commit is noticed
	gitDir := filepath.FromSlash(strings.TrimSuffix(out, "\n"))
	return repo{c.Repo, gitDir, gitDir}
}

// head returns a text that changes whenever HEAD moves, without running git. It is empty
// while the files say nothing of what is committed: git is at work, or they are elsewhere.
func (r repo) head() string {
	var text strings.Builder
	ref, _ := os.ReadFile(filepath.Join(r.GitDir, "HEAD"))
	branch := strings.TrimSpace(strings.TrimPrefix(string(ref), "ref:"))
	for _, path := range []string{
		filepath.Join(r.GitDir, "HEAD"), filepath.Join(r.GitDir, "logs", "HEAD"),
		filepath.Join(r.GitDir, "reftable", "tables.list"), filepath.Join(r.CommonDir, branch),
	} {
		fmt.Fprintf(&text, "%x.", changedAt(path).UnixMicro())
	}
	// Git moves HEAD before it writes the index, and keeps an autostash off the list of stashes.
	busy := slices.ContainsFunc([]string{"index.lock", "rebase-merge", "rebase-apply", "MERGE_AUTOSTASH"},
		func(name string) bool { return !changedAt(filepath.Join(r.GitDir, name)).IsZero() })
	if busy || changedAt(r.Root).IsZero() {
		return ""
	}
	return text.String()
}

// editedFile is the file of a claim that the edit hook made.
type editedFile struct {
	Repo repo `json:"repo"`
	// Name is the file's name in Repo.
	Name string `json:"name"`
	// Head is Repo's when the file was last known to need its claim.
	Head string `json:"head"`
	// Allowed says that an edit has been let through and has not been heard of since.
	// Before is when the file had last changed at that time.
	Allowed bool      `json:"allowed,omitempty"`
	Before  time.Time `json:"before,omitzero"`
}

func (f *editedFile) path() string { return filepath.Join(f.Repo.Root, f.Name) }

func (f *editedFile) allow() { f.Allowed, f.Before = true, changedAt(f.path()) }

// awaitsEdit reports whether the file is about to be written, perhaps once the user agrees.
func (f *editedFile) awaitsEdit() bool { return f.Allowed && changedAt(f.path()).Equal(f.Before) }

// followMoves finds the files of worktrees that git has moved.
func (p *pages) followMoves() {
	roots := map[repo]string{}
	for _, c := range p.Claims {
		if c.File == nil {
			continue
		}
		r := c.File.Repo
		if roots[r] == "" {
			roots[r] = checkout.RootNow(r.GitDir, r.Root)
		}
		c.File.Repo.Root = roots[r]
	}
}

// moved returns the edit hook's claims whose files may have been committed, by repository.
func (p *pages) moved() map[repo][]string {
	heads, ids := map[repo]string{}, map[repo][]string{}
	for id, c := range p.Claims {
		if c.File == nil {
			continue
		}
		r := c.File.Repo
		if _, known := heads[r]; !known {
			heads[r] = r.head()
		}
		if heads[r] != "" && heads[r] != c.File.Head && !c.File.awaitsEdit() {
			ids[r] = append(ids[r], id)
		}
	}
	return ids
}

// Committed reports whether [Guard.Tidy] may find a claim whose file has been committed.
func (b Book) Committed() bool {
	p, _, err := b.read()
	return err == nil && len(p.moved()) > 0
}

// Tidy ends, for any session, the edit hook's claims on files that have been committed,
// and all claims of the clone's worktrees that are gone, which [checkout.Checkout.Gone] names.
func (g *Guard) Tidy(ctx context.Context, clone *checkout.Checkout, gone []string) error {
	p, _, err := g.Book.read()
	for r, ids := range p.moved() {
		err = errors.Join(err, g.endCommitted(ctx, r, ids, p))
	}
	for _, session := range gone {
		closeErr := g.closeSession(ctx, session)
		if err = errors.Join(err, closeErr); closeErr == nil {
			clone.Forget(session)
		}
	}
	return err
}

func (g *Guard) closeSession(ctx context.Context, session string) error {
	ctx, cancel := context.WithTimeout(ctx, editTimeout)
	defer cancel()
	_, err := g.Mesh.SessionClose(ctx, proto.SessionCloseRequest{Session: session})
	return err
}

// endCommitted ends those of some claims in r whose files have no uncommitted change.
func (g *Guard) endCommitted(ctx context.Context, r repo, ids []string, seen pages) error {
	head, since := r.head(), time.Now()
	for _, id := range ids {
		if used := seen.Claims[id].Used; used.Before(since) {
			since = used
		}
	}
	// Stashes are read first, so that one which is popped meanwhile is seen in either place.
	stashed, err := stashedSince(ctx, r.Root, since)
	if err != nil {
		return err
	}
	delete(g.statuses, r.Root) // it may be from before the commit
	changed, err := g.uncommitted(ctx, r.Root)
	if err != nil || head == "" || r.head() != head {
		return err
	}
	open := map[string]bool{}
	for _, name := range slices.Concat(stashed, changed) {
		open[strings.ToLower(name)] = true // on some disks an agent may spell it otherwise
	}
	// The lock is held through the releases, so that no edit is let through under such a claim.
	updateErr := g.Book.update(ctx, func(p *pages, _ time.Time) {
		var done []string
		for _, id := range ids {
			switch c := p.Claims[id]; {
			case c == nil || c.File == nil || *c.File != *seen.Claims[id].File:
			case open[strings.ToLower(c.File.Name)]:
				c.File.Head = head
			case g.askedFor(ctx, id):
				c.File = nil
			default:
				done = append(done, id)
			}
		}
		err = g.release(ctx, p, done)
	})
	return errors.Join(err, updateErr)
}

// askedFor reports whether the session has since made a hook's claim its own, by
// claiming the same file with a note.
func (g *Guard) askedFor(ctx context.Context, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	reply, err := g.Mesh.Get(ctx, proto.GetRequest{Claim: id})
	return err == nil && reply.Claim.State != proto.Released && !madeByHook(&reply.Claim)
}

// release ends claims and takes them out of the book. It waits for no other member:
// a release that arrives late does no harm.
func (g *Guard) release(ctx context.Context, p *pages, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*AnswerTimeout)
	defer cancel()
	errs := inParallel(ids, func(id string) error {
		_, err := g.Mesh.Release(ctx, proto.ReleaseRequest{Claim: id, Require: proto.RequireLocal})
		if errors.Is(err, proto.NotFound) || errors.Is(err, proto.NotOwn) {
			return nil // it ended long ago
		}
		return err
	})
	for i, id := range ids {
		if errs[i] == nil {
			delete(p.Claims, id)
		}
	}
	return firstOf(errs)
}

// inParallel returns what do returns for each item. Writes that are made together share a sync.
func inParallel[Item, Result any](items []Item, do func(Item) Result) []Result {
	results := make([]Result, len(items))
	var group errgroup.Group
	group.SetLimit(32)
	for i, item := range items {
		group.Go(func() error { results[i] = do(item); return nil })
	}
	_ = group.Wait() // nothing returns an error
	return results
}

func firstOf(errs []error) error {
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}
