package proto

import "time"

// Part is one entry's share of a checkpoint. The parts together hold the
// writer's state as it was just before the first of them.
type Part struct {
	// First is the sequence of the entry with the checkpoint's first part.
	// Parts belong together only if their entries also agree on mesh, runtime
	// and epoch.
	First uint64 `msgpack:"fi"`
	Index int    `msgpack:"ix"`
	Last  bool   `msgpack:"la,omitempty"`

	// Header is in the first part only.
	Header *Header `msgpack:"he,omitempty"`

	Claims List[ClaimRecord] `msgpack:"cl,omitempty"`
	// Ended is in the order in which the claims ended.
	Ended     List[ClaimRecord]     `msgpack:"en,omitempty"`
	Sessions  List[SessionRecord]   `msgpack:"se,omitempty"`
	Messages  List[MessageRecord]   `msgpack:"me,omitempty"`
	Acks      List[AckRecord]       `msgpack:"ac,omitempty"`
	Forgotten List[ForgottenRecord] `msgpack:"fo,omitempty"`
	Work      List[Work]            `msgpack:"wk,omitempty"`
	Voids     List[Void]            `msgpack:"vd,omitempty"`
}

// Header is the part of a runtime's state that is not a collection.
type Header struct {
	// Stamp and At are the highest of any event so far.
	Stamp Stamp  `msgpack:"s"`
	At    Micros `msgpack:"t"`
	Left  bool   `msgpack:"le,omitempty"`
	// Supersedes is the epoch that this one replaced.
	Supersedes uint64 `msgpack:"su,omitempty"`
	// Heir is set if the runtime took its name over from one that departed.
	Heir bool `msgpack:"hr,omitempty"`
	// Returning is set from when a runtime that left writes again until a member
	// has confirmed that. The digest leaves it out, as the first release lacks it.
	Returning bool `msgpack:"rt,omitempty"`
	// Voters is the latest set that the runtime knows to be settled, and Proposal the
	// one that it is trying to settle. Locks counts its live claims that are locks or
	// attempts at one. The digest leaves these out too.
	Voters   *VoterSet `msgpack:"vo,omitempty"`
	Proposal *VoterSet `msgpack:"pr,omitempty"`
	Locks    int       `msgpack:"lk,omitempty"`
	// Withdrawn is the last proposal that it took back. The digest leaves it out.
	Withdrawn SetID `msgpack:"wd,omitempty"`
	// Ephemeral says that the runtime stops granting once it is out of touch, so that
	// others may forget it unasked. The digest leaves it out.
	Ephemeral bool `msgpack:"ep,omitempty"`
	// Early is that of the last event, and is not in the digest either.
	Early bool `msgpack:"ea,omitempty"`
}

// ClaimRecord is a claim as its owner's journal has it. Records are shared
// between states and never modified: a change makes a new one.
type ClaimRecord struct {
	ID    string `msgpack:"id"`
	Stamp Stamp  `msgpack:"s"`
	Terms *Terms `msgpack:"te"`

	// The lease runs for TTL from At, the last acquisition or renewal.
	At  Micros        `msgpack:"t"`
	TTL time.Duration `msgpack:"ttl"`
	// Renewals holds the latest request ids that renewed the claim.
	Renewals []string `msgpack:"rn,omitempty"`

	// Fence is zero until the claim is granted. UnseenBy and Until are the
	// grant's: who had not acked it, and the end of the lease that it was for.
	Fence    Stamp    `msgpack:"fe,omitempty"`
	Seen     int      `msgpack:"sn,omitempty"`
	UnseenBy []string `msgpack:"un,omitempty"`
	Until    Micros   `msgpack:"ut,omitempty"`

	End *ClaimEnd `msgpack:"en,omitempty"`

	// Reserve is set while the lease is an attempt at a lock, and is the highest fence
	// that it can get. Locked is set once it is granted, and is the end of the last lease
	// that most voters confirmed. The digest leaves both out, as the first release lacks them.
	Reserve Stamp  `msgpack:"rs,omitempty"`
	Locked  Micros `msgpack:"lk,omitempty"`
	// BrokenBy is the address of whoever has stopped its renewals. The digest leaves that out too.
	BrokenBy string `msgpack:"bk,omitempty"`
	// Offer is set while the claim is offered. Accepted is set on a claim that takes another
	// over, once the others know of its place. Nor are these in the digest.
	Offer    *Offer `msgpack:"of,omitempty"`
	Accepted bool   `msgpack:"ac,omitempty"`
}

// ClaimEnd says how a claim ended.
type ClaimEnd struct {
	Stamp  Stamp  `msgpack:"s"`
	At     Micros `msgpack:"t"`
	Reason Reason `msgpack:"re"`
	// Rival is the id of the claim that this one lost to.
	Rival string `msgpack:"ri,omitempty"`
	// HandedTo is the id of the claim that takes over. The digest leaves it out, as the first release lacks it.
	HandedTo string `msgpack:"ht,omitempty"`
}

// Expires returns the end of the lease, by the owner's clock.
func (c *ClaimRecord) Expires() Micros { return c.At.Add(c.TTL) }

// Held reports whether the claim was granted and has not ended.
func (c *ClaimRecord) Held() bool { return c.Fence != 0 && c.End == nil }

// Lock reports whether the claim was granted as a lock, or may have been.
func (c *ClaimRecord) Lock() bool { return c.Reserve != 0 || c.Locked != 0 }

// Weight is an upper bound on the record's encoded size.
func (c *ClaimRecord) Weight() int {
	return recordOverhead + len(c.BrokenBy) + c.Offer.weight() + c.Terms.weight() + textWeight(c.Renewals) + textWeight(c.UnseenBy)
}

// SessionRecord is an open session.
type SessionRecord struct {
	Name     string   `msgpack:"na"`
	Delivery Delivery `msgpack:"de"`
	// Worker and TouchedAt are those of its last recorded touch, if it had one. The
	// digest leaves them out, as the first release lacks them.
	Worker    *Worker `msgpack:"wo,omitempty"`
	TouchedAt Micros  `msgpack:"t,omitempty"`
}

// Weight is an upper bound on the record's encoded size.
func (s *SessionRecord) Weight() int { return recordOverhead + s.Worker.weight() }

// MessageRecord is a message that its sender has not yet seen acknowledged.
type MessageRecord struct {
	ID     string  `msgpack:"id"`
	Stamp  Stamp   `msgpack:"s"`
	At     Micros  `msgpack:"t"`
	Letter *Letter `msgpack:"le"`
}

// Weight is an upper bound on the record's encoded size.
func (m *MessageRecord) Weight() int { return recordOverhead + m.Letter.Weight() }

// AckRecord says that a session here has received a message from Runtime.
type AckRecord struct {
	ID      string `msgpack:"id"`
	Runtime string `msgpack:"ru"`
}

// Weight is an upper bound on the record's encoded size.
func (*AckRecord) Weight() int { return recordOverhead }

// ForgottenRecord says that nobody waits for Runtime until its journal passes Mark.
type ForgottenRecord struct {
	Runtime string `msgpack:"ru"`
	Mark    Mark   `msgpack:"ma"`
	Stamp   Stamp  `msgpack:"s"`
}

// Weight is an upper bound on the record's encoded size.
func (*ForgottenRecord) Weight() int { return recordOverhead }
