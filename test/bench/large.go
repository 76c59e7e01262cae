package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
)

const (
	fewClaims  = 1_000
	manyClaims = 100_000
	// probes is how many claims, and how many checks, one run times.
	probes = 1_000
)

// livePath names the live claims, none of which overlap. Every tenth has a
// wildcard: at its end, in its middle or, hardest for an index, at its start.
func livePath(i int) string {
	switch i % 30 {
	case 9:
		return fmt.Sprintf("src/d%d/gen%d/*.go", i%100, i)
	case 19:
		return fmt.Sprintf("docs/d%d/**/*.md", i)
	case 29:
		return fmt.Sprintf("**/api%d.proto", i)
	}
	return fmt.Sprintf("src/d%d/file%d.go", i%100, i)
}

// startFilled starts a sidecar, alone, and gives it live claims.
func (l *lab) startFilled(ctx context.Context, runtime string, live int, flags ...string) (*sidecar, error) {
	s, err := l.startSidecar(ctx, runtime, flags...)
	if err != nil {
		return nil, err
	}
	return s, s.fill(ctx, live, livePath)
}

func (s *sidecar) fill(ctx context.Context, live int, path naming) error {
	clients, err := mesh{s}.clients(manyClients, client{ttl: "24h"})
	if err != nil {
		return err
	}
	var next atomic.Int64
	err = together(ctx, len(clients), times(live), func(_ context.Context, i int) error {
		_, err := clients[i].claim(path(int(next.Add(1) - 1)))
		return err
	})
	if err != nil {
		return err
	}
	for _, c := range clients {
		c.conn.Close()
	}
	return s.holds(live)
}

func (s *sidecar) holds(live int) error {
	own, err := s.own()
	if err == nil && own.Claims != live {
		err = fmt.Errorf("%s has %d live claims, not %d", s.runtime, own.Claims, live)
	}
	return err
}

// stateCosts are measurements of a sidecar with some number of live claims.
type stateCosts struct {
	claim, check, resident, heap samples
	// patterns holds the time to check each of patternProbes.
	patterns [len(patternProbes)]samples
}

// patternProbes search one directory, all for a rare extension, and all for the usual one.
var patternProbes = [...]struct {
	pattern string
	free    bool
}{{"src/d7/none*.go", true}, {"**/none.proto", true}, {"**/none.go", false}}

func (c *stateCosts) measure(ctx context.Context, s *sidecar, live int) error {
	resident, err := residentBytes(s.pid())
	if err != nil {
		return err
	}
	heap, err := s.liveHeap(ctx)
	if err != nil {
		return err
	}
	claims, err := cycle(ctx, []*client{s.admin}, distinctPaths, times(probes))
	if err != nil {
		return err
	}
	checks, err := timeEach(probes, func(i int) error {
		if i%2 == 0 {
			// A stride that shares no factor with 30 meets every kind of claim.
			return s.admin.check(livePath(i/2*7919%live), false)
		}
		return s.admin.check(distinctPaths(i%100), true)
	})
	if err != nil {
		return err
	}
	for i, probe := range patternProbes {
		took, err := timeEach(probes/10, func(int) error { return s.admin.check(probe.pattern, probe.free) })
		if err != nil {
			return err
		}
		c.patterns[i].add(took.median())
	}
	c.resident.add(resident)
	c.heap.add(heap)
	c.claim.add(claims.timeToClaim())
	c.check.add(checks.median())
	return nil
}

// liveHeap reads until the sidecar has collected twice, which empties its pools of
// buffers. It works out what is left from the goal that was set for the next time.
func (s *sidecar) liveHeap(ctx context.Context) (float64, error) {
	const collections = "go_gc_duration_seconds_count"
	before, err := s.metrics(collections)
	if err != nil {
		return 0, err
	}
	var now []float64
	err = s.await(ctx, 0, func() error {
		if _, err := s.admin.ask("mesh.state", request{}); err != nil {
			return err
		}
		if now, err = s.metrics(collections, "go_memstats_next_gc_bytes", "go_gc_gogc_percent"); err == nil && now[0] < before[0]+2 {
			return errors.New("it has not collected twice")
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return now[1] / (1 + now[2]/100), nil
}

func (s *sidecar) metrics(names ...string) ([]float64, error) {
	text, err := fetch("http://" + s.endpoint.HTTP + "/metrics")
	if err != nil {
		return nil, err
	}
	values := make([]float64, len(names))
	for i, name := range names {
		found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(text)
		if found == nil {
			return nil, fmt.Errorf("/metrics has no %s", name)
		}
		if values[i], err = strconv.ParseFloat(string(found[1]), 64); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// largeRow fills two new sidecars for each run.
func largeRow(ctx context.Context, l *lab) error {
	live := max(manyClaims/l.shrink, 2*fewClaims)
	var few, many stateCosts
	var tails checkpointTails
	err := interleave(l.runs, func(int) error {
		return l.apart(ctx, func(ctx context.Context, l *lab) error {
			s, err := l.startFilled(ctx, "few", fewClaims, "--http", anyPort)
			if err != nil {
				return err
			}
			return few.measure(ctx, s, fewClaims)
		})
	}, func(int) error {
		return l.apart(ctx, func(ctx context.Context, l *lab) error {
			s, err := l.startFilled(ctx, "many", live, "--http", anyPort)
			if err != nil {
				return err
			}
			if err := many.measure(ctx, s, live); err != nil {
				return err
			}
			return tails.measure(ctx, s, live)
		})
	})
	if err != nil {
		return err
	}
	perClaim := func(few, many samples) figure {
		return figure{samples{(many.median() - few.median()) / float64(live-fewClaims)}, inBytes, ""}
	}
	with, label := fmt.Sprintf(" with %s live claims, a tenth with wildcards", count(live)), "with "+count(fewClaims)
	l.report.compare("median time to claim"+with, figure{many.claim, inTime, ""}, figure{few.claim, inTime, label}, atMost(2))
	l.report.compare("median time to check"+with, figure{many.check, inTime, ""}, figure{few.check, inTime, label}, atMost(2))
	l.report.bound("growth of RSS for each of those claims, straight after making them", perClaim(few.resident, many.resident), under(1024, inBytes))
	l.report.bound("growth of the live heap for each", perClaim(few.heap, many.heap), under(1024, inBytes))
	l.report.compare(fmt.Sprintf("99th percentile of claims while that state is checkpointed, %d clients", checkpointClients),
		figure{tails.during, inTime, ""}, figure{tails.otherwise, inTime, "otherwise"}, atMost(5))
	l.report.compare("the slowest claim while "+count(live)+" claims are checkpointed",
		figure{tails.slowestDuring, inTime, ""}, figure{tails.slowestOtherwise, inTime, "otherwise"}, target{})
	for i, probe := range patternProbes {
		l.report.compare(fmt.Sprintf("median time to check `%s` with %s live claims", probe.pattern, count(live)),
			figure{many.patterns[i], inTime, ""}, figure{few.patterns[i], inTime, label}, target{})
	}
	return nil
}
