package web

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// maxAbsences bounds the absences that have ended and are remembered.
const maxAbsences = 1000

// stretch is a time in which a runtime was out of reach. To is zero while it lasts.
type stretch struct {
	Runtime string    `json:"runtime"`
	From    time.Time `json:"from"`
	To      time.Time `json:"to,omitzero"`
	// Paused says that it had paused its links.
	Paused bool `json:"paused,omitempty"`
}

func (st stretch) contains(t time.Time) bool {
	return !t.Before(st.From) && (st.To.IsZero() || t.Before(st.To))
}

// noteAbsences returns the absences after one more look at the members. No journal records
// that a link broke, so these are known only for the time that the page's server has run.
func noteAbsences(before []stretch, state *proto.StateReply, now time.Time) []stretch {
	away := outOfReach(state, now)
	var ended, lasting []stretch
	for _, st := range before {
		switch _, still := away[st.Runtime]; {
		case !st.To.IsZero():
			ended = append(ended, st)
		case still:
			away[st.Runtime] = st.From
		default:
			st.To = now
			ended = append(ended, st)
		}
	}
	for runtime, from := range away {
		lasting = append(lasting, stretch{Runtime: runtime, From: from})
	}
	return append(ended[max(0, len(ended)-maxAbsences):], lasting...)
}

// outOfReach returns since when each member is away. If all are, this runtime is out of
// their reach too.
func outOfReach(state *proto.StateReply, now time.Time) map[string]time.Time {
	away := map[string]time.Time{}
	for _, row := range state.Runtimes {
		if row.State == proto.StateAway {
			away[row.Name] = cmp.Or(row.LastHeard, now)
		}
	}
	if len(away) > 0 && !state.Active {
		away[state.Runtime] = slices.MaxFunc(slices.Collect(maps.Values(away)), time.Time.Compare)
	}
	return away
}

// offline returns each runtime's stretches, the latest first: the pauses in its journal,
// and the absences that were seen from here. Those that overlap are made one.
func (s *snapshot) offline() map[string][]stretch {
	all, pausedAt := slices.Clone(s.absences), map[string]time.Time{}
	for _, e := range s.history.events {
		switch from, paused := pausedAt[e.Runtime]; {
		case e.Kind == proto.LinksPaused && !paused:
			pausedAt[e.Runtime] = e.At
		case e.Kind == proto.LinksResumed && paused:
			all = append(all, stretch{e.Runtime, from, e.At, true})
			delete(pausedAt, e.Runtime)
		}
	}
	for runtime, from := range pausedAt {
		all = append(all, stretch{Runtime: runtime, From: from, Paused: true})
	}
	slices.SortFunc(all, func(a, b stretch) int { return a.From.Compare(b.From) })

	byRuntime := map[string][]stretch{}
	for _, st := range all {
		list := byRuntime[st.Runtime]
		if len(list) == 0 || !list[len(list)-1].contains(st.From) {
			byRuntime[st.Runtime] = append(list, st)
			continue
		}
		last := &list[len(list)-1]
		if last.Paused = last.Paused || st.Paused; st.To.IsZero() || !last.contains(st.To) {
			last.To = st.To
		}
	}
	for _, list := range byRuntime {
		slices.Reverse(list)
	}
	return byRuntime
}
