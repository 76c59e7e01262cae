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
	Voters *voters  `json:"voters,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// voters is the part of the answer to mesh.voters that the page shows.
type voters struct {
	Voters []struct {
		Name  string `json:"name"`
		State string `json:"state"`
	} `json:"voters"`
	Protected []string `json:"protected"`
	Reachable bool     `json:"reachable"`
	Warnings  []string `json:"warnings,omitempty"`
}

func readVoters(ctx context.Context, s *sidecar) (*voters, error) {
	if !s.has[subjectVoters] {
		return nil, nil
	}
	return ask[voters](ctx, s, subjectVoters, struct{}{})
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
