package unlanded

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// List returns a page of the unlanded work of the whole mesh, with its overlaps. Where git
// fails, it lists the reports as they are stored.
func (c *Clone) List(ctx context.Context, req *proto.WorkRequest) (*proto.WorkReply, error) {
	in, err := parseScopes("path", without([]string{req.Path}, func(path string) bool { return path == "" }))
	if err != nil {
		return nil, err
	}
	if runtime, _, ok := strings.Cut(req.Cursor, " "); req.Cursor != "" && (!ok || !proto.ValidRuntime(runtime)) {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "cursor", "is not the next of an earlier page; leave it out to start again")
	}
	stored := c.journal.Read()
	reply, err := c.list(ctx, req, stored, in)
	if err == nil {
		return reply, nil
	}
	note := fmt.Sprintf("this is the work as it was last reported, without its overlaps: %v", err)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tick)
	defer cancel()
	var reports []Report
	for _, r := range stored.All {
		r.Work = new(*r.Work)
		if r.Changes = in.pick(ctx, r.Changes); len(r.Changes) > 0 && r.ID != trunkID && !r.idle() {
			reports = append(reports, r)
		}
	}
	return page(req, reports, []string{note}, func(int) ([]proto.Overlap, error) { return nil, nil })
}

func (c *Clone) list(ctx context.Context, req *proto.WorkRequest, stored Reports, in scopes) (*proto.WorkReply, error) {
	s, err := c.snapshot(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	reports, err := c.current(ctx, s, stored, in, nil)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(reports, func(a, b Report) int { return strings.Compare(a.cursor(), b.cursor()) })
	all := c.overlapsAmong(s, reports)
	return page(req, reports, slices.Concat(s.notes, c.notesOnOthers(s, nil)), func(i int) (shown []proto.Overlap, _ error) {
		found, err := all.of(ctx, i, func(Report) bool { return true })
		for _, o := range found {
			merge := c.verdict(ctx, s, reports[i], o)
			shown = append(shown, proto.Overlap{Session: o.with.address(), Branch: o.with.Branch, Paths: o.paths[:min(len(o.paths), proto.MaxWorkChanges)], Merge: merge})
		}
		return shown, err
	})
}

// verdict tries to merge the commits of two reports. A clean merge says nothing of their edits.
func (c *Clone) verdict(ctx context.Context, s *snapshot, r Report, o overlap) proto.Merge {
	merge := c.merge(ctx, s.first(), r.Head, o.with.Head)
	if merge == proto.MergesCleanly && o.uncommitted {
		return ""
	}
	return merge
}

func (r Report) cursor() string { return r.Runtime + " " + r.ID }

// page shows the reports after the request's cursor.
func page(req *proto.WorkRequest, reports []Report, notes []string, overlapsOf func(int) ([]proto.Overlap, error)) (*proto.WorkReply, error) {
	reply, size, last := &proto.WorkReply{Work: []proto.WorkRow{}, Notes: notes}, 0, ""
	for i, r := range reports {
		if r.cursor() <= req.Cursor {
			continue
		}
		if len(reply.Work) == req.Limit || size > proto.MaxPageBytes/2 {
			reply.Next = last
			break
		}
		row := r.row()
		var err error
		if row.Overlaps, err = overlapsOf(i); err != nil && last != "" {
			reply.Next = last // the next page has time of its own
			break
		} else if err != nil {
			return nil, err
		}
		for _, p := range row.Paths {
			size += len(p.Path) + len(p.State)
		}
		for _, o := range row.Overlaps {
			size += len(o.Session) + len(o.Branch) + len(strings.Join(o.Paths, ","))
		}
		reply.Work, last = append(reply.Work, row), r.cursor()
	}
	return reply, nil
}

func (r Report) row() proto.WorkRow {
	row := proto.WorkRow{Session: r.address(), Branch: r.Branch, At: timeOf(r.At), NoWorktree: r.NoWorktree, Away: r.Away, Notes: r.Notes}
	if isID(r.Head) {
		row.Head = r.Head
	}
	changes := r.Changes
	if len(changes) > proto.MaxWorkChanges {
		changes = rollUp(changes, proto.MaxWorkChanges)
	}
	for _, c := range changes {
		row.Paths = append(row.Paths, proto.WorkPath{Path: c.Path, State: c.State})
	}
	return row
}
