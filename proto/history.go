package proto

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Incomplete says that an answer may lack some of a runtime's events.
type Incomplete struct {
	Runtime string `json:"runtime"`
	// Before is the time from which on none is lacking, if that is known.
	Before time.Time `json:"before,omitzero"`
	Cause  Lack      `json:"cause"`
}

// Lack says why events are lacking.
type Lack string

// The causes.
const (
	// LackTrimmed: they were too old or too many to keep, were damaged, or were never fetched.
	LackTrimmed Lack = "trimmed"
	// LackNewEpoch: the journal has begun anew.
	LackNewEpoch Lack = "new_epoch"
	// LackDeparted: the runtime has departed, and its journal is not kept here.
	LackDeparted Lack = "departed"
	// LackUnsearched: the request had used up its work. An earlier Until reads on.
	LackUnsearched Lack = "unsearched"
)

// Refusal is what a journal records of a refusal, besides its [Terms].
type Refusal struct {
	Code Code `msgpack:"co,omitempty"`
	// Why is the reason of a [NotActive].
	Why Inactivity `msgpack:"wh,omitempty"`
	// Via is what refused, if it was not the sidecar.
	Via      string   `msgpack:"vi,omitempty"`
	InTheWay []string `msgpack:"wa,omitempty"`
	// Count is how many like refusals it stands for, and First when the first of them was.
	Count int    `msgpack:"n"`
	First Micros `msgpack:"t"`
}

func (r *Refusal) weight() int {
	if r == nil {
		return 0
	}
	return recordOverhead + len(r.Via) + textWeight(r.InTheWay)
}

// EditNote begins the note of each claim that the edit hook makes.
const EditNote = "being edited by a coding agent"

// RefusedRequest reports a refusal that a client decided itself, as a hook does. The sidecar
// records those of claims unasked. The reply is a [RefusedReply].
type RefusedRequest struct {
	Session string  `json:"session"`
	Paths   Strings `json:"paths"`
	// Via names what refused, such as "commit hook".
	Via string `json:"via"`
	// InTheWay has the addresses of those whose claims or changes were the cause.
	InTheWay Strings `json:"in_the_way,omitempty"`
	// Stale says that the cause was changes which the checkout lacks, and no claim.
	Stale bool `json:"stale,omitempty"`
}

// RefusedReply answers a [RefusedRequest] at once. It does not say that the refusal is stored.
type RefusedReply struct {
	// Merged says that it is counted with earlier refusals, and gets no event of its own.
	Merged bool `json:"merged"`
}

func (*RefusedRequest) Subject() string { return SubjectRefused }
func (*RefusedReply) isReply()          {}

func (r *RefusedRequest) Clean() *Error {
	for _, address := range r.InTheWay {
		if _, ok := ParseAddress(address); !ok {
			return FieldErrorf(InvalidRequest, "in_the_way", "%.100q is not an address; write runtime/session", address)
		}
	}
	if r.Via == "" {
		return FieldErrorf(InvalidRequest, "via", "is missing; say what refused, such as \"commit hook\"")
	}
	return cmp.Or(checkSession(r.Session), checkPaths(r.Paths), checkText("via", r.Via, MaxSessionName))
}

func (r *EventsRequest) cleanFilters() *Error {
	if _, ok := ParseAddress(r.Session); !ok && r.Session != "" {
		return checkSession(r.Session)
	}
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(r.Kinds, ",", " ")))
	for _, name := range names {
		if !Kind(name).Known() {
			return FieldErrorf(InvalidRequest, "kinds", "%.40q is not a kind of event; give some of %s", name, kinds)
		}
	}
	slices.Sort(names)
	r.Kinds = strings.Join(slices.Compact(names), ",")
	return checkText("path", r.Path, MaxPathBytes)
}

var spelledUnit = regexp.MustCompile(`(SECOND|SEC|MINUTE|MIN|HOUR|HR|DAY)S?`)

// ParseTime reads a time in the past: one in RFC 3339; a date, a time of day or both in
// now's zone; now, today or yesterday; or a duration before now. A day stands for its start.
func ParseTime(text string, now time.Time) (time.Time, error) {
	words := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if words == "NOW" {
		return now, nil
	}
	for days, name := range []string{"TODAY", "YESTERDAY"} {
		if rest, ok := strings.CutPrefix(words, name); ok {
			words = now.AddDate(0, 0, -days).Format(time.DateOnly) + rest
		}
	}
	for _, full := range []string{strings.Replace(words, " ", "T", 1), now.Format(time.DateOnly) + "T" + words} {
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
			if t, err := time.ParseInLocation(layout, full, now.Location()); err == nil {
				return t, nil
			}
		}
	}
	// A bare number could as well be a year, an hour or a Unix time.
	ago := spelledUnit.ReplaceAllStringFunc(strings.TrimSuffix(strings.TrimPrefix(words, "-"), " AGO"), func(unit string) string { return unit[:1] })
	if d, err := ParseDuration(ago); err == nil && strings.Trim(ago, "0123456789.") != "" {
		return now.Add(-time.Duration(d)), nil
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time; write 2h, 3d, yesterday, 14:30, 2006-01-02 or 2006-01-02T15:04:05Z", text)
}
