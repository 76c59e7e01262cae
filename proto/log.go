package proto

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// LogEvent is an event as clients see it.
type LogEvent struct {
	Kind    Kind   `json:"kind"`
	Runtime string `json:"runtime"`
	Epoch   uint64 `json:"epoch"`
	// Seq is the entry's sequence, which the events of one commit share.
	Seq   uint64    `json:"seq"`
	Stamp Stamp     `json:"stamp"`
	At    time.Time `json:"at"`

	Claim     string   `json:"claim,omitempty"`
	Message   string   `json:"message,omitempty"`
	Session   string   `json:"session,omitempty"`
	Paths     []string `json:"paths,omitempty"`
	Mode      Mode     `json:"mode,omitempty"`
	TTL       Duration `json:"ttl,omitempty"`
	Note      string   `json:"note,omitempty"`
	RequestID string   `json:"request_id,omitempty"`
	Seen      int      `json:"seen,omitempty"`
	UnseenBy  []string `json:"unseen_by,omitempty"`
	Reason    Reason   `json:"reason,omitempty"`
	Rival     string   `json:"rival,omitempty"`
	Delivery  Delivery `json:"delivery,omitempty"`
	To        string   `json:"to,omitempty"`
	Body      string   `json:"body,omitempty"`
	Notice    *Notice  `json:"notice,omitempty"`
	// Peer is the runtime that was forgotten, admitted or expelled, or whose message was acknowledged.
	Peer string `json:"peer,omitempty"`
	// By is the session that forced the release of another's claim, or the address of one that broke it.
	By string `json:"by,omitempty"`
	// Host, Branch and Task describe the worker in a session that was touched. A report has Branch too.
	Host   string `json:"host,omitempty"`
	Branch string `json:"branch,omitempty"`
	Task   string `json:"task,omitempty"`
	// InTheWay, Why, Via, Count and FirstAt describe a refusal, whose code is the Reason.
	InTheWay []string   `json:"in_the_way,omitempty"`
	Why      Inactivity `json:"why,omitempty"`
	Via      string     `json:"via,omitempty"`
	Count    int        `json:"count,omitempty"`
	FirstAt  time.Time  `json:"first_at,omitzero"`
	// LockedUntil is the end of a lease that most voters confirmed.
	LockedUntil time.Time `json:"locked_until,omitzero"`
	// Voters are those of a set, whose protected scopes are in Paths.
	Voters []string `json:"voters,omitempty"`
	// HandedFrom and HandedTo are as in a [Claim]. The recipient of an offer is in To.
	HandedFrom string `json:"handed_from,omitempty"`
	HandedTo   string `json:"handed_to,omitempty"`
	// Holder is the address of the session whose claim is voided.
	Holder string `json:"holder,omitempty"`
	// Invite is the one that was issued or revoked, or by which Peer was admitted.
	Invite string `json:"invite,omitempty"`
}

// Complete adds the terms of its claim to a later event than the acquisition, which
// stores only the claim's id. It does nothing if they are nil.
func (e *LogEvent) Complete(t *Terms) {
	if t != nil {
		e.Session, e.Paths, e.Mode = t.Session, t.Paths, t.Mode
	}
}

// LogEvent returns one of e's events as clients see it.
func (e *Entry) LogEvent(event *Event) LogEvent {
	out := LogEvent{
		Kind: event.Kind, Runtime: e.Runtime, Epoch: e.Epoch, Seq: e.Seq, Stamp: event.Stamp, At: event.At.Time(),
		Session: event.Session, TTL: Duration(event.TTL), Note: event.Note, RequestID: event.RequestID,
		Seen: event.Seen, UnseenBy: event.UnseenBy, Reason: event.Reason, Rival: event.Rival,
		Delivery: event.Delivery, Peer: event.Runtime, By: event.By, HandedTo: event.HandedTo,
	}
	switch kind := string(event.Kind); {
	case strings.HasPrefix(kind, "claim_"):
		out.Claim = event.ID
	case strings.HasPrefix(kind, "invite_") || event.Kind == RuntimeAdmitted:
		out.Invite = event.ID
	default:
		out.Message = event.ID
	}
	if t := event.Terms; t != nil {
		out.Session, out.Paths, out.Mode, out.Note, out.RequestID = t.Session, t.Paths, t.Mode, t.Note, t.RequestID
		out.HandedFrom = t.From
	}
	if o := event.Offer; o != nil {
		out.To, out.TTL = o.To.String(), Duration(o.Until.Sub(event.At))
	}
	if v := event.Void; v != nil {
		out.Holder, out.By, out.Note = v.Holder.String(), v.By.String(), v.Reason
	}
	if event.Locked != 0 {
		out.LockedUntil = event.Locked.Time()
	}
	if set := event.Voters; set != nil {
		out.Voters, out.Paths = set.Names(), set.Protect
	}
	if w := event.Worker; w != nil {
		out.Host, out.Branch, out.Task = w.Host, w.Branch, w.Task
	}
	if w := event.Work; w != nil {
		out.Session, out.Branch, out.Paths = w.Session, w.Branch, w.Paths()
	}
	if r := event.Refusal; r != nil {
		out.Reason, out.Why, out.InTheWay = Reason(r.Code), r.Why, r.InTheWay
		out.Via, out.Count, out.FirstAt = r.Via, r.Count, r.First.Time()
	}
	if l := event.Letter; l != nil {
		out.Session, out.To, out.Body, out.RequestID, out.Notice = l.From, l.To.String(), l.Body, l.RequestID, l.Notice
	}
	return out
}

// Summary says in one line of ASCII what e holds. It is safe in a header and on
// a terminal, whatever text the events carry.
func (e *Entry) Summary() string { return e.summary(len(e.Events)) }

func (e *Entry) summary(events int) string {
	if p := e.Part; p != nil {
		if p.Last {
			return fmt.Sprintf("checkpoint %d, part %d of %[2]d", p.First, p.Index+1)
		}
		return fmt.Sprintf("checkpoint %d, part %d", p.First, p.Index+1)
	}
	var parts []string
	for _, event := range e.Events[:min(summarised, events)] {
		parts = append(parts, event.summary())
	}
	if more := events - summarised; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, "; ")
}

func (e *Event) summary() string {
	words := []string{string(e.Kind), e.ID, e.Session, e.Runtime, string(e.Reason)}
	if t := e.Terms; t != nil && len(t.Paths) > 0 {
		words = append(words, t.Session, t.Paths[0])
		if len(t.Paths) > 1 {
			words = append(words, "+"+strconv.Itoa(len(t.Paths)-1))
		}
	}
	if e.Work != nil {
		words = append(words, e.Work.Session, e.Work.Branch)
	}
	if e.Letter != nil {
		words = append(words, "to", e.Letter.To.String())
	}
	var line []byte
	for _, word := range words {
		if word == "" {
			continue
		}
		if len(line) > 0 {
			line = append(line, ' ')
		}
		const longest = 100
		if len(word) > longest {
			word = strings.ToValidUTF8(word[:longest], "") + "..."
		}
		if strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r > '~' || r == ';' || r == '"' }) {
			line = strconv.AppendQuoteToASCII(line, word)
		} else {
			line = append(line, word...)
		}
	}
	return string(line)
}
