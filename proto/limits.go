package proto

import "time"

// Limits on what a client may ask.
const (
	MaxRequestBytes = 512 << 10
	MaxPaths        = 256
	MaxPathBytes    = 1 << 10
	MaxNoteBytes    = 1 << 10
	MaxBodyBytes    = 64 << 10
	MaxRequestID    = 128
	MaxSessionName  = 64
	MaxRuntimeName  = 32
	MaxAckIDs       = 1000

	MinTTL     = time.Second
	DefaultTTL = 15 * time.Minute
	MaxTTL     = 7 * 24 * time.Hour
	MaxWait    = 24 * time.Hour
)

// Limits on what one runtime keeps.
const (
	MaxLiveClaims  = 200_000
	MaxEndedClaims = 1024
	MaxSessions    = 10_000

	// MaxLiveClaimBytes bounds the live claims by their weight. Only long lists
	// of long paths reach it before MaxLiveClaims.
	MaxLiveClaimBytes = 128 << 20

	// MaxWaiters bounds the requests that wait for a claim to be granted.
	MaxWaiters = 2048
	// MaxInFlight bounds all requests that are accepted and not yet answered.
	// It is above MaxWaiters so that a full queue never shuts out a release.
	MaxInFlight = 8192

	MaxOwedPerRecipient = 10_000
	MaxOwedBytes        = 128 << 20

	// MaxNoticesPerSession and MaxNotices bound the notices of ended claims.
	// The oldest makes room for a new one.
	MaxNoticesPerSession = 100
	MaxNotices           = 2048

	// MaxMembers bounds the runtimes of a mesh that have not departed, and
	// MaxDeparted the last marks that are kept of those that have.
	MaxMembers  = 1024
	MaxDeparted = 4096
)

// Limits on what is stored and sent.
const (
	MaxEntryBytes = 1 << 20
	// MaxRunBytes and MaxRunEntries bound the entries in one frame or read.
	MaxRunBytes   = MaxEntryBytes
	MaxRunEntries = 1000
	MaxFrameBytes = 2 << 20

	// A page ends at MaxPageRows, or once its rows hold MaxPageBytes of text.
	// JSON may spend six bytes on one, and the result still fits MaxReplyBytes.
	MaxPageRows   = 1000
	MaxPageBytes  = 768 << 10
	MaxReplyBytes = 8 << 20
)

// Times that the protocol depends on, and that clients size their timeouts by.
const (
	// BeatInterval is the pause between two routine beats. In a large mesh a runtime
	// skips up to MaxSkips of them after each.
	BeatInterval = time.Second
	MaxSkips     = 15
	// DefaultBeatRate is how many beats a second a runtime may hear before it skips its own.
	DefaultBeatRate = 64
	// AwayAfter is the silence after which a member is away, and again for each beat that it skips.
	AwayAfter = 3 * time.Second
	// RoundTimeout is the longest that a round waits for acks.
	RoundTimeout = 2 * time.Second
	// CatchUpTimeout is how long a claim without a wait is held back for entries
	// that are on their way, or after a start for the first link.
	CatchUpTimeout = 10 * time.Second
	// WaitingTTL is the longest lease of a claim while it waits, so that one whose
	// runtime has died is soon out of the way.
	WaitingTTL = time.Minute
	// PresenceTTL is how long an ephemeral runtime may grant after an event of its own that
	// most voters confirm. Without voters any member may confirm, and the time is longer.
	PresenceTTL              = time.Minute
	PresenceTTLWithoutVoters = 10 * time.Minute
	// MaxClockSkew is how far wall clocks may differ while the promises hold.
	MaxClockSkew = time.Minute
	// DeliveryTimeout is how long a session has to answer a delivery.
	DeliveryTimeout = 5 * time.Second
	// FlushTimeout is the time after which a flush begins no further delivery.
	FlushTimeout = 20 * time.Second
)
