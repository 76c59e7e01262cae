package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/prose"
	"github.com/meshd/meshd/proto"
)

// action is what a person has confirmed. The page can ask for nothing else of the sidecar.
type action struct {
	// Kind is send, read, release, cancel (a waiter), break, pause, resume or forget.
	Kind string `json:"kind"`
	// Target is the recipient's address, or the message, claim or runtime.
	Target string `json:"target"`
	// Text is a message's body, or the reason for a break.
	Text string `json:"text"`
	// Now ends a broken claim at once.
	Now bool `json:"now"`
	// RequestID makes a message safe to send again after a failure.
	RequestID string `json:"request_id"`
}

type outcome struct {
	Done string `json:"done"`
}

func (s *Server) serveAction(w http.ResponseWriter, r *http.Request) {
	var a action
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, proto.MaxRequestBytes))
	body.DisallowUnknownFields()
	if err := body.Decode(&a); err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			refuse(w, proto.Errorf(proto.TooLarge, "the text is far over the limit of %d bytes; shorten it", proto.MaxBodyBytes))
		} else {
			refuse(w, proto.Errorf(proto.InvalidRequest, "the action cannot be read (%v); reload the page", err))
		}
		return
	}
	// An action runs to its end even if the tab closes, so that the log says what came of it.
	done, err := a.perform(context.WithoutCancel(r.Context()), s.monitor.current().sidecar, s.config.Session)
	s.monitor.hurry()
	if err != nil {
		s.config.Log(fmt.Sprintf("Could not %s: %v", strings.TrimSpace(shorten(a.Kind+" "+a.Target, 120)), err))
		refuse(w, err)
		return
	}
	s.config.Log(done)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(outcome{done}) // A tab that has gone needs no answer.
}

// perform returns a sentence that says what was done.
func (a action) perform(ctx context.Context, s *sidecar, session string) (string, error) {
	if s == nil {
		return "", fmt.Errorf("%w, so nothing was done; try again once it is back", client.ErrNoSidecar)
	}
	switch a.Kind {
	case "send":
		reply, err := s.Send(ctx, proto.SendRequest{Session: session, To: a.Target, Body: a.Text, RequestID: a.RequestID})
		if err != nil {
			return "", err
		}
		done := "Sent a message to " + reply.Message.To + "."
		if !reply.RecipientOpen {
			done += " That session is not open, so the message waits until somebody reads it."
		}
		return done + unseen(reply.UnseenBy), nil
	case "read":
		_, err := s.Ack(ctx, proto.AckRequest{Session: session, IDs: []string{a.Target}})
		return "Marked the message " + a.Target + " as read.", err
	case "release", "cancel":
		return a.release(ctx, s, session)
	case "break":
		return a.breakClaim(ctx, s, session)
	case "pause":
		_, err := s.LinkPause(ctx)
		return "Paused the links. Writes are kept here until they are resumed.", err
	case "resume":
		_, err := s.LinkResume(ctx)
		return "Resumed the links.", err
	case "forget":
		return a.forget(ctx, s)
	}
	return "", proto.Errorf(proto.InvalidRequest, "there is no action %.40q; reload the page", a.Kind)
}

// release does only what was confirmed, though the claim may have changed while the dialog was open.
func (a action) release(ctx context.Context, s *sidecar, session string) (string, error) {
	before, err := s.Get(ctx, proto.GetRequest{Claim: a.Target})
	if err != nil {
		return "", err
	}
	if before.Claim.State == proto.Released {
		return fmt.Sprintf("The claim of %s had already ended (%s).", describe(before.Claim), before.Claim.Reason), nil
	}
	reply, err := s.Release(ctx, proto.ReleaseRequest{Claim: a.Target, Session: session, Force: true, IfWaiting: a.Kind == "cancel"})
	if err != nil {
		return "", err
	}
	if reply.Claim.State != proto.Released {
		return "", proto.Errorf(proto.ClaimConflict, "the claim of %s has been granted meanwhile, so nothing was done; close this, and look again", describe(reply.Claim))
	}
	return "Released the claim of " + describe(reply.Claim) + "." + unseen(reply.UnseenBy), nil
}

func (a action) forget(ctx context.Context, s *sidecar) (string, error) {
	state, err := s.State(ctx, proto.StateRequest{Limit: 1})
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(state.Runtimes, func(r proto.Runtime) bool { return r.Name == a.Target && r.State == proto.StateLinked }) {
		return "", proto.Errorf(proto.InvalidRequest, "%s is back, so nothing was done", a.Target)
	}
	reply, err := s.Forget(ctx, proto.ForgetRequest{Runtime: a.Target})
	if err != nil {
		return "", err
	}
	return "Forgot " + a.Target + "." + unseen(reply.UnseenBy), nil
}

func (a action) breakClaim(ctx context.Context, s *sidecar, session string) (string, error) {
	if !s.has[proto.SubjectBreak] {
		return "", proto.Errorf(proto.UpgradeNeeded, "%s", lacks("break a claim"))
	}
	reply, err := s.Break(ctx, proto.BreakRequest{Claim: a.Target, Session: session, Reason: a.Text, Now: a.Now})
	if err != nil {
		return "", err
	}
	done := "Broke the claim of " + describe(reply.Claim) + "."
	if c := reply.Claim; c.State == proto.Lapsed && c.BrokenBy != "" {
		done += " Its runtime has not been told: if that still runs, its worker goes on until it is linked again."
	} else if c.State != proto.Released {
		done += " It has not ended yet."
	}
	return done + unseen(reply.UnseenBy), nil
}

func describe(c proto.Claim) string {
	return fmt.Sprintf("%s on %s", c.Owner(), prose.Names(c.Paths))
}

func unseen(runtimes []string) string {
	if len(runtimes) == 0 {
		return ""
	}
	return " Not yet seen by " + prose.Names(runtimes) + "; it is passed on as soon as there is a link."
}
