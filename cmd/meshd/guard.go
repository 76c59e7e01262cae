package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/internal/hosts"
)

func init() { register(guardCommand) }

func guardCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:     "guard",
		Short:   "Keep commits and an agent's edits off paths that another session holds",
		GroupID: groupTools,
		Example: `  meshd guard install
  meshd guard install --agent claude`,
	}, guardInstallCommand(a), guardUninstallCommand(a), guardCommitCommand(a), guardEditCommand(a))
}

var errNoCheckout = errors.New("this is not a git checkout; run the command inside one")

func checkoutRoot() (string, error) {
	c, ok := checkout.Find(".")
	if !ok {
		return "", errNoCheckout
	}
	return c.Repo, nil
}

// guardFor returns a guard for a checkout's session, which is not yet connected.
func (a *app) guardFor(c *checkout.Checkout) (*guard.Guard, error) {
	g, dir := &guard.Guard{Session: a.namedSession(), Outer: outerSessions()}, c.DataDir()
	if g.Session == "" {
		g.Session = c.Session()
	}
	var err error
	if a.data != "" || os.Getenv("MESHD_DATA") != "" {
		dir, err = a.dataDirFor(c.Root)
	}
	g.Book = guard.BookIn(dir)
	return g, err
}

// connectGuard connects a guard to the sidecar of a checkout.
func (a *app) connectGuard(g *guard.Guard, c *checkout.Checkout) (disconnect func(), err error) {
	mesh, err := a.connectFor(c.Root, client.WithDialTimeout(guard.AnswerTimeout))
	if err != nil {
		return nil, err
	}
	g.Mesh = mesh
	return mesh.Close, nil
}

// tidied ends the clone's claims that have outlived their work, so that none of them
// blocks anyone, and reports whether there may have been any.
func tidied(ctx context.Context, g *guard.Guard, clone *checkout.Checkout) bool {
	gone := clone.Gone()
	if len(gone) == 0 && !g.Book.Committed() {
		return false
	}
	_ = g.Tidy(ctx, clone, gone) // what it could not end blocks as before, and is named
	return true
}

func guardCommitCommand(a *app) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "commit",
		Short: "Refuse staged changes to paths that another session holds: the pre-commit hook",
		Long: `Refuse staged changes to paths that another session holds, with exit status 10.

This is what the pre-commit hook runs. If no sidecar answers within a second, or it may not
know of every claim yet, it warns and lets the commit pass.`,
		Example: "  meshd guard commit --strict",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			blocks, more, err := a.stagedBlocks(cmd.Context())
			switch {
			case len(blocks) > 0:
				a.warnf("commit refused: it touches paths that another session holds.\n\n%s%s", a.describeBlocks(blocks, more),
					"To commit anyway:  git commit --no-verify")
				return exitRefused
			case err != nil && strict:
				a.warnf("commit refused, because claims cannot be checked: %s\nTo commit anyway:  git commit --no-verify", safe(a.explain(err)))
				return exitFailed
			case err != nil:
				a.warnf("warning: this commit is not checked against claims: %s", safe(a.explain(err)))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "also refuse if the claims cannot be checked")
	return cmd
}

func (a *app) stagedBlocks(ctx context.Context) (blocks []guard.Block, more bool, err error) {
	c, ok := checkout.Find(".")
	if !ok {
		return nil, false, errNoCheckout
	}
	// A hook that is set for all repositories has no business in one that does not use meshd.
	if !datadir.Exists(c.DataDir()) && guard.HooksAreGlobal(ctx, c.Repo) {
		return nil, false, nil
	}
	files, err := guard.Staged(ctx, c.Repo)
	if err != nil || len(files) == 0 {
		return nil, false, err
	}
	for i, name := range files {
		files[i] = c.FromRepo(name)
	}
	g, err := a.guardFor(c)
	if err != nil {
		return nil, false, err
	}
	disconnect, err := a.connectGuard(g, c)
	if err != nil {
		return nil, false, err
	}
	defer disconnect()
	blocks, more, err = g.Blocks(ctx, files)
	if len(blocks) > 0 && tidied(ctx, g, c) {
		blocks, more, err = g.Blocks(ctx, files)
	}
	if len(blocks) > 0 {
		g.Refused(ctx, "commit hook", blocks, nil)
	}
	if err == nil && g.Unsure != "" {
		err = errors.New(g.Unsure)
	}
	if err == nil && len(blocks) == 0 {
		a.warnOfStaleCommit(ctx, g, c, files)
	}
	return blocks, more, err
}

// warnOfStaleCommit never refuses: the edits are made, and a commit is the way to merge them.
func (a *app) warnOfStaleCommit(ctx context.Context, g *guard.Guard, c *checkout.Checkout, files []string) {
	switch stale, err := g.Stale(ctx, c, files); {
	case err != nil:
		a.warnf("warning: this commit is not compared with the work of others: %s", safe(a.explain(err)))
	case len(stale.Lacks) > 0:
		a.warnf("warning: this commit changes files that others have changed too, so a merge may conflict.\n%s", strings.TrimSpace(a.describeUnlanded(stale.Lacks)))
	}
}

// describeBlocks names the holders, and the commands that can come next.
func (a *app) describeBlocks(blocks []guard.Block, more bool) string {
	var text strings.Builder
	for _, block := range blocks {
		text.WriteString(holding(&block.Claim) + ", at " + block.Claim.ExpiresAt.Local().Format(time.DateTime) + "\n")
		for _, file := range block.Files {
			text.WriteString("    " + safe(file) + "\n")
		}
	}
	if more {
		text.WriteString("    and perhaps more\n")
	}
	first := blocks[0]
	scope := first.Files[0]
	if scope != safe(scope) {
		scope = first.Claim.Paths[0] // the file's own name cannot be claimed
	}
	if i := slices.IndexFunc(blocks, func(b guard.Block) bool { return !b.Departed }); i >= 0 {
		fmt.Fprintf(&text, "\nTo ask the holder:  meshd send%s %s 'when will you be done?'\n", a.sameFlags(), safe(blocks[i].Claim.Owner().String()))
	} else {
		fmt.Fprintf(&text, "\nNobody can be asked: %s.\n", nobodyToAsk(&first.Claim))
	}
	fmt.Fprintf(&text, "To wait your turn:  meshd claim%s --wait 10m %s\n", a.sameFlags(), safe(guard.Quote(checkout.FromRoot+scope)))
	return text.String()
}

func guardEditCommand(a *app) *cobra.Command {
	var ttl durationFlag
	cmd := &cobra.Command{
		Use:   "edit",
		Short: "Claim the file that an agent is about to edit, or deny the edit: a hook for edits alone",
		Long: `Read a tool call from standard input, as Claude Code, Codex, Copilot CLI, Gemini CLI or
Cursor sends it before an edit. ` + "`meshd hook`" + ` does this and more.

A free file is claimed for the session, and later edits renew the claim. An edit of a file
that another session holds is denied, with the reason. The answer is never "allow", and no
failure of this command blocks an edit.`,
		Example: `  echo '{"tool_name":"Edit","tool_input":{"file_path":"src/main.go"}}' | meshd guard edit`,
		Run: func(cmd *cobra.Command, _ []string) {
			(&hook{app: a, ttl: ttl.value, editsOnly: true}).run(cmd.Context(), hosts.Claude)
		},
	}
	addHookFlags(a, cmd, &ttl)
	return cmd
}
