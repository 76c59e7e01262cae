package web

import (
	"fmt"

	"github.com/meshd/meshd/proto"
)

// frame is what the page shows around every view.
type frame struct {
	Runtime string `json:"runtime"`
	// Actor is the address of the session that the page acts as.
	Actor string `json:"actor"`
	// Gone says why the sidecar cannot be read. All else is then as it was last seen.
	Gone   string           `json:"gone,omitempty"`
	Reason proto.Inactivity `json:"reason,omitempty"`
	// NoBreak says why claims cannot be broken, if they cannot.
	NoBreak string   `json:"no_break,omitempty"`
	Notes   []string `json:"notes,omitempty"`

	Needs    int `json:"needs"`
	Sessions int `json:"sessions"`
	Held     int `json:"held"`
	Waiting  int `json:"waiting"`
	Work     int `json:"work"`
	Members  int `json:"members"`
	Away     int `json:"away"`
}

func (s *snapshot) frame(session string, attention *attentionView) frame {
	f := frame{
		Runtime: s.state.Runtime, Actor: proto.Address{Runtime: s.state.Runtime, Session: session}.String(),
		Gone: s.gone, Reason: s.state.Reason, Needs: attention.count(), Sessions: len(s.sessions), Work: len(s.work.rows),
	}
	if !s.has[proto.SubjectBreak] {
		f.NoBreak = lacks("break a claim")
	}
	if s.claims.cut {
		f.Notes = append(f.Notes, fmt.Sprintf("The page shows at most %d claims with %d paths, and the mesh has more. `meshd ls` lists them all.", maxClaims, maxClaimPaths))
	}
	if len(s.sessions) >= maxSessions {
		f.Notes = append(f.Notes, fmt.Sprintf("The page shows at most %d sessions. `meshd session ls` lists them all.", maxSessions))
	}
	for c := range s.claims.all() {
		switch c.State {
		case proto.Held, proto.Contested:
			f.Held++
		case proto.Waiting:
			f.Waiting++
		}
	}
	for _, row := range s.state.Runtimes {
		switch row.State {
		case proto.StateSelf, proto.StateLinked:
			f.Members++
		case proto.StateAway:
			f.Members, f.Away = f.Members+1, f.Away+1
		}
	}
	return f
}
