package faultrun

import (
	"fmt"
	"time"

	"github.com/meshd/meshd/proto"
)

// write is what an answer says is in a journal.
type write struct {
	kind  proto.Kind
	id    string
	fence proto.Stamp
	until proto.Micros
}

// journals is what one runtime has stored of all the journals.
type journals struct {
	writes     map[write]bool
	releasedAt map[string]proto.Micros
	// forgottenAt says when each runtime was first forgotten.
	forgottenAt map[string]time.Time
}

func newJournals() *journals {
	return &journals{writes: make(map[write]bool), releasedAt: make(map[string]proto.Micros), forgottenAt: make(map[string]time.Time)}
}

func (j *journals) add(events ...proto.LogEvent) {
	for _, e := range events {
		w := write{kind: e.Kind, id: e.Claim + e.Message}
		switch e.Kind {
		case proto.ClaimHeld:
			w.fence = e.Stamp
		case proto.ClaimRenewed:
			w.until = micros(e.At).Add(time.Duration(e.TTL))
		case proto.ClaimReleased:
			j.releasedAt[e.Claim] = micros(e.At)
		case proto.RuntimeForgotten:
			if first, again := j.forgottenAt[e.Peer]; !again || e.At.Before(first) {
				j.forgottenAt[e.Peer] = e.At
			}
		}
		j.writes[w] = true
	}
}

// checkStored demands an event for every write that was answered.
func checkStored(j *journals, operations []operation, accepted []proto.Message) (violations []error) {
	for _, o := range operations {
		w := write{kind: proto.ClaimReleased, id: o.claim}
		switch {
		case o.outcome == unanswered:
			continue
		case o.verb == acquire:
			w.kind, w.fence = proto.ClaimHeld, o.fence
		case o.verb == renew && o.outcome == done:
			w.kind, w.until = proto.ClaimRenewed, o.until
		}
		if !j.writes[w] {
			violations = append(violations, fmt.Errorf("there is no %s for %s", w.kind, o))
		}
	}
	for _, m := range accepted {
		if !j.writes[write{kind: proto.MessageSent, id: m.ID}] {
			violations = append(violations, fmt.Errorf("there is no %s for %s from %s", proto.MessageSent, m.ID, m.From))
		}
	}
	return violations
}

// checkDelivered demands that each accepted message reach its recipient
// unchanged, and for the first time in its sender's order.
func checkDelivered(accepted, delivered []proto.Message) (violations []error) {
	first := make(map[string]int)
	for i, m := range delivered {
		if _, again := first[m.ID]; !again {
			first[m.ID] = i
		}
	}
	type route struct{ from, to string }
	last := make(map[route]int)
	for _, m := range accepted {
		i, arrived := first[m.ID]
		r := route{m.From, m.To}
		switch {
		case !arrived:
			violations = append(violations, fmt.Errorf("%s from %s to %s was never delivered", m.ID, m.From, m.To))
		case delivered[i].From != m.From || delivered[i].To != m.To || delivered[i].Body != m.Body:
			violations = append(violations, fmt.Errorf("%+v was delivered as %+v", m, delivered[i]))
		case i < last[r]:
			violations = append(violations, fmt.Errorf("%s from %s to %s overtook %s", m.ID, m.From, m.To, delivered[last[r]].ID))
		default:
			last[r] = i
		}
	}
	return violations
}
