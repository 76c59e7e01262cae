// Package access says who is let into a restricted mesh.
//
// Admins sign certificates, and every runtime keeps all of them in its ledger. They are not in
// the journals, because a runtime must judge a peer before it may fetch any journal from it.
//
//   - certificate.go and ledger.go say what a certificate is, and who may sign which.
//   - standing.go says which of them stand, whatever the order in which they came.
//   - verdict.go says what follows for one runtime.
//   - gate.go, passes.go and links.go apply that to peers, and keep their ledgers level.
//   - requests.go has what an admin can ask for.
//
// It is pure, and makes no keys. Package link keeps what crosses a link from all but its two ends.
package access

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/assert"
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/internal/round"
	"github.com/meshd/meshd/proto"
)

// Keeper keeps one runtime's ledger, and holds the runtime and its peers to it. In a mesh that
// is not restricted it does nothing.
type Keeper struct {
	// Depart has nobody wait for a runtime, and CloseLink takes a link out of use.
	Depart    func(*roster.Runtime)
	CloseLink func(proto.LinkID)

	rounds *round.Rounds
	peers  *roster.Roster
	signer proto.Signer

	ledger *ledger
	// since is when the charter was taken.
	since proto.Micros
	// signed holds what this runtime has signed, until that is stored. Nobody learns of it before.
	signed []signed
	// pass is our own, and refused what a member said when it last turned us away.
	pass    *certificate
	refused *proto.Error

	passes passes
	links  links
	// unsaved is set when there is something new to store.
	unsaved bool
	// reviewAt is when the peers are next judged again. Out is why this runtime was then shut out, if it was.
	reviewAt time.Duration
	out      *proto.Error
}

// signed is certificates of ours that are stored once our event at stamp is.
type signed struct {
	raws  [][]byte
	stamp proto.Stamp
	// anew says that they begin with a charter, and replace the ledger.
	anew bool
}

// New returns the keeper of a runtime that has stored saved, as [Prepare] returned it.
func New(mesh proto.MeshID, signer proto.Signer, saved proto.Access, rounds *round.Rounds) *Keeper {
	k := &Keeper{rounds: rounds, peers: rounds.Peers, signer: signer, since: saved.Since}
	k.ledger, _ = newLedger(mesh, signer).with(saved.Certificates)
	k.pass, _ = k.ledger.readPass(saved.Pass)
	if saved.Refused != "" {
		k.refused = &proto.Error{Code: saved.Refused, Message: saved.Why}
	}
	return k
}

// Restricted reports whether the mesh admits by key.
func (k *Keeper) Restricted() bool { return !k.ledger.empty() }

// ShutOut returns why this runtime is not let in, or nil.
func (k *Keeper) ShutOut() *proto.Error { return k.out }

// Member reports whether a runtime may do all that any member can in a mesh that is not restricted.
func (k *Keeper) Member(name string) bool {
	return !k.Restricted() || k.ledger.membership(name, k.keyOf(name)) != nil
}

func (k *Keeper) keyOf(name string) proto.Key {
	if name == k.peers.Self {
		return k.peers.Key
	}
	return cmp.Or(k.peers.Get(name), &roster.Runtime{}).Key
}

// otherName returns the runtime that has a key, unless that has the given name.
func (k *Keeper) otherName(name string, key proto.Key) string {
	for _, r := range k.peers.All() {
		if r.Key == key && r.Name != name {
			return r.Name
		}
	}
	return ""
}

func (k *Keeper) now() proto.Now { return k.rounds.Clock.Now }

func (k *Keeper) self() (status, *proto.Error) {
	return k.ledger.judge(k.peers.Self, k.peers.Key, k.pass, k.now().Wall)
}

