// Package claims holds the live claims of every runtime and the rules that
// relate them: which scopes overlap, who waits behind whom, when a lease is
// over, and who wins a contest.
//
// It decides, and never writes: its input is what package fold made of the
// journals. It is pure, with no clock, goroutine, disk or network.
package claims

import (
	"cmp"
	"iter"
	"time"

	"github.com/google/btree"

	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/proto"
)

// Claim is a live claim of any runtime. Its record is the one that decisions
// see, which for our own claims includes events that are only queued.
type Claim struct {
	*proto.ClaimRecord
	Runtime string

	// stored is the record that readers see. It is nil until one is stored.
	stored *proto.ClaimRecord
	// only is the scope of a claim that has one path, as most do.
	only [1]Scope
	// leased is when the lease began or was stored here, on our monotonic clock.
	leased time.Duration
	// written is the stamp of our last lease since the start.
	written proto.Stamp
	// rare is nil until one of its fields is set.
	rare *rareFields
	// protected says whether it overlaps the scopes that it was last compared with.
	comparedWith *protection
	protected    bool
	// listed says that all of a granted claim's rivals are in its list.
	listed, uncompared bool
	// slot is its place in the heap of our own leases, from 1.
	slot int32
}

// rareFields are those that most claims never set. Keeping them apart makes a [Claim] smaller.
type rareFields struct {
	// scopes is nil if the claim has just one.
	scopes []Scope
	// shortened is the stamp of the last renewal that made our lease end sooner.
	shortened proto.Stamp
	// locked is when the confirmed lease of our lock ends, on our monotonic clock.
	locked time.Duration
	// rivals is the claim's list, which may still hold some that have ended.
	rivals []*Claim
}

func (c *Claim) scopes() []Scope {
	if c.rare != nil && c.rare.scopes != nil {
		return c.rare.scopes
	}
	return c.only[:]
}

func (c *Claim) readRare() rareFields {
	if c.rare == nil {
		return rareFields{}
	}
	return *c.rare
}

func (c *Claim) ensureRare() *rareFields {
	if c.rare == nil {
		c.rare = new(rareFields)
	}
	return c.rare
}

// Table holds the live claims. A search for plain paths takes time in proportion
// to what it finds. One for patterns may look at every claim, so a request's
// searches run within [Table.Rationed] or [Table.Bounded].
type Table struct {
	self      string
	byRuntime map[string]map[string]*Claim
	bySession *btree.BTreeG[*Claim]
	// One index for each mode keeps readers from stepping over each other.
	exclusive, shared, advisory index[*Claim]
	protection                  *protection
	voids                       map[claimKey]*proto.Void

	// work points to meter during a search that has a limit, and is otherwise nil.
	work  *meter
	meter meter
	// refilledAt is when the steps that searches have used will be earned back.
	refilledAt time.Duration

	// The rest is about our own claims alone.
	leases    leases
	byWant    map[uint64]*Claim
	byRequest map[request]string
}

type request struct{ session, id string }

// NewTable returns an empty table for the runtime named self.
func NewTable(self string) *Table {
	const degree = 32
	return &Table{
		self: self, byRuntime: map[string]map[string]*Claim{}, voids: map[claimKey]*proto.Void{},
		byWant: map[uint64]*Claim{}, byRequest: map[request]string{},
		bySession: btree.NewG(degree, func(a, b *Claim) bool {
			return cmp.Or(cmp.Compare(a.Terms.Session, b.Terms.Session), cmp.Compare(a.Runtime, b.Runtime), cmp.Compare(a.ID, b.ID)) < 0
		}),
	}
}

// Get returns a runtime's claim, or nil once its end is stored.
func (t *Table) Get(runtime, id string) *Claim { return t.byRuntime[runtime][id] }

// Requested returns the id of our claim, live or recently ended, that a
// session's request made or renewed.
func (t *Table) Requested(session, requestID string) (id string, found bool) {
	id, found = t.byRequest[request{session, requestID}]
	return id, found
}

// OfSession yields the claims of the sessions with a name, in order of runtime
// and id, beginning after the given pair.
func (t *Table) OfSession(session, afterRuntime, afterID string) iter.Seq[*Claim] {
	pivot := &Claim{Runtime: afterRuntime, ClaimRecord: &proto.ClaimRecord{ID: afterID + "\x00", Terms: &proto.Terms{Session: session}}}
	return func(yield func(*Claim) bool) {
		t.bySession.AscendGreaterOrEqual(pivot, func(c *Claim) bool { return c.Terms.Session == session && yield(c) })
	}
}

// RestoreOwn takes our own state at start-up. Leases go on by the wall clock,
// which is taken to be no earlier than the journal's last event.
func (t *Table) RestoreOwn(state *fold.State, now proto.Now) {
	t.leases.follow(now)
	for record := range state.Ended() {
		t.remember(record)
	}
	wall := max(now.Wall, state.Header().At)
	for record := range state.Claims("") {
		c := t.add(t.self, record)
		c.stored, c.leased = record, now.Mono-wall.Sub(record.At)
		if record.Locked != 0 {
			c.ensureRare().locked = now.Mono + record.Locked.Sub(wall)
		}
		t.remember(record)
		t.leases.update(c)
	}
}

