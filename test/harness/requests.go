package harness

import (
	"context"
	"errors"
	"slices"

	"github.com/meshd/meshd/proto"
)

// Try sends a request, and returns whatever comes of it within [Patience].
func (s *Sidecar) Try(req proto.Request) (proto.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return s.Client().Do(ctx, req)
}

// Do sends a request that must succeed.
func (s *Sidecar) Do(req proto.Request) proto.Reply {
	s.t.Helper()
	reply, err := s.Try(req)
	if err != nil {
		s.t.Fatalf("%s on %s: %v", req.Subject(), s.Name, err)
	}
	return reply
}

// Ask is [Sidecar.Do] for a caller that reads the reply.
func Ask[R proto.Reply](s *Sidecar, req proto.Request) R {
	s.t.Helper()
	reply, ok := s.Do(req).(R)
	if !ok {
		s.t.Fatalf("%s is not answered with a %T", req.Subject(), reply)
	}
	return reply
}

// Refused sends a request that must be refused with code.
func (s *Sidecar) Refused(code proto.Code, req proto.Request) proto.Error {
	s.t.Helper()
	reply, err := s.Try(req)
	refusal, ok := errors.AsType[*proto.Error](err)
	if !ok || refusal.Code != code {
		s.t.Fatalf("%s on %s: want %s, got %+v and error %v", req.Subject(), s.Name, code, reply, err)
	}
	return *refusal
}

// Claim takes an exclusive claim with the default terms.
func (s *Sidecar) Claim(session string, paths ...string) *proto.ClaimReply {
	s.t.Helper()
	return Ask[*proto.ClaimReply](s, &proto.ClaimRequest{Session: session, Paths: paths})
}

// Release releases a claim.
func (s *Sidecar) Release(id string) *proto.ClaimReply {
	s.t.Helper()
	return Ask[*proto.ClaimReply](s, &proto.ReleaseRequest{Claim: id})
}

// Get reads a claim.
func (s *Sidecar) Get(id string) proto.Claim {
	s.t.Helper()
	return Ask[*proto.GetReply](s, &proto.GetRequest{Claim: id}).Claim
}

// State reads the state, with its first page of claims.
func (s *Sidecar) State() *proto.StateReply {
	s.t.Helper()
	return Ask[*proto.StateReply](s, &proto.StateRequest{})
}

// Runtime returns the state's row for a runtime, or zero if it is unknown here.
func (s *Sidecar) Runtime(name string) proto.Runtime {
	s.t.Helper()
	return runtimeIn(s.summary(), name)
}

// Head returns the sequence of the last entry of the sidecar's own journal.
func (s *Sidecar) Head() uint64 {
	s.t.Helper()
	state := s.settled()
	return runtimeIn(state, state.Runtime).Seq
}

// Events reads every event kept here of one runtime, or with "" of all.
func (s *Sidecar) Events(runtime string) []proto.LogEvent {
	s.t.Helper()
	var events []proto.LogEvent
	for cursor := ""; ; {
		page := Ask[*proto.EventsReply](s, &proto.EventsRequest{Runtime: runtime, Cursor: cursor, Limit: proto.MaxPageRows})
		events = append(events, page.Events...)
		if cursor = page.Next; cursor == "" {
			return events
		}
	}
}

// Doctor asks what is wrong.
func (s *Sidecar) Doctor() *proto.DoctorReply {
	s.t.Helper()
	return Ask[*proto.DoctorReply](s, &proto.DoctorRequest{})
}

// Pause pauses the sidecar's links.
func (s *Sidecar) Pause() {
	s.t.Helper()
	s.Do(&proto.LinkPauseRequest{})
}

// Resume undoes [Sidecar.Pause].
func (s *Sidecar) Resume() {
	s.t.Helper()
	s.Do(&proto.LinkResumeRequest{})
}

// summary is the state, cheap enough to poll.
func (s *Sidecar) summary() *proto.StateReply {
	s.t.Helper()
	return Ask[*proto.StateReply](s, &proto.StateRequest{Limit: 1})
}

// settled is the summary once any grant that was answered early is stored. A read of the log waits for that.
func (s *Sidecar) settled() *proto.StateReply {
	s.t.Helper()
	Ask[*proto.EventsReply](s, &proto.EventsRequest{Runtime: s.summary().Runtime, Limit: 1})
	return s.summary()
}

func runtimeIn(state *proto.StateReply, name string) proto.Runtime {
	if i := slices.IndexFunc(state.Runtimes, func(r proto.Runtime) bool { return r.Name == name }); i >= 0 {
		return state.Runtimes[i]
	}
	return proto.Runtime{}
}
