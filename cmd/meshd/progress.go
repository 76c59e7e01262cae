package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	// The pause between two looks at a claim that is not answered doubles from
	// firstLook to slowestLook. Most claims are answered before the first.
	firstLook   = 250 * time.Millisecond
	slowestLook = time.Second
	// firstUpdate is the time after which a log gets new figures for the same
	// obstacle. It doubles each time.
	firstUpdate = 4 * time.Second
)

// obstacle is what a claim waits for. The zero value is nothing that is known.
type obstacle struct {
	// id stays the same while only the figures in text change.
	id string
	// text must be safe.
	text string
	// counted says that text has figures which show progress.
	counted bool
}

// showWait says on standard error what req waits for, until answered is called.
// If told is not nil, it gets the claims in the way whenever another is first.
func (a *app) showWait(ctx context.Context, mesh *client.Client, req proto.ClaimRequest, told func([]proto.Claim)) (answered func()) {
	ctx, cancel := context.WithCancel(ctx)
	lines := &waitLines{to: a.stderr}
	if width, _, err := term.GetSize(int(a.stderr.Fd())); err == nil {
		lines.width = width
	}
	showConflicts := func() bool {
		if req.Wait == 0 {
			return false // it is refused if a claim is in its way
		}
		check, err := mesh.Check(ctx, proto.CheckRequest{Paths: req.Paths, Session: req.Session, Mode: req.Mode})
		if err != nil || len(check.Conflicts) == 0 {
			return false // the claim's own answer will say what is wrong
		}
		if lines.show(claimsInTheWay(check.Conflicts), time.Now()) && told != nil {
			told(check.Conflicts)
		}
		return true
	}
	if req.Slots == 0 {
		showConflicts() // Other holders of a name with slots may be in nobody's way.
	}

	var looking sync.WaitGroup
	looking.Go(func() {
		before := new(proto.StateReply)
		for pause := firstLook; ; pause = min(2*pause, slowestLook) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			state, err := mesh.State(ctx, proto.StateRequest{Session: req.Session, Limit: 1})
			if err != nil {
				continue
			}
			// During a catch-up the claims in the way are history, and come and go.
			switch slow, likely := slowJournal(before, state); {
			case likely || slow.id != "" && slow.id == lines.shown.id:
				lines.show(slow, time.Now())
			case !showConflicts() && pause > firstLook:
				lines.show(cmp.Or(absentMembers(state, req.Require), absentVoters(ctx, mesh), slow), time.Now())
			}
			before = state
		}
	})
	return func() {
		cancel()
		looking.Wait()
		lines.endLine()
	}
}

func claimsInTheWay(conflicts []proto.Claim) obstacle {
	text := holding(&conflicts[0])
	if len(conflicts) > 1 {
		text += fmt.Sprintf(" (and %s)", count(len(conflicts)-1, "more claim", "more claims"))
	}
	return obstacle{id: conflicts[0].ID, text: text}
}

// slowJournal names a catch-up, in either direction, that has lasted from one look
// to the next: a busy mesh always has a few entries on their way. It is not likely
// to hold up a claim if it stands still and its writer is gone, since no member may
// have those entries.
func slowJournal(before, now *proto.StateReply) (slow obstacle, likely bool) {
	earlier := runtimesByName(before)
	written := runtimesByName(now)[now.Runtime].Seq - earlier[now.Runtime].Seq
	for _, r := range now.Runtimes {
		was, name := earlier[r.Name], safe(r.Name)
		switch {
		case r.State == proto.StateLeft:
		case r.Missing > 0 && was.Missing > 0 && r.Seq < was.Seq+was.Missing:
			incoming := obstacle{"from " + name, fmt.Sprintf("catching up on %s: %s", name, entriesHere(&r)), true}
			if r.State == proto.StateLinked || r.Seq > was.Seq {
				return incoming, true
			}
			slow = cmp.Or(slow, incoming)
		// A member that has only the claim's own entry to confirm is one behind.
		case r.State == proto.StateLinked && was.Behind > 1 && r.Behind > max(written, 1):
			return obstacle{"to " + name, fmt.Sprintf("%s is catching up: %d entries to go", name, r.Behind), true}, true
		}
	}
	return slow, false
}

// absentMembers names those whom a claim needs and who do not answer.
func absentMembers(state *proto.StateReply, require proto.Require) obstacle {
	away := namesIn(state, proto.StateAway)
	switch {
	case require == proto.RequireLocal:
	case require == proto.RequireAll && state.Reason == proto.Paused:
		return obstacle{id: "paused", text: "links are paused, and --require all needs every member"}
	case require == proto.RequireAll && len(away) > 0:
		return obstacle{id: "away " + strings.Join(away, " "), text: "--require all needs the members that are away: " + safe(few(away))}
	case state.Reason == proto.NoLink:
		return obstacle{id: "no link", text: "no link with the mesh is ready yet"}
	}
	return obstacle{}
}

// absentVoters names the voters that do not vote, if that leaves no majority.
func absentVoters(ctx context.Context, mesh *client.Client) obstacle {
	reply, err := mesh.Voters(ctx)
	if err != nil || reply.Reachable || len(reply.Voters) == 0 {
		return obstacle{}
	}
	var absent []string
	for _, voter := range reply.Voters {
		if voter.State != proto.Voting {
			absent = append(absent, voter.Name+" is "+string(voter.State))
		}
	}
	return obstacle{id: "no majority", text: safe("a lock needs most voters, and " + cmp.Or(few(absent), "they are being changed") + "; see `meshd voters`")}
}

// waitLines writes a line for each new obstacle. Changing figures overwrite their
// line on a terminal, and elsewhere get new lines ever more rarely.
type waitLines struct {
	to io.Writer
	// width is the terminal's, and zero if there is none.
	width int

	shown obstacle
	// open is set while the terminal's last line can be overwritten.
	open    bool
	shownAt time.Time
	quiet   time.Duration
}

// show reports whether o is another obstacle than the last.
func (w *waitLines) show(o obstacle, now time.Time) (isNew bool) {
	isNew = o.id != "" && o.id != w.shown.id
	switch {
	case isNew:
		w.endLine()
		w.quiet = firstUpdate
	case !o.counted || o == w.shown || w.width == 0 && now.Sub(w.shownAt) < w.quiet:
		return false
	case w.width == 0:
		w.quiet *= 2
	}
	w.shown, w.shownAt = o, now
	line := "meshd: waiting: " + o.text
	if w.open = o.counted && w.width > 0; w.open {
		_, _ = fmt.Fprintf(w.to, "\r%-*.*s", w.width-1, w.width-1, line)
	} else {
		_, _ = fmt.Fprintln(w.to, line)
	}
	return isNew
}

func (w *waitLines) endLine() {
	if w.open {
		w.open = false
		_, _ = fmt.Fprintln(w.to)
	}
}
