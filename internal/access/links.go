package access

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/proto"
)

const (
	// rememberedSums is how many of our earlier ledgers a neighbour may still have.
	rememberedSums = 64
	// A neighbour whose ledger differs is offered ours. The pause before the next time begins at
	// offerPause and doubles.
	offerPause    = 500 * time.Millisecond
	maxOfferPause = 30 * time.Second
)

// Unlink ends a link, and tells the other side why.
type Unlink struct {
	Link proto.LinkID
	Why  *proto.Error
}

// links is what the keeper knows of the ready links.
type links struct {
	ready []*link
	// earlier is what our ledger was before it last grew.
	earlier []version

	// These are for the end of the step.
	notes    []catchup.Send
	unlinked []Unlink
}

// version is a ledger that had the first of our certificates.
type version struct {
	sum          proto.LedgerSum
	certificates int
}

// within returns how many certificates a ledger has, if it is one that we have had. Otherwise it returns 0.
func (ls *links) within(sum proto.LedgerSum) int {
	if at := slices.IndexFunc(ls.earlier, func(v version) bool { return v.sum == sum }); at >= 0 {
		return ls.earlier[at].certificates
	}
	return 0
}

type link struct {
	id   proto.LinkID
	hub  bool
	name string
	key  proto.Key
	pass *certificate
	// has is the sum of the last whole ledger that it sent, all of which we have.
	has proto.LedgerSum
	// offerAt is when it may next be sent ours, after a pause.
	offerAt, pause time.Duration
}

func (ls *links) get(id proto.LinkID) *link {
	if at := slices.IndexFunc(ls.ready, func(l *link) bool { return l.id == id }); at >= 0 {
		return ls.ready[at]
	}
	return nil
}

// LinkUp reports whether a link that has passed the gate may still be used.
func (k *Keeper) LinkUp(id proto.LinkID, kind proto.LinkKind, g *proto.Greeting) bool {
	l := &link{id: id, hub: kind == proto.LinkHub, name: g.Runtime, key: g.Key}
	if k.links.ready = append(k.links.ready, l); !k.Restricted() {
		return true
	}
	if g.Access == nil || len(g.Access.Certificates) == 0 || idOf(g.Access.Certificates[0]) != k.ledger.all[0].id {
		k.unlink(l, errRestricting)
		return false
	}
	if l.pass = k.ledger.passOf(g); !k.keepLink(l) {
		return false
	}
	if k.refused != nil {
		k.refused, k.unsaved, k.reviewAt = nil, true, 0
	}
	if g.Access.Sum != k.ledger.sum {
		k.offer(l, g.Access.Sum)
	}
	var note proto.AccessNote
	for _, h := range k.passes.held {
		note.Passes = append(note.Passes, h.raw)
	}
	if len(note.Passes) > 0 {
		k.send(note, l.id)
	}
	return true
}

// LinkDown forgets a link.
func (k *Keeper) LinkDown(id proto.LinkID) {
	k.links.ready = slices.DeleteFunc(k.links.ready, func(l *link) bool { return l.id == id })
}

func (k *Keeper) reviewLinks() {
	for _, l := range slices.Clone(k.links.ready) {
		k.keepLink(l)
	}
}

// keepLink ends a link if its peer is no longer let in. The last that the peer is sent is the proof.
func (k *Keeper) keepLink(l *link) bool {
	status, err := k.ledger.judge(l.name, l.key, l.pass, k.now().Wall)
	if !status.mayLink() {
		k.send(proto.AccessNote{Certificates: k.ledger.chain(k.ledger.evidence(l.key, l.pass)...)}, l.id)
		k.unlink(l, cmp.Or(err, proto.Errorf(proto.Reconfiguring, "%s has to be admitted again", l.name)))
	}
	return status.mayLink()
}

func (k *Keeper) unlink(l *link, why *proto.Error) {
	k.LinkDown(l.id)
	k.CloseLink(l.id)
	k.links.unlinked = append(k.links.unlinked, Unlink{l.id, why})
}

