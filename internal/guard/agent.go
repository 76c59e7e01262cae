package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

const (
	// mostTaskBytes is how much of a prompt the other workers see.
	mostTaskBytes = 100
	// fewestTaskWords tells a new task from a reply such as "yes, go on".
	fewestTaskWords = 4
	// longestCall is when a tool call that never reported back is taken to be over.
	longestCall = time.Hour
)

// Agent acts for one agent or subagent, in the session of one checkout.
type Agent struct {
	*Guard
	ID           AgentID
	Checkout     *checkout.Checkout
	Host, Branch string
}

func pathOf(file checkout.File) string { return filepath.Join(file.Root, file.Name) }

// enter returns the agent's record, and notes that it is active.
func (a *Agent) enter(p *pages, now time.Time) *agentRecord {
	if p.Agents[a.ID] == nil {
		p.Agents[a.ID] = &agentRecord{}
	}
	me := p.Agents[a.ID]
	me.Session, me.Active = a.Session, now
	maps.DeleteFunc(me.Running, func(_ string, began time.Time) bool { return now.Sub(began) > longestCall })
	for _, c := range p.Claims {
		if c.File != nil && c.File.Repo.GitDir == a.Checkout.GitDir {
			c.File.Repo.Root = a.Checkout.Root // the worktree may have moved
		}
	}
	return me
}

// taskOf returns the task of an agent, which its subagents share.
func (p *pages) taskOf(id AgentID) string {
	if main := p.Agents[id.main()]; main != nil {
		return main.Task
	}
	return ""
}

// Prompted notes that the agent has started, or has been given a prompt. The first line of
// that is its task, unless it has one and the line is only a few words.
func (a *Agent) Prompted(ctx context.Context, prompt string) error {
	line, _, _ := strings.Cut(strings.TrimSpace(prompt), "\n")
	words := strings.Fields(line)
	return a.Book.update(ctx, func(p *pages, now time.Time) {
		me := a.enter(p, now)
		// A host's own prompts, such as the report of a background job, begin with a tag.
		if (me.Task == "" || len(words) >= fewestTaskWords) && !strings.HasPrefix(line, "<") {
			me.Task = Shorten(strings.Join(words, " "), mostTaskBytes)
		}
	})
}

// Begin notes the start of a tool call that may change files or make claims. It asks no sidecar.
func (a *Agent) Begin(ctx context.Context, call string) error {
	return a.Book.update(ctx, func(p *pages, now time.Time) { put(&a.enter(p, now).Running, call, now) })
}

// Tool is a tool call that has ended.
type Tool struct {
	Call string
	// Edited are the files that it named, if it is an edit.
	Edited []checkout.File
	// Shell says that it ran a command, and MCP that it is one of meshd's tools.
	Shell, MCP bool
}

// Finish notes the end of a tool call. The claims that the session gained during a command
// or an MCP call become the agent's. It returns the claims of other sessions on the files
// that a command changed.
func (a *Agent) Finish(ctx context.Context, tool Tool) (trespassed []Block, err error) {
	var own []proto.Claim
	var othersHold bool
	if tool.Shell || tool.MCP {
		own, othersHold, err = a.ownClaims(ctx)
	}
	var changes map[string]time.Time
	if tool.Shell && othersHold {
		changes, err = a.changes(ctx, a.Checkout.Root, "")
	}
	var changed []string
	bookErr := a.Book.update(ctx, func(p *pages, now time.Time) {
		began := p.began(a.ID, tool.Call, now)
		me := a.enter(p, now)
		delete(me.Running, tool.Call)
		p.adopt(a.ID, own, began, now)
		for _, c := range p.Claims {
			if c.File != nil && (tool.Shell && slices.Equal(c.Users, []AgentID{a.ID}) ||
				slices.ContainsFunc(tool.Edited, func(file checkout.File) bool { return pathOf(file) == c.File.path() })) {
				c.File.Allowed = false // the edit is over, even if it failed
			}
		}
		if changes != nil {
			changed = me.newChanges(a.Checkout.Root, changes, began)
		}
	})
	if len(changed) > 0 {
		trespassed, _, err = a.Blocks(ctx, changed)
	}
	return trespassed, firstOf([]error{err, bookErr})
}

// began returns when a tool call began. If no hook ran then, it was after the last one that did.
func (p *pages) began(id AgentID, call string, now time.Time) time.Time {
	for _, agent := range []*agentRecord{p.Agents[id], p.Agents[id.main()]} {
		if agent == nil {
			continue
		}
		if began, ok := agent.Running[call]; ok {
			return began
		}
		return agent.Active
	}
	return now
}

// adopt gives an agent those of its session's claims that were granted since it began a
// tool call. Another agent whose call was under way may have made them, and gets them too.
func (p *pages) adopt(id AgentID, own []proto.Claim, began, now time.Time) {
	for _, c := range own {
		granted := time.UnixMicro(int64(c.Fence))
		if p.Claims[c.ID] != nil || madeByHook(&c) || granted.Before(began) {
			continue
		}
		record := &claimRecord{Session: c.Session, Used: now, Users: []AgentID{id}}
		for other, agent := range p.Agents {
			if agent.Session == c.Session && slices.ContainsFunc(slices.Collect(maps.Values(agent.Running)), granted.After) {
				record.addUser(other)
			}
		}
		p.Claims[c.ID] = record
	}
}

