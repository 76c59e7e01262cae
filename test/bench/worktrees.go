package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// worktreesRow measures a sidecar that reports for 16 large worktrees. Each has a commit and an
// edit of its own.
func worktreesRow(ctx context.Context, l *lab) error {
	const worktrees, turnsPerRun = 16, 5
	files, d := 50_000/l.shrink, &desk{lab: l, ctx: ctx}
	if err := fillRepo(ctx, l.path("w0"), files, func(args ...string) error { d.git("w0", args...); return d.err }); err != nil {
		return err
	}
	d.git("w0", "branch", "-M", "main")
	tree := func(i int) string { return fmt.Sprint("w", i) }
	edit := func(i, file int) {
		if d.err == nil {
			d.err = os.WriteFile(filepath.Join(l.path(tree(i)), repoFile(file)), fmt.Appendln(nil, "package pkg //", time.Now()), 0o666)
		}
	}
	for i := 1; i < worktrees; i++ {
		d.git("w0", "worktree", "add", "-q", l.path(tree(i)))
	}
	for i := 1; i < worktrees; i++ {
		edit(i, i)
		d.git(tree(i), "commit", "-qam", "work")
		edit(i, worktrees+i)
	}
	if d.serve("w0"); d.err != nil {
		return d.err
	}
	// Until the sidecar has read every worktree once, its answers may be partial.
	if err := d.sidecar.await(ctx, time.Second, func() error {
		starting := *d
		if lacks := starting.lacks("w0", "check", "."); starting.err == nil && len(lacks) != 2*(worktrees-1) {
			return fmt.Errorf("only %d changes are known", len(lacks))
		}
		return starting.err
	}); err != nil {
		return err
	}
	idle, err := idleShare(ctx, d.sidecar, l.idle)
	if err != nil {
		return err
	}
	work := fmt.Sprintf("%d worktrees of %s files: ", worktrees, count(files))
	l.report.bound(fmt.Sprintf("%sCPU of a sidecar and its git over %s idle", work, l.idle), figure{samples{idle}, inPercent, ""}, under(0.02, inPercent))

	checks := []struct {
		work, path string
		before     func()
		want       int
		took       samples
	}{
		{work: "of a file that nobody changed", path: repoFile(99)},
		{work: "of a file that another changed", path: repoFile(1), want: 1},
		{work: "of everything", path: ".", want: 2 * (worktrees - 1)},
		{work: "straight after another's commit", path: repoFile(2), want: 1, before: func() { edit(2, 2); d.git(tree(2), "commit", "-qm", "more", repoFile(2)) }},
		{work: "straight after a commit on the trunk", path: repoFile(1), want: 1, before: func() { d.git("w0", "commit", "-q", "--allow-empty", "-m", "more") }},
	}
	var status, reported samples
	for turn := range l.runs * turnsPerRun {
		for i := range checks {
			c := &checks[i]
			began := time.Now()
			d.git("w0", "status")
			status.add(time.Since(began).Seconds())
			if c.before != nil {
				c.before()
			}
			began = time.Now()
			lacks := d.lacks("w0", "check", c.path)
			if c.took.add(time.Since(began).Seconds()); d.err == nil && len(lacks) != c.want {
				return fmt.Errorf("a check %s gave %+v", c.work, lacks)
			}
		}
		took, err := d.timeReport(func() { edit(3+turn%(worktrees-3), worktrees+3+turn%(worktrees-3)) })
		if reported.add(took); err != nil {
			return err
		}
	}
	for _, c := range checks {
		l.report.compare(work+"`meshd check` "+c.work, figure{c.took, inTime, ""}, figure{status, inTime, "`git status`"}, atMost(2))
	}
	l.report.bound(work+"the longest time from a shell's edit to its report", figure{samples{reported.quantile(1)}, inTime, ""}, under(5, inTime))
	return d.err
}

// idleShare returns the part of a core that a sidecar and its children use, once they have settled.
func idleShare(ctx context.Context, s *sidecar, over time.Duration) (float64, error) {
	const settling = 30 * time.Second
	used := func(after time.Duration) (time.Duration, error) {
		if err := sleep(ctx, after); err != nil {
			return 0, err
		}
		return cpuTimeWithChildren(s.pid())
	}
	before, err := used(min(settling, over))
	if err != nil {
		return 0, err
	}
	after, err := used(over)
	return float64(after-before) / float64(over), err
}

// timeReport returns how long after a change the journal grows, with nobody asking about files.
func (d *desk) timeReport(change func()) (seconds float64, err error) {
	// The reports of earlier changes must be in.
	if err := sleep(d.ctx, 3*time.Second); err != nil {
		return 0, err
	}
	before, err := d.sidecar.own()
	if change(); err != nil || d.err != nil {
		return 0, cmp.Or(err, d.err)
	}
	began := time.Now()
	err = d.sidecar.await(d.ctx, loosely, func() error {
		now, err := d.sidecar.own()
		if err == nil && now.Seq == before.Seq {
			return errors.New("the edit is not reported")
		}
		return err
	})
	return time.Since(began).Seconds(), err
}
