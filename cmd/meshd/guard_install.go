package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/guard"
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

func (a *app) hookProgram() (program guard.Program, err error) {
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
		program.Flags = []string{"--data", realPath(a.data)}
	}
	return program, err
}

func (a *app) installEditHook(ctx context.Context, root string, program guard.Program, shared bool) error {
	if shared {
		program.Path = ""
	}
	settings := guard.ClaudeSettings(root, shared)
	if err := guard.InstallEditHook(settings, program); err != nil {
		return err
	}
	text := fmt.Sprintf("Installed the edit hook in %s.\n", safe(settings))
	if file, _ := below(root, settings); !shared && !guard.Ignored(ctx, root, file) {
		text += "That file is for this machine, and git does not ignore it. Add it to .gitignore.\n"
	}
	return a.print(text + "`meshd guard install` guards commits too.\n")
}

func (a *app) installCommitHook(ctx context.Context, root string, program guard.Program, strict bool) error {
	hook, err := guard.CommitHook(ctx, root)
	if err != nil {
		return err
	}
	kept, err := guard.InstallCommitHook(hook, program, strict)
	if err != nil {
		return fmt.Errorf("installing the pre-commit hook: %w", err)
	}
	text := fmt.Sprintf("Installed the guard in %s.\n", safe(hook))
	if kept != "" {
		text += fmt.Sprintf("The hook that was there is now %s, and runs after it.\n", safe(filepath.Base(kept)))
	}
	data, _ := datadir.Default(root) // in a checkout it is in git's own directory
	_, inGitDir := below(realPath(filepath.Dir(data)), realPath(hook))
	switch _, inWorktree := below(root, realPath(hook)); {
	case inGitDir:
	case inWorktree:
		text += "That file is part of this worktree. Commit it, or install in each of the others.\n"
	default:
		text += "That file is outside this worktree, and guards every repository whose core.hooksPath leads to it.\n"
	}
	return a.print(text)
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
			files, uninstall := []string{guard.ClaudeSettings(root, false), guard.ClaudeSettings(root, true)}, guard.UninstallEditHook
			if which == "" {
				hook, err := guard.CommitHook(cmd.Context(), root)
				if err != nil {
					return err
				}
				files, uninstall = []string{hook}, guard.UninstallCommitHook
			}
			text := ""
			for _, file := range files {
				removed, err := uninstall(file)
				if err != nil {
					return err
				}
				if removed {
					text += fmt.Sprintf("Removed the guard from %s.\n", safe(file))
				}
			}
			if text == "" {
				text = fmt.Sprintf("The guard is not in %s.\n", safe(strings.Join(files, " or ")))
			}
			return a.print(text)
		},
	}
	addWordFlag(cmd, &which, "agent", "remove the edit hook of this coding agent: claude", agentClaude)
	return cmd
}
