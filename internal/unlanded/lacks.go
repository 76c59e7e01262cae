package unlanded

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshd/meshd/proto"
)

// mostUnlanded bounds the changes in one answer.
const mostUnlanded = 200

// Lacks returns the changes to some paths that the worktree of a session lacks, and notes on
// why there may be more. Where git cannot tell, it lists what is reported as unverified.
func (c *Clone) Lacks(ctx context.Context, session string, paths []string) (lacking []proto.Unlanded, notes []string) {
	in, _ := parseScopes("paths", paths) // the core has accepted them
	stored := c.journal.Read()
	lacking, notes, err := c.lacks(ctx, session, stored, in)
	if err != nil {
		lacking, notes = nil, []string{fmt.Sprintf("unlanded work was not compared with this checkout: %v", err)}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tick)
		defer cancel()
		for _, r := range stored.All {
			if r.ID == trunkID || r.idle() || r.Runtime == c.runtime && r.Session == session {
				continue
			}
			for _, change := range in.pick(ctx, r.Changes) {
				lacking = append(lacking, r.show(change))
				lacking[len(lacking)-1].Unverified = true
			}
		}
	}
	slices.SortStableFunc(lacking, func(a, b proto.Unlanded) int { return strings.Compare(a.Path, b.Path) })
	if len(lacking) > mostUnlanded {
		notes = append(notes, fmt.Sprintf("only %d of %d changes are listed; ask about fewer paths", mostUnlanded, len(lacking)))
		// Those who wait for work to land must see it, however much the trunk has.
		slices.SortStableFunc(lacking, func(a, b proto.Unlanded) int { return cmp.Compare(ranks[a.State], ranks[b.State]) })
	}
	return append([]proto.Unlanded{}, lacking[:min(len(lacking), mostUnlanded)]...), notes
}

var ranks = map[proto.WorkState]int{proto.OnTrunk: 1}

// lack is a change that a worktree's commits lack.
type lack struct {
	*proto.Change
	shown proto.Unlanded
}

func (c *Clone) lacks(ctx context.Context, session string, stored Reports, in scopes) ([]proto.Unlanded, []string, error) {
	s, err := c.snapshot(ctx, time.Now())
	if err != nil {
		return nil, nil, err
	}
	me := s.worktreeOf(session)
	if me == nil {
		return nil, nil, fmt.Errorf("%s is no worktree of the sidecar's clone, %s", session, c.commonDir)
	}
	lacks, notes, err := c.behindTrunk(ctx, s, me, in)
	if err != nil {
		return nil, nil, err
	}
	reports, err := c.current(ctx, s, stored, in, me)
	if err != nil {
		return nil, nil, err
	}
	// Of the branches that share a commit, the shortest is named: the others have built on it.
	slices.SortStableFunc(reports, func(a, b Report) int { return cmp.Compare(len(a.Commits), len(b.Commits)) })
	for _, r := range reports {
		changes, err := c.missing(ctx, &s.trunk, me.has, r.Work, r.Changes)
		if err != nil {
			return nil, nil, err
		}
		if len(changes) == 0 {
			continue
		}
		command := c.commandFor(ctx, s, r)
		for _, change := range changes {
			lacks = append(lacks, lack{change, r.show(change)})
			lacks[len(lacks)-1].shown.Command = command(change)
		}
	}
	lacking, err := c.sift(ctx, me, lacks)
	return lacking, slices.Concat(s.notes, me.notes, notes, c.notesOnOthers(s, me)), err
}

// notesOnOthers names the other worktrees whose edits are not known in time.
func (c *Clone) notesOnOthers(s *snapshot, me *worktree) (notes []string) {
	for _, w := range s.worktrees {
		e := c.editsOf(w)
		if w == me || e == nil {
			continue
		}
		if trouble := e.trouble(); trouble != "" {
			notes = append(notes, w.session+": "+trouble)
		} else if w.rebasing {
			notes = append(notes, w.session+": "+w.notes[0])
		}
	}
	const mostNotes = 3
	return notes[:min(len(notes), mostNotes)]
}

