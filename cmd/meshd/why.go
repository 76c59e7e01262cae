package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
)

func init() { register(whyCommand) }

// whyEvents is how many grants and releases are looked through for the last holder.
const whyEvents = 200

// why is all that the mesh knows about a path.
type why struct {
	Path string `json:"path"`
	// Claims are the live ones that overlap it, and Free says whether this session could claim it.
	Claims []proto.Claim `json:"claims"`
	Free   bool          `json:"free"`
	Unsure string        `json:"unsure,omitempty"`
	// Work is the unlanded work that touches it, and Unlanded what this checkout lacks.
	Work     []proto.WorkRow  `json:"work"`
	Unlanded []proto.Unlanded `json:"unlanded,omitempty"`
	// LastRelease ended the latest claim that was held.
	LastRelease *proto.LogEvent    `json:"last_release,omitempty"`
	LastRefusal *proto.LogEvent    `json:"last_refusal,omitempty"`
	Incomplete  []proto.Incomplete `json:"incomplete,omitempty"`

	// cut says that LastRelease is missing, and older events were not looked at.
	cut   bool
	state *proto.StateReply
	// conflicts are in this session's way, holders first.
	conflicts []proto.Claim
	notes     []string
}

func whyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "why PATH",
		Short:   "Say who holds a path, who waits, who has changed it, who had it last, and what to do",
		GroupID: groupClaims,
		Example: "  meshd why src/api/router.go",
		Args:    needs("one path", 1, 1),
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
			scope, err := a.oneScope(args[0])
			if err != nil {
				return err
			}
			w := &why{Path: scope}
			if err := w.readPast(ctx, mesh); err != nil {
				return err
			}
			if err := w.readPresent(ctx, mesh, a.session()); err != nil {
				return err
			}
			if a.json {
				return printValue(a, w)
			}
			return a.print(w.describe() + describeNotes(w.notes) + a.whatToDo(w))
		}),
	}
}

func (w *why) readPresent(ctx context.Context, mesh *client.Client, session string) (err error) {
	if w.state, err = mesh.State(ctx, proto.StateRequest{Path: w.Path}); err != nil {
		return err
	}
	check, err := mesh.Check(ctx, proto.CheckRequest{Paths: []string{w.Path}, Session: session, Worktree: worktreeHere()})
	if err != nil {
		return err
	}
	work, err := mesh.Work(ctx, proto.WorkRequest{Path: w.Path})
	if err != nil {
		return err
	}
	w.Claims, w.Work, w.conflicts = w.state.Claims, work.Work, check.Conflicts
	w.Free, w.Unsure, w.Unlanded, w.notes = check.Free, check.Unsure, check.Unlanded, check.UnlandedNotes
	return nil
}

func (w *why) readPast(ctx context.Context, mesh *client.Client) error {
	latest := func(limit int, kinds ...proto.Kind) (*proto.EventsReply, error) {
		page, err := mesh.Events(ctx, proto.EventsRequest{Path: w.Path, Kinds: strings.Join(texts(kinds), ","), Latest: true, Limit: limit})
		return page, unfiltered(err)
	}
	refusals, err := latest(1, proto.ClaimRefused)
	if err != nil {
		return err
	}
	if len(refusals.Events) > 0 {
		w.LastRefusal = &refusals.Events[0]
	}
	page, err := latest(whyEvents, proto.ClaimAcquired, proto.ClaimHeld, proto.ClaimReleased)
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(page.Events) {
		has := func(kind proto.Kind) bool {
			return slices.ContainsFunc(page.Events, func(other proto.LogEvent) bool { return other.Kind == kind && other.Claim == e.Claim })
		}
		// Of a claim that began before the page, only the reason can say that it never was held.
		held := has(proto.ClaimHeld) || !has(proto.ClaimAcquired) && e.Reason != proto.ReasonWithdrawn
		if e.Kind == proto.ClaimReleased && held && e.Mode != proto.Advisory {
			w.LastRelease = &e
			return nil
		}
	}
	w.Incomplete, w.cut = page.Incomplete, page.Earlier
	return nil
}

// unfiltered says why a sidecar has not understood a filter.
func unfiltered(err error) error {
	if refusal, ok := errors.AsType[*proto.Error](err); ok && refusal.Code == proto.InvalidRequest && strings.Contains(refusal.Message, "is not a field") {
		return errors.New("the sidecar is of an older release, which cannot filter its log; run `meshd restart`")
	}
	return err
}