// ownClaims returns the session's claims, and whether the mesh has any others.
func (g *Guard) ownClaims(ctx context.Context) (own []proto.Claim, others bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	all := 0
	own, err = client.OwnClaims(ctx, func(ctx context.Context, req proto.StateRequest) (*proto.StateReply, error) {
		page, err := g.Mesh.State(ctx, req)
		if err == nil && req.Cursor == "" {
			for _, r := range page.Runtimes {
				all += r.Claims
			}
		}
		return page, err
	}, proto.StateRequest{Session: g.Session})
	return own, err == nil && all > len(own), err
}

// Renew renews all claims of the agent's session, and of the other worktrees in which it has
// edited, and records what it works on. It returns those of the sessions that may be owed messages.
func (a *Agent) Renew(ctx context.Context) (owed []string, err error) {
	p, _, _ := a.Book.read() // whoever writes to the book reports that it cannot be read
	// A subagent also renews for its parent, which waits for it. It does not read the parent's mail.
	mine := p.sessionsOf(a.ID, []string{a.Session})
	sessions := p.sessionsOf(a.ID.main(), slices.Clone(mine))
	ctx, cancel := context.WithTimeout(ctx, editTimeout)
	defer cancel()
	for _, session := range sessions {
		req := proto.TouchRequest{Session: session}
		if session == a.Session {
			req.Host, req.Branch, req.Task = a.Host, a.Branch, p.taskOf(a.ID)
		}
		reply, err := a.Mesh.Touch(ctx, req)
		if errors.Is(err, client.ErrNoSidecar) { // the first release has no such operation
			reply, err = &proto.TouchReply{Pending: 1}, a.renewEach(ctx, session)
		}
		if err != nil {
			return owed, err
		}
		if reply.Pending > 0 && slices.Contains(mine, session) {
			owed = append(owed, session)
		}
	}
	return owed, nil
}

// sessionsOf adds to sessions the others in which an agent has claims.
func (p *pages) sessionsOf(id AgentID, sessions []string) []string {
	for _, c := range p.Claims {
		if slices.Contains(c.Users, id) && !slices.Contains(sessions, c.Session) {
			sessions = append(sessions, c.Session)
		}
	}
	return sessions
}

func (g *Guard) renewEach(ctx context.Context, session string) error {
	own, err := client.OwnClaims(ctx, g.Mesh.State, proto.StateRequest{Session: session})
	if err != nil {
		return err
	}
	return firstOf(inParallel(own, func(c proto.Claim) error {
		if _, err := g.Mesh.Renew(ctx, proto.RenewRequest{Claim: c.ID, Session: session, Require: proto.RequireLocal}); !errors.Is(err, proto.NotHeld) {
			return err
		}
		return nil // it only waits, or a notice tells of its end
	}))
}

// End ends what the agent and its subagents claimed, but for the claims that another agent
// still uses. A session that is left without agents and claims is closed.
func (a *Agent) End(ctx context.Context) (err error) {
	ends := func(id AgentID) bool { return id.within(a.ID) }
	var deserted []string
	bookErr := a.Book.update(ctx, func(p *pages, _ time.Time) {
		sessions := map[string]bool{a.Session: true}
		for id, agent := range p.Agents {
			if ends(id) {
				sessions[agent.Session] = true
				delete(p.Agents, id)
			}
		}
		var unused []string
		for id, c := range p.Claims {
			if slices.ContainsFunc(c.Users, ends) {
				sessions[c.Session] = true
				if c.Users = slices.DeleteFunc(c.Users, ends); len(c.Users) == 0 {
					unused = append(unused, id)
				}
			}
		}
		err = a.release(ctx, p, unused)
		for id, agent := range p.Agents {
			if id != "" {
				delete(sessions, agent.Session)
			}
		}
		delete(sessions, "")
		deserted = slices.Collect(maps.Keys(sessions))
	})
	for _, session := range deserted {
		err = firstOf([]error{err, a.closeIfIdle(ctx, session)})
	}
	if err = firstOf([]error{err, bookErr}); err != nil {
		return fmt.Errorf("%w; `meshd release --all` ends them", err)
	}
	return nil
}

// closeIfIdle closes a session that no agent works in, unless that would end a claim that
// someone needs. One of the edit hook's that the book lacks was granted after the hook gave up.
func (g *Guard) closeIfIdle(ctx context.Context, session string) error {
	reading, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	own, err := client.OwnClaims(reading, g.Mesh.State, proto.StateRequest{Session: session})
	if err != nil {
		return err
	}
	p, _, err := g.Book.read()
	if err != nil || slices.ContainsFunc(own, func(c proto.Claim) bool { return !madeByHook(&c) || p.Claims[c.ID] != nil }) {
		return err
	}
	return g.closeSession(ctx, session)
}

// Shorten returns valid text of at most limit bytes, which ends in "…" if it was cut.
func Shorten(text string, limit int) string {
	const more = "…"
	if text = strings.ToValidUTF8(text, standIn); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(more)], "") + more
}