// behindTrunk returns what this clone's trunk has gained since the worktree branched from it.
func (c *Clone) behindTrunk(ctx context.Context, s *snapshot, me *worktree, in scopes) (lacks []lack, notes []string, _ error) {
	for _, tip := range s.trunk.tips {
		base, err := c.forkPoint(ctx, me.head, []string{tip.head})
		if err != nil {
			return nil, nil, err
		}
		if base == "" && me.head != "" {
			notes = append(notes, fmt.Sprintf("this checkout shares no history with %s here, so the two are not compared", tip.ref))
		}
		changes, err := c.changes(ctx, base, tip.head)
		if err != nil {
			return nil, nil, err
		}
		h, err := c.history(ctx, base, tip.head)
		if err != nil {
			return nil, nil, err
		}
		r := Report{Work: &proto.Work{Branch: tip.ref, Base: base, Head: tip.head}}
		if changes, err = c.missing(ctx, &s.trunk, me.has, r.Work, in.pick(ctx, changes)); err != nil {
			return nil, nil, err
		}
		if len(changes) == 0 {
			continue
		}
		name := tip.ref
		if name == s.trunk.name {
			name = c.unambiguous(ctx, name)
		}
		for _, change := range changes {
			last, _ := h.made(change.Path, change.To)
			shown := r.show(change)
			shown.State, shown.Author, shown.Command = proto.OnTrunk, last.author, []string{"git", "merge", name}
			shown.Session, _ = c.owners.get(ownedChange{change.Path, change.To})
			lacks = append(lacks, lack{change, shown})
		}
	}
	return lacks, notes, nil
}

type ownedChange struct {
	path string
	to   proto.Version
}

// noteOwner remembers whose a report's changes are, unless another had them first.
func (c *Clone) noteOwner(r Report) {
	for _, change := range r.Changes {
		key := ownedChange{change.Path, change.To}
		if _, known := c.owners.get(key); !known && r.ID != trunkID {
			c.owners.put(key, r.address(), 4)
		}
	}
}

func (r Report) show(c *proto.Change) proto.Unlanded {
	shown := proto.Unlanded{Path: c.Path, Session: r.address(), Branch: r.Branch, State: c.State, Deleted: c.To.Mode == "" && !isDirectory(c)}
	if isID(c.Commit) {
		shown.Commit = c.Commit
	}
	shown.At = timeOf(cmp.Or(c.At, r.At))
	return shown
}

// timeOf returns the zero time for one that is not known, or that JSON could not carry.
func timeOf(at proto.Micros) time.Time {
	if at <= 0 || at.Time().Year() > 9999 {
		return time.Time{}
	}
	return at.Time()
}

// commandFor returns a function that says how to get one of a report's changes, or nil if its session must be asked.
func (c *Clone) commandFor(ctx context.Context, s *snapshot, r Report) func(*proto.Change) []string {
	// Git would take such a name for an option, or for more than a branch.
	plain := r.Branch != "" && !strings.ContainsAny(r.Branch[:1], "-+") && !strings.ContainsAny(r.Branch, ":*^~")
	fetched := r.Runtime == c.runtime || c.hasCommit(ctx, r.Head)
	name := sync.OnceValue(func() string { return c.unambiguous(ctx, r.Branch) })
	return func(change *proto.Change) []string {
		switch {
		case isEdit(change):
		case r.Runtime == c.runtime && plain:
			return []string{"git", "merge", name()}
		case fetched:
			return []string{"git", "merge", r.Head}
		case plain && (r.Pushed || change.State == proto.OnTrunk && !change.Unpushed && s.trunk.pushed != ""):
			return []string{"git", "pull", "--no-rebase", s.trunk.remote, name()}
		}
		return nil
	}
}

// unambiguous returns a branch's full name if a tag has its short one, since git would take the tag.
func (o *objects) unambiguous(ctx context.Context, branch string) string {
	if _, err := o.output(ctx, "show-ref", "--verify", "--quiet", "refs/tags/"+branch); err == nil {
		return localRefs + branch
	}
	return branch
}

// sift leaves out the changes that are listed twice, those that the worktree has in its
// uncommitted files, and those of files that are exempt.
func (c *Clone) sift(ctx context.Context, me *worktree, lacks []lack) (lacking []proto.Unlanded, _ error) {
	if len(lacks) == 0 {
		return nil, nil
	}
	var paths []string
	listed := map[[2]string]bool{}
	lacks = without(lacks, func(l lack) bool {
		key := [2]string{l.Path, l.Commit}
		twice := l.Commit != "" && listed[key]
		listed[key], paths = true, append(paths, l.Path)
		return twice
	})
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	exempt, err := c.exempt(ctx, me, paths)
	if err != nil {
		return nil, err
	}
	if len(paths) > mostPathspecs {
		paths = nil
	}
	mine, err := c.status(ctx, me, paths)
	if err != nil {
		return nil, err
	}
	var versions []proto.Version
	for _, l := range lacks {
		if mine.edits[l.Path] != nil {
			versions = append(versions, l.From, l.To)
		}
	}
	contents, err := c.read(ctx, versions)
	for _, l := range lacks {
		edit := mine.edits[l.Path]
		has := edit != nil && (same(edit, l.Change) || me.content(edit).includes(contents[l.From], contents[l.To]))
		if !has && !exempt[l.Path] {
			lacking = append(lacking, l.shown)
		}
	}
	return lacking, err
}