func (w *why) describe() string {
	var lines []string
	// list gives the first few of some lines.
	list := func(all []string, command string) {
		if lines = append(lines, all[:min(len(all), mostNamed)]...); len(all) > mostNamed {
			lines = append(lines, fmt.Sprintf("There are %d more: see `meshd %s`.", len(all)-mostNamed, command))
		}
	}
	var holders, others, lapsed, work []string
	var lapsedAt time.Time
	for _, c := range w.Claims {
		switch {
		case proto.IsTicket(c.Paths, c.Mode):
			if c.State == proto.Held {
				others = append(others, safe(fmt.Sprintf("%s waits for a slot of %s.", c.Owner(), path.Dir(c.Paths[0]))))
			}
		case c.Mode == proto.Advisory:
			others = append(others, holding(&c)+" (advisory, so it keeps nobody out).")
		case c.State == proto.Held:
			holders = append(holders, holding(&c)+".")
		case c.State == proto.Contested:
			holders = append(holders, holding(&c)+" (contested, so it may be lost).")
		case c.State == proto.Waiting:
			others = append(others, safe(fmt.Sprintf("%s waits for %s.", c.Owner(), few(c.Paths))))
		case c.State == proto.Lapsed && c.Fence != 0 && c.BrokenBy != "" && c.ExpiresAt.After(time.Now()):
			// A void has cut its lease short, at some time after the grant.
			if granted := proto.Micros(c.Fence).Time(); granted.After(lapsedAt) {
				lapsedAt = granted
			}
			lapsed = append(lapsed, safe(fmt.Sprintf("%s had %s until %s broke its claim; its runtime has not been told.", c.Owner(), few(c.Paths), c.BrokenBy)))
		case c.State == proto.Lapsed && c.Fence != 0:
			if c.ExpiresAt.After(lapsedAt) {
				lapsedAt = c.ExpiresAt
			}
			lapsed = append(lapsed, safe(fmt.Sprintf("%s had %s until its claim lapsed %s; its runtime is not there to release it.", c.Owner(), few(c.Paths), relative(c.ExpiresAt))))
		}
	}
	if len(holders) == 0 {
		holders = []string{"Nobody holds " + safe(w.Path) + "."}
	}
	list(holders, "ls")
	list(others, "ls")
	for _, row := range w.Work {
		work = append(work, safe(whoseChange(&proto.Unlanded{Session: row.Session, Branch: row.Branch, State: "unlanded"})+" "+few(workPaths(&row))+"."))
	}
	list(work, "work")
	list(lapsed, "ls")
	switch e := w.LastRelease; {
	case e != nil && !e.At.Before(lapsedAt):
		lines = append(lines, safe(fmt.Sprintf("%s/%s had %s last, until %s (%s).", e.Runtime, e.Session, few(e.Paths), relative(e.At), e.Reason)))
	case len(lapsed) > 0: // that holder was the last
	case w.cut:
		lines = append(lines, "Its latest events show no earlier holder; `meshd log --all` with the path has the older ones.")
	case len(w.Incomplete) > 0:
		lines = append(lines, "No earlier holder is on record, but "+strings.Join(describeIncomplete(w.Incomplete), "; ")+".")
	default:
		lines = append(lines, "Nobody had it before.")
	}
	if e := w.LastRefusal; e != nil {
		lines = append(lines, safe(fmt.Sprintf("%s/%s was refused %s: %s.", e.Runtime, e.Session, relative(e.At), describeRefusal(e))))
	}
	return strings.Join(lines, "\n") + "\n"
}

func workPaths(row *proto.WorkRow) (paths []string) {
	for _, p := range row.Paths {
		paths = append(paths, fmt.Sprintf("%s (%s)", p.Path, p.State))
	}
	return paths
}

func (a *app) whatToDo(w *why) string {
	claim := "meshd claim" + a.sameFlags() + " " + safe(guard.Quote(":/"+w.Path))
	self := proto.Address{Runtime: w.state.Runtime, Session: a.session()}
	own := slices.ContainsFunc(w.Claims, func(c proto.Claim) bool {
		return c.Owner() == self && c.State == proto.Held && c.Mode != proto.Advisory
	})
	offer := slices.IndexFunc(w.conflicts, func(c proto.Claim) bool { return c.OfferedTo == self.String() })
	switch {
	case offer >= 0:
		return "To take it over:  meshd accept" + a.sameFlags() + " " + safe(w.conflicts[offer].ID) + "\n"
	case len(w.conflicts) > 0:
		text, first := "To queue for it:  "+claim+" --wait 10m\n", &w.conflicts[0]
		if proto.SlotOf(first.Paths) > 0 && path.Dir(first.Paths[0]) == path.Clean(w.Path) {
			// A claim of the name itself would drain the pool.
			text = "To queue for one of its N slots:  " + claim + " --slots N --wait 10m\n"
		}
		if guard.Departed(w.state, first.Runtime) {
			return text + "Nobody can be asked: " + nobodyToAsk(first) + ".\n"
		}
		return text + "To ask for it:  meshd send" + a.sameFlags() + " " + safe(first.Owner().String()+" "+guard.Quote("when will you be done with "+w.Path+"?")) + "\n"
	case len(w.Unlanded) > 0:
		return "This checkout lacks changes to it. " + safe(a.howToGet(&w.Unlanded[0])) + "\n"
	case w.Unsure != "":
		return "It may be held elsewhere: " + safe(w.Unsure) + ". See `meshd doctor`.\n"
	case own:
		return "That is this session, and nobody is in its way.\n"
	}
	return "To take it:  " + claim + "\n"
}
