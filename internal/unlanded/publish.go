package unlanded

import (
	"context"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// publisher remembers what the runtime's reports were last made from.
type publisher struct {
	writing  chan struct{}
	snapshot *snapshot
	stored   Reports
}

// publish brings the journal up to date with the clone as it was when asked, or later. It drops
// the report with the id drop, if there is one.
func (c *Clone) publish(ctx context.Context, asked time.Time, drop string) error {
	p := &c.publisher
	release, err := acquire(ctx, p.writing)
	if err != nil {
		return err
	}
	defer release()
	// The snapshot is taken in turn, so that an older one never replaces a newer.
	s, err := c.snapshot(ctx, asked)
	if err != nil {
		return err
	}
	stored := c.journal.Read()
	sameReports := stored.Alone == p.stored.Alone && stored.Left == p.stored.Left && slices.Equal(stored.All, p.stored.All)
	if changed := c.changed.Swap(false); !changed && sameReports && s == p.snapshot && drop == "" {
		return nil
	}
	p.snapshot = nil
	work, err := c.compose(ctx, s, stored, drop)
	if err != nil {
		return err
	}
	notices, err := c.noticeOverlaps(ctx, s, stored, work)
	if err == nil {
		err = c.journal.Write(ctx, work, notices)
	}
	if err == nil {
		p.snapshot, p.stored = s, stored
	}
	return err
}

// compose returns all that the runtime has to report.
func (c *Clone) compose(ctx context.Context, s *snapshot, stored Reports, drop string) ([]*proto.Work, error) {
	sources := slices.Clone(s.sources)
	for i := range sources {
		sources[i].drop = sources[i].id == drop
	}
	work, err := c.describeAll(ctx, s, sources, stored, nil)
	if err != nil {
		return nil, err
	}
	if !s.off && !stored.Alone && s.trunk.name != "" {
		w, err := c.describeTrunk(ctx, s)
		if err != nil {
			return nil, err
		}
		work = append(work, w)
	}
	work = without(work, func(w *proto.Work) bool { return len(w.Changes) == 0 && w.Dropped == "" })
	for _, w := range work {
		if err := c.prepare(ctx, w); err != nil {
			return nil, err
		}
		c.noteOwner(Report{Work: w, Runtime: c.runtime})
	}
	for _, r := range stored.All {
		if r.Runtime != c.runtime && !slices.Contains(c.publisher.stored.All, r) {
			c.noteOwner(r)
		}
	}
	return work, nil
}

// Drop ends a report of this runtime, until its work changes again.
func (c *Clone) Drop(ctx context.Context, req *proto.WorkDropRequest) (*proto.WorkDropReply, error) {
	if err := c.Flush(ctx); err != nil {
		return nil, proto.Errorf(proto.StorageFailed, "nothing was dropped, since the clone's work cannot be reported: %v", err)
	}
	named := without(c.journal.Read().All, func(r Report) bool {
		return r.ID == trunkID || req.Name != r.Branch && req.Name != r.Session && req.Name != r.address()
	})
	own := without(named, func(r Report) bool { return r.Runtime != c.runtime })
	// A session's name means the work in its worktree, before the branches that it has left behind.
	if checkedOut := without(own, func(r Report) bool { return r.NoWorktree }); len(checkedOut) == 1 {
		own = checkedOut
	}
	switch {
	case len(named) == 0:
		return nil, proto.Errorf(proto.NotFound, "%.100q has no unlanded work; `meshd work` lists the branches and sessions that do", req.Name)
	case len(own) == 0:
		return nil, proto.Errorf(proto.NotOwn, "that work is reported by %s; drop it there, or if that runtime is gone for good, run `meshd forget %[1]s`", named[0].Runtime)
	case len(own) > 1:
		return nil, proto.FieldErrorf(proto.InvalidRequest, "name", "%.100q names %d reports; give a branch or a session that `meshd work` lists once", req.Name, len(own))
	}
	return &proto.WorkDropReply{Session: own[0].address(), Branch: own[0].Branch}, c.publish(ctx, time.Now(), own[0].ID)
}
