package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// costlyClients is how many clients repeat a costly request, with no pause.
const costlyClients = 4

// renewalRow times renewals while other clients ask for more work than a request may have.
func renewalRow(ctx context.Context, l *lab) error {
	live := manyClaims / l.shrink
	deep, err := l.startSidecar(ctx, "deep")
	if err != nil {
		return err
	}
	if _, err := deep.admin.write("mesh.claim", request{Session: "deep", Paths: mostPaths("d%d" + strings.Repeat("/a", 505) + ".go")}, "held"); err != nil {
		return err
	}
	crowded, err := l.startSidecar(ctx, "crowded")
	if err != nil {
		return err
	}
	if err := crowded.fill(ctx, live, repoFile); err != nil {
		return err
	}
	for _, c := range []struct {
		against string
		sidecar *sidecar
		paths   []string
	}{
		{"256 patterns `**/?/?/...` against 256 deep paths", deep, mostPaths("**" + strings.Repeat("/?", 250) + "/x%d/**/*.go")},
		{"256 patterns like `**/none1.go` among " + count(live) + " claims", crowded, mostPaths("**/none%d.go")},
	} {
		for _, operation := range []string{"check", "claim"} {
			var slowest float64
			for range l.runs {
				took, err := c.sidecar.renewBeside(ctx, l.duration, "mesh."+operation, c.paths)
				if err != nil {
					return err
				}
				slowest = max(slowest, slices.Max(took))
			}
			work := fmt.Sprintf("the slowest renewal while %d clients %s %s", costlyClients, operation, c.against)
			l.report.bound(work, figure{samples{slowest}, inTime, ""}, under(0.1, inTime))
		}
	}
	return nil
}

// mostPaths returns as many paths as a request may have.
func mostPaths(format string) (paths []string) {
	for i := range 256 {
		paths = append(paths, fmt.Sprintf(format, i))
	}
	return paths
}

// renewBeside times one client's renewals, while the others repeat a request that must be refused.
func (s *sidecar) renewBeside(ctx context.Context, duration time.Duration, subject string, paths []string) (took samples, err error) {
	clients, err := mesh{s}.clients(1+costlyClients, client{})
	if err != nil {
		return nil, err
	}
	id, err := clients[0].claim(clients[0].session + ".txt")
	if err != nil {
		return nil, err
	}
	// The first costly request then finds all the steps that it may have.
	if err := sleep(ctx, time.Second); err != nil {
		return nil, err
	}
	err = together(ctx, len(clients), lasting(duration), func(_ context.Context, i int) error {
		if i == 0 {
			one, err := timeEach(1, func(int) error { return clients[0].renew(id) })
			took = append(took, one...)
			return err
		}
		if _, err := clients[i].ask(subject, request{Session: clients[i].session, Paths: paths}); err == nil {
			return fmt.Errorf("a costly %s was not refused", subject)
		}
		return nil
	})
	return took, err
}
