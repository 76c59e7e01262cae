package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
)

func init() { register(serveCommand) }

func serveCommand(a *app) *cobra.Command {
	f := newServeFlags()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run this runtime's sidecar",
		Long: `Run this runtime's sidecar until it is stopped.

Every flag can also be set as MESHD_<FLAG>, such as MESHD_PEER_LISTEN. All but --data and
--detach are stored, so they are needed once. The value "none" forgets one, as in --http none.`,
		GroupID: groupSidecar,
		Example: `  meshd serve                                          # alone, or as it last ran
  meshd serve --name alpha --peer-listen 0.0.0.0:7422  # others may dial in
  meshd serve --name beta --join TOKEN                 # TOKEN is from "meshd invite" on alpha
  meshd serve --detach --ephemeral --join @invite.txt  # in a CI job`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(a, cmd); err != nil {
				return err
			}
			if f.detach {
				f.warn(a)
				return a.detach(cmd.Context(), f.cfg.Data, f.given)
			}
			f.cfg.Version, f.cfg.Log, f.cfg.Faults = build().Version, newLogger(a.stderr, f.logLevel), faults()
			// A stored --log-level must not hide that it is stored.
			log := f.cfg.Log.Level(zerolog.InfoLevel)
			for _, notice := range f.notices {
				log.WithLevel(notice.level).Msg(notice.text)
			}
			return serve(cmd, f.cfg)
		},
	}
	f.addTo(cmd)
	return cmd
}

// newLogger writes for people on a terminal, and JSON elsewhere.
func newLogger(to *os.File, level string) zerolog.Logger {
	var out io.Writer = to
	if isTerminal(to) {
		out = zerolog.ConsoleWriter{
			Out: to, TimeFormat: time.TimeOnly, NoColor: os.Getenv("NO_COLOR") != "",
			FormatMessage: func(message any) string { return safe(fmt.Sprint(message)) },
		}
	}
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	threshold, err := zerolog.ParseLevel(level)
	if err != nil || level == "" {
		threshold = zerolog.InfoLevel
	}
	return zerolog.New(out).Level(threshold).With().Timestamp().Logger()
}

// beforeStop does nothing but in a build for profiling.
var beforeStop = func() {}

func serve(cmd *cobra.Command, cfg sidecar.Config) error {
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	restarting := restartRequests()
	tuneCollector()
	s, err := sidecar.Start(ctx, cfg)
	if err != nil {
		return err
	}
	go sweepClaims(ctx, cfg.Data, cfg.Log)
	closeSidecar := s.Close
	select {
	case <-ctx.Done():
	case <-restarting:
		closeSidecar = s.CloseForRestart
	case err = <-s.Halted():
	}
	beforeStop()
	if errors.Is(err, datadir.ErrLost) {
		return closeSidecar() // Its error has the same cause, and the next step.
	}
	return errors.Join(err, closeSidecar())
}
