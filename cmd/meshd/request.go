package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

// connected is a command's body that needs the sidecar.
type connected func(ctx context.Context, mesh *client.Client, args []string) error

// withSidecar connects for the length of a command.
func (a *app) withSidecar(body connected) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		mesh, err := a.connect()
		if err != nil {
			return err
		}
		defer mesh.Close()
		return body(cmd.Context(), mesh, args)
	}
}

// answer is what came of a request.
type answer struct {
	reply proto.Reply
	raw   []byte
	err   error
}

// ask sends a request, and prints its answer with [show].
func ask[R proto.Reply](ctx context.Context, a *app, mesh *client.Client, req proto.Request, describe func(R) string) (R, error) {
	reply, raw, err := mesh.DoRaw(ctx, req)
	return show(a, answer{reply, raw, err}, describe)
}

// show prints a reply in the words of describe, which must be safe. With --json it
// prints the reply, or the refusal, as the sidecar sent it.
func show[R proto.Reply](a *app, got answer, describe func(R) string) (R, error) {
	reply, ok := got.reply.(R)
	switch {
	case got.err != nil:
		if a.json && got.raw != nil {
			_ = a.printJSON(got.raw) // the refusal is the error to report
		}
		return reply, got.err
	case !ok:
		return reply, fmt.Errorf("the answer is a %T, not a %T", got.reply, reply)
	case a.json:
		return reply, a.printJSON(got.raw)
	}
	return reply, a.print(describe(reply))
}

// printing returns a read for [client.Pages] that prints each page with [ask].
func printing[Query any, Request interface {
	*Query
	proto.Request
}, R proto.Reply](a *app, mesh *client.Client, describe func(R) string) func(context.Context, Query) (R, error) {
	return func(ctx context.Context, query Query) (R, error) {
		return ask(ctx, a, mesh, Request(&query), describe)
	}
}

// oneRequest is the body of a command that only sends a request and prints the reply.
func oneRequest[R proto.Reply](a *app, request func(args []string) proto.Request, describe func(R) string) func(*cobra.Command, []string) error {
	return a.withSidecar(func(ctx context.Context, mesh *client.Client, args []string) error {
		_, err := ask(ctx, a, mesh, request(args), describe)
		return err
	})
}
