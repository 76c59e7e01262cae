package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/setup"
	"github.com/meshd/meshd/proto"
)

func init() { register(doctorCommand) }

func doctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what is wrong, and what to do about it",
		Long: `Say what is wrong, and what to do about it. It exits 10 if any finding is an error.

In a clone where "meshd init" has run, it also looks whether the guard and the hooks are still there.`,
		GroupID: groupMesh,
		Example: "  meshd doctor",
		Args:    cobra.NoArgs,
		RunE: a.withSidecar(func(ctx context.Context, mesh *client.Client, _ []string) error {
			var got answer
			got.reply, got.raw, got.err = mesh.DoRaw(ctx, &proto.DoctorRequest{})
			local := cloneFindings(ctx)
			if reply, ok := got.reply.(*proto.DoctorReply); ok && got.err == nil && len(local) > 0 {
				for _, finding := range local {
					reply.Add(finding)
				}
				got.raw, got.err = json.Marshal(reply)
			}
			reply, err := show(a, got, describeFindings)
			if err == nil && !reply.OK {
				return exitRefused
			}
			return err
		}),
	}
}

// cloneFindings says what is gone of that which `meshd init` installed in this clone.
func cloneFindings(ctx context.Context) (findings []proto.Finding) {
	at, ok := checkout.Find(".")
	if !ok || !datadir.StartsOnDemand(at.DataDir()) {
		return nil
	}
	add := func(effect string, cause error) {
		if cause != nil {
			findings = append(findings, doctor.HookGone.On("", "%s: %v", effect, cause))
		}
	}
	clone, err := setup.Open(ctx, at)
	if err != nil {
		add("the hooks cannot be checked", err)
		return findings
	}
	add("commits and edits may not be checked", clone.CheckProgram())
	add("commits are not checked", clone.CheckCommitGuard(ctx))
	for _, host := range clone.Hosts() {
		add(host.Title+" does not coordinate", clone.CheckAgent(host))
	}
	return findings
}

func describeFindings(reply *proto.DoctorReply) string {
	if len(reply.Findings) == 0 {
		return "Nothing is wrong.\n"
	}
	var findings []string
	for _, f := range reply.Findings {
		if f.SymptomOf != "" {
			continue
		}
		title := fmt.Sprintf("%s: %s", f.Severity, f.Code)
		if f.Runtime != "" {
			title += " on " + f.Runtime
		}
		findings = append(findings, fmt.Sprintf("%s\n  %s\n  Remedy: %s\n", safe(title), safe(f.Message), safe(f.Remedy)))
	}
	return strings.Join(findings, "\n")
}
