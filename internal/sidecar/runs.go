package sidecar

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// runsTimeout is a little longer than a signalled `meshd run` takes to end by default.
const runsTimeout = 35 * time.Second

// awaitRuns waits until no `meshd run` has a claim here, and reports whether that came
// about. Leaving releases every claim, and another runtime could then start on the
// paths while a command still works on them.
func (s *Sidecar) awaitRuns() bool {
	ctx, cancel := context.WithTimeout(s.ctx, runsTimeout)
	defer cancel()
	for told := false; s.dir.Check() == nil && s.hasRuns(); told = true {
		if !told {
			s.log.Info().Msgf("waiting up to %v for `meshd run` to end, before leaving the mesh", runsTimeout)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			s.log.Warn().Msg("a `meshd run` still holds a claim, so this runtime does not leave; the run stops its command before the lease ends")
			return false
		}
	}
	return true
}

// hasRuns reports whether a run's session has a claim. A run watches for releases for as
// long as it lives, so one that was killed does not count.
func (s *Sidecar) hasRuns() bool {
	if !s.broker.Watched(proto.WatchPrefix + string(proto.ClaimReleased)) {
		return false
	}
	isRun := func(row proto.Session) bool {
		return row.Claims > 0 && strings.Contains(row.Session, proto.RunSessionMark)
	}
	for cursor := ""; ; {
		reply, err := s.loop.ask(s.ctx, &proto.SessionsRequest{Runtime: s.Name(), Cursor: cursor})
		page, ok := reply.(*proto.SessionsReply)
		if !ok {
			return errors.Is(err, proto.Overloaded)
		}
		if found := slices.ContainsFunc(page.Sessions, isRun); found || page.Next == "" {
			return found
		}
		cursor = page.Next
	}
}
