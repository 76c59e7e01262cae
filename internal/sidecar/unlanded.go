package sidecar

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/doctor"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/internal/unlanded"
	"github.com/meshd/meshd/proto"
)

const (
	// compareTimeout is how long git may hold back the answer to a claim or a check, listTimeout
	// a page of work, and flushTimeout a release.
	compareTimeout = 4 * time.Second
	listTimeout    = 10 * time.Second
	flushTimeout   = time.Second
)

// startReports begins to report the clone's unlanded work.
func (s *Sidecar) startReports(context.Context) error {
	home, found := checkout.CloneOf(s.cfg.Data)
	if s.cfg.Clone != "" {
		if home, found = checkout.Find(s.cfg.Clone); !found {
			return fmt.Errorf("--clone %s is in no git checkout; name one, or forget the flag with --clone none", s.cfg.Clone)
		}
	}
	s.clone, s.hasClone = unlanded.New(home, s.Name(), reportJournal{s.loop}), found
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() { s.clone.Run(ctx) })
	s.onStop(func() { cancel(); running.Wait() })
	return nil
}

// reportJournal gives a clone the core's reports.
type reportJournal struct{ *loop }

func (j reportJournal) Read() (r unlanded.Reports) {
	j.inspect(func() {
		r.Alone, r.Left = j.core.Reports(func(runtime string, away bool, work *proto.Work) {
			r.All = append(r.All, unlanded.Report{Work: work, Runtime: runtime, Away: away})
		})
	})
	return r
}

func (j reportJournal) Write(ctx context.Context, work []*proto.Work, notices []proto.Letter) error {
	_, err := j.ask(ctx, &node.Report{Work: work, Notices: notices})
	return err
}

// withUnlanded returns done, made to add to a check's reply or a grant what the worktree lacks.
// That is looked up after the grant, since the last holder may have committed just before.
// Without paths, it is about those of the claim that is granted.
func (s *Sidecar) withUnlanded(worktree string, paths []string, done answer) answer {
	if worktree == "" {
		return done
	}
	return func(reply proto.Reply, refusal *proto.Error) {
		if refusal != nil {
			done(nil, refusal)
			return
		}
		s.work.Go(func() {
			ctx, cancel := context.WithTimeout(s.ctx, compareTimeout)
			defer cancel()
			if granted, ok := reply.(*proto.ClaimReply); ok && paths == nil {
				paths = granted.Claim.Paths
			}
			lacking, notes := s.clone.Lacks(ctx, worktree, paths)
			// The core may give one reply to several requests, so each gets a copy.
			switch shared := reply.(type) {
			case *proto.CheckReply:
				own := *shared
				own.Unlanded, own.UnlandedNotes, reply = lacking, notes, &own
			case *proto.ClaimReply:
				own := *shared
				own.Unlanded, own.UnlandedNotes, reply = lacking, notes, &own
			}
			done(reply, nil)
		})
	}
}

// submitRelease stores the clone's reports ahead of a request that ends claims. Whoever gets
// the paths next has then learnt what was done to them.
func (s *Sidecar) submitRelease(req proto.Request, done answer) {
	if release, ok := req.(*proto.ReleaseRequest); !s.hasClone || ok && release.IfWaiting {
		s.loop.submit(submission{request: req, answer: done})
		return
	}
	s.answerAside(req, done, func() (proto.Reply, error) {
		ctx, cancel := context.WithTimeout(s.ctx, flushTimeout)
		defer cancel()
		_ = s.clone.Flush(ctx) // the report then follows the release, or doctor says why not
		return s.loop.ask(s.ctx, req)
	})
}

func (s *Sidecar) listWork(req *proto.WorkRequest) (proto.Reply, error) {
	ctx, cancel := context.WithTimeout(s.ctx, listTimeout)
	defer cancel()
	return s.clone.List(ctx, req)
}

func (s *Sidecar) dropWork(req *proto.WorkDropRequest) (proto.Reply, error) {
	ctx, cancel := context.WithTimeout(s.ctx, listTimeout)
	defer cancel()
	return s.clone.Drop(ctx, req)
}

func (s *Sidecar) workFindings() []proto.Finding {
	if err := s.clone.Failure(); err != nil {
		return []proto.Finding{doctor.WorkUnreported.On(s.Name(), "the unlanded work in this clone is not reported: %v", err)}
	}
	return nil
}
