package faultrun

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/meshd/meshd/proto"
)

// searchTimeout bounds Porcupine's search of one resource. To reach it is a failure.
const searchTimeout = 2 * time.Minute

// lease is the model of one lock, as a single server with one clock would keep it.
//
// An unanswered request splits what is sure from what is possible, and so needs
// no branch in the search: others are kept out until the earliest end that the
// lease can have, and its holder may renew until the latest.
type lease struct {
	holder           string
	fence            proto.Stamp
	earliest, latest proto.Micros
	// now is the soonest that the last operation can have taken effect.
	now proto.Micros
}

// step applies o, and reports whether it can have happened between its call and
// its answer.
func (l lease) step(o operation) (lease, bool) {
	l.now = max(l.now, o.call)
	holds := o.claim != "" && l.holder == o.claim
	switch {
	case o.verb == acquire && o.outcome == done:
		if o.fence <= l.fence {
			return l, false
		}
		l = lease{holder: o.claim, fence: o.fence, earliest: o.until, latest: o.until, now: max(l.now, l.earliest)}
	case o.verb == renew && o.outcome == done:
		if !holds || o.fence != l.fence || l.now > l.latest {
			return l, false
		}
		l.earliest, l.latest = o.until, o.until
	case !holds:
		// This includes an unanswered acquisition, on which nobody relies.
	case o.verb == renew && o.outcome == unanswered:
		l.latest = math.MaxInt64
	case o.verb == renew && o.outcome == ended:
		l = lease{fence: l.fence, now: max(l.now, l.earliest)}
	case o.verb == release && o.outcome == unanswered:
		l.earliest = 0
	case o.verb == release:
		l = lease{fence: l.fence, now: l.now}
	}
	return l, l.now <= o.answer
}

var leaseModel = porcupine.Model{
	Init: func() any { return lease{} },
	Step: func(state, input, _ any) (bool, any) {
		next, ok := state.(lease).step(input.(operation))
		return ok, next
	},
}

// checkLocks demands that the operations on each resource be linearizable.
func checkLocks(locks []operation) (violations []error) {
	for resource, operations := range byResource(locks) {
		slices.SortStableFunc(operations, func(a, b operation) int { return cmp.Compare(a.answer, b.answer) })
		timed := make([]porcupine.Operation, len(operations))
		for i, o := range operations {
			timed[i] = porcupine.Operation{Input: o, Call: int64(o.call), Return: int64(o.answer)}
		}
		switch result, info := porcupine.CheckOperationsVerbose(leaseModel, timed, searchTimeout); result {
		case porcupine.Illegal:
			violations = append(violations, fmt.Errorf("no single lease on %s explains these answers:%s", resource, whereStuck(operations, info)))
		case porcupine.Unknown:
			violations = append(violations, fmt.Errorf("%d operations on %s were not checked within %s", len(operations), resource, searchTimeout))
		case porcupine.Ok:
		}
	}
	return violations
}

// whereStuck shows the operations around the first that the longest
// linearization leaves out.
func whereStuck(operations []operation, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, partial := range info.PartialLinearizations()[0] {
		if len(partial) > len(longest) {
			longest = partial
		}
	}
	slices.Sort(longest)
	stuck := 0
	for stuck < len(longest) && longest[stuck] == stuck {
		stuck++
	}
	const around = 4
	var text strings.Builder
	for _, o := range operations[max(0, stuck-around):min(len(operations), stuck+around+1)] {
		fmt.Fprintf(&text, "\n  %s", o)
	}
	return text.String()
}

// checkExclusion demands what require linked promises: while a grant lasts,
// only a runtime that it names as unseen holds the same resource. releasedAt
// comes from the journals, since a client is not told when it loses a contest.
//
// A grant cannot name a newcomer that only its inviter knows of, so it keeps a
// newcomer out if the inviter saw it.
func checkExclusion(claims []operation, releasedAt map[string]proto.Micros) (violations []error) {
	excludes := func(a, b operation) bool {
		return !a.contested && !slices.Contains(a.unseenBy, b.runtime) && !slices.Contains(a.unseenBy, b.inviter)
	}
	end := func(o operation) proto.Micros { return min(o.until, cmp.Or(releasedAt[o.claim], o.until)) }
	for resource, grants := range byResource(claims) {
		grants = slices.DeleteFunc(grants, func(o operation) bool { return o.verb != acquire || o.outcome != done || end(o) <= o.answer })
		slices.SortFunc(grants, func(a, b operation) int { return cmp.Compare(a.answer, b.answer) })
		for i, a := range grants {
			for _, b := range grants[i+1:] {
				if b.answer >= end(a) {
					break
				}
				if excludes(a, b) || excludes(b, a) {
					violations = append(violations, fmt.Errorf("%s was held twice among runtimes that saw each other:\n  %s\n  %s", resource, a, b))
				}
			}
		}
	}
	return violations
}

// checkGhosts demands that a claim stand in nobody's way once a runtime has
// confirmed its release. An answer speaks for a newcomer only once all members know
// of it, which a grant that all of them saw shows.
func checkGhosts(operations []operation, conflicts []conflict) (violations []error) {
	releases, knownAt := make(map[string]operation), make(map[string]proto.Micros)
	for _, o := range operations {
		if o.verb == release && o.outcome == done {
			releases[o.claim] = o
		}
		if o.verb == acquire && o.outcome == done && len(o.unseenBy) == 0 {
			knownAt[o.runtime] = min(o.answer, cmp.Or(knownAt[o.runtime], o.answer))
		}
	}
	for _, c := range conflicts {
		o, released := releases[c.claim]
		known := !c.newcomer || cmp.Or(knownAt[c.runtime], math.MaxInt64) < o.call
		if released && o.answer < c.call && known && !slices.Contains(o.unseenBy, c.runtime) {
			violations = append(violations, fmt.Errorf("%s refused a request for the sake of a claim whose release it had confirmed:\n  %s", c.runtime, o))
		}
	}
	return violations
}
