package agent

import (
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// defaultPulse is far below the 60 s of silence after which clients abort a call.
	defaultPulse = 5 * time.Second
	// pulsesPerRenewal keeps a long wait from filling the journal.
	pulsesPerRenewal = 4
	// inboxPoll is how often a waiting mesh_inbox looks. A watch would not do alone: it
	// may miss events, and a notice has none.
	inboxPoll = 200 * time.Millisecond
)

// reportProgress tells a client that asked for it that its call is alive, until stop is called.
func (s *server) reportProgress(ctx context.Context, call *mcp.CallToolRequest) (stop func()) {
	token, start := call.Params.GetProgressToken(), time.Now()
	if token == nil {
		return func() {}
	}
	return every(ctx, s.Pulse, func() {
		waited := time.Since(start)
		// If this fails the client has gone, and the call is cancelled.
		_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
			ProgressToken: token, Progress: waited.Seconds(), Message: "waiting for " + waited.Round(time.Second).String(),
		})
	})
}

// renewMeanwhile keeps the session's claims through a wait, until stop is called. What
// becomes of them is reported after the wait.
func (a *agent) renewMeanwhile(ctx context.Context) (stop func()) {
	a.renewClaims(ctx)
	return every(ctx, pulsesPerRenewal*a.Pulse, func() { a.renewClaims(ctx) })
}

// every calls do at intervals. Once stop has returned, do runs no more.
func every(ctx context.Context, interval time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for pause(ctx, interval) {
			do()
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// pause reports whether d has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
