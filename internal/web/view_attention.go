package web

import (
	"path"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// shownNeeds bounds each list of what needs a person.
	shownNeeds    = 50
	shownBlockers = 4
)

// attentionView is what needs a person.
type attentionView struct {
	Findings []proto.Finding   `json:"findings,omitempty"`
	Contests some[[2]claimRow] `json:"contests"`
	Waits    some[wait]        `json:"waits"`
	Overlaps some[overlap]     `json:"overlaps"`
	Inbox    []proto.Message   `json:"inbox,omitempty"`
	// Notes say what the view may be missing.
	Notes []string `json:"notes,omitempty"`
}

// wait is a claim that waits, and those in its way.
type wait struct {
	Waiter   claimRow       `json:"waiter"`
	Blockers some[claimRow] `json:"blockers"`
	// Unsure says that the search for blockers was cut short.
	Unsure bool `json:"unsure,omitempty"`
}

// overlap is two pieces of unlanded work that change the same paths.
type overlap struct {
	Sessions [2]string    `json:"sessions"`
	Branches [2]string    `json:"branches"`
	Paths    some[string] `json:"paths"`
	Merge    proto.Merge  `json:"merge,omitempty"`
}

func (v *attentionView) count() int {
	return len(v.Findings) + v.Contests.count() + v.Waits.count() + v.Overlaps.count() + len(v.Inbox)
}

func (s *snapshot) attention(now time.Time) *attentionView {
	view := &attentionView{Findings: s.causes(), Contests: s.contests(), Waits: s.waits(now), Overlaps: s.overlaps(), Inbox: s.inbox, Notes: s.work.notes}
	if len(s.inbox) == maxInbox {
		view.Notes = append(slices.Clip(view.Notes), "Only the oldest messages for you are shown. Mark them as read to see any later ones.")
	}
	return view
}

// causes returns the findings that no other explains, errors first.
func (s *snapshot) causes() []proto.Finding {
	var errs, warnings []proto.Finding
	for _, f := range slices.Concat(s.findings, s.cloneFindings) {
		switch {
		case f.SymptomOf != "":
		case f.Severity == proto.SeverityError:
			errs = append(errs, f)
		default:
			warnings = append(warnings, f)
		}
	}
	return append(errs, warnings...)
}

func (s *snapshot) contests() (pairs some[[2]claimRow]) {
	contested := map[string]*proto.Claim{}
	for c := range s.claims.all() {
		if c.State == proto.Contested {
			contested[c.ID] = c
		}
	}
	for c := range s.claims.all() {
		// Two that name each other are one contest.
		if rival := contested[c.Rival]; rival != nil && (rival.Rival != c.ID || c.ID < rival.ID) {
			pairs.add([2]claimRow{s.claimRow(c), s.claimRow(rival)}, shownNeeds)
		}
	}
	return pairs
}

// waits returns the waiters, the longest first.
func (s *snapshot) waits(now time.Time) (waits some[wait]) {
	var waiters []*proto.Claim
	slots := map[string][]*proto.Claim{}
	for c := range s.claims.all() {
		if c.State == proto.Waiting || waitsForSlot(c) {
			waiters = append(waiters, c)
		} else if c.State != proto.Lapsed && proto.SlotOf(c.Paths) > 0 {
			name := path.Dir(c.Paths[0])
			slots[name] = append(slots[name], c)
		}
	}
	slices.SortStableFunc(waiters, func(a, b *proto.Claim) int { return since(a).Compare(since(b)) })
	waiters, waits.More = firstOf(waiters, shownNeeds)
	for _, c := range waiters {
		blockers, all := s.claims.listing().Blockers(c)
		if waitsForSlot(c) {
			blockers, all = slots[path.Dir(c.Paths[0])], true
		}
		// Every claim waits for the moment of its round, which needs nobody.
		if len(blockers) > 0 || !all || now.Sub(since(c)) > proto.RoundTimeout {
			waits.Items = append(waits.Items, wait{s.claimRow(c), s.claimRows(blockers, shownBlockers), !all})
		}
	}
	return waits
}

// overlaps returns each pair once, and leaves out those that git can merge.
func (s *snapshot) overlaps() (pairs some[overlap]) {
	listed := map[[4]string]bool{}
	for _, row := range s.work.rows {
		for _, other := range row.Overlaps {
			if other.Merge == proto.MergesCleanly || listed[[4]string{other.Session, other.Branch, row.Session, row.Branch}] {
				continue
			}
			listed[[4]string{row.Session, row.Branch, other.Session, other.Branch}] = true
			pairs.add(overlap{[2]string{row.Session, other.Session}, [2]string{row.Branch, other.Branch}, someOf(other.Paths, shownPaths), other.Merge}, shownNeeds)
		}
	}
	return pairs
}
