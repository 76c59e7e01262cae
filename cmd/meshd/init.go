package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/internal/setup"
	"github.com/meshd/meshd/proto"
)

func init() { register(initCommand) }

// trialTimeout bounds each try of something that was installed.
const trialTimeout = 30 * time.Second

func initCommand(a *app) *cobra.Command {
	var (
		agents       []string
		dryRun, undo bool
	)
	// Its sidecar is configured as that of serve is, by the variables too.
	f, serve := newServeFlags(), new(cobra.Command)
	f.addTo(serve)
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Set this clone up: a sidecar, the commit guard, and hooks and MCP for each coding agent",
		Long: `Set this clone up, for all its worktrees: a sidecar with a token, the commit guard, and hooks
and MCP for each coding agent that is installed. Then try them, and say what works.

Without --join the clone begins a restricted mesh, and is its admin. It then opens
a TLS port on all addresses, for those whom it invites.
From then on the sidecar starts whenever it is needed. Run init again to repair what is gone.
The variables of serve apply, such as MESHD_PEER_LISTEN.`,
		GroupID: groupSidecar,
		Example: `  meshd init
  meshd init --agent claude,codex --dry-run
  meshd init --join @invite.txt      # from "meshd invite" in another clone
  meshd init --undo`,
		Args: func(cmd *cobra.Command, args []string) error {
			if undo && slices.ContainsFunc([]string{"agent", "join", "name"}, cmd.Flags().Changed) {
				return errors.New("--undo takes back all that init did, and goes only with --dry-run")
			}
			if cmd.Flags().Changed("agent") && len(agents) == 0 {
				return errors.New("--agent is empty; name agents, or none")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			clone, err := a.openClone(cmd.Context())
			if err != nil {
				return err
			}
			report := &initReport{DryRun: dryRun, Changes: []setup.Change{}, Parts: []initPart{}}
			if undo {
				return a.undoInit(cmd.Context(), clone, report)
			}
			if err := chooseAgents(clone, agents); err != nil {
				return err
			}
			if err := a.resolveInitFlags(clone, f, serve); err != nil {
				return err
			}
			return a.runInit(cmd.Context(), clone, f, report)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(listFlag{&agents}, "agent", "set up this `LIST` of claude, codex, gemini, copilot, opencode and cursor, or none (default: those installed)")
	flags.AddFlag(serve.Flags().Lookup("join"))
	flags.AddFlag(serve.Flags().Lookup("name"))
	flags.Lookup("name").Usage = "the runtime's `NAME` (default: yours, the clone's and a few digits)"
	flags.BoolVar(&dryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVar(&undo, "undo", false, "take back what init did")
	return cmd
}

func (a *app) openClone(ctx context.Context) (*setup.Clone, error) {
	at, ok := checkout.Find(".")
	if !ok {
		return nil, errors.New("this is not a git checkout; run the command inside one, or make one with `git init`")
	}
	if dir, err := a.dataDir(); err != nil || a.namedServer() != "" || checkout.RealPath(dir) != checkout.RealPath(at.DataDir()) {
		return nil, usagef("init sets up the clone's own sidecar; leave out --server and --data, and unset MESHD_SERVER and MESHD_DATA")
	}
	return setup.Open(ctx, at)
}

// chooseAgents adds the named hosts to the clone's. Until the user names some, it adds those that are installed.
func chooseAgents(clone *setup.Clone, names []string) error {
	clone.Chosen = clone.Chosen || len(names) > 0
	for _, name := range names {
		if strings.EqualFold(name, "none") {
			continue
		}
		host, err := hosts.Named(name)
		if err != nil {
			return usagef("--agent: %v", err)
		}
		clone.Agents = append(clone.Agents, host.Name)
	}
	for _, host := range hosts.All() {
		if !clone.Chosen && host.Installed() {
			clone.Agents = append(clone.Agents, host.Name)
		}
	}
	slices.Sort(clone.Agents)
	clone.Agents = slices.Compact(clone.Agents)
	return nil
}

// initReport is what init, or its undoing, has come to.
type initReport struct {
	DryRun  bool           `json:"dry_run,omitempty"`
	Changes []setup.Change `json:"changes"`
	Parts   []initPart     `json:"parts"`
}

// initPart is the sidecar, its mesh, the commit guard, MCP, or an agent.
type initPart struct {
	Name    string `json:"name"`
	Detail  string `json:"detail,omitempty"`
	Error   string `json:"error,omitempty"`
	Approve string `json:"approve,omitempty"`

	// try runs the part.
	try func(setup.Trial, context.Context) error
}

func (r *initReport) add(part initPart, err error) {
	if err != nil {
		part.Error = err.Error()
	}
	r.Parts = append(r.Parts, part)
}

func (r *initReport) failed() bool {
	return slices.ContainsFunc(r.Parts, func(p initPart) bool { return p.Error != "" })
}

func (a *app) runInit(ctx context.Context, clone *setup.Clone, f *serveFlags, report *initReport) error {
	program, err := a.hookProgram()
	if err != nil {
		return err
	}
	clone.Program = program.Path
	sidecar, err := a.initSidecar(ctx, clone, f, report.DryRun)
	if err != nil {
		return err
	}
	report.add(initPart{Name: "sidecar", Detail: sidecar}, nil)
	if f.cfg.Join != nil && !report.DryRun {
		linked, err := a.awaitLink(ctx)
		report.add(initPart{Name: "mesh", Detail: linked}, err)
	}
	changes, err := clone.Edit(ctx, report.DryRun, func(ed *setup.Editor) error {
		where, err := clone.InstallCommitGuard(ctx, ed)
		report.add(initPart{Name: "commit guard", Detail: "in " + where, try: setup.Trial.Commit}, err)
		for _, host := range clone.Hosts() {
			report.add(initPart{
				Name: host.Title, Detail: "hooks and MCP", Approve: host.Approve,
				try: func(t setup.Trial, ctx context.Context) error { return t.Edit(ctx, host) },
			}, clone.InstallAgent(ed, host))
		}
		return nil
	})
	if report.Changes = append(report.Changes, changes...); err != nil {
		return err
	}
	if !report.DryRun {
		if len(clone.Agents) > 0 {
			report.add(initPart{Name: "MCP server", Detail: "`meshd mcp`", try: setup.Trial.MCP}, nil)
		}
		if err := a.tryParts(ctx, clone, report.Parts); err != nil {
			return fmt.Errorf("all is installed, but it could not be tried: %w", err)
		}
	}
	closing := ""
	if len(clone.Agents) == 0 && !clone.Chosen {
		closing = "No coding agent was found. Run `meshd init` again once one is installed, or name it with --agent.\n"
	}
	return a.printInit(report, "works", closing)
}

// tryParts holds a file that does not exist, and has each part run into that claim.
func (a *app) tryParts(ctx context.Context, clone *setup.Clone, parts []initPart) error {
	mesh, err := a.connect()
	if err != nil {
		return err
	}
	defer mesh.Close()
	id := strings.ToLower(rand.Text()[:8])
	trial := setup.Trial{Clone: clone, File: "meshd-init-" + id + ".txt", Holder: "init-holder-" + id, Session: "init-" + id}
	held, err := mesh.Claim(ctx, proto.ClaimRequest{
		Session: trial.Holder, Paths: []string{trial.File}, Require: proto.RequireLocal, Note: "meshd init tries what it has installed",
	})
	if err != nil {
		return err
	}
	for i := range parts {
		if part := &parts[i]; part.try != nil && part.Error == "" {
			ctx, cancel := context.WithTimeout(ctx, trialTimeout)
			if err := part.try(trial, ctx); err != nil {
				part.Error = err.Error()
			}
			cancel()
		}
	}
	_, _ = mesh.SessionClose(ctx, proto.SessionCloseRequest{Session: trial.Session}) // A hook may have opened it.
	_, err = mesh.Release(ctx, proto.ReleaseRequest{Claim: held.Claim.ID, Session: trial.Holder, Require: proto.RequireLocal})
	return err
}

// printInit prints the report, in which done is the word for a part without an error.
func (a *app) printInit(r *initReport, done, closing string) (err error) {
	if a.json {
		err = printValue(a, r)
	} else {
		err = a.print(r.describe(done) + closing)
	}
	if err == nil && r.failed() {
		return exitFailed
	}
	return err
}

func (r *initReport) describe(done string) string {
	text := describeChanges(r.Changes, r.DryRun)
	if text != "" {
		text += "\n"
	}
	var approvals string
	for _, part := range r.Parts {
		switch {
		case part.Error != "":
			text += fmt.Sprintf("%-13s FAILED: %s\n", part.Name, safeLines(part.Error))
			continue
		case r.DryRun:
			text += fmt.Sprintf("%-13s %s\n", part.Name, safe(part.Detail))
		default:
			text += fmt.Sprintf("%-13s %s: %s\n", part.Name, done, safe(part.Detail))
		}
		if part.Approve != "" {
			approvals += fmt.Sprintf("  In %s, %s.\n", part.Name, part.Approve)
		}
	}
	if r.DryRun {
		return text + "\nNothing was changed.\n"
	}
	if approvals != "" {
		text += "\nLeft for you, after restarting any agent that is running:\n" + approvals
	}
	return text
}

// describeChanges gives each file a line, or each directory of meshd's own hooks.
func describeChanges(changes []setup.Change, dryRun bool) string {
	var lines []string
	for _, change := range changes {
		verb := string(change.Action) + "d"
		if dryRun {
			verb = "would " + string(change.Action)
		}
		if line := verb + " " + safe(change.Shown()) + "\n"; !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "")
}

func (a *app) undoInit(ctx context.Context, clone *setup.Clone, report *initReport) error {
	if !clone.Done {
		return a.printInit(report, "", "`meshd init` has not run in this clone.\n")
	}
	changes, err := clone.Edit(ctx, report.DryRun, func(ed *setup.Editor) error { return clone.Uninstall(ctx, ed) })
	report.Changes = append(report.Changes, changes...)
	if err != nil {
		report.add(initPart{Name: "hooks"}, fmt.Errorf("%w\nThen run `meshd init --undo` again", err))
	} else {
		detail, err := a.undoSidecar(ctx, clone, report.DryRun)
		report.add(initPart{Name: "sidecar", Detail: detail}, err)
	}
	return a.printInit(report, "undone", "")
}
