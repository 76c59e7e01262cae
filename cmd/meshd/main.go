// Command meshd is the sidecar, and the commands that talk to it.
//
// It owns flags, output and exit statuses. It decides nothing about claims or
// messages: every command but serve, restart, stop and repair is a client of a sidecar.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(execute(os.Args[1:])) }

// app is what all commands share: the global flags and the standard streams.
type app struct {
	server, data, token, sessionFlag string
	json                             bool

	stdin, stdout, stderr *os.File
}

// The sections of the help, for a command's GroupID.
const (
	groupSidecar  = "sidecar"
	groupClaims   = "claims"
	groupMessages = "messages"
	groupMesh     = "mesh"
	groupTools    = "tools"
)

var commands []func(*app) *cobra.Command

// register adds top-level commands. Each file calls it from its init.
func register(build ...func(*app) *cobra.Command) { commands = append(commands, build...) }

func execute(args []string) int {
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	root := a.rootCommand()
	root.SetArgs(args)
	// Whatever fails before this hook is a mistake on the command line.
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) {
		parsed = true
		// An unset shell variable would otherwise lead to another sidecar or session in silence.
		for _, name := range []string{"server", "data", "session"} {
			if flag := root.PersistentFlags().Lookup(name); flag.Changed && flag.Value.String() == "" {
				a.warnf("--%s is empty, and counts as not given", name)
			}
		}
	}
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil && !parsed {
		err = usageError{err}
	}
	return a.report(cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "meshd",
		Short: "Claim paths and exchange messages across worktrees and machines",
		Long: `meshd lets workers claim paths and leave each other messages. Each clone or machine
runs one sidecar. Sidecars link to each other, need no leader, and work offline.

Exit status: 0 done; 10 refused, not free or not ok; 2 usage; 1 anything else.`,
		Example: `  meshd serve --detach
  meshd claim src/api --note "new router"
  meshd ls
  meshd release src/api`,
		Version:       build().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.AddGroup(
		&cobra.Group{ID: groupSidecar, Title: "The sidecar:"},
		&cobra.Group{ID: groupClaims, Title: "Claims:"},
		&cobra.Group{ID: groupMessages, Title: "Messages:"},
		&cobra.Group{ID: groupMesh, Title: "The mesh:"},
		&cobra.Group{ID: groupTools, Title: "Hooks and agents:"},
	)
	flags := root.PersistentFlags()
	flags.VarP(textFlag{&a.server, readText}, "server", "s", "the sidecar's `URL` (MESHD_SERVER)")
	flags.Var(textFlag{&a.data, readDataPath}, "data", "the sidecar's data directory, `DIR` (MESHD_DATA)")
	flags.Var(textFlag{&a.token, readText}, "token", "the `TOKEN` that the sidecar asks of local clients (MESHD_TOKEN)")
	flags.Var(textFlag{&a.sessionFlag, readText}, "session", "the session's `NAME` (MESHD_SESSION; by default, the worktree's)")
	flags.BoolVar(&a.json, "json", false, "print the sidecar's reply unchanged")
	_ = root.MarkPersistentFlagDirname("data") // fails only for an unknown flag
	for _, build := range commands {
		root.AddCommand(build(a))
	}
	return root
}

// parent makes cmd the parent of subcommands. Unlike cobra's default, it fails
// on an unknown one.
func parent(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(subcommands...)
	return cmd
}

// interruptible returns a context that ends on Ctrl-C, SIGTERM or a hangup. A
// second signal ends the process.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, signals...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