// Receive takes what a frame says of access, and returns the rest if that may be acted on.
// It may not while the sender has certificates that we lack, since one may be an expulsion.
func (k *Keeper) Receive(id proto.LinkID, f *proto.Frame) *proto.Frame {
	if !k.Restricted() {
		return f
	}
	l, note := k.links.get(id), f.Access
	if l == nil || note == nil {
		return nil
	}
	if len(note.Certificates) > 0 {
		grown, err := k.ledger.with(note.Certificates)
		if k.take(grown, l); k.links.get(id) == nil {
			return nil
		}
		if err == nil && sumOf(note.Certificates) == note.Sum {
			l.has = note.Sum
			if k.links.within(note.Sum) > 0 {
				l.offerAt = 0 // It has missed some news, and drops our frames until it has that.
			}
		}
	}
	for _, raw := range note.Passes[:min(len(note.Passes), 2*proto.MaxMembers)] {
		if slices.ContainsFunc(k.passes.held, func(h *heldPass) bool { return bytes.Equal(h.raw, raw) }) {
			continue // Every neighbour passes it on, and checking a signature takes time.
		}
		if p, err := k.ledger.readPass(raw); err == nil && p.Key != k.peers.Key {
			if status, _ := k.ledger.judge(p.Name, p.Key, p, k.now().Wall); status == job || status == applicant {
				k.hold(p, l)
			}
		}
	}
	if note.Sum == k.ledger.sum {
		l.pause = 0
	} else if k.now().Mono >= l.offerAt {
		k.offer(l, note.Sum)
	}
	if note.Sum != k.ledger.sum && k.links.within(note.Sum) == 0 && (note.Sum != l.has || l.has == proto.LedgerSum{}) {
		return nil
	}
	// A neighbour that has yet to hear of an expulsion may still relay that runtime's acks.
	out := func(b *proto.Beat) bool { return k.shutOut(b.Key) }
	if slices.ContainsFunc(f.Beats, out) {
		without := *f
		without.Beats = slices.DeleteFunc(slices.Clone(f.Beats), out)
		return &without
	}
	return f
}

// offer sends a neighbour what it lacks of our ledger, or all if its sum does not tell.
func (k *Keeper) offer(l *link, theirs proto.LedgerSum) {
	l.pause = min(max(2*l.pause, offerPause), maxOfferPause)
	l.offerAt = k.now().Mono + l.pause
	k.send(proto.AccessNote{Certificates: rawOf(k.ledger.all[k.links.within(theirs):])}, l.id)
}

// tell sends news to every neighbour but the one that it came from. Routine news that came over
// a hub has reached the others there too, and repeating it would cost n² frames for each newcomer.
func (k *Keeper) tell(note proto.AccessNote, from *link, routine bool) {
	hubKnows := routine && from != nil && from.hub
	var to []proto.LinkID
	for _, l := range k.links.ready {
		if len(note.Certificates) > 0 {
			// Its frames that are on their way have the old sum, which is no reason to send it all.
			l.offerAt = max(l.offerAt, k.now().Mono+offerPause)
		}
		if l != from && (!l.hub || !hubKnows) {
			to = append(to, l.id)
		}
	}
	k.send(note, to...)
}

func (k *Keeper) send(note proto.AccessNote, to ...proto.LinkID) {
	if note.Sum = k.ledger.sum; len(to) > 0 {
		k.links.notes = append(k.links.notes, catchup.Send{Links: to, Frame: &proto.Frame{Access: &note}})
	}
}

// Flush returns a step's sends behind the keeper's own, each with the ledger's sum and none
// for a link that has ended, and the links to end once they are sent.
func (k *Keeper) Flush(sends []catchup.Send) ([]catchup.Send, []Unlink) {
	if !k.Restricted() {
		return sends, nil
	}
	all, unlinked, note := k.links.notes, k.links.unlinked, &proto.AccessNote{Sum: k.ledger.sum}
	k.links.notes, k.links.unlinked = nil, nil
	for _, send := range sends {
		if len(unlinked) > 0 {
			send.Links = slices.DeleteFunc(slices.Clone(send.Links), func(id proto.LinkID) bool { return k.links.get(id) == nil })
		}
		frame := *send.Frame
		frame.Access = note
		all = append(all, catchup.Send{Links: send.Links, Frame: &frame})
	}
	return all, unlinked
}
