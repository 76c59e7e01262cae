package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	// keepUpTimeout bounds each of the steps that follow a tool call.
	keepUpTimeout = 5 * time.Second
	// parallelWrites lets a session's renewals share entries and rounds.
	parallelWrites = 64
	// mostMentions bounds the lines of one kind in a result's advice.
	mostMentions = 5
)

// adviceOn says what a model should do about a reply.
func adviceOn(reply proto.Reply) []string {
	switch reply := reply.(type) {
	case *proto.ClaimReply:
		if reply.Claim.State != proto.Released && len(reply.UnseenBy) > 0 {
			return []string{fmt.Sprintf("Not yet seen by %s, where the same paths can still be claimed. You can work, but may lose the claim later.",
				some(reply.UnseenBy, joined))}
		}
	case *proto.MessagesReply:
		if len(reply.Messages) > 0 {
			return []string{"Once you have dealt with these, call mesh_inbox with their ids as ack."}
		}
	}
	return nil
}

func (a *agent) adviceOnRefusal(ctx context.Context, err *proto.Error) []string {
	switch {
	case err.Code == proto.ClaimConflict:
		return []string{`Do not edit these paths. Work on something else, claim narrower paths, or claim again with a wait such as "30s".` + a.adviceOnHolder(ctx, err.Conflicts)}
	case err.Code == proto.NotOwn:
		return []string{"Only a claim's own session can release it. If you need its paths, claim them with a wait."}
	case err.Reason == proto.CatchingUp:
		return []string{"This runtime is still receiving the claims of others. Do not edit these paths yet; claim again with a wait."}
	case err.Reason == proto.NotJoined:
		return []string{"This runtime has not joined its mesh, so it cannot see the claims of others. mesh_doctor says why; tell the user."}
	case err.Code == proto.NotActive:
		return []string{"mesh_doctor says which runtime is away. Without require: all, the request goes ahead without it."}
	}
	return nil
}

// adviceOnHolder suggests a message to the first holder only if it can be read.
func (a *agent) adviceOnHolder(ctx context.Context, conflicts []proto.Claim) string {
	ctx, cancel := context.WithTimeout(ctx, keepUpTimeout)
	defer cancel()
	state, err := a.readState(ctx, proto.StateRequest{Limit: 1})
	if err != nil || len(conflicts) == 0 {
		return ""
	}
	claim := conflicts[0]
	ends := claim.ExpiresAt.Format(time.RFC3339)
	for _, r := range state.Runtimes {
		switch {
		case r.Name != claim.Runtime:
		case r.State == proto.StateSelf || r.State == proto.StateLinked:
			return fmt.Sprintf(" You can also ask %s with mesh_send.", claim.Owner())
		case r.State == proto.StateAway:
			return fmt.Sprintf(" The runtime %s is away, so a message reaches %s only once it is back. The claim runs until %s.", r.Name, claim.Owner(), ends)
		}
	}
	return fmt.Sprintf(" The runtime %s is no longer in the mesh, so nobody is there to ask. The claim runs until %s.", claim.Runtime, ends)
}

// adviceOnSilence is for a call that no sidecar answered.
func adviceOnSilence(err error) []string {
	if errors.Is(err, fs.ErrPermission) {
		return []string{"Until this server is allowed to reach the sidecar, your claims are not renewed and you cannot see those of others. Tell the user."}
	}
	return []string{"Until a sidecar answers, your claims are not renewed and you cannot see those of others. Tell the user, or call again once it runs."}
}

// keepUp follows every tool call: it renews the session's claims, and says what
// else the model should know. It skips what the tool's own reply covers.
func (a *agent) keepUp(ctx context.Context, reply proto.Reply) []string {
	var fresh string
	if r, ok := reply.(*proto.ClaimReply); ok && r.Claim.State != proto.Contested {
		fresh = r.Claim.ID
	}
	advice := a.renewClaims(ctx, fresh)
	if _, listed := reply.(*proto.MessagesReply); listed {
		return advice
	}
	return append(advice, a.mentionOwed(ctx)...)
}

