//go:build unix

package browser

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// team is a mesh at work. The laptop has two worktrees that change one file, and reaches
// ci through the desk.
type team struct {
	laptop, desk, ci *harness.Sidecar
	mesh             *harness.Mesh
	// clone is the laptop's, and router and search are the sessions of its worktrees.
	clone, router, search string
	// tail ends every text that a user writes.
	tail string
}

const repository = `set -e
git config --global user.name test; git config --global user.email test@example.com
git init -q -b main shop; cd shop
mkdir -p src/api src/search src/billing db/migrations docs
for f in README.md go.mod src/api/routes.go src/api/auth.go src/search/index.go src/billing/invoice.go db/migrations/001.sql docs/api.md; do echo 1 > $f; done
git add .; git commit -qm start
git worktree add -q -b "new-router$1" ../router; git worktree add -q -b faster-search ../search
cd ../router; echo router > src/api/routes.go; git commit -qam route; echo 2 > "src/api/limits$1.go"
cd ../search; echo search > src/api/routes.go; git commit -qam search; echo 2 > src/search/index.go
`

func startTeam(t *testing.T, tail string) *team {
	t.Helper()
	dir := t.TempDir()
	harness.Run(t, harness.Command(dir, "sh", "-c", repository, "sh", tail)).Want(t, 0)
	w := &team{
		clone: filepath.Join(dir, "shop"), tail: tail,
		router: checkout.Session(filepath.Join(dir, "router")), search: checkout.Session(filepath.Join(dir, "search")),
	}
	w.laptop, w.desk, w.ci = harness.New(t, "laptop", "--clone", w.clone), harness.New(t, "desk"), harness.New(t, "ci")
	w.mesh = harness.Connect(t, harness.Line, w.laptop, w.desk, w.ci)

	w.laptop.Do(&proto.TouchRequest{Session: w.router, Host: "claude" + tail, Branch: "new-router" + tail, Task: "Move the API to the new router" + tail})
	w.laptop.Do(&proto.TouchRequest{Session: w.search, Host: "codex", Branch: "faster-search", Task: "Rank results without a second query"})
	w.desk.Do(&proto.TouchRequest{Session: "billing", Host: "gemini", Branch: "tax-rates", Task: "Add tax rates to invoices"})
	w.desk.Do(&proto.TouchRequest{Session: "docs", Host: "copilot", Branch: "api-docs", Task: "Describe the rate limits"})
	return w
}

func (w *team) claim(s *harness.Sidecar, session, path, note string) string {
	return harness.Ask[*proto.ClaimReply](s, &proto.ClaimRequest{Session: session, Paths: []string{path}, Note: note + w.tail}).Claim.ID
}

// queue has a session wait for a path, and returns once it does.
func queue(t *testing.T, s *harness.Sidecar, session, path, note string) {
	t.Helper()
	client := s.NewClient()
	go func() {
		// It is granted, or withdrawn when the test ends.
		_, _ = client.Claim(t.Context(), proto.ClaimRequest{Session: session, Paths: []string{path}, Note: note, Wait: proto.Duration(time.Hour)})
	}()
	harness.Eventually(t, session+" waits for "+path, func() error {
		if len(harness.Ask[*proto.StateReply](s, &proto.StateRequest{Session: session, Path: path}).Claims) == 0 {
			return proto.NotFound
		}
		return nil
	})
}
