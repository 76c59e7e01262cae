package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/internal/hosts"
	"github.com/meshd/meshd/proto"
)

func init() { register(hookCommand) }

func hookCommand(a *app) *cobra.Command {
	var ttl durationFlag
	cmd := &cobra.Command{
		Use:   "hook HOST",
		Short: "Act for a coding agent: the hook that `meshd init` installs",
		Long: `Read one event of a coding agent from standard input, in its host's format, and answer it.

It briefs an agent that starts, claims files before they are edited or denies the edit, renews
claims and passes on messages after each tool call, and ends the claims with the agent. No
failure of this command blocks the agent: it warns, and exits with 0.`,
		GroupID: groupTools,
		Example: `  echo '{"tool_name":"Edit","tool_input":{"file_path":"src/main.go"}}' | meshd hook claude`,
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := hosts.Named(strings.Join(args, " "))
			if err != nil {
				return a.failedHook(err)
			}
			(&hook{app: a, ttl: ttl.value}).run(cmd.Context(), host)
			return nil
		},
	}
	for _, host := range hosts.All() {
		cmd.ValidArgs = append(cmd.ValidArgs, host.Name)
	}
	addHookFlags(a, cmd, &ttl)
	return cmd
}

func addHookFlags(a *app, cmd *cobra.Command, ttl *durationFlag) {
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return a.failedHook(err) })
	cmd.Flags().Var(ttl, "ttl", "how long after its last renewal an edited file stays claimed (default 15m)")
}

// failedHook turns a mistake on the command line into a warning, since status 2 would block the agent.
func (a *app) failedHook(err error) error {
	h := hook{app: a, call: hosts.Call{Host: hosts.Claude}}
	h.warn(uncheckedEdit, err)
	h.write()
	return nil
}

// What a failure means at each moment.
const (
	uncheckedEdit = "this edit is not checked against claims"
	notKeptUp     = "this agent's claims and messages may not be kept up"
	notEnded      = "this agent's claims may last until they expire"
)

// hook is one run of an agent's hook.
type hook struct {
	*app
	ttl *proto.Duration
	// editsOnly says that the agent's other moments have no hook.
	editsOnly bool
	// local says that the hook is in a repository's settings. One in the user's runs everywhere.
	local bool

	call hosts.Call
	// home is the checkout that the agent works in, if there is one.
	home   *checkout.Checkout
	answer hosts.Answer
}

func (h *hook) run(ctx context.Context, host *hosts.Host) {
	var err error
	h.local = host == hosts.Claude
	h.call, err = host.Read(h.stdin)
	if h.call.Dir != "" {
		h.home, _ = checkout.Find(h.call.Dir)
	}
	served := h.home != nil && (h.serves(h.home) || h.stepOut())
	switch {
	case err != nil:
		if served || h.local || h.call.Dir == "" {
			h.warn(uncheckedEdit, err)
		}
	case h.call.Moment == hosts.BeforeTool && len(h.call.Files) > 0:
		h.beforeEdit(ctx)
	case h.editsOnly || !served:
	case h.call.Moment == hosts.BeforeTool:
		h.beforeTool(ctx)
	case h.call.Moment == hosts.End, h.call.Moment == hosts.SubagentEnd:
		h.end(ctx)
	default:
		h.keepUp(ctx)
		return
	}
	h.write()
}

// serves reports whether meshd is in use in a checkout's clone.
func (h *hook) serves(c *checkout.Checkout) bool {
	if h.server != "" || h.data != "" {
		return true
	}
	if h.namedServer() != "" || h.namedDataDir() != "" {
		return h.local || datadir.Exists(c.DataDir())
	}
	return hasOwnSidecar(c)
}

// stepOut makes the checkout around the agent's its home, if the agent came from there. It has
// then only changed into another repository, such as a vendored clone.
func (h *hook) stepOut() bool {
	outer, ok := checkout.Find(filepath.Dir(h.home.Root))
	if !ok || !h.serves(outer) || !guard.BookIn(outer.DataDir()).Knows(guard.NewAgentID(h.call.Conversation, "")) {
		return false
	}
	h.home, h.call.Dir = outer, outer.Root
	return true
}

func hasOwnSidecar(c *checkout.Checkout) bool {
	_, err := os.Lstat(filepath.Join(c.DataDir(), datadir.SetupFile))
	return err == nil || datadir.Running(c.DataDir())
}

// write writes the answer, and reports whether that succeeded.
func (h *hook) write() bool {
	err := hosts.Write(h.stdout, h.call, h.answer)
	if err != nil {
		h.warnf("the hook's answer could not be written: %s", safe(err.Error()))
	}
	return err == nil
}

