package proto

import (
	"slices"
	"strings"
)

// Mode says whom a claim excludes.
type Mode string

// The modes of a claim.
const (
	// Exclusive conflicts with exclusive and shared claims.
	Exclusive Mode = "exclusive"
	// Shared conflicts with exclusive claims.
	Shared Mode = "shared"
	// Advisory conflicts with nothing. It only tells others of an interest.
	Advisory Mode = "advisory"
)

// Require says who must have stored a write before it is answered.
type Require string

// The levels of confirmation.
const (
	// RequireLocal waits for this runtime alone.
	RequireLocal Require = "local"
	// RequireLinked also waits for the members that are not away.
	RequireLinked Require = "linked"
	// RequireAll is refused while any member is away.
	RequireAll Require = "all"
	// RequireMajority waits for most voters, and makes a claim a lock. For any
	// other write it means [RequireLinked].
	RequireMajority Require = "majority"
)

// Delivery says when a session is given its messages.
type Delivery string

// The modes of delivery.
const (
	// AutoInject delivers each message as it arrives.
	AutoInject Delivery = "auto_inject"
	// ManualFlush holds messages until they are flushed or acknowledged.
	ManualFlush Delivery = "manual_flush"
)

// cleanWord rewrites a word that was typed in any case and with either dash.
// The first choice is the default.
func cleanWord[W ~string](field string, word *W, choices ...W) *Error {
	cleaned := W(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(string(*word))), "-", "_"))
	if cleaned == "" {
		cleaned = choices[0]
	}
	if !slices.Contains(choices, cleaned) {
		return FieldErrorf(InvalidRequest, field, "%.40q is not known; use one of %v", *word, choices)
	}
	*word = cleaned
	return nil
}

func (m *Mode) clean() *Error { return cleanWord("mode", m, Exclusive, Shared, Advisory) }

func (r *Require) clean() *Error {
	return cleanWord("require", r, RequireLinked, RequireLocal, RequireAll, RequireMajority)
}
