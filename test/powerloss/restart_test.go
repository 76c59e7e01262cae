//go:build linux

package powerloss

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// restart starts a real sidecar on an image, with no peer to help it, and returns the
// promises that it does not keep. It fails the test unless the sidecar starts and writes.
func (r *recording) restart(t *testing.T, p cutPoint, survives fate) (broken []string) {
	im := p.disk.cut(survives)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the power failed at line %d, during a sync of %s, and took:\n%s", p.line, p.syncing, strings.Join(im.lost, "\n"))
		}
	})
	s := harness.New(t, "alpha")
	s.PeerListen = "none"
	for _, path := range im.directories {
		must(t, os.MkdirAll(filepath.Join(s.Home, path), 0o700))
	}
	for path, data := range im.files {
		must(t, os.WriteFile(filepath.Join(s.Home, path), data, 0o600))
	}
	s.Start()
	defer s.Kill()

	answered, underWay := r.promisedBy(p.line)
	found, highest := read(t, s, answered)
	for _, id := range slices.Sorted(maps.Keys(answered)) {
		if next, changing := underWay[id]; found[id] != answered[id] && (!changing || found[id] != next) {
			broken = append(broken, fmt.Sprintf("%s was answered as %q, and reads as %q", id, answered[id], found[id]))
		}
	}
	if next := harness.Ask[*proto.ClaimReply](s, claimOf("restarted", proto.RequireLocal)).Claim; next.Fence <= highest {
		t.Errorf("the fence fell from %d to %d", highest, next.Fence)
	}
	return broken
}

// read returns how the owed messages and the answered claims read, and the highest fence.
func read(t *testing.T, s *harness.Sidecar, answered facts) (found facts, highest proto.Stamp) {
	found = facts{}
	for _, req := range []proto.Request{&proto.PendingRequest{Session: reader}, &proto.SentRequest{Session: writer}} {
		for _, m := range harness.Ask[*proto.MessagesReply](s, req).Messages {
			found[m.ID] = messageFact(m)
		}
	}
	for id := range answered {
		if !strings.HasPrefix(id, "c-") {
			continue
		}
		reply, err := s.Try(&proto.GetRequest{Claim: id})
		if got, ok := reply.(*proto.GetReply); ok {
			found[id], highest = claimFact(got.Claim), max(highest, got.Claim.Fence)
		} else if !errors.Is(err, proto.NotFound) {
			t.Fatal(err)
		}
	}
	return found, highest
}
