package sidecar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/refusals"
	"github.com/meshd/meshd/proto"
)

// Submit implements [api.Backend]. The core answers all but what only the
// streams, the links or git can.
func (s *Sidecar) Submit(request proto.Request, done func(proto.Reply, *proto.Error)) {
	s.admission.RLock()
	defer s.admission.RUnlock()
	if s.closing {
		done(nil, proto.Stopping())
		return
	}
	switch req := request.(type) {
	case *proto.EventsRequest:
		s.answerAside(req, done, func() (proto.Reply, error) { return s.events(req) })
	case *proto.RefusedRequest:
		s.answerAside(req, done, func() (proto.Reply, error) { return s.recorder.reported(req) })
	case *proto.LinkPauseRequest, *proto.LinkResumeRequest, *proto.LinkAddRequest, *proto.LinkRemoveRequest:
		s.answerAside(req, done, func() (proto.Reply, error) { return s.changeLinks(req) })
	case *proto.DoctorRequest:
		s.answerAside(req, done, s.doctor)
	case *proto.StateRequest:
		s.loop.submit(submission{request: req, answer: func(reply proto.Reply, err *proto.Error) {
			if state, ok := reply.(*proto.StateReply); ok {
				addLinks(state, s.links.Load().Links())
			}
			done(reply, err)
		}})
	case *proto.InviteRequest:
		s.loop.submit(submission{request: s.issue(req), answer: done})
	case *proto.WorkRequest:
		s.answerAside(req, done, func() (proto.Reply, error) { return s.listWork(req) })
	case *proto.WorkDropRequest:
		s.answerAside(req, done, func() (proto.Reply, error) { return s.dropWork(req) })
	case *proto.ReleaseRequest, *proto.SessionCloseRequest, *proto.HandoverRequest:
		s.submitRelease(req, done)
	case *proto.AcceptRequest:
		s.loop.submit(submission{request: req, answer: s.withUnlanded(req.Worktree, nil, done)})
	case *proto.CheckRequest:
		s.loop.submit(submission{request: req, answer: s.withUnlanded(req.Worktree, req.Paths, done)})
	case *proto.ClaimRequest:
		done := s.withUnlanded(req.Worktree, req.Paths, done)
		s.loop.submit(submission{request: req, answer: func(reply proto.Reply, err *proto.Error) {
			if err != nil && err.Reason == proto.NotJoined {
				err = withLinkError(err, s.links.Load().Links())
			}
			if refusal := refusals.OfClaim(req, err); refusal != nil {
				s.recorder.add(refusal)
			}
			done(reply, err)
		}})
	default:
		s.loop.submit(submission{request: req, answer: done})
	}
}

// answerAside answers a request off the loop, which must never wait for a disk.
func (s *Sidecar) answerAside(req proto.Request, done answer, handle func() (proto.Reply, error)) {
	if err := req.Clean(); err != nil {
		done(nil, err)
		return
	}
	s.work.Go(func() {
		reply, err := handle()
		if err == nil {
			done(reply, nil)
			return
		}
		refusal, coded := errors.AsType[*proto.Error](err)
		switch {
		case s.ctx.Err() != nil:
			refusal = proto.Stopping()
		case !coded:
			refusal = proto.Errorf(proto.StorageFailed, "%v; see `meshd doctor`, then ask again", err)
		}
		done(nil, refusal)
	})
}

func (s *Sidecar) doctor() (proto.Reply, error) {
	reply, err := s.loop.ask(s.ctx, &proto.DoctorRequest{})
	if core, ok := reply.(*proto.DoctorReply); ok {
		return doctor.Report(slices.Concat(linkFindings(s.Name(), s.links.Load().Links()), core.Findings, s.store.Findings(), s.workFindings())), nil
	}
	return reply, err
}

// withLinkError adds to a refusal what only package link knows: why there is no link.
func withLinkError(refusal *proto.Error, links []proto.Link) *proto.Error {
	at := slices.IndexFunc(links, func(l proto.Link) bool { return l.Code != "" })
	if at < 0 {
		at = slices.IndexFunc(links, func(l proto.Link) bool { return l.Error != "" })
	}
	if at < 0 {
		return refusal
	}
	explained := *refusal
	explained.Message += fmt.Sprintf(" The link with %s failed: %s", cmp.Or(links[at].Address, links[at].Runtime), links[at].Error)
	return &explained
}
