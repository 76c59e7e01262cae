package web

import (
	"context"
	"slices"

	"github.com/meshd/meshd/proto"
)

// shownDeparted bounds the runtimes that are listed though they are members no more.
const shownDeparted = 20

// meshView is the members and their links.
type meshView struct {
	Members  []proto.Runtime     `json:"members"`
	Departed some[proto.Runtime] `json:"departed"`
	Links    []proto.Link        `json:"links"`
	// Voters is nil if the sidecar knows nothing of voters, and Notes then say so.
	Voters *proto.VotersReply `json:"voters,omitempty"`
	Notes  []string           `json:"notes,omitempty"`
}

func readVoters(ctx context.Context, s *sidecar) (*proto.VotersReply, error) {
	if !s.has[proto.SubjectVoters] {
		return nil, nil
	}
	return s.Voters(ctx)
}

func (s *snapshot) meshView() *meshView {
	view := &meshView{Members: []proto.Runtime{}, Links: append([]proto.Link{}, s.state.Links...), Voters: s.voters}
	if s.voters == nil {
		view.Notes = []string{lacks("show voters")}
	}
	for _, row := range s.state.Runtimes {
		if slices.Contains([]proto.RuntimeState{proto.StateLeft, proto.StateForgotten}, row.State) {
			view.Departed.add(row, shownDeparted)
		} else {
			view.Members = append(view.Members, row)
		}
	}
	return view
}
