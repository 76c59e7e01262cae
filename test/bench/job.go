package main

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// jobRow times a CI job from its start to its first confirmed grant, over a home line.
func jobRow(ctx context.Context, l *lab) error {
	events := backlogEvents / l.shrink
	var behind, fresh samples
	err := interleave(l.runs,
		func(int) error { return l.timeJob(ctx, events, &behind) },
		func(int) error { return l.timeJob(ctx, 0, &fresh) })
	if err == nil {
		l.report.compare(fmt.Sprintf("a CI job's start to its first confirmed grant, behind %s events, at 8 Mbit/s and 80 ms", count(events)),
			figure{behind, inTime, ""}, figure{fresh, inTime, "with no history"}, atMost(2))
	}
	return err
}

// timeJob gives each job a mesh of its own, since a job leaves a checkpoint that helps the next.
func (l *lab) timeJob(ctx context.Context, events int, took *samples) error {
	return l.apart(ctx, func(ctx context.Context, l *lab) error {
		l.distance = distance{roundTrip: 80 * time.Millisecond, bitsPerSecond: 8_000_000}
		port, err := l.farPort()
		if err != nil {
			return err
		}
		writer, err := l.startSidecar(ctx, "writer", port...)
		if err != nil {
			return err
		}
		if err := writeCycles(ctx, writer, events); err != nil {
			return err
		}
		invite, err := writer.command(ctx, "invite").Output()
		if err != nil {
			return fmt.Errorf("meshd invite: %w", err)
		}
		job, err := l.startSidecar(ctx, "job", "--ephemeral", "--join", strings.TrimSpace(string(invite)))
		if err != nil {
			return err
		}
		job.admin.wait = "50s"
		if _, err := job.admin.claim(onePath(0)); err != nil {
			return err
		}
		took.add(time.Since(job.began).Seconds())
		return job.shutDown()
	})
}
