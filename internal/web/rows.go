package web

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// shownPaths is how many paths of a claim, an event or a piece of work are named.
const shownPaths = 8

// some is the start of a list, and the number of items that were left out.
type some[T any] struct {
	Items []T `json:"items,omitempty"`
	More  int `json:"more,omitempty"`
}

func (s *some[T]) add(item T, limit int) {
	if len(s.Items) < limit {
		s.Items = append(s.Items, item)
	} else {
		s.More++
	}
}

func (s *some[T]) count() int { return len(s.Items) + s.More }

func someOf[T any](all []T, limit int) some[T] {
	items, more := firstOf(all, limit)
	return some[T]{items, more}
}

func firstOf[T any](all []T, limit int) (first []T, more int) {
	n := min(len(all), limit)
	return all[:n:n], len(all) - n
}

func shorten(text string, letters int) string {
	if short := fmt.Sprintf("%.*s", letters, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}

// claimRow is a claim as the page shows it.
type claimRow struct {
	ID    string           `json:"id"`
	Owner string           `json:"owner"`
	Paths some[string]     `json:"paths"`
	Mode  proto.Mode       `json:"mode"`
	State proto.ClaimState `json:"state"`
	Note  string           `json:"note,omitempty"`
	// Since is when it began to wait, or was granted.
	Since     time.Time `json:"since,omitzero"`
	ExpiresAt time.Time `json:"expires_at"`
	// Local says that it is this runtime's, which can therefore release it.
	Local     bool   `json:"local,omitempty"`
	OfferedTo string `json:"offered_to,omitempty"`
	BrokenBy  string `json:"broken_by,omitempty"`
	// Ticket says that it is a place in the queue for a slot.
	Ticket bool `json:"ticket,omitempty"`
}

func (s *snapshot) claimRow(c *proto.Claim) claimRow {
	return claimRow{
		ID: c.ID, Owner: c.Owner().String(), Paths: someOf(c.Paths, shownPaths), Mode: c.Mode, State: c.State, Note: c.Note,
		Since: since(c), ExpiresAt: c.ExpiresAt, Local: c.Runtime == s.state.Runtime,
		OfferedTo: c.OfferedTo, BrokenBy: c.BrokenBy, Ticket: waitsForSlot(c),
	}
}

func (s *snapshot) claimRows(claims []*proto.Claim, limit int) (rows some[claimRow]) {
	claims, rows.More = firstOf(claims, limit)
	for _, c := range claims {
		rows.Items = append(rows.Items, s.claimRow(c))
	}
	return rows
}

func waitsForSlot(c *proto.Claim) bool {
	return c.State == proto.Held && proto.IsTicket(c.Paths, c.Mode)
}

// since returns when a claim began to wait, or was granted: a fence is the grant's stamp.
func since(c *proto.Claim) time.Time {
	if c.Fence == 0 {
		return c.WaitingSince
	}
	return proto.Micros(c.Fence).Time()
}

// filter is the words that were typed into a view's filter, in lower case.
type filter []string

func filterOf(query url.Values) filter {
	const maxWords = 8
	words, _ := firstOf(strings.Fields(strings.ToLower(query.Get("q"))), maxWords)
	return words
}

// matches reports whether each word is in one of the texts.
func (f filter) matches(texts ...string) bool {
	if len(f) == 0 {
		return true
	}
	all := strings.ToLower(strings.Join(texts, "\n"))
	for _, word := range f {
		if !strings.Contains(all, word) {
			return false
		}
	}
	return true
}
