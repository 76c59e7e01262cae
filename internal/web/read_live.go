package web

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

const (
	maxSessions = 20_000
	maxInbox    = 20
)

// liveReader reads members, claims, sessions and findings over one connection.
//
// Each look asks for the members alone, which is cheap. Their rows say whose journal has
// moved, and only those runtimes' claims are read again.
type liveReader struct {
	monitor *monitor
	sidecar *sidecar
	// marks are those of the last look, and nil before the first.
	marks    map[string]mark
	examined time.Time
}

// mark is all that a runtime's claims depend on, apart from time and rivals.
type mark struct {
	epoch, seq uint64
	state      proto.RuntimeState
}

func (r *liveReader) look(ctx context.Context) error {
	was := r.monitor.current()
	state, err := r.members(ctx)
	if err != nil {
		return err
	}
	now, marks := time.Now(), map[string]mark{}
	var stale []string
	for _, row := range state.Runtimes {
		marks[row.Name] = mark{row.Epoch, row.Seq, row.State}
		if marks[row.Name] != r.marks[row.Name] || was.claims.mayLapse(row, now) {
			stale = append(stale, row.Name)
		}
	}
	moved := !maps.Equal(marks, r.marks)
	same := state.Reason == was.state.Reason && slices.Equal(state.Runtimes, was.state.Runtimes) && slices.Equal(state.Links, was.state.Links)
	if !moved && same && len(stale) == 0 && now.Sub(r.examined) < examineEvery {
		return nil
	}

	claims, sessions, inbox := was.claims, was.sessions, was.inbox
	if moved || len(stale) > 0 {
		if claims, err = claims.refresh(ctx, r.sidecar, state.Runtimes, stale); err != nil {
			return err
		}
	}
	if moved {
		if sessions, inbox, err = r.sessions(ctx); err != nil {
			return err
		}
	}
	report, err := r.sidecar.Doctor(ctx)
	if err != nil {
		return err
	}
	voters, err := readVoters(ctx, r.sidecar)
	if err != nil {
		return err
	}
	r.marks, r.examined = marks, now
	r.monitor.publish(func(next *snapshot) {
		next.sidecar, next.gone, next.has = r.sidecar, "", r.sidecar.has
		next.state, next.claims, next.sessions, next.inbox = *state, claims, sessions, inbox
		next.findings, next.voters = report.Findings, voters
		next.absences = noteAbsences(next.absences, state, now)
		if moved {
			next.changes++
		}
	})
	return nil
}

// members reads the state without what changes on every beat, so that a quiet mesh reads the same each time.
func (r *liveReader) members(ctx context.Context) (*proto.StateReply, error) {
	ctx, cancel := context.WithTimeout(ctx, silentFor)
	defer cancel()
	state, err := r.sidecar.State(ctx, proto.StateRequest{Limit: 1})
	if err != nil {
		return nil, err
	}
	state.Claims, state.Next = nil, ""
	for i := range state.Runtimes {
		if row := &state.Runtimes[i]; row.State == proto.StateLinked {
			row.LastHeard = time.Time{}
		}
	}
	return state, nil
}

func (r *liveReader) sessions(ctx context.Context) (sessions []proto.Session, inbox []proto.Message, _ error) {
	owed, err := r.sidecar.Pending(ctx, proto.PendingRequest{Session: r.monitor.config.Session, Limit: maxInbox})
	if err != nil {
		return nil, nil, err
	}
	if !r.sidecar.has[proto.SubjectSessions] {
		return nil, owed.Messages, nil
	}
	for page, err := range client.Pages(ctx, r.sidecar.Sessions, proto.SessionsRequest{}) {
		if err != nil {
			return nil, nil, err
		}
		if sessions = append(sessions, page.Sessions...); len(sessions) >= maxSessions {
			break
		}
	}
	return sessions, owed.Messages, nil
}
