package node

import (
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/internal/answer"
	"github.com/meshd/meshd/internal/inbox"
	"github.com/meshd/meshd/proto"
)

// Input is something that has happened. Time passing needs none.
type Input interface{ isInput() }

// RequestID ties a [Reply] to its [Request]. The caller chooses it.
type RequestID = answer.RequestID

// Request is a client's request. It gets exactly one [Reply]. Those about links
// and events are not the core's to answer.
type Request struct {
	ID   RequestID
	Body proto.Request
}

// Stored is the result of a [Store].
type Stored struct {
	Runtime string
	Err     error
}

// Loaded is the result of a [Load]. It has no entries if the read failed.
type Loaded struct {
	Load    Load
	Entries [][]byte
}

// LinkUp says that a link has passed the gate.
type LinkUp struct {
	Link proto.LinkID
	Kind proto.LinkKind
	Peer *proto.Greeting
}

// LinkDown says that a link has closed. Reconfigured is set if it was paused or
// removed here.
type LinkDown struct {
	Link         proto.LinkID
	Reconfigured bool
}

// Received is a frame from a ready link.
type Received struct {
	Link  proto.LinkID
	Frame *proto.Frame
}

// Paused says whether links are paused.
type Paused bool

// Delivered is the result of a [Delivery].
type Delivered struct {
	Session string
	Err     error
}

// Stopping says that the sidecar is about to stop. Waiters are withdrawn and
// further writes refused; what is under way goes on to its answer.
type Stopping struct{}

func (Request) isInput()   {}
func (Stored) isInput()    {}
func (Loaded) isInput()    {}
func (LinkUp) isInput()    {}
func (LinkDown) isInput()  {}
func (Received) isInput()  {}
func (Paused) isInput()    {}
func (Delivered) isInput() {}
func (Stopping) isInput()  {}

// Effects is what a step wants done. All of it may be done at once and in any
// order: whatever has to wait for a store comes in the step after its [Stored].
type Effects struct {
	// Output holds the stores, loads and sends, and the roster to save.
	catchup.Output
	// Access, if set, is saved before any store of this step or a later one. Unlinks come after the sends.
	Access  *proto.Access
	Unlinks []access.Unlink

	Replies    []Reply
	Deliveries []Delivery
	// Folded holds the entries, of any journal, that readers now see.
	Folded []*proto.Sealed
	// Rounds holds how long each round that ended had waited.
	Rounds []time.Duration
	// Halt, if set, says why the sidecar must stop and not start again unmended.
	Halt *proto.Error
	// Wake is the monotonic time of the next step, if no input comes first.
	Wake time.Duration
}

// The effects.
type (
	// Store is answered by [Stored].
	Store = catchup.Store
	// Load is answered by [Loaded].
	Load = catchup.Load
	// Delivery is answered by [Delivered], within [proto.DeliveryTimeout].
	Delivery = inbox.Delivery
	// Reply answers a [Request].
	Reply = answer.Reply
)