// warn tells the user of a failure, and what follows from it.
func (h *hook) warn(consequence string, err error) {
	h.warnOf(consequence + ": " + safe(guard.Shorten(h.explain(err), 600)))
}

func (h *hook) warnOf(text string) {
	h.warnf("warning: %s", text)
	addParagraph(&h.answer.Warning, "meshd: warning: "+text)
}

func addParagraph(to *string, text string) { *to = strings.TrimSpace(*to + "\n\n" + text) }

// agentIn returns the calling agent as it works in a checkout, not yet connected.
func (h *hook) agentIn(c *checkout.Checkout) (*guard.Agent, error) {
	g, err := h.guardFor(c)
	agent := &guard.Agent{Guard: g, Checkout: c, Host: h.call.Host.Name, Branch: guard.Shorten(c.Branch(), proto.MaxWorkerBytes)}
	if !h.editsOnly {
		agent.ID = guard.NewAgentID(h.call.Conversation, h.call.Subagent)
	}
	return agent, err
}

// beforeTool notes when a command or an MCP call begins, and tells the MCP server whose call comes.
func (h *hook) beforeTool(ctx context.Context) {
	if !h.call.Shell && h.call.MCPTool == "" {
		return
	}
	if h.call.MCPTool != "" && h.call.ToolCall != "" {
		if err := h.home.LeaveCaller(h.call.ToolCall, checkout.Caller{Dir: h.call.Dir, Session: h.namedSession()}); err != nil {
			h.warn("this call may act for the worktree that the agent started in", err)
		}
	}
	if agent, err := h.agentIn(h.home); err == nil {
		_ = agent.Begin(ctx, h.call.ToolCall) // the hook after the call reports the same failure
	}
}

func (h *hook) beforeEdit(ctx context.Context) {
	var groups [][]checkout.File
	for _, file := range h.files() {
		i := slices.IndexFunc(groups, func(group []checkout.File) bool { return group[0].Root == file.Root })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], file)
	}
	for _, files := range groups {
		if err := h.edit(ctx, files); h.answer.Deny != "" {
			return
		} else if err != nil {
			h.warn(uncheckedEdit, err)
		}
	}
}

// files returns those of an edit's files that a sidecar looks after. One that --server or
// --data names serves only the agent's own repository.
func (h *hook) files() (files []checkout.File) {
	for _, path := range h.call.Files {
		file, ok := checkout.Locate(h.call.Dir, path)
		if !ok || file.Name == "." || file.InGitDir() {
			continue
		}
		if h.home == nil || h.home.SameClone(file.Checkout) {
			ok = h.local || h.serves(file.Checkout)
		} else {
			ok = h.namedServer() == "" && h.namedDataDir() == "" && hasOwnSidecar(file.Checkout)
		}
		if ok {
			files = append(files, file)
		}
	}
	return files
}

// offerDenial says why a session may not edit under a claim that is on offer. Only the owner can take an offer back.
func offerDenial(c *proto.Claim, session string) string {
	whose, wayOut := "your claim "+c.ID, "keep it with `meshd handover "+c.ID+" --cancel`"
	if c.Session != session {
		whose, wayOut = "the claim "+c.ID+" of "+c.Session, "ask that session to keep it"
	}
	return safe(fmt.Sprintf("meshd: %s is offered to %s, who can take it at any moment. Leave its files alone, or %s.", whose, c.OfferedTo, wayOut))
}

// editHook is its name in the log.
const editHook = "edit hook"

