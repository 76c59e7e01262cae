package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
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

func checkoutRoot() (string, error) {
	root, ok := datadir.Worktree(".")
	if !ok {
		return "", errors.New("this is not a git checkout; run the command inside one")
	}
	return root, nil
}

// withGuard calls use with a guard for the worktree at root.
func (a *app) withGuard(root string, use func(*guard.Guard) error) error {
	at, err := a.locate(root)
	if err != nil {
		return err
	}
	mesh, err := at.connect(client.WithDialTimeout(guard.AnswerTimeout))
	if err != nil {
		return err
	}
	defer mesh.Close()
	return use(&guard.Guard{Mesh: mesh, Session: a.sessionFor(root), Outer: outerSessions()})
}

func guardCommitCommand(a *app) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "commit",
		Short: "Refuse staged changes to paths that another session holds: the pre-commit hook",
		Long: `Refuse staged changes to paths that another session holds, with exit status 10.

This is what the pre-commit hook runs. If no sidecar answers within a second, it warns and
lets the commit pass.`,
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
	root, err := checkoutRoot()
	if err != nil {
		return nil, false, err
	}
	files, err := guard.Staged(ctx, root)
	if err != nil || len(files) == 0 {
		return nil, false, err
	}
	err = a.withGuard(root, func(g *guard.Guard) (err error) {
		blocks, more, err = g.Blocks(ctx, files)
		return err
	})
	return blocks, more, err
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
	fmt.Fprintf(&text, "To wait your turn:  meshd claim%s --wait 10m %s\n", a.sameFlags(), safe(guard.Quote(fromRoot+scope)))
	return text.String()
}

func guardEditCommand(a *app) *cobra.Command {
	var ttl durationFlag
	cmd := &cobra.Command{
		Use:   "edit",
		Short: "Claim the file that an agent is about to edit, or deny the edit: Claude Code's PreToolUse hook",
		Long: `Read a tool call from standard input, in the format of Claude Code's PreToolUse hook.

A free file is claimed for the session, and later edits renew the claim. An edit of a file
that another session holds is denied, with the reason. The answer is never "allow", and no
failure of this command blocks an edit.`,
		Example: `  echo '{"tool_name":"Edit","tool_input":{"file_path":"src/main.go"}}' | meshd guard edit`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.passEdit(a.guardEdit(cmd.Context(), ttl.value))
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return a.passEdit(err) })
	cmd.Flags().Var(&ttl, "ttl", "how long after its last edit a file stays claimed (default 15m)")
	return cmd
}

// passEdit turns a failure into a warning, since status 2 would block the edit.
func (a *app) passEdit(err error) error {
	if err != nil {
		warning := "warning: this edit is not checked against claims: " + safe(a.explain(err))
		a.warnf("%s", warning)
		_ = guard.Warn(a.stdout, "meshd: "+warning) // not even this failure may block it
	}
	return nil
}

func (a *app) guardEdit(ctx context.Context, ttl *proto.Duration) error {
	call, err := guard.ReadToolCall(asUTF8(a.stdin))
	if err != nil || call.Path == "" {
		return err
	}
	root, ok := datadir.Worktree(call.Path)
	if !ok {
		return nil
	}
	file, _ := below(root, realPath(call.Path))
	if file == "." || slices.Contains(strings.Split(file, "/"), ".git") || !a.sidecarServes(root, call.Dir) {
		return nil
	}
	return a.withGuard(root, func(g *guard.Guard) error {
		blocks, err := g.Edit(ctx, root, file, ttl)
		if len(blocks) == 0 {
			return err
		}
		return guard.Deny(a.stdout, "meshd: another session holds this file, so do not change it by any other means either.\n\n"+
			a.describeBlocks(blocks, false)+"Meanwhile, work on other files or tell the user.")
	})
}

// sidecarServes reports whether an edit in the worktree at root can be checked.
// In another repository than the agent's own, that needs a sidecar of that
// repository: one named by --server or --data serves only the agent's.
func (a *app) sidecarServes(root, agentDir string) bool {
	edited, _ := datadir.Default(root)
	_, inCheckout := datadir.Worktree(agentDir)
	if home, _ := datadir.Default(agentDir); !inCheckout || realPath(home) == realPath(edited) {
		return true
	}
	return a.namedServer() == "" && a.namedDataDir() == "" && datadir.Running(edited)
}
