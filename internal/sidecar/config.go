package sidecar

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/journal"
	"github.com/meshd/meshd/proto"
)

// DefaultCheckpointEvents is how many events cause a checkpoint, unless their size does first.
const DefaultCheckpointEvents = 10_000

// None, as the value of a setting, makes a runtime forget the one that it has stored.
const None = "none"

// Config says how to start a sidecar. Only Data is required.
type Config struct {
	Data string
	// Name is stored at the first start. Later it must be empty or the same.
	Name string
	// Clone is a directory in the clone whose work is reported. By default that is the clone that Data belongs to.
	Clone string

	// Listen and Token are those of the local NATS port, and HTTP is the address
	// of the HTTP API, if there is to be one.
	Listen, Token, HTTP string

	PeerListen string
	Advertise  []string
	Join       *proto.Invite
	// Peers are dialled besides those of `meshd link add`.
	Peers      []string
	NoDiscover bool
	// The hub and its files are stored, as an invite's are. [None] forgets a
	// file, and as the hub forgets all of them.
	Hubs                             []string
	HubCreds, HubCA, HubCert, HubKey string

	Policy journal.Policy
	// Retention is the default one if nil.
	Retention        *journal.Retention
	CheckpointEvents int
	// BeatRate is how many beats a second this runtime may hear. Zero means the default.
	BeatRate int

	// Ephemeral makes the runtime leave the mesh when it is closed.
	Ephemeral bool
	// Voter makes it eligible to vote on locks. That needs [journal.Strict].
	Voter bool

	// Flags are stored for the next start, once this one has succeeded.
	Flags datadir.Flags

	Version string
	Log     zerolog.Logger
	Faults  Faults
}

// Faults lets a test put a sidecar on a bad machine.
type Faults struct {
	// ClockOffset is added to the wall clock.
	ClockOffset time.Duration
	// Write is [journal.Config.Fault].
	Write func(op, runtime string) error
	// BeforeOwnStore is called with the entries of each write to the own journal, and may hold it back.
	BeforeOwnStore func([]*proto.Sealed)
}

func (c *Config) setDefaults() {
	if c.Policy == "" {
		c.Policy = journal.Strict
	}
	if c.Retention == nil {
		c.Retention = &journal.Retention{Age: journal.DefaultRetainAge, Bytes: journal.DefaultRetainBytes}
	}
	if c.CheckpointEvents == 0 {
		c.CheckpointEvents = DefaultCheckpointEvents
	}
}
