package web

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

// No further page of claims is read once there are this many, or this many of their paths.
const (
	maxClaims     = 50_000
	maxClaimPaths = 200_000
)

// claimSet is the live claims of the mesh.
type claimSet struct {
	byRuntime map[string][]proto.Claim
	// listing is built when a view first needs it.
	listing func() *claims.Listing
	// cut says that the mesh has more claims than these.
	cut bool
}

func newClaimSet(byRuntime map[string][]proto.Claim) *claimSet {
	set := &claimSet{byRuntime: byRuntime}
	set.listing = sync.OnceValue(func() *claims.Listing { return claims.NewListing(set.all()) })
	return set
}

// all yields the claims in order of runtime and id.
func (set *claimSet) all() iter.Seq[*proto.Claim] {
	return func(yield func(*proto.Claim) bool) {
		for _, runtime := range slices.Sorted(maps.Keys(set.byRuntime)) {
			for i := range set.byRuntime[runtime] {
				if !yield(&set.byRuntime[runtime][i]) {
					return
				}
			}
		}
	}
}

// mayLapse reports whether a claim of a runtime could lapse about now. No event tells of that.
func (set *claimSet) mayLapse(row proto.Runtime, now time.Time) bool {
	if row.State == proto.StateSelf || row.State == proto.StateLinked {
		return false
	}
	return slices.ContainsFunc(set.byRuntime[row.Name], func(c proto.Claim) bool {
		return c.State != proto.Lapsed && c.ExpiresAt.Sub(now) < proto.MaxClockSkew
	})
}

func (set *claimSet) contested() bool {
	for c := range set.all() {
		if c.State == proto.Contested {
			return true
		}
	}
	return false
}

// refresh returns a set in which the claims of the stale runtimes are read anew.
func (set *claimSet) refresh(ctx context.Context, s *sidecar, runtimes []proto.Runtime, stale []string) (*claimSet, error) {
	// A contest changes how a claim reads though its own journal stands still.
	if len(stale) <= len(runtimes)/2 && !set.cut && !set.contested() {
		kept := map[string][]proto.Claim{}
		for _, row := range runtimes {
			if !slices.Contains(stale, row.Name) {
				kept[row.Name] = set.byRuntime[row.Name]
			}
		}
		// A runtime is not found if it was dropped a moment ago.
		if next, err := readClaims(ctx, s, kept, stale); !errors.Is(err, proto.NotFound) && (err != nil || !next.contested()) {
			return next, err
		}
	}
	const everyRuntime = ""
	return readClaims(ctx, s, map[string][]proto.Claim{}, []string{everyRuntime})
}

// readClaims adds the claims of some runtimes to those of others.
func readClaims(ctx context.Context, s *sidecar, others map[string][]proto.Claim, runtimes []string) (*claimSet, error) {
	set, count, paths := newClaimSet(others), 0, 0
	for c := range set.all() {
		count, paths = count+1, paths+len(c.Paths)
	}
	for _, runtime := range runtimes {
		for page, err := range client.Pages(ctx, s.State, proto.StateRequest{Runtime: runtime}) {
			if err != nil {
				return nil, err
			}
			for _, c := range page.Claims {
				if set.cut = count >= maxClaims || paths >= maxClaimPaths; set.cut {
					return set, nil
				}
				set.byRuntime[c.Runtime] = append(set.byRuntime[c.Runtime], c)
				count, paths = count+1, paths+len(c.Paths)
			}
		}
	}
	return set, nil
}
