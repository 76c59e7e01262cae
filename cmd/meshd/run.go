package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/runner"
	"github.com/meshd/meshd/proto"
)

func init() { register(runCommand) }

// outerSessionsVar lists the sessions from which runs were started. Hooks count
// their claims as the command's own, so that `meshd run ... -- git commit` can
// commit what the worktree has claimed.
const outerSessionsVar = "MESHD_OUTER_SESSIONS"

func outerSessions() []string { return strings.Fields(os.Getenv(outerSessionsVar)) }

func runCommand(a *app) *cobra.Command {
	var (
		req               proto.ClaimRequest
		ttl, wait, linger durationFlag
	)
	cmd := &cobra.Command{
		Use:   "run [flags] PATH... -- COMMAND [ARG]...",
		Short: "Run a command while holding a claim",
		Long: `Claim some paths, run a command while renewing the claim, and release it.

Each run is a session of its own, so two runs in one worktree exclude each other. The command
gets MESHD_CLAIM, MESHD_FENCE, MESHD_SESSION and with --slots MESHD_SLOT. Its exit status is the run's.

The claim is kept until the command's whole process group is gone, or for --linger after the
command itself. What still runs then is killed if the command was signalled, and otherwise left.

If the claim is lost, or cannot be renewed before its lease ends, the command's whole process
group is stopped and the status is 10.`,
		GroupID: groupClaims,
		Example: `  meshd run db/migrations -- make migrate
  meshd run --wait 30m --require majority :/seat/release -- ./release.sh
  meshd run --slots 4 --wait 1h :/gpu -- sh -c 'CUDA_VISIBLE_DEVICES=$((MESHD_SLOT - 1)) ./train.sh'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash < 1 || dash == len(args) {
				return errors.New("run needs paths, then --, then a command")
			}
			return nil
		},
	}
	cmd.RunE = a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
		command := args[cmd.ArgsLenAtDash():]
		if req.Paths, err = a.scopes(args[:cmd.ArgsLenAtDash()]...); err != nil {
			return err
		}
		if !proto.ValidSession(a.session()) {
			return (&proto.SessionCloseRequest{Session: a.session()}).Clean()
		}
		req.Session, req.Worktree, req.TTL, req.Wait = runSession(a.session()), worktreeHere(), ttl.value, wait.or(0)
		if !cmd.Flags().Changed("note") {
			// Arguments may be secrets, and every member reads the note.
			req.Note = "running " + excerpt(strings.ToValidUTF8(filepath.Base(command[0]), "?"))
		}
		observer := runObserver{app: a, mesh: mesh}
		result, err := runner.Run(ctx, runMesh{mesh, a}, runner.Job{
			Claim: req, Command: command, Env: a.runEnv(), Enclosing: os.Getenv("MESHD_CLAIM"), Observer: observer,
			Linger:          time.Duration(linger.or(proto.Duration(runner.DefaultLinger))),
			LingerAfterExit: time.Duration(linger.or(proto.Duration(runner.DefaultLingerAfterExit))),
		})
		if !result.InUse {
			a.tidyRunSession(ctx, mesh, req.Session)
		}
		result.PassInterrupt()
		if refusal, ok := errors.AsType[*proto.Error](err); ok {
			status := a.report(cmd, err)
			observer.sayOwn(ctx, refusal.Conflicts)
			return exitStatus(status)
		}
		if result.Status == 0 {
			return err
		}
		if err != nil {
			a.warnf("%s", safe(err.Error()))
		}
		return exitStatus(result.Status)
	})
	addModeFlag(cmd, &req.Mode)
	addRequireFlag(cmd, &req.Require)
	cmd.Flags().Var(&ttl, "ttl", "the lease, which is renewed after a third of it (default "+span(runner.DefaultTTL)+")")
	cmd.Flags().Var(&wait, "wait", waitUsage)
	addSlotsFlag(cmd, &req.Slots)
	cmd.Flags().Var(&linger, "linger", "how long the claim is kept for processes that outlive the command (default "+span(runner.DefaultLinger)+" after a signal, else "+span(runner.DefaultLingerAfterExit)+")")
	cmd.Flags().StringVarP(&req.Note, "note", "m", "", "`TEXT` that tells others what the claim is for (default: the program's name)")
	return cmd
}

func runSession(outer string) string {
	suffix := proto.RunSessionMark + strings.ToLower(rand.Text()[:8])
	return outer[:min(len(outer), proto.MaxSessionName-len(suffix))] + suffix
}

// runEnv lets a meshd that the command starts find the same sidecar.
func (a *app) runEnv() []string {
	env := append(os.Environ(), outerSessionsVar+"="+strings.Join(append(outerSessions(), a.session()), " "))
	switch {
	case a.server != "":
		env = append(env, "MESHD_SERVER="+a.server)
	case a.namedDataDir() != "" && a.namedServer() == "":
		env = slices.DeleteFunc(env, func(v string) bool { return strings.HasPrefix(v, "MESHD_SERVER=") })
		env = append(env, "MESHD_DATA="+checkout.RealPath(a.namedDataDir()))
	}
	if a.token != "" {
		env = append(env, "MESHD_TOKEN="+a.token)
	}
	return env
}

// tidyRunSession releases what the command claimed as the run's session, and prints
// and acknowledges that session's messages. Nobody will use the session again.
// If this fails, the claims expire and doctor reports the messages.
func (a *app) tidyRunSession(ctx context.Context, mesh *client.Client, session string) {
	ctx, cancel := context.WithTimeout(ctx, proto.RoundTimeout+time.Second)
	defer cancel()
	if state, err := mesh.State(ctx, proto.StateRequest{Session: session, Limit: 1}); err == nil && len(state.Claims) > 0 {
		_, _ = mesh.SessionClose(ctx, proto.SessionCloseRequest{Session: session})
	}
	page, err := mesh.Pending(ctx, proto.PendingRequest{Session: session})
	if err != nil || len(page.Messages) == 0 {
		return
	}
	read := proto.AckRequest{Session: session}
	for _, m := range page.Messages {
		if _, err := fmt.Fprint(a.stderr, "meshd: message for this run: ", describeMessage(&m, false)); err == nil {
			read.IDs = append(read.IDs, m.ID)
		}
	}
	_, _ = mesh.Ack(ctx, read)
}

// runMesh says, as a run's claim is granted, what the checkout lacks.
type runMesh struct {
	*client.Client
	app *app
}

func (m runMesh) Claim(ctx context.Context, req proto.ClaimRequest) (*proto.ClaimReply, error) {
	reply, err := m.Client.Claim(ctx, req)
	if err == nil && len(reply.Unlanded) > 0 {
		m.app.warnf("warning: this checkout lacks changes to these paths:\n%s", strings.TrimSpace(m.app.describeUnlanded(reply.Unlanded)))
	}
	return reply, err
}

type runObserver struct {
	app  *app
	mesh *client.Client
}

func (o runObserver) Asking(ctx context.Context, req proto.ClaimRequest) (answered func()) {
	return o.app.showWait(ctx, o.mesh, req, func(conflicts []proto.Claim) { o.sayOwn(ctx, conflicts) })
}

// sayOwn points out the user's own claims, which nobody else will release. The
// edit hook makes such claims unasked.
func (o runObserver) sayOwn(ctx context.Context, conflicts []proto.Claim) {
	if len(conflicts) == 0 {
		return
	}
	self, err := o.app.address(ctx, o.mesh)
	var ids []string
	for _, c := range conflicts {
		if err == nil && c.Owner() == self {
			ids = append(ids, c.ID)
		}
	}
	if len(ids) > 0 {
		o.app.warnf("%s is your own session, and a run does not share its claims; `meshd release%s %s` makes way",
			safe(self.String()), o.app.sameFlags(), safe(strings.Join(ids, " ")))
	}
}

func (o runObserver) Warn(text string) { o.app.warnf("%s", safe(text)) }

func (o runObserver) Unseen(runtimes []string) {
	o.app.warnf("the claim is not yet seen by %s, where the same paths can be claimed too; a protected scope (see `meshd voters`) or --require all prevents that",
		safe(few(runtimes)))
}