// edit decides on the files of one checkout.
func (h *hook) edit(ctx context.Context, files []checkout.File) error {
	agent, err := h.agentIn(files[0].Checkout)
	if err != nil {
		return err
	}
	disconnect, err := h.connectGuard(agent.Guard, agent.Checkout)
	if err != nil {
		return err
	}
	defer disconnect()
	verdict, err := agent.Edit(ctx, h.call.ToolCall, files, h.ttl)
	if len(verdict.Blocks) > 0 && tidied(ctx, agent.Guard, agent.Checkout) {
		verdict, err = agent.Edit(ctx, h.call.ToolCall, files, h.ttl)
	}
	if verdict.Stale.Mistake != nil {
		h.warnOf(safe(verdict.Stale.Mistake.Error()))
	}
	if notes := strings.Join(verdict.Stale.Notes, "; "); notes != "" && agent.Book.Once(ctx, agent.ID, "unlanded", notes) && guard.Compares(ctx, agent.Checkout) {
		h.warnOf("a stale copy may go unnoticed: " + safe(notes))
	}
	if len(verdict.Stale.Lacks) > 0 && !verdict.Stale.Stops() {
		warning := h.staleWarning(verdict.Stale)
		if addParagraph(&h.answer.Warning, warning); agent.ID != "" {
			err = errors.Join(err, agent.TellLater(ctx, warning))
		}
	}
	switch {
	case len(verdict.Blocks) > 0:
		agent.Refused(ctx, editHook, verdict.Blocks, nil)
		h.answer.Deny = h.denial(verdict.Blocks)
	case verdict.Offered != nil:
		h.answer.Deny = offerDenial(verdict.Offered, agent.Session)
	case verdict.Stale.Stops():
		agent.Refused(ctx, editHook, nil, verdict.Stale.Lacks)
		h.answer.Deny = h.staleWarning(verdict.Stale)
	case len(verdict.Shared) > 0:
		agent.Refused(ctx, editHook, verdict.Shared, nil)
		h.answer.Deny = sharedFileWarning(verdict.Shared)
	case verdict.Claimed && agent.Book.Once(ctx, agent.ID, "unseen", strings.Join(verdict.UnseenBy, " ")):
		h.warnOf(fmt.Sprintf("claims made here are not yet seen by %s, where the same files can still be claimed", safe(few(verdict.UnseenBy))))
	}
	return err
}

// keepUp answers a start, a prompt or the end of a tool call.
func (h *hook) keepUp(ctx context.Context) {
	agent, err := h.agentIn(h.home)
	if err != nil {
		h.warn(notKeptUp, err)
		h.write()
		return
	}
	var mail guard.Mail
	if h.call.Moment != hosts.AfterTool {
		err = agent.Prompted(ctx, h.call.Prompt)
	}
	disconnect, failure := h.connectGuard(agent.Guard, h.home)
	if failure == nil {
		defer disconnect()
		mail, failure = h.catchUp(ctx, agent)
	}
	// The same trouble after every tool call would drown all else.
	if err = errors.Join(err, failure); agent.Book.Once(ctx, agent.ID, "upkeep", kindOf(err)) {
		h.warn(notKeptUp, err)
		addParagraph(&h.answer.Context, "meshd: your claims may expire, and messages may not reach you. `meshd doctor` says why.")
	}
	addParagraph(&h.answer.Context, mail.Text)
	if h.write() {
		if err := agent.Delivered(ctx, mail); err != nil {
			h.warnf("warning: the messages may be shown again: %s", safe(err.Error()))
		}
	}
}

func kindOf(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, client.ErrNoSidecar):
		return client.ErrNoSidecar.Error()
	}
	return guard.Shorten(err.Error(), 200)
}

// catchUp renews the agent's claims, and gathers what it should hear.
func (h *hook) catchUp(ctx context.Context, agent *guard.Agent) (mail guard.Mail, err error) {
	owed, err := agent.Renew(ctx)
	if err != nil {
		return mail, err
	}
	var gone []string
	if h.call.Moment == hosts.Start || h.call.Shell {
		gone = h.home.Gone()
	}
	tidyErr := agent.Tidy(ctx, h.home, gone)
	switch h.call.Moment {
	case hosts.Start:
		h.answer.Context, err = agent.Briefing(ctx)
	case hosts.AfterTool:
		var trespassed []guard.Block
		trespassed, err = agent.Finish(ctx, guard.Tool{Call: h.call.ToolCall, Edited: h.files(), Shell: h.call.Shell, MCP: h.call.MCPTool != ""})
		if len(trespassed) > 0 {
			h.answer.Context = h.trespassWarning(trespassed)
		}
	}
	var mailErr, staleErr error
	if h.call.Heard {
		var warning string
		if warning, staleErr = agent.Unheard(ctx); warning != "" {
			addParagraph(&h.answer.Context, warning)
		}
		mail, mailErr = agent.Mail(ctx, owed)
	}
	return mail, errors.Join(tidyErr, err, staleErr, mailErr)
}

func (h *hook) end(ctx context.Context) {
	if h.call.Moment == hosts.SubagentEnd && h.call.Subagent == "" {
		return // its claims cannot be told from its parent's
	}
	agent, err := h.agentIn(h.home)
	if err == nil {
		var disconnect func()
		if disconnect, err = h.connectGuard(agent.Guard, h.home); err == nil {
			defer disconnect()
			err = agent.End(ctx)
		}
	}
	if err != nil {
		h.warn(notEnded, err)
	}
}