// Advance does what is due, and returns why this runtime is shut out, if it is.
func (k *Keeper) Advance() *proto.Error {
	for len(k.signed) > 0 && k.signed[0].stamp <= k.rounds.Journal.LastStored() {
		s := k.signed[0]
		if k.signed = k.signed[1:]; s.anew {
			k.adopt(s.onto(k.ledger))
		} else {
			k.take(s.onto(k.ledger), nil)
		}
	}
	if !k.Restricted() {
		return nil
	}
	if k.now().Mono >= k.reviewAt {
		k.review()
	}
	if len(k.ledger.cuts)+len(k.passes.held) > 0 {
		// It is forgotten again whenever more of its journal comes to light.
		for _, r := range k.peers.Present() {
			if r.Departure == nil && k.shutOut(r.Key) {
				k.Depart(r)
			}
		}
	}
	return k.out
}

func (s signed) onto(l *ledger) *ledger {
	if s.anew {
		l = newLedger(l.mesh, l.verifier)
	}
	l, _ = l.with(s.raws) // Only a ledger that others have filled meanwhile can refuse them.
	return l
}

// review judges this runtime and its peers again, by the ledger and the clock.
func (k *Keeper) review() {
	k.reviewAt, k.out = k.now().Mono+proto.BeatInterval, k.refused
	if status, err := k.self(); status == barred {
		k.out = err
	}
	k.reviewPasses()
	k.reviewLinks()
}

func (k *Keeper) shutOut(key proto.Key) bool {
	// Anyone with an invite can make a pass that names a member's key.
	admitted := slices.ContainsFunc(k.ledger.admissions[key], k.ledger.admits)
	if held := k.passes.byKey[key]; held != nil && !admitted && (held.status == barred || held.status == job) {
		return held.status == barred
	}
	return k.ledger.out(key)
}

// adopt takes a ledger with a new charter. Links from before it have not passed its gate.
func (k *Keeper) adopt(l *ledger) {
	assert.That(!l.empty(), "a charter is adopted")
	for _, old := range slices.Clone(k.links.ready) {
		k.unlink(old, errRestricting)
	}
	k.ledger, k.since, k.pass, k.refused, k.passes, k.links.earlier = l, k.now().Wall, nil, nil, passes{}, nil
	k.unsaved = true
	k.peers.Woke() // Nobody is away while the links are made again.
	k.review()
}

// take puts a ledger that has grown in the place of ours, and passes on what is new.
func (k *Keeper) take(grown *ledger, from *link) {
	old := k.ledger
	if grown == old {
		return
	}
	k.ledger, k.unsaved = grown, true
	k.links.earlier = append(k.links.earlier[max(0, len(k.links.earlier)-rememberedSums):], version{old.sum, len(old.all)})
	k.review()
	news := grown.all[len(old.all):]
	k.tell(proto.AccessNote{Certificates: rawOf(news)}, from, !slices.ContainsFunc(news, func(c *certificate) bool { return c.Kind != admission }))
}

// upcoming returns the ledger as it will be once all that we have signed is stored.
func (k *Keeper) upcoming() *ledger {
	l := k.ledger
	for _, s := range k.signed {
		l = s.onto(l)
	}
	return l
}

// write has certificates of ours stored, and logs them. They are saved before the events are.
func (k *Keeper) write(s signed, events ...*proto.Event) proto.Stamp {
	k.rounds.Rejoin()
	for _, e := range events {
		k.rounds.Journal.Emit(e)
	}
	s.stamp = k.rounds.Journal.LastQueued()
	k.signed, k.unsaved = append(k.signed, s), true
	return s.stamp
}

// ToSave returns what must be stored before any further entry of any journal, or nil.
func (k *Keeper) ToSave() *proto.Access {
	if !k.unsaved {
		return nil
	}
	k.unsaved = false
	l := k.upcoming()
	saved := &proto.Access{Certificates: rawOf(l.all), Since: k.since}
	if k.founding() {
		saved.Since = l.all[0].At
		return saved
	}
	if k.pass != nil {
		saved.Pass = k.pass.raw
	}
	if k.refused != nil {
		saved.Refused, saved.Why = k.refused.Code, k.refused.Message
	}
	return saved
}

// founding reports whether a charter of ours is being stored.
func (k *Keeper) founding() bool {
	return slices.ContainsFunc(k.signed, func(s signed) bool { return s.anew })
}