// Queued takes a change to one of our claims as soon as it is decided.
func (t *Table) Queued(change fold.Change, now proto.Now) *Claim {
	record := change.Claim
	c := t.Get(t.self, record.ID)
	if c == nil {
		c = t.add(t.self, record)
		t.remember(record)
	} else if change.Event.RequestID != "" {
		t.forget(c.ClaimRecord)
		t.remember(record)
	}
	if record.Expires() < c.Expires() {
		c.ensureRare().shortened = change.Event.Stamp
	}
	t.update(c, record)
	if change.Event.TTL > 0 {
		c.leased, c.written = now.Mono, change.Event.Stamp
		if c.rare != nil {
			c.rare.locked = min(c.rare.locked, now.Mono+c.TTL)
		}
	}
	if record.End != nil {
		if key := c.Want().key(); t.byWant[key] == c {
			delete(t.byWant, key)
		}
	}
	if change.Evicted != nil {
		t.forget(change.Evicted)
	}
	t.leases.update(c)
	return c
}

// Stored shows readers a record that Queued was given before.
func (t *Table) Stored(record *proto.ClaimRecord) {
	c := t.Get(t.self, record.ID)
	if c.stored = record; record.End != nil {
		t.remove(c)
	}
}

// Folded brings one claim of another runtime up to its state, and restarts the
// lease if told to. It returns the claim if it is, or until now was, live.
func (t *Table) Folded(runtime, id string, state *fold.State, leased bool, now proto.Now) *Claim {
	c, record := t.Get(runtime, id), state.Claim(id)
	if record == nil || record.End != nil {
		if c != nil {
			t.remove(c)
			// The state may have dropped the record, or be of another epoch.
			ended := *c.ClaimRecord
			ended.End = &proto.ClaimEnd{}
			c.ClaimRecord = &ended
		}
		return c
	}
	if c == nil {
		c, leased = t.add(runtime, record), true
	}
	t.update(c, record)
	c.stored = record
	if leased {
		c.leased = now.Mono
	}
	return c
}

func (t *Table) add(runtime string, record *proto.ClaimRecord) *Claim {
	c := &Claim{ClaimRecord: record, Runtime: runtime}
	if n := len(record.Terms.Paths); n != 1 {
		c.ensureRare().scopes = make([]Scope, n)
	}
	scopes := c.scopes()
	for i, path := range record.Terms.Paths {
		// A path that only a newer release can read stands for everything: the
		// zero scope. That errs on the side of refusing.
		scopes[i], _ = ParseScope(path)
		t.index(record.Terms.Mode).add(scopes[i], c)
	}
	if t.byRuntime[runtime] == nil {
		t.byRuntime[runtime] = map[string]*Claim{}
	}
	t.byRuntime[runtime][record.ID] = c
	t.bySession.ReplaceOrInsert(c)
	// A request for the same paths must not share the fate of a hand-over that may yet fail.
	if runtime == t.self && (record.Terms.From == "" || record.Fence != 0) {
		t.byWant[c.Want().key()] = c
	}
	if record.Fence != 0 {
		t.listRivals(c)
	}
	return c
}

func (t *Table) update(c *Claim, record *proto.ClaimRecord) {
	granted := c.Fence == 0 && record.Fence != 0
	if c.ClaimRecord = record; granted {
		if t.listRivals(c); c.Runtime == t.self && c.Terms.From != "" {
			t.byWant[c.Want().key()] = c
		}
	} else if record.Fence == 0 {
		c.unlist()
	}
}

func (t *Table) remove(c *Claim) {
	for _, scope := range c.scopes() {
		t.index(c.Terms.Mode).remove(scope, c)
	}
	t.bySession.Delete(c)
	c.unlist()
	owned := t.byRuntime[c.Runtime]
	if delete(owned, c.ID); len(owned) == 0 && c.Runtime != t.self {
		delete(t.byRuntime, c.Runtime)
	}
}

// index returns the index for a mode. One that is not known counts as exclusive.
func (t *Table) index(mode proto.Mode) *index[*Claim] {
	switch mode {
	case proto.Shared:
		return &t.shared
	case proto.Advisory:
		return &t.advisory
	default:
		return &t.exclusive
	}
}

func (t *Table) remember(record *proto.ClaimRecord) {
	for r := range requestsOf(record) {
		t.byRequest[r] = record.ID
	}
}

func (t *Table) forget(record *proto.ClaimRecord) {
	for r := range requestsOf(record) {
		if t.byRequest[r] == record.ID {
			delete(t.byRequest, r)
		}
	}
}

func requestsOf(record *proto.ClaimRecord) iter.Seq[request] {
	return func(yield func(request) bool) {
		session := record.Terms.Session
		if id := record.Terms.RequestID; id != "" && !yield(request{session, id}) {
			return
		}
		for _, id := range record.Renewals {
			if !yield(request{session, id}) {
				return
			}
		}
	}
}
