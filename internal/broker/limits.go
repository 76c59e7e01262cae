package broker

import (
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// spareConns leaves room for connections that have yet to authenticate.
	spareConns = 1024
	// maxSubscriptions and maxPendingBytes bound one connection.
	maxSubscriptions = 2 * proto.MaxSessions
	maxPendingBytes  = 8 * proto.MaxReplyBytes
	pingInterval     = 30 * time.Second

	// maxStreamDisk is never reached. Left unset, JetStream would take a share of
	// the space that is free at start, and refuse writes while there is room.
	maxStreamDisk   = 1 << 60
	maxStreamMemory = 256 << 20

	// maxConsumers is per stream.
	maxConsumers  = 16
	maxAckPending = 1000
	maxPullsWait  = 16
	// The stream filter's queue of requests, and its wait for JetStream's answer to one.
	maxFilterRequests = 1024
	filterTimeout     = 5 * time.Second
)

// limits are the bounds and defaults that tests replace in order to reach them.
type limits struct {
	// listen is the local port unless one is configured.
	listen string

	localConns int
	peerConns  int
	// handshake bounds TLS, and then the wait for a client's CONNECT.
	handshake time.Duration
	// write is how long a client may read nothing of what it was sent.
	write time.Duration
	// consumerIdle is how long an unused consumer is kept.
	consumerIdle time.Duration
}

var defaults = limits{
	listen:       "127.0.0.1:4222",
	localConns:   2 * proto.MaxWaiters,
	peerConns:    2 * proto.MaxMembers,
	handshake:    10 * time.Second,
	write:        10 * time.Second,
	consumerIdle: 5 * time.Minute,
}
