package link

import (
	"cmp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/proto"
)

// Handler is the runtime that links serve. Its methods are called from several
// goroutines and may block briefly, which slows the reading of a connection.
// For one link the order is Up, its frames, Down. They may call any method of
// the [Manager] but Close.
type Handler interface {
	// Greeting returns ours, fresh for each registration and reply.
	Greeting() proto.Greeting
	// Admit returns why a peer may not link, or nil. Both ends are asked.
	Admit(peer *proto.Greeting) *proto.Error
	// Up reports a link that has passed the gate.
	Up(id proto.LinkID, kind proto.LinkKind, peer *proto.Greeting)
	// Frame delivers what the peer sent.
	Frame(id proto.LinkID, f *proto.Frame)
	// Down reports the end of a link, and whether Pause or Remove ended it here.
	Down(id proto.LinkID, reconfigured bool)
}

// Config says who this runtime is and whom it links with.
type Config struct {
	Secret  proto.Secret
	Name    string
	Signer  proto.Signer
	Handler Handler
	Log     zerolog.Logger
	// Doorkeeper is needed only where greetings have credentials.
	Doorkeeper Doorkeeper

	// Accept is an unrestricted connection to the account of the peer port, or
	// nil without one. It stays the caller's, to close after the Manager.
	Accept *nats.Conn
	// Peers are addresses to dial, each for a link of its own.
	Peers []string
	// Invite holds several addresses of one runtime. They make one link, over
	// whichever answers first.
	Invite []string

	// Hubs are the URLs of one NATS server or cluster.
	Hubs []string
	// HubCreds, HubCA, HubCert and HubKey name files, and may be empty.
	HubCreds, HubCA, HubCert, HubKey string

	// Paused starts the Manager as if Pause had been called.
	Paused bool
	// Discover keeps a few more links to the members given to [Manager.Known].
	Discover bool

	Timing Timing
}

// Timing holds the bounds on waiting. A zero field takes its default.
type Timing struct {
	// Gate bounds connecting, registering and the wait for a reply, together: 10 s.
	Gate time.Duration
	// Silence is how long a link may carry nothing before it is closed: 4 s.
	Silence time.Duration
	// Retry is the longest pause between attempts: 2 s.
	Retry time.Duration
	// Rejected is the longest pause after a rejection: 30 s.
	Rejected time.Duration
	// Linger bounds the sending of what is queued when a connection closes: 500 ms.
	Linger time.Duration
}

func (t Timing) withDefaults() Timing {
	return Timing{
		Gate:     cmp.Or(t.Gate, 10*time.Second),
		Silence:  cmp.Or(t.Silence, 4*time.Second),
		Retry:    cmp.Or(t.Retry, 2*time.Second),
		Rejected: cmp.Or(t.Rejected, 30*time.Second),
		Linger:   cmp.Or(t.Linger, 500*time.Millisecond),
	}
}

const (
	// maxQueueBytes bounds what waits to be written for one link.
	maxQueueBytes = 4 * proto.MaxFrameBytes
	// maxInboxBytes and maxInboxPieces bound what one connection has received
	// and not yet handled. NATS drops the excess.
	maxInboxBytes  = 128 << 20
	maxInboxPieces = 32 << 10
	// maxPartialBytes bounds the half-received messages of one connection. Their
	// buffers take up to twice as much.
	maxPartialBytes = 64 << 20
	// maxPieceBytes is small enough that a slow link does not seem silent while a
	// large frame crosses it.
	maxPieceBytes = 32 << 10
	// maxMessageBytes fits the largest frame with the ids and keys of all its links.
	maxMessageBytes = messageHeaderBytes + maxPeers*(len(requestID{})+keyBoxBytes) + proto.MaxFrameBytes

	maxPeers     = 2 * proto.MaxMembers
	maxRoutes    = proto.MaxMembers
	maxAddresses = 32 // tried of one runtime
	maxRefusals  = 32
	maxTextBytes = 400
)
