package claims

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestAListingSaysWhoWaitsForWhom(t *testing.T) {
	var shown []*proto.Claim
	add := func(id, path string, mode proto.Mode, state proto.ClaimState, second int64) *proto.Claim {
		session, _, _ := strings.Cut(id, ".")
		c := &proto.Claim{ID: id, Runtime: "a", Session: session, Paths: []string{path}, Mode: mode, State: state}
		if state != proto.Waiting {
			c.Fence = proto.Stamp(second)
		} else if second > 0 {
			c.WaitingSince = time.Unix(second, 0)
		}
		shown = append(shown, c)
		return c
	}
	early := add("early", "SRC", proto.Exclusive, proto.Waiting, 1)
	add("holder", "src/**/*.go", proto.Exclusive, proto.Held, 9)
	add("reader", "src/api", proto.Shared, proto.Held, 5)
	add("advisor", "src", proto.Advisory, proto.Held, 2)
	add("dead", "src", proto.Exclusive, proto.Lapsed, 3)
	add("late.own", "src/api/x", proto.Exclusive, proto.Held, 4)
	late := add("late", "src/api", proto.Shared, proto.Waiting, 2)
	unplaced := add("unplaced", "docs", proto.Exclusive, proto.Waiting, 0)
	add("unplaced2", "docs", proto.Exclusive, proto.Waiting, 0).Runtime = "0"
	crowded := add("crowded", "lib", proto.Exclusive, proto.Waiting, 3)
	for i := range 2 * listingFinds {
		add("lib"+strconv.Itoa(i), "lib/"+strconv.Itoa(i), proto.Exclusive, proto.Held, 1)
	}

	listing := NewListing(slices.Values(shown))
	for waiter, want := range map[*proto.Claim][]string{early: {"late.own", "reader", "holder"}, late: {"holder", "early"}, unplaced: nil} {
		found, all := listing.Blockers(waiter)
		var got []string
		for _, c := range found {
			got = append(got, c.ID)
		}
		if !all || !slices.Equal(got, want) {
			t.Errorf("%s waits for %v (all: %t), want %v", waiter.ID, got, all, want)
		}
	}
	if found, all := listing.Blockers(crowded); all || len(found) != listingFinds {
		t.Errorf("a search among many found %d (all: %t), want it cut short", len(found), all)
	}
}
