package guard

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// reportTimeout is how long a refusal may wait for the sidecar to take note of it.
const reportTimeout = 100 * time.Millisecond

// Refused has the mesh's log record that a hook has refused files, because of claims or else of
// changes that the checkout lacks. If that fails, as on an older sidecar, the refusal still stands.
func (g *Guard) Refused(ctx context.Context, via string, blocks []Block, lacks []proto.Unlanded) {
	req := proto.RefusedRequest{Session: g.Session, Via: via, Stale: len(blocks) == 0}
	for _, block := range blocks {
		req.InTheWay = append(req.InTheWay, block.Claim.Owner().String())
		for _, file := range block.Files {
			req.Paths = append(req.Paths, scope(file))
		}
	}
	if req.Stale {
		req = StaleRefusal(g.Session, via, lacks)
	}
	req.Paths = distinct(req.Paths)
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, _ = g.Mesh.Refused(ctx, req)
}

// StaleRefusal reports that a session was refused because its checkout lacks some changes.
func StaleRefusal(session, via string, lacks []proto.Unlanded) proto.RefusedRequest {
	req := proto.RefusedRequest{Session: session, Via: via, Stale: true}
	for _, u := range lacks {
		if req.Paths = append(req.Paths, scope(path.Clean(u.Path))); u.Session != "" {
			req.InTheWay = append(req.InTheWay, u.Session)
		}
	}
	req.Paths, req.InTheWay = distinct(req.Paths), distinct(req.InTheWay)
	return req
}

// distinct returns no more texts than a request may have.
func distinct(texts []string) []string {
	texts = slices.Compact(slices.Sorted(slices.Values(texts)))
	return texts[:min(len(texts), proto.MaxPaths)]
}
