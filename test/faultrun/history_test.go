// Package faultrun tests meshd's promises on five real processes that are
// killed, frozen, slowed and cut off, and that newcomers join, while clients use them.
//
// The clients record what they asked and were told. The checkers judge that
// history afterwards, and know nothing of the code that made it.
package faultrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshd/meshd/proto"
)

// now reads the clock that the sidecars read, since all run on this machine.
func now() proto.Micros { return micros(time.Now()) }

func micros(t time.Time) proto.Micros { return proto.Micros(t.UnixMicro()) }

// verb is what a client asked about a claim.
type verb string

const (
	acquire verb = "acquire"
	renew   verb = "renew"
	release verb = "release"
)

// outcome is what came of a request.
type outcome string

const (
	done outcome = "done"
	// ended is a renewal that was refused because the claim is over.
	ended outcome = "ended"
	// unanswered requests may have been applied, or not.
	unanswered outcome = "unanswered"
)

// operation is one request about a claim. Refusals that leave a claim as it was
// are only counted.
type operation struct {
	verb    verb
	outcome outcome
	// resource stands for a set of scopes that all overlap.
	resource       string
	runtime, claim string
	call, answer   proto.Micros
	// inviter is set in an acquisition by a newcomer.
	inviter string

	fence     proto.Stamp
	until     proto.Micros
	contested bool
	unseenBy  []string
}

func (o operation) String() string {
	clock := func(m proto.Micros) string { return m.Time().Format("15:04:05.000000") }
	text := fmt.Sprintf("%s to %s: %s %s on %s, %s", clock(o.call), clock(o.answer), o.verb, o.claim, o.runtime, o.outcome)
	if o.until != 0 {
		text += fmt.Sprintf(", fence %d, until %s, unseen by %v", o.fence, clock(o.until), o.unseenBy)
	}
	return text
}

// conflict is a claim that was given as the reason for a refusal.
type conflict struct {
	runtime, claim string
	call           proto.Micros
	// newcomer is set if the runtime is one.
	newcomer bool
}

// history is what the clients saw. They add to it under mu, and the checkers
// read it once all clients have stopped.
type history struct {
	mu sync.Mutex
	// locks were asked with require all or majority, and claims with require linked.
	locks, claims []operation
	conflicts     []conflict
	accesses      []access
	// accepted is in each sender's order, and delivered in each receiver's.
	accepted, delivered []proto.Message
	// surprises are answers that no fault explains.
	surprises []error
	counts    map[string]int

	// quiet is shared by the requests under way, and taken to hold all others back.
	quiet sync.RWMutex
}

func (h *history) record(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *history) count(what string) { h.record(func() { h.counts[what]++ }) }

func (h *history) counted(what string) (n int) {
	h.record(func() { n = h.counts[what] })
	return n
}

func (h *history) wasGranted(runtime string) (granted bool) {
	isGrant := func(o operation) bool { return o.runtime == runtime && o.verb == acquire && o.outcome == done }
	h.record(func() { granted = slices.ContainsFunc(h.locks, isGrant) || slices.ContainsFunc(h.claims, isGrant) })
	return granted
}

func (h *history) summary() string {
	var text strings.Builder
	h.record(func() {
		for _, what := range slices.Sorted(maps.Keys(h.counts)) {
			fmt.Fprintf(&text, "\n%8d  %s", h.counts[what], what)
		}
	})
	return text.String()
}

func byResource(operations []operation) map[string][]operation {
	groups := make(map[string][]operation)
	for _, o := range operations {
		groups[o.resource] = append(groups[o.resource], o)
	}
	return groups
}
