package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

// completionTimeout keeps a stuck sidecar from freezing the prompt.
const completionTimeout = 500 * time.Millisecond

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails only for an unknown flag
}

// completeFrom completes from the sidecar, and offers nothing without one.
func (a *app) completeFrom(list func(context.Context, *client.Client) []cobra.Completion) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		mesh, err := a.connectIfRunning(client.WithDialTimeout(completionTimeout))
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer mesh.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		return list(ctx, mesh), cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) completeFromState(list func(*proto.StateReply) []cobra.Completion) cobra.CompletionFunc {
	return a.completeFrom(func(ctx context.Context, mesh *client.Client) []cobra.Completion {
		state, err := mesh.State(ctx, proto.StateRequest{})
		if err != nil {
			return nil
		}
		return list(state)
	})
}

func completion(word, description string) cobra.Completion {
	return cobra.CompletionWithDesc(safe(word), safe(description))
}

func (a *app) completeClaims(ownOnly bool) cobra.CompletionFunc {
	return a.completeFromState(func(state *proto.StateReply) (out []cobra.Completion) {
		self := proto.Address{Runtime: state.Runtime, Session: a.session()}
		for _, c := range state.Claims {
			if !ownOnly || c.Owner() == self {
				out = append(out, completion(c.ID, few(c.Paths)))
			}
		}
		return out
	})
}

// completeRuntimes offers the runtimes in some states, or in any.
func (a *app) completeRuntimes(states ...proto.RuntimeState) cobra.CompletionFunc {
	return a.completeFromState(func(state *proto.StateReply) (out []cobra.Completion) {
		for _, r := range state.Runtimes {
			if len(states) == 0 || slices.Contains(states, r.State) {
				out = append(out, completion(r.Name, string(r.State)))
			}
		}
		return out
	})
}

func (a *app) completeOwners() cobra.CompletionFunc {
	return a.completeFromState(func(state *proto.StateReply) (out []cobra.Completion) {
		for _, c := range state.Claims {
			out = append(out, safe(c.Owner().String()))
		}
		slices.Sort(out)
		return slices.Compact(out)
	})
}

func (a *app) completeDialled() cobra.CompletionFunc {
	return a.completeFromState(func(state *proto.StateReply) (out []cobra.Completion) {
		for _, link := range state.Links {
			if link.Kind == proto.LinkDialled {
				out = append(out, completion(link.Address, link.Runtime))
			}
		}
		return out
	})
}

func (a *app) completeMessages() cobra.CompletionFunc {
	return a.completeFrom(func(ctx context.Context, mesh *client.Client) (out []cobra.Completion) {
		if page, err := mesh.Pending(ctx, proto.PendingRequest{Session: a.session()}); err == nil {
			for _, m := range page.Messages {
				out = append(out, completion(m.ID, "from "+m.From))
			}
		}
		return out
	})
}
