package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

// compareTimeout is longer than a sidecar lets git take over one check.
const compareTimeout = 5 * time.Second

// Policy says what a hook does about a file whose copy is stale. `git config meshd.stale` sets it.
type Policy string

// The policies.
const (
	StopOnce Policy = "once"
	Warn     Policy = "warn"
	Refuse   Policy = "refuse"
	Off      Policy = "off"
)

// Stale is what a checkout lacks of some files, and what to do about it.
type Stale struct {
	Lacks  []proto.Unlanded
	Policy Policy
	// Notes say why there may be more than Lacks.
	Notes []string
	// Mistake is set if meshd.stale has a value that means nothing. The policy is then the default.
	Mistake error
}

// Stale returns the changes to files that a checkout lacks. There are none while a merge or a
// rebase is being resolved, since that is how a checkout gets them.
func (g *Guard) Stale(ctx context.Context, c *checkout.Checkout, files []string) (stale Stale, err error) {
	if c.Resolving() {
		return stale, nil
	}
	ctx, cancel := context.WithTimeout(ctx, compareTimeout)
	defer cancel()
	for batch := range slices.Chunk(files, proto.MaxPaths) {
		req := proto.CheckRequest{Session: g.Session, Worktree: c.Session()}
		for _, file := range batch {
			req.Paths = append(req.Paths, scope(file))
		}
		check, err := g.Mesh.Check(ctx, req)
		if err != nil {
			return Stale{}, err
		}
		stale.Notes = check.UnlandedNotes
		if stale.Lacks = append(stale.Lacks, check.Unlanded...); len(stale.Lacks) > maxBlocked {
			break
		}
	}
	if len(stale.Lacks) == 0 {
		return stale, nil
	}
	if stale.Policy, stale.Mistake = policyOf(ctx, c.Root); stale.Policy == Off {
		return Stale{}, nil
	}
	// A conflict of `git stash pop` shows only in the index.
	if unmerged, _ := git(ctx, c.Root, "ls-files", "--unmerged"); unmerged != "" {
		return Stale{}, nil
	}
	// Git keeps the message of a squash that was stashed or restored away, so the index decides.
	if c.Squashed() {
		if staged, _ := git(ctx, c.Root, "diff-index", "--cached", "--name-only", "HEAD", "--"); staged != "" {
			return Stale{}, nil
		}
	}
	// Nobody is stopped on a guess.
	if !slices.ContainsFunc(stale.Lacks, func(u proto.Unlanded) bool { return !u.Unverified }) {
		stale.Policy = Warn
	}
	return stale, nil
}

// Compares reports whether the user of a checkout relies on being told of stale copies.
func Compares(ctx context.Context, c *checkout.Checkout) bool {
	policy, _ := policyOf(ctx, c.Root)
	reports, _ := git(ctx, c.Root, "config", "--type=bool", "--get", "meshd.report") // it fails if there is none
	return policy != Off && strings.TrimSpace(reports) != "false"
}

func policyOf(ctx context.Context, root string) (Policy, error) {
	out, _ := git(ctx, root, "config", "--get", "meshd.stale") // it fails if there is none
	switch value := Policy(strings.ToLower(strings.TrimSpace(out))); value {
	case StopOnce, Warn, Refuse, Off:
		return value, nil
	case "false", "no":
		return Off, nil
	case "":
		return StopOnce, nil
	default:
		return StopOnce, fmt.Errorf("meshd.stale is %.40q, and is taken for once; set it to once, warn, refuse or off", value)
	}
}

// Stops reports whether the edit must not be made.
func (s Stale) Stops() bool { return len(s.Lacks) > 0 && s.Policy != Warn }

// staleToAgent returns what an agent is to hear of before an edit. Unless edits are refused,
// it hears once of each worker's changes to a file.
func (a *Agent) staleToAgent(ctx context.Context, call string, files []string) (Stale, error) {
	stale, err := a.Stale(ctx, a.Checkout, files)
	if a.ID == "" { // nothing tells this agent from the next, so each edit is warned and none is stopped
		stale.Policy = Warn
		return stale, err
	}
	if len(stale.Lacks) == 0 || stale.Policy == Refuse {
		return stale, err
	}
	news := false
	err = a.Book.update(ctx, func(p *pages, now time.Time) {
		me := p.Agents[a.ID]
		if me == nil {
			me = a.enter(p, now)
		}
		if len(me.Stale) >= mostRemembered {
			clear(me.Stale)
		}
		for _, u := range stale.Lacks {
			key := strings.Join([]string{string(stale.Policy), a.Session, u.Session, u.Path}, " ")
			first, told := me.Stale[key]
			if !told {
				put(&me.Stale, key, call)
			}
			news = news || !told || call != "" && call == first // a host may run two hooks for one call
		}
	})
	switch {
	case err != nil: // without a record the edit would be stopped every time
		stale.Policy = Warn
	case !news:
		stale.Lacks = nil
	}
	return stale, err
}

// TellLater keeps a warning until the agent's tool call has ended. Before a call, a host
// shows the model only why the call is denied.
func (a *Agent) TellLater(ctx context.Context, warning string) error {
	return a.Book.update(ctx, func(p *pages, now time.Time) { a.enter(p, now).Unheard = warning })
}

// Unheard returns what [Agent.TellLater] has kept, once.
func (a *Agent) Unheard(ctx context.Context) (warning string, err error) {
	if p, _, _ := a.Book.read(); p.Agents[a.ID] == nil || p.Agents[a.ID].Unheard == "" {
		return "", nil // whoever writes to the book reports that it cannot be read
	}
	err = a.Book.update(ctx, func(p *pages, now time.Time) {
		me := a.enter(p, now)
		warning, me.Unheard = me.Unheard, ""
	})
	return warning, err
}
