package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

func init() { register(workCommand) }

func workCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "work [PATH]",
		Short: "List the work that has not landed on the trunk, and where it overlaps",
		Long: `List the work of the whole mesh that has not landed on the trunk, committed or not: all of
it, or what touches PATH. Where two overlap and this clone has both commits, it says whether
they will conflict.`,
		GroupID: groupClaims,
		Example: `  meshd work
  meshd work src/api --json
  meshd work drop old-experiment`,
		Args: needs("one path", 0, 1),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			paths, err := a.scopes(args...)
			if err != nil {
				return err
			}
			var req proto.WorkRequest
			if len(paths) > 0 {
				req.Path = paths[0]
			}
			if len(paths) > 1 {
				a.warnf("this is the work on %s only", safe(req.Path))
			}
			var all proto.WorkReply
			for page, err := range client.Pages(ctx, printing[proto.WorkRequest](a, mesh, func(*proto.WorkReply) string { return "" }), req) {
				if err != nil {
					return a.explainNoWork(ctx, mesh, err)
				}
				all.Work, all.Notes = append(all.Work, page.Work...), page.Notes
			}
			if a.json {
				return nil
			}
			return a.print(describeWork(&all))
		}),
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "drop [BRANCH]",
		Short: "Stop reporting a branch of this clone, until it changes again",
		Long: `Stop reporting the work on a branch of this clone, until it changes again. The branch itself
is left as it is. A worktree's session can stand for its branch, and the default is this worktree.`,
		Example:           "  meshd work drop old-experiment",
		Args:              needs("one branch", 0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			req := &proto.WorkDropRequest{Name: worktreeHere()}
			if len(args) > 0 {
				req.Name = strings.TrimPrefix(unwrap(args[0]), "refs/heads/")
			}
			_, err := ask(ctx, a, mesh, req, func(reply *proto.WorkDropReply) string {
				return safe(fmt.Sprintf("Dropped the work of %s. It is reported again if it changes.", onBranch(reply.Session, reply.Branch))) + "\n"
			})
			return a.explainNoWork(ctx, mesh, err)
		}),
	})
	return cmd
}

// explainNoWork tells a sidecar that lacks the operation from none at all.
func (a *app) explainNoWork(ctx context.Context, mesh *client.Client, err error) error {
	if errors.Is(err, client.ErrNoSidecar) {
		if _, err := mesh.State(ctx, proto.StateRequest{Limit: 1}); err == nil {
			return a.errOlderSidecar()
		}
	}
	return err
}

func (a *app) errOlderSidecar() error {
	return proto.Errorf(proto.UpgradeNeeded, "the sidecar is of a release that knows nothing of unlanded work; run `meshd restart%s`", a.dataFlag())
}

func onBranch(session, branch string) string {
	return fmt.Sprintf("%s on %s", session, cmp.Or(branch, "a detached HEAD"))
}

func describeWork(reply *proto.WorkReply) string {
	if len(reply.Work) == 0 {
		return "No unlanded work.\n" + describeNotes(reply.Notes)
	}
	rows, notes := [][]string{{"SESSION", "BRANCH", "STATE", "CHANGED", "PATHS"}}, reply.Notes
	var overlaps strings.Builder
	shown := map[[2]string]bool{}
	for _, w := range reply.Work {
		for _, state := range []proto.WorkState{proto.Committed, proto.Uncommitted, proto.OnTrunk} {
			var paths []string
			for _, p := range w.Paths {
				if p.State == state {
					paths = append(paths, p.Path)
				}
			}
			if len(paths) > 0 {
				rows = append(rows, []string{w.Session, w.Branch, workState(&w, state), relative(w.At), few(paths)})
			}
		}
		one := onBranch(w.Session, w.Branch)
		for _, o := range w.Overlaps {
			if other := onBranch(o.Session, o.Branch); !shown[[2]string{other, one}] {
				shown[[2]string{one, other}] = true
				verdict := cmp.Or(string(o.Merge), "may conflict")
				overlaps.WriteString(safe(fmt.Sprintf("%s and %s: %s", one, other, verdict)) + "\n    " + safe(few(o.Paths)) + "\n")
			}
		}
		for _, note := range w.Notes {
			if note = w.Session + ": " + note; !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	text := table(rows)
	if overlaps.Len() > 0 {
		text += "\nOverlaps:\n" + overlaps.String()
	}
	return text + describeNotes(notes)
}

func workState(w *proto.WorkRow, state proto.WorkState) string {
	text := string(state)
	if state == proto.OnTrunk {
		text += ", not here yet"
	}
	if w.NoWorktree {
		text += ", no worktree"
	}
	if w.Away {
		text += ", away"
	}
	return text
}
