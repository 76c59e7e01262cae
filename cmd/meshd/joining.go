package main

import (
	"context"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// refusalWait is short, since a sidecar must also start where no member answers.
const refusalWait = 5 * time.Second

// awaitJoin returns the runtime's state once it is linked or shut out, or the wait is over.
func awaitJoin(ctx context.Context, mesh *client.Client, wait time.Duration) (*proto.StateReply, error) {
	for deadline := time.Now().Add(wait); ; time.Sleep(pollInterval) {
		state, err := mesh.State(ctx, proto.StateRequest{Limit: 1})
		if err != nil || state.ShutOut != nil || len(namesIn(state, proto.StateLinked)) > 0 || time.Now().After(deadline) {
			return state, err
		}
	}
}

// warnIfTurnedAway tells why a sidecar that was just started with an invite is not let in.
// The start has succeeded all the same, so a failure to find out is no error.
func (a *app) warnIfTurnedAway(ctx context.Context, dir string, given datadir.Flags) {
	endpoint, err := datadir.ReadEndpoint(dir)
	if err != nil || given["join"] == "" {
		return
	}
	mesh, err := location{url: endpoint.URL, token: endpoint.Token}.connect()
	if err != nil {
		return
	}
	defer mesh.Close()
	if state, err := awaitJoin(ctx, mesh, refusalWait); err == nil && state.ShutOut != nil {
		a.warnf("the sidecar runs, but is not let in: %s", safe(state.ShutOut.Error()))
	}
}
