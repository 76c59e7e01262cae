package claims

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

// holdOwn gives a table n held claims of its own runtime. Like the writer, it keeps one
// state of what is queued and one of what is stored.
func holdOwn(t testing.TB, n int) (table *Table, queued, stored *fold.State) {
	table, queued, stored = NewTable("self"), fold.NewState(), fold.NewState()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range n {
		id := fmt.Sprintf("c-%012x", random.Uint64()>>16)
		terms := &proto.Terms{Session: "s", Mode: proto.Exclusive, Paths: []string{crowdScope(t, i).String()}}
		for _, e := range []*proto.Event{
			{Kind: proto.ClaimAcquired, ID: id, Stamp: proto.Stamp(2*i + 1), TTL: time.Hour, Terms: terms},
			{Kind: proto.ClaimHeld, ID: id, Stamp: proto.Stamp(2*i + 2)},
		} {
			change := queued.Apply(e)
			table.Queued(change, proto.Now{})
			stored.Repeat(change)
			table.Stored(change.Claim)
		}
	}
	return table, queued, stored
}

func TestALiveClaimIsSmall(t *testing.T) {
	const live, mostBytes = 100_000, 760
	before := liveHeapBytes()
	table, queued, stored := holdOwn(t, live)
	each := (liveHeapBytes() - before) / live
	t.Logf("%d bytes a claim", each)
	if stored.CountClaims() != live || each > mostBytes {
		t.Errorf("%d claims take %d bytes each, want %d of at most %d", stored.CountClaims(), each, live, mostBytes)
	}
	runtime.KeepAlive(table)
	runtime.KeepAlive(queued)
}

func BenchmarkHoldTenThousand(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		holdOwn(b, 10_000)
	}
}
