package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

func init() { register(repairCommand) }

func repairCommand(a *app) *cobra.Command {
	var cfg sidecar.RepairConfig
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Begin a new epoch from what verifies of a damaged or copied data directory",
		Long: `Begin a new epoch from what verifies of a damaged or copied data directory.

The sidecar must be stopped. The old files are kept aside. Sessions and messages are kept, and
live claims end as rewound, since the lost entries may have released them. A repair that is
interrupted can be run again.`,
		GroupID: groupSidecar,
		Example: `  meshd repair --dry-run
  meshd repair
  meshd repair --new-identity --name beta-2   # for a copy of another runtime's directory`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			if cfg.Name != "" && (!cfg.NewIdentity || !proto.ValidRuntime(cfg.Name)) {
				return usagef("--name goes with --new-identity, and takes up to %d small letters, digits and inner dashes", proto.MaxRuntimeName)
			}
			if cfg.Data, err = a.dataDir(); err != nil {
				return err
			}
			cfg.Faults = faults()
			plan, err := sidecar.PlanRepair(cfg)
			if err != nil {
				return err
			}
			return errors.Join(a.repair(plan, dryRun), plan.Close())
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be done, and change nothing")
	cmd.Flags().BoolVar(&cfg.NewIdentity, "new-identity", false, "become a new runtime, with a new name and key")
	cmd.Flags().StringVar(&cfg.Name, "name", "", "the new `NAME` (default: the host's name and a few digits)")
	return cmd
}

func (a *app) repair(plan *sidecar.Repair, dryRun bool) error {
	if !a.json {
		if err := a.print(describeRepair(plan)); err != nil {
			return err
		}
	}
	closing := "Nothing was changed.\n"
	if !dryRun {
		if err := plan.Apply(); err != nil {
			return fmt.Errorf("the repair stopped, and can be run again: %w", err)
		}
		closing = "Repaired. Start the sidecar with `meshd serve" + a.dataFlag() + "`.\n"
	}
	if a.json {
		return printValue(a, plan)
	}
	return a.print(closing)
}

func describeRepair(plan *sidecar.Repair) string {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(safe(fmt.Sprintf(format, args...)) + "\n") }
	if plan.Problem != "" {
		line("The sidecar cannot start: %s.", plan.Problem)
	} else {
		line("The journal of %s shows no damage.", plan.Runtime)
	}
	line("A repair will:")
	if plan.Aside != "" {
		line("  keep the old files in %s", plan.Aside)
	}
	if plan.Runtime == "" {
		line("  start empty as runtime %s, which has to join its mesh again", plan.NewName)
		return text.String()
	}
	line("  save the %s from the last whole checkpoint, with %s and %s", count(plan.Saved, "entry that verifies", "entries that verify"),
		count(plan.Sessions, "open session", "open sessions"), count(plan.Messages, "owed message", "owed messages"))
	if plan.Lost > 0 {
		line("  give up the %s after them", count(plan.Lost, "entry", "entries"))
	}
	line("  end %s as rewound, and begin a new epoch", count(plan.Claims, "live claim", "live claims"))
	if plan.NewName != "" {
		line("  rename this runtime from %s to %s, with a new key", plan.Runtime, plan.NewName)
	}
	return text.String()
}
