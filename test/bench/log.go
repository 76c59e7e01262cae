package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// logRow times `meshd log PATH` as a whole process. The path was claimed first of all, so the search has to read everything.
func logRow(ctx context.Context, l *lab) error {
	const wanted = "src/d7/wanted.go"
	events := 1_000_000 / l.shrink
	s, err := l.startSidecar(ctx, "logged")
	if err != nil {
		return err
	}
	release, err := s.admin.lock(ctx, wanted)
	if err != nil {
		return err
	}
	if err := writeCycles(ctx, s, events); err != nil {
		return err
	}
	if err := release(); err != nil {
		return err
	}
	// The memory that writing took is not to count.
	if err := s.shutDown(); err != nil {
		return err
	}
	if err := s.start(ctx); err != nil {
		return err
	}
	for _, args := range [][]string{{"log", wanted}, {"log", wanted, "--all"}} {
		took, err := timeEach(l.runs, func(int) error {
			cmd := exec.CommandContext(ctx, l.programs.meshd, append(args, "--data", l.path(s.runtime))...)
			cmd.Dir = l.scratch
			out, err := cmd.CombinedOutput()
			if err == nil && (strings.Count(string(out), wanted) != eventsPerCycle || strings.Count(string(out), "\n") != eventsPerCycle) {
				err = fmt.Errorf("want the %d events of one claim", eventsPerCycle)
			}
			if err != nil {
				return fmt.Errorf("meshd %s: %w: %s", args, err, out)
			}
			return nil
		})
		if err != nil {
			return err
		}
		command := strings.Replace(strings.Join(args, " "), wanted, "PATH", 1)
		l.report.bound(fmt.Sprintf("`meshd %s` over %s events", command, count(events)), figure{took, inTime, ""}, under(2, inTime))
	}
	resident, err := residentBytes(s.pid())
	l.report.compare("the sidecar's memory (RSS) after those searches", figure{samples{resident}, inMiB, ""}, figure{}, target{})
	return err
}
