package node

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/grant"
	"github.com/meshd/meshd/proto"
)

func TestPagesByPathShowEachMatchingClaimOnce(t *testing.T) {
	// Up to grant.MaxConsidered matches come from the index, and more from a walk of all claims.
	for _, matching := range []int{grant.MaxConsidered, grant.MaxConsidered + 1} {
		r := newRig(t, 10_000)
		var requests []proto.Request
		for i := range matching {
			requests = append(requests, &proto.ClaimRequest{Session: "s", Paths: []string{fmt.Sprint("src/", i)}})
			if i%10 == 0 {
				requests = append(requests, &proto.ClaimRequest{Session: "s", Paths: []string{fmt.Sprint("docs/", i)}})
			}
		}
		r.ask(requests...)
		var want []string
		for _, reply := range r.replies {
			granted, ok := reply.Body.(*proto.ClaimReply)
			if !ok {
				t.Fatal(reply.Err)
			}
			if strings.HasPrefix(granted.Claim.Paths[0], "src/") {
				want = append(want, granted.Claim.ID)
			}
		}
		slices.Sort(want)

		var got []string
		req := proto.StateRequest{Path: "src"}
		for range matching/proto.MaxPageRows + 1 {
			reply := r.ask(new(req))
			page, ok := reply.Body.(*proto.StateReply)
			if !ok {
				t.Fatal(reply.Err)
			}
			for _, claim := range page.Claims {
				got = append(got, claim.ID)
			}
			req.Cursor = page.Next
		}
		if len(got) != matching || !slices.Equal(got, want) || req.Cursor != "" {
			t.Errorf("the pages show %d claims and end with cursor %q; want the %d on src, in order", len(got), req.Cursor, matching)
		}
	}
}
