package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/internal/setup"
)

// agent is a coding agent that has a hook before edits.
type agent string

const agentClaude agent = "claude"

func guardInstallCommand(a *app) *cobra.Command {
	var (
		which          agent
		strict, shared bool
	)
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install git's pre-commit hook, or a coding agent's edit hook",
		Long: `Install git's pre-commit hook, or with --agent a coding agent's edit hook.

Hooks and settings that are already there keep working. --server and --data are written into
the hook; a token is not.`,
		Example: `  meshd guard install
  meshd guard install --strict
  meshd guard install --agent claude`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case strict && which != "":
				return errors.New("--strict is for the pre-commit hook: no failure of the edit hook blocks an edit")
			case shared && which == "":
				return errors.New("--shared needs --agent")
			case a.sessionFlag != "":
				return errors.New("a hook acts as the worktree's session; for another, set MESHD_SESSION where git or the agent runs")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := checkoutRoot()
			if err != nil {
				return err
			}
			program, err := a.hookProgram()
			if err != nil {
				return err
			}
			if which == "" {
				return a.installCommitHook(cmd.Context(), root, program, strict)
			}
			return a.installEditHook(cmd.Context(), root, program, shared)
		},
	}
	addWordFlag(cmd, &which, "agent", "install the edit hook of this coding agent: claude", agentClaude)
	cmd.Flags().BoolVar(&strict, "strict", false, "refuse commits while no sidecar answers")
	cmd.Flags().BoolVar(&shared, "shared", false, "use the agent's committed settings, and find meshd on PATH")
	return cmd
}

func (a *app) hookProgram() (program hosts.Program, err error) {
	// Prefer the name that we were started by. If that is a link, it stays valid
	// when an upgrade moves its target.
	if program.Path, err = exec.LookPath(os.Args[0]); err == nil {
		program.Path, err = filepath.Abs(program.Path)
	}
	if err != nil {
		program.Path, err = os.Executable()
	}
	switch {
	case a.server != "":
		if strings.Contains(a.server, "@") {
			return program, usagef("--server has credentials, which others could read in the hook; give them in MESHD_TOKEN instead")
		}
		program.Flags = []string{"--server", a.server}
	case a.data != "":
		program.Flags = []string{"--data", checkout.RealPath(a.data)}
	}
	return program, err
}

func (a *app) installEditHook(ctx context.Context, root string, program hosts.Program, shared bool) error {
	if shared {
		program.Path = ""
	} else if at, ok := checkout.Find(root); ok {
		if clone, err := setup.Open(ctx, at); err == nil && slices.Contains(clone.Hosts(), hosts.Claude) {
			return a.print("`meshd init` has given Claude Code this hook and more. Run that again to repair them.\n")
		}
	}
	settings := setup.ClaudeSettings(root, shared)
	if err := new(setup.Editor).InstallEditHook(settings, program); err != nil {
		return err
	}
	text := fmt.Sprintf("Installed the edit hook in %s.\n", safe(settings))
	if file, _ := checkout.Below(root, settings); !shared && !guard.Ignored(ctx, root, file) {
		text += "That file is for this machine, and git does not ignore it. Add it to .gitignore.\n"
	}
	return a.print(text + "`meshd guard install` guards commits too.\n")
}

func (a *app) installCommitHook(ctx context.Context, root string, program hosts.Program, strict bool) error {
	// By this directory the guard knows that the repository has asked for it.
	dir, err := checkout.DataDir(root)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return err
	}
	where, err := new(setup.Editor).InstallCommitGuard(ctx, root, setup.CommitGuard{Program: program, Strict: strict})
	if err != nil {
		return fmt.Errorf("installing the pre-commit hook: %w", err)
	}
	return a.print(fmt.Sprintf("Installed the guard in %s.\n", safe(where)))
}

func guardUninstallCommand(a *app) *cobra.Command {
	var which agent
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove git's pre-commit hook, or a coding agent's edit hook",
		Example: `  meshd guard uninstall
  meshd guard uninstall --agent claude`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := checkoutRoot()
			if err != nil {
				return err
			}
			var ed setup.Editor
			places := "this repository's hooks"
			if which == "" {
				err = ed.UninstallCommitGuard(cmd.Context(), root)
			} else {
				local, shared := setup.ClaudeSettings(root, false), setup.ClaudeSettings(root, true)
				places, err = local+" or "+shared, errors.Join(ed.UninstallEditHook(local), ed.UninstallEditHook(shared))
			}
			var lines []string
			for _, change := range ed.Changes {
				lines = append(lines, fmt.Sprintf("Removed the guard from %s.\n", safe(change.Shown())))
			}
			if len(lines) == 0 && err == nil {
				lines = append(lines, fmt.Sprintf("The guard is not in %s.\n", safe(places)))
			}
			return errors.Join(err, a.print(strings.Join(slices.Compact(lines), "")))
		},
	}
	addWordFlag(cmd, &which, "agent", "remove the edit hook of this coding agent: claude", agentClaude)
	return cmd
}
