package test

import (
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestTheLogIsReadableOnATerminal(t *testing.T) {
	t.Parallel()
	sidecar := harness.SpawnOnTerminal(t, harness.New(t, "alpha").Command("serve", "--name", "alpha", "--listen", "127.0.0.1:0"))
	sidecar.WaitOutput("nats://127.0.0.1:")
	sidecar.Signal(syscall.SIGINT)
	if ended := sidecar.Wait().Want(t, 0, "INF", "alpha"); strings.Contains(ended.Stdout, `"level"`) {
		t.Fatalf("want no JSON:\n%s", ended)
	}
}

// The nats CLI pages through a stream only on a terminal.
func TestTheStockNATSCLIViewsBothJournals(t *testing.T) {
	t.Parallel()
	harness.NATSBinary(t)
	alpha, beta, _ := harness.Pair(t)
	for _, s := range []*harness.Sidecar{alpha, beta} {
		id := s.Claim("s1", s.Name).Claim.ID
		harness.WaitLevel(t, alpha, beta)
		view := stockCLI(t, beta, "stream", "view", proto.StreamPrefix+s.Name, "--translate", "meshd decode")
		viewed := harness.SpawnOnTerminal(t, view).Wait().Want(t, 0, "Meshd-Summary: claim_acquired "+id)
		if got, want := standingAlone(decodedEvents(t, viewed)), s.Events(s.Name); !reflect.DeepEqual(got, want) {
			t.Fatalf("want the events %+v:\n%s", want, viewed)
		}
	}
}
