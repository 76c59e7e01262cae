package node

import (
	"crypto/sha256"
	"testing"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/proto"
)

const (
	self, peer              = "a", "b"
	dawn       proto.Micros = 1_800_000_000_000_000
	// maxBusySteps is how many steps one input may lead to before time passes.
	maxBusySteps = 1000
)

var testMesh = proto.MeshID{1}

// signer stands in for Ed25519, which would take most of a fuzzer's time.
type signer proto.Key

func signerOf(runtime string) signer { return sha256.Sum256([]byte(runtime)) }

func (s signer) Key() proto.Key { return proto.Key(s) }

func (signer) Sign([]byte) proto.Signature { return proto.Signature{} }

func (signer) Verify(proto.Key, []byte, proto.Signature) bool { return true }

// rig runs one node on a disk that stores at once and cannot be read. It fails
// the test if the node writes or sends what a peer could not decode.
type rig struct {
	t    testing.TB
	node *Node
	now  time.Duration
	wake time.Duration

	// heads holds the last stored entry of each journal.
	heads   map[string]*proto.Sealed
	asked   RequestID
	replies map[RequestID]Reply
	halted  bool
}

func newRig(t testing.TB, checkpointEvents int) *rig {
	return startRig(t, Config{CheckpointEvents: checkpointEvents})
}

func startRig(t testing.TB, config Config) *rig {
	r := &rig{t: t, heads: map[string]*proto.Sealed{}, replies: map[RequestID]Reply{}}
	config.Config = catchup.Config{Mesh: testMesh, Name: self, Signer: signerOf(self)}
	r.node = NewLoader(config, r.clock()).Start(r.clock(), Recovery{})
	r.step()
	return r
}

func (r *rig) clock() proto.Now { return proto.Now{Wall: dawn.Add(r.now), Mono: r.now} }

// step gives the node some inputs, and then the results of its effects until it rests.
func (r *rig) step(inputs ...Input) {
	for busy := 0; !r.halted; busy++ {
		if busy == maxBusySteps {
			r.t.Fatal("the node never rests")
		}
		effects := r.node.Step(r.clock(), inputs...)
		r.wake, r.halted = effects.Wake, effects.Halt != nil
		if inputs = r.carryOut(&effects); len(inputs) == 0 && r.wake > r.now {
			return
		}
	}
}

func (r *rig) carryOut(effects *Effects) (results []Input) {
	for _, store := range effects.Stores {
		for _, e := range store.Entries {
			if _, err := proto.Open(e.Raw); err != nil {
				r.t.Fatalf("entry %v of %s does not open: %v", e.Mark(), store.Runtime, err)
			}
			r.heads[store.Runtime] = e
		}
		results = append(results, Stored{Runtime: store.Runtime})
	}
	for _, load := range effects.Loads {
		results = append(results, Loaded{Load: load})
	}
	for _, d := range effects.Deliveries {
		results = append(results, Delivered{Session: d.Session})
	}
	for _, send := range effects.Sends {
		r.checkFrame(send.Frame)
	}
	for _, reply := range effects.Replies {
		if _, again := r.replies[reply.ID]; again {
			r.t.Fatalf("request %d is answered twice", reply.ID)
		}
		r.replies[reply.ID] = reply
	}
	return results
}

func (r *rig) checkFrame(sent *proto.Frame) {
	frame, err := proto.DecodeFrame(sent.Encode())
	if err != nil {
		r.t.Fatalf("the frame %+v does not decode: %v", sent, err)
	}
	for _, beat := range frame.Beats {
		if _, err := proto.DecodeReport(beat.Report); err != nil {
			r.t.Fatalf("the report of %s does not decode: %v", beat.Runtime, err)
		}
	}
}

// pass lets time pass.
func (r *rig) pass(d time.Duration) {
	for end := r.now + d; r.now < end && !r.halted; r.step() {
		r.now = min(r.wake, end)
	}
}

// ask makes requests in one step, and returns the reply to the last if it comes at once.
func (r *rig) ask(bodies ...proto.Request) Reply {
	var inputs []Input
	for _, body := range bodies {
		r.asked++
		inputs = append(inputs, Request{ID: r.asked, Body: body})
	}
	r.step(inputs...)
	return r.replies[r.asked]
}