// renewClaims renews the session's held claims, except the one with the id skip,
// and says which have ended, are contested or could not be renewed.
func (a *agent) renewClaims(ctx context.Context, skip string) (advice []string) {
	ctx, cancel := context.WithTimeout(ctx, keepUpTimeout)
	defer cancel()
	claims, err := client.OwnClaims(ctx, a.readState, proto.StateRequest{Session: a.Session})
	if err != nil {
		return []string{fmt.Sprintf("Your claims were not renewed: %v.", err)}
	}
	claims = slices.DeleteFunc(claims, func(c proto.Claim) bool { return c.ID == skip || c.State == proto.Waiting })
	renewals := askForEach(ctx, a.Caller, claims, func(c proto.Claim) proto.Request {
		return &proto.RenewRequest{Claim: c.ID, Session: a.Session}
	})
	for i, renewed := range renewals {
		claim := fmt.Sprintf("Your claim %s on %s", claims[i].ID, some(claims[i].Paths, quoted))
		switch {
		case errors.Is(renewed.err, proto.NotHeld):
			advice = append(advice, claim+" has ended. Claim the paths again before you edit them.")
		case renewed.err != nil:
			advice = append(advice, fmt.Sprintf("%s was not renewed, and expires at %s: %v.", claim, claims[i].ExpiresAt.Format(time.RFC3339), renewed.err))
		case renewed.reply.Claim.State == proto.Contested:
			advice = append(advice, claim+" is contested: another runtime granted the same paths while it was cut off. Hold your edits, and look again with mesh_state.")
		}
	}
	if more := len(advice) - mostMentions; more > 0 {
		advice = append(advice[:mostMentions], fmt.Sprintf("%d more of your claims are in doubt; see mesh_state.", more))
	}
	return advice
}

// mentionOwed quotes each notice of an ended claim once, and always counts the
// messages that wait.
func (a *agent) mentionOwed(ctx context.Context) (advice []string) {
	ctx, cancel := context.WithTimeout(ctx, keepUpTimeout)
	defer cancel()
	owed, err := ask[*proto.MessagesReply](ctx, a.Caller, &proto.PendingRequest{Session: a.Session})
	if err != nil {
		return []string{fmt.Sprintf("Your inbox could not be read: %v.", err)}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	mentioned := make(map[string]bool)
	for _, m := range slices.Backward(owed.Messages) {
		if m.Notice == nil || m.Notice.Kind != proto.NoticeClaimEnded {
			continue
		}
		if !a.mentioned[m.ID] {
			if len(advice) == mostMentions {
				continue
			}
			advice = append(advice, fmt.Sprintf("You no longer hold claim %s (%s). Claim its paths again before you edit them. The notice reads %.300q.",
				m.Notice.Claim, m.Notice.Reason, m.Body))
		}
		mentioned[m.ID] = true
	}
	a.mentioned = mentioned
	switch n := len(owed.Messages); {
	case owed.Next != "":
		advice = append(advice, fmt.Sprintf("More than %d messages wait for you. Read them with mesh_inbox.", n))
	case n > 1:
		advice = append(advice, fmt.Sprintf("%d messages wait for you. Read them with mesh_inbox.", n))
	case n == 1:
		advice = append(advice, "1 message waits for you. Read it with mesh_inbox.")
	}
	return advice
}

func (a *agent) readState(ctx context.Context, req proto.StateRequest) (*proto.StateReply, error) {
	return ask[*proto.StateReply](ctx, a.Caller, &req)
}

type claimAnswer struct {
	reply *proto.ClaimReply
	err   error
}

// askForEach sends one request for each claim, and returns the answers in order.
func askForEach(ctx context.Context, caller Caller, claims []proto.Claim, request func(proto.Claim) proto.Request) []claimAnswer {
	answers := make([]claimAnswer, len(claims))
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for i, claim := range claims {
		group.Go(func() error {
			answers[i].reply, answers[i].err = ask[*proto.ClaimReply](ctx, caller, request(claim))
			return nil
		})
	}
	_ = group.Wait() // each error is kept with its answer
	return answers
}

// some names the first few items of a list with show, and counts the rest.
func some(items []string, show func([]string) string) string {
	if len(items) > mostMentions {
		return fmt.Sprintf("%s and %d more", show(items[:mostMentions]), len(items)-mostMentions)
	}
	return show(items)
}

func quoted(items []string) string { return fmt.Sprintf("%q", items) }

func joined(items []string) string { return strings.Join(items, ", ") }
