package main

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/guard"
)

const sweepInterval = 2 * time.Second

// sweepClaims runs beside the sidecar of dir until ctx ends. It ends the claims of committed
// files and removed worktrees while no hook runs, as when the user commits for an idle agent.
func sweepClaims(ctx context.Context, dir string, log zerolog.Logger) {
	clone, book := &checkout.Checkout{CommonDir: filepath.Dir(dir)}, guard.BookIn(dir)
	var missing []string
	var lastFailure string
	for ticks := time.Tick(sweepInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		// A worktree that is being moved is missing for a moment.
		before := missing
		if clone.DataDir() == dir {
			missing = clone.Gone()
		}
		gone := slices.DeleteFunc(slices.Clone(missing), func(session string) bool { return !slices.Contains(before, session) })
		if len(gone) == 0 && !book.Committed() {
			continue
		}
		err := sweepOnce(ctx, dir, clone, gone)
		if kindOf(err) != lastFailure && err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("claims on committed files or of removed worktrees may last until they expire")
		}
		lastFailure = kindOf(err)
	}
}

func sweepOnce(ctx context.Context, dir string, clone *checkout.Checkout, gone []string) error {
	endpoint, err := datadir.ReadEndpoint(dir)
	if err != nil {
		return err
	}
	mesh, err := location{url: endpoint.URL, token: endpoint.Token, dir: dir}.connect(client.WithName("meshd sweep"))
	if err != nil {
		return err
	}
	defer mesh.Close()
	return (&guard.Guard{Mesh: mesh, Book: guard.BookIn(dir)}).Tidy(ctx, clone, gone)
}
